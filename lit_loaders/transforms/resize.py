"""Carries out Resamplings, with the native kernel, with torch or with OpenCV."""

import numpy as np

from lit_loaders._base.errors import import_extra
from lit_loaders.images.jpeg import ceil_div
from lit_loaders.images.lazy import Array, Box, LazyImage
from lit_loaders.kernel.library import kernel
from lit_loaders.kernel.renderer import LONGEST_SIDE, Renderer, Resampling
from lit_loaders.transforms.torch_resize import resample_with_torch

# The filters that Albumentations resizes with. A filter's index here is OpenCV's number for it.
OPENCV_INTERPOLATIONS = ("cv2_nearest", "cv2_linear", "cv2_cubic", "cv2_area", "cv2_lanczos")
INTERPOLATIONS = ("bilinear", "bicubic", *OPENCV_INTERPOLATIONS)

# In a smaller image, shrinking in the decoder saves too little time to be worth a difference from Pillow's pixels.
_MIN_PIXELS_TO_SHRINK = 500_000
# The native kernel's resize is so cheap that it can stay closer to Pillow: it shrinks only larger images, and by less.
_KERNEL_MIN_PIXELS_TO_SHRINK = 4_000_000
_KERNEL_HEADROOM = 3
_SHRINK_FACTORS = (8, 4, 2)


def shrink_factor(image: LazyImage, interpolation: str, reduction: float, headroom: float) -> int:
    """Chooses how many times smaller to decode an image that is going to be made `reduction` times smaller.

    The decoder's filter is crude, so a reduction of at least `headroom` is left to the resize.
    """
    if interpolation in OPENCV_INTERPOLATIONS:
        # These filters sample single pixels, and a shrunk image has other ones.
        return 1
    pixel_count = image.height * image.width
    if pixel_count < _MIN_PIXELS_TO_SHRINK:
        return 1
    if kernel():
        if pixel_count < _KERNEL_MIN_PIXELS_TO_SHRINK:
            return 1
        headroom = _KERNEL_HEADROOM
    for factor in _SHRINK_FACTORS:
        if reduction >= factor * headroom and image.can_shrink(factor):
            return factor
    return 1


class ResampleQueue:
    """A queue of images to resample, so that one call to the kernel serves them all.

    Attributes:
        bytes_held: The size of the queued images' files and pixels. These must not change before `run`.
    """

    def __init__(self) -> None:
        native_kernel = kernel()
        self._renderer = Renderer(native_kernel) if native_kernel else None
        # The arguments of each call of `add` that the renderer has yet to serve.
        self._queued: list[tuple[LazyImage, Resampling, Array]] = []
        self.bytes_held = 0

    def add(self, image: LazyImage, plan: Resampling, out: Array) -> None:
        """Queues an image for the kernel, so that `run` fills `out`. If the kernel has no part, `out` is filled now."""
        if plan.interpolation in OPENCV_INTERPOLATIONS:
            _resample_with_opencv(image, plan, out)
            return

        renderer = self._renderer if max(plan.resized) <= LONGEST_SIDE else None
        if renderer and image.kernel_input and not image.is_declined:
            # The kernel decodes and resizes.
            renderer.add(image.kernel_input, plan, out)
            self.bytes_held += len(image.kernel_input.data)
            self._queued.append((image, plan, out))
            return

        if not plan.resizes and not plan.flip:
            _copy_region(image, plan, out)
        elif renderer:
            # Another decoder decodes, and the kernel resizes.
            pixels, plan_for_pixels = _decode_box(image, plan)
            renderer.add(pixels, plan_for_pixels, out)
            self.bytes_held += image.height * image.width * out.shape[2]
            self._queued.append((image, plan, out))
        else:
            resample_with_torch(image, plan, out)

    def run(self) -> dict[LazyImage, Exception]:
        """Fills every queued output, and empties the queue. Returns the error of each image that failed to decode."""
        queued = self._queued
        self._queued = []
        self.bytes_held = 0
        results = self._renderer.run() if self._renderer else []

        errors: dict[LazyImage, Exception] = {}
        for (image, plan, out), (is_done, seconds) in zip(queued, results, strict=True):
            image.seconds += seconds
            if is_done:
                continue
            try:
                _resample_after_kernel_failed(image, plan, out)
            except Exception as error:
                errors[image] = error
        return errors


