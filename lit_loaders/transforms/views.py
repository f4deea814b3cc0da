"""Several crops of one image, which is read and decoded once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders._base.serialization import ARGUMENTS, savable
from lit_loaders.images.jpeg import ceil_div
from lit_loaders.images.lazy import Array, Box, LazyImage
from lit_loaders.kernel.renderer import Resampling
from lit_loaders.transforms.resize import box_pixels
from lit_loaders.transforms.steps import as_step_list, run_step


@savable
@dataclass(frozen=True, init=False)
class Views:
    """A transform that makes several independent crops of each image. A batch's images become a list of tensors.

    Args:
        *crops: Each view's crop, which may have a `size` and `then` of its own, or any other transform.
    """

    _args_: tuple[Any, ...]  # Hydra's name for positional arguments, under which they are saved too

    def __init__(self, *crops: Any) -> None:
        if not crops:
            raise UsageError("Views needs a crop for each view, as in Views(TrainCrop(), TrainCrop()).")
        for crop in crops:
            is_transform = callable(crop) or isinstance(crop, list | tuple)
            if not is_transform or isinstance(crop, Views):
                raise UsageTypeError(
                    f"Each view must be a crop, a callable on PIL images or a list of these, not {crop!r}."
                )
        object.__setattr__(self, ARGUMENTS, crops)

    def __repr__(self) -> str:
        arguments = ", ".join(repr(crop) for crop in self.crops)
        return f"Views({arguments})"

    def __call__(self, image: Image.Image) -> list[Any]:
        """Makes the views of one image, as an ordinary transform. Each crop needs a `size`.

        Args:
            image: A PIL image.
        """
        views = []
        for crop in self.crops:
            view = image
            for step in as_step_list(crop):
                view = run_step(step, view)
            views.append(view)
        return views

    @property
    def crops(self) -> tuple[Any, ...]:
        """Each view's transform."""
        return self._args_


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
