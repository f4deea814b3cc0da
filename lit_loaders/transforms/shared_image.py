"""An image that is decoded once for several crops."""

from collections.abc import Sequence

from lit_loaders.images.jpeg import ceil_div
from lit_loaders.images.lazy import Array, Box, LazyImage
from lit_loaders.kernel.renderer import Resampling
from lit_loaders.transforms.resize import box_pixels


class SharedImage(LazyImage):
    """The part of an image that covers the boxes of several Resamplings, decoded once for all of them.

    A plan of None stands for a view that needs the whole image at full scale.

    Attributes:
        shrink: The smallest shrink factor of the plans. Regions are available only at this scale.
    """

    def __init__(self, image: LazyImage, plans: Sequence[Resampling | None], channels: int) -> None:
        self.height = image.height
        self.width = image.width
        self.shrink = min(_shrink_of(plan) for plan in plans)
        self._box = self._box_around(plans)
        if self.shrink == 1:
            self._pixels = box_pixels(image, self._box, channels)
        else:
            self._pixels = image.region(self._box, self.shrink)

    def _box_around(self, plans: Sequence[Resampling | None]) -> Box:
        """The smallest box of the shrunk image that contains the boxes of all plans."""
        boxes = []
        for plan in plans:
            if plan is None:
                boxes.append((0, 0, self.height, self.width))
            else:
                boxes.append(plan.box)
        tops, lefts, bottoms, rights = zip(*boxes, strict=True)
        return Box(
            top=min(tops) // self.shrink,
            left=min(lefts) // self.shrink,
            bottom=ceil_div(max(bottoms), self.shrink),
            right=ceil_div(max(rights), self.shrink),
        )

    def _decode(self, box: Box, shrink: int) -> Array:
        assert shrink == self.shrink
        top = self._box.top
        left = self._box.left
        return self._pixels[box.top - top : box.bottom - top, box.left - left : box.right - left]


def _shrink_of(plan: Resampling | None) -> int:
    if plan is None:
        return 1
    return plan.shrink
