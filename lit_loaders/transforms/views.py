"""Several crops of one image, which is read and decoded once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders._base.serialization import ARGUMENTS, savable
from lit_loaders.images.jpeg import shrunk
from lit_loaders.images.lazy import Array, Box, LazyImage
from lit_loaders.kernel.renderer import Resampling
from lit_loaders.transforms.resize import box_pixels
from lit_loaders.transforms.steps import run_step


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
            if isinstance(crop, Views) or not (callable(crop) or isinstance(crop, list | tuple)):
                raise UsageTypeError(
                    f"Each view must be a crop, a callable on PIL images or a list of these, not {crop!r}."
                )
        object.__setattr__(self, ARGUMENTS, crops)

    def __repr__(self) -> str:
        return f"Views({', '.join(map(repr, self.crops))})"

    def __call__(self, image: Image.Image) -> list[Any]:
        """The views as an ordinary transform. Each crop needs a `size`.

        Args:
            image: A PIL image.
        """
        views = []
        for crop in self.crops:
            view = image
            for step in crop if isinstance(crop, list | tuple) else [crop]:
                view = run_step(step, view)
            views.append(view)
        return views

    @property
    def crops(self) -> tuple[Any, ...]:
        """Each view's transform."""
        return self._args_


class SharedImage(LazyImage):
    """The part of an image that some resamplings need, decoded once. A plan of None needs all of it.

    It is decoded `shrink` times smaller, which is the least that any of the plans allows, and serves that scale alone.
    """

    def __init__(self, image: LazyImage, plans: Sequence[Resampling | None], channels: int) -> None:
        self.height, self.width = image.height, image.width
        self.shrink = shrink = min(plan.shrink if plan else 1 for plan in plans)
        tops, lefts, bottoms, rights = zip(
            *(plan.box if plan else (0, 0, image.height, image.width) for plan in plans), strict=True
        )
        box = Box(min(tops) // shrink, min(lefts) // shrink, shrunk(max(bottoms), shrink), shrunk(max(rights), shrink))
        self._pixels = box_pixels(image, box, channels) if shrink == 1 else image.region(box, shrink)
        self._top, self._left = box.top, box.left

    def _decode(self, box: Box, shrink: int) -> Array:
        assert shrink == self.shrink
        return self._pixels[
            box.top - self._top : box.bottom - self._top, box.left - self._left : box.right - self._left
        ]
