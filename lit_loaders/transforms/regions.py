"""Cropped, resized and flipped parts of an image, which are rendered only when their pixels are needed."""

import weakref

import numpy as np

from lit_loaders.images.lazy import Array, Box, DecodedImage, LazyImage
from lit_loaders.kernel.renderer import Resampling
from lit_loaders.transforms.resize import resample, shrink_factor
from lit_loaders.transforms.shared_image import SharedImage

# (top, left, bottom, right), which may lie between pixels
Window = tuple[float, float, float, float]


class RegionSource:
    """One image, from which any number of Regions are rendered without knowing how many will follow.

    The first render decodes only its own box. Later ones share one decode of the whole image.

    Args:
        image: The image.
        channels: The number of channels to decode.
        expects_several: Whether the first render should share that decode too. This never changes a pixel.

    Attributes:
        renders: The number of renders so far.
        was_needed_whole: Whether one of them was of the whole image at its own size.
        error: The decoder's error, which the user's code may have caught.
    """

    def __init__(self, image: LazyImage, channels: int, expects_several: bool = False) -> None:
        self.image = image
        self.channels = channels
        self.renders = 0
        self.was_needed_whole = False
        self.error: Exception | None = None
        self._expects_several = expects_several
        self._shrinks: list[int] = []
        self._shared: SharedImage | None = None
        self._regions: list[weakref.ref[Region]] = []

    def whole(self) -> "Region":
        """The Region of the whole image."""
        size = (self.image.height, self.image.width)
        return Region(self, Resampling((0, 0, *size), size), size)

    def track(self, region: "Region") -> None:
        self._regions.append(weakref.ref(region))

    def render(self, plan: Resampling, size: tuple[int, int]) -> Array:
        """Returns the H x W x C pixels of a plan, in memory of their own."""
        self.renders += 1
        if not plan.resizes and size == (self.image.height, self.image.width):
            self.was_needed_whole = True
        out = np.empty((*size, self.channels), np.uint8)
        try:
            shared = self._shared_image(plan)
            if shared is None:
                resample(self.image, plan, out)
            else:
                resample(shared, plan._replace(shrink=shared.shrink), out)
                self.image.seconds += shared.seconds
                shared.seconds = 0
        except Exception as error:
            self.error = error
            raise
        return out

    def release(self) -> None:
        """Renders the Regions that somebody still holds, since a Source may reuse the image's memory from now on."""
        for reference in self._regions:
            region = reference()
            if region is not None:
                region.pixels()

    def _shared_image(self, plan: Resampling) -> SharedImage | None:
        """The decoded image to render a plan from, or None to render it from the file."""
        self._shrinks.append(plan.shrink)
        is_decoded = self.image.kernel_input is None
        # A shared image is shrunk by another decoder, so only at full scale are the pixels the same either way.
        shares_from_start = self._expects_several and plan.shrink == 1
        if is_decoded or (self.renders == 1 and not shares_from_start):
            return None
        shrink = min(self._shrinks)
        if self._shared is None or self._shared.shrink != shrink:
            whole_plan = plan._replace(box=(0, 0, self.image.height, self.image.width), shrink=shrink)
            self._shared = SharedImage(self.image, [whole_plan], self.channels)
        return self._shared


class Region:
    """An image that is one Resampling of a source. It never changes: each method returns another Region.

    Attributes:
        size: The (height, width).
    """

    def __init__(self, source: RegionSource, plan: Resampling, size: tuple[int, int]) -> None:
        self.size = size
        self._source = source
        self._plan = plan
        self._pixels: Array | None = None
        source.track(self)

    @classmethod
    def of(cls, pixels: Array) -> "Region":
        """The Region of H x W x C pixels, which must not change from now on."""
        region = RegionSource(DecodedImage(pixels), pixels.shape[2]).whole()
        region._pixels = pixels
        return region

    def pixels(self) -> Array:
        """The H x W x C pixels, which the caller must not change."""
        if self._pixels is None:
            self._pixels = self._source.render(self._plan, self.size)
            self._source = RegionSource(DecodedImage(self._pixels), self._source.channels)
            self._plan = Resampling((0, 0, *self.size), self.size)
        return self._pixels

    def cropped(self, box: Box) -> "Region":
        """The part within a box, which must lie inside this Region."""
        plan = self._plan
        size = (box.bottom - box.top, box.right - box.left)
        left = self.size[1] - box.right if plan.flip else box.left
        if plan.resizes:
            offset = (plan.offset[0] + box.top, plan.offset[1] + left)
            return Region(self._source, plan._replace(offset=offset), size)
        top = plan.box[0] + box.top
        left += plan.box[1]
        source_box = (top, left, top + size[0], left + size[1])
        return Region(self._source, Resampling(source_box, size, flip=plan.flip), size)

    def mirrored(self) -> "Region":
        return Region(self._source, self._plan._replace(flip=not self._plan.flip), self.size)

    def resized(self, size: tuple[int, int], interpolation: str, window: Window | None) -> "Region":
        """All of this Region, or a window in it, at another size."""
        if self._plan.resizes:
            self.pixels()  # a plan has only one resize, so the second starts from the first one's pixels
        height, width = self.size
        top, left, bottom, right = window or (0, 0, height, width)
        if window and self._plan.flip:
            window = (top, width - right, bottom, width - left)
        reduction = min((bottom - top) / size[0], (right - left) / size[1])
        shrink = shrink_factor(self._source.image, interpolation, reduction, headroom=2)
        plan = Resampling(self._plan.box, size, (0, 0), interpolation, self._plan.flip, shrink, window)
        return Region(self._source, plan, size)
