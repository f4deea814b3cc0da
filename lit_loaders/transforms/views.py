"""Several crops of one image, which is read and decoded once."""

from dataclasses import dataclass
from typing import Any

from PIL import Image

from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders._base.serialization import ARGUMENTS, savable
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
