"""Resamples images: with the native kernel where there is one, and after the usual decoder where it declines a file."""

import numpy as np

from lit_loaders._base.errors import import_extra
from lit_loaders.images.jpeg import shrunk
from lit_loaders.images.lazy import Array, Box, LazyImage
from lit_loaders.kernel.library import kernel
from lit_loaders.kernel.renderer import LONGEST_SIDE, Renderer, Resampling
from lit_loaders.transforms.torch_resize import resample_with_torch

# The filters that Albumentations resizes with, in the order of OpenCV's numbers for them.
OPENCV_INTERPOLATIONS = ("cv2_nearest", "cv2_linear", "cv2_cubic", "cv2_area", "cv2_lanczos")
INTERPOLATIONS = ("bilinear", "bicubic", *OPENCV_INTERPOLATIONS)


class ResampleQueue:
    """Images that wait to be resampled, so that one call to the kernel serves them all.

    `bytes_held` is the size of their files and pixels, which must not change before `run`.
    """

    def __init__(self) -> None:
        found = kernel()
        self._renderer = found and Renderer(found)
        self._waiting: list[tuple[LazyImage, Resampling, Array]] = []
        self.bytes_held = 0

    def add(self, image: LazyImage, plan: Resampling, out: Array) -> None:
        """Has `out` filled, now or by `run`."""
        if plan.interpolation in OPENCV_INTERPOLATIONS:
            _resample_with_opencv(image, plan, out)
            return
        top, left, bottom, right = plan.box
        renderer = self._renderer if max(plan.resized) <= LONGEST_SIDE else None
        if renderer and image.jpeg and not image.is_declined:
            renderer.add(image.jpeg, plan, out)
            self.bytes_held += len(image.jpeg.data)
        elif plan.resized == (bottom - top, right - left) and not plan.flip:
            top, left = top + plan.offset[0], left + plan.offset[1]
            out[:] = image.region(Box(top, left, top + out.shape[0], left + out.shape[1]))
            return
        elif renderer:
            shrink = plan.shrink
            pixels = image.region(
                Box(top // shrink, left // shrink, shrunk(bottom, shrink), shrunk(right, shrink)), shrink
            )
            box = top % shrink, left % shrink, top % shrink + bottom - top, left % shrink + right - left
            renderer.add(pixels, Resampling(box, *plan[1:]), out)
            self.bytes_held += image.height * image.width * out.shape[2]
        else:
            resample_with_torch(image, plan, out)
            return
        self._waiting.append((image, plan, out))

    def run(self) -> dict[LazyImage, Exception]:
        """Fills every output. Returns the error of each image that could not be decoded."""
        errors: dict[LazyImage, Exception] = {}
        waiting, self._waiting, self.bytes_held = self._waiting, [], 0
        results = self._renderer.run() if self._renderer else []
        for (image, plan, out), (is_done, seconds) in zip(waiting, results, strict=True):
            image.seconds += seconds
            if is_done:
                continue
            try:
                if image.jpeg and not image.is_declined:
                    image.is_declined = True
                    resample(image, plan, out)
                else:  # the kernel had no memory
                    resample_with_torch(image, plan, out)
            except Exception as error:
                errors[image] = error
        return errors


def resample(image: LazyImage, plan: Resampling, out: Array) -> None:
    """Fills `out` (H x W x C) at once."""
    queue, target = ResampleQueue(), out if out.flags.c_contiguous else np.empty(out.shape, np.uint8)
    queue.add(image, plan, target)
    if errors := queue.run():
        raise errors[image]
    if target is not out:
        out[:] = target


def box_pixels(image: LazyImage, box: Box, channels: int) -> Array:
    """The same as `image.region(box)`, and faster for a JPEG."""
    if image.jpeg is None:
        return image.region(box)
    size = box.bottom - box.top, box.right - box.left
    pixels = np.empty((*size, channels), np.uint8)
    resample(image, Resampling(box, size), pixels)
    return pixels


def whole_pixels(image: LazyImage, channels: int) -> Array:
    return box_pixels(image, Box(0, 0, image.height, image.width), channels)


def _resample_with_opencv(image: LazyImage, plan: Resampling, out: Array) -> None:
    cv2 = import_extra("cv2", "opencv", f"The interpolation {plan.interpolation!r}", "opencv-python-headless")
    pixels = box_pixels(image, Box(*plan.box), out.shape[2])
    resized = cv2.resize(pixels, plan.resized[::-1], interpolation=OPENCV_INTERPOLATIONS.index(plan.interpolation))
    top, left = plan.offset
    kept = resized[top : top + out.shape[0], left : left + out.shape[1]]
    out[:] = (cv2.flip(kept, 1) if plan.flip else kept).reshape(out.shape)