def _copy_region(image: LazyImage, plan: Resampling, out: Array) -> None:
    """Carries out a plan that neither resizes nor flips."""
    box_top, box_left, _, _ = plan.box
    offset_rows, offset_columns = plan.offset
    top = box_top + offset_rows
    left = box_left + offset_columns
    height, width = out.shape[:2]
    out[:] = image.region(Box(top, left, top + height, left + width))


def _decode_box(image: LazyImage, plan: Resampling) -> tuple[Array, Resampling]:
    """Decodes the pixels under a plan's box. Returns them, and the plan with its box measured from their corner."""
    top, left, bottom, right = plan.box
    shrink = plan.shrink
    shrunk_box = Box(top // shrink, left // shrink, ceil_div(bottom, shrink), ceil_div(right, shrink))
    pixels = image.region(shrunk_box, shrink)

    # A plan's box is always at full scale.
    corner_top = shrunk_box.top * shrink
    corner_left = shrunk_box.left * shrink
    box = (top - corner_top, left - corner_left, bottom - corner_top, right - corner_left)
    return pixels, plan._replace(box=box)


def _resample_after_kernel_failed(image: LazyImage, plan: Resampling, out: Array) -> None:
    if image.kernel_input and not image.is_declined:
        # The kernel cannot decode this JPEG, but can still resize the pixels from another decoder.
        image.is_declined = True
        resample(image, plan, out)
    elif plan.window is None:
        # The kernel ran out of memory.
        resample_with_torch(image, plan, out)
    else:
        raise MemoryError("The kernel has no memory for a resize.")


def resample(image: LazyImage, plan: Resampling, out: Array) -> None:
    """Resamples one image into `out` (H x W x C) at once."""
    # The kernel writes only to contiguous memory.
    target = out if out.flags.c_contiguous else np.empty(out.shape, np.uint8)
    queue = ResampleQueue()
    queue.add(image, plan, target)
    errors = queue.run()
    if errors:
        raise errors[image]
    if target is not out:
        out[:] = target


def box_pixels(image: LazyImage, box: Box, channels: int) -> Array:
    """Returns the pixels of `image.region(box)`. A JPEG is decoded by the kernel, which is faster."""
    if image.kernel_input is None:
        return image.region(box)
    height = box.bottom - box.top
    width = box.right - box.left
    pixels = np.empty((height, width, channels), np.uint8)
    resample(image, Resampling(box, (height, width)), pixels)
    return pixels


def whole_pixels(image: LazyImage, channels: int) -> Array:
    """Returns the pixels of `image.whole()`. A JPEG is decoded by the kernel, which is faster."""
    return box_pixels(image, Box(0, 0, image.height, image.width), channels)


def _resample_with_opencv(image: LazyImage, plan: Resampling, out: Array) -> None:
    cv2 = import_extra("cv2", "opencv", f"The interpolation {plan.interpolation!r}", "opencv-python-headless")
    height, width, channels = out.shape
    pixels = box_pixels(image, Box(*plan.box), channels)
    rows, columns = plan.resized
    resized = cv2.resize(pixels, (columns, rows), interpolation=OPENCV_INTERPOLATIONS.index(plan.interpolation))
    top, left = plan.offset
    cropped = resized[top : top + height, left : left + width]
    if plan.flip:
        cropped = cv2.flip(cropped, 1)
    # OpenCV drops the last axis of a grey image.
    out[:] = cropped.reshape(out.shape)
