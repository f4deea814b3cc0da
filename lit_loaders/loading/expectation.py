"""Compares a real training batch with what evaluation assumes. A function or a Dataset may do anything to images."""

from dataclasses import dataclass
from typing import Any

import torch

from lit_loaders._base.notices import Notice
from lit_loaders.loading.collate import Unstacked
from lit_loaders.transforms.base import Size


def describe_size(size: tuple[int, ...]) -> str:
    return str(size[0]) if len(size) == 2 and size[0] == size[1] else " x ".join(map(str, size))


@dataclass(frozen=True)
class Expectation:
    """The `sizes` of evaluation's images, and their `statistics` if those are only right for 8-bit training images."""

    sizes: list[Size]
    statistics: str

    @staticmethod
    def mismatch(trained: str, evaluated: str) -> Notice:
        return Notice.warning(
            "evaluation-differs",
            f"Training images have {trained}, but evaluation images have {evaluated}. Make train_transform and "
            "eval_transform agree with image_size, mean and std, or give a smaller training size as train_size.",
        )

    @staticmethod
    def unseen(what: str, evaluated: str) -> Notice:
        return Notice.warning(
            "training-output-unknown",
            f"The {what} of the training images cannot be seen in their transform or Dataset, so evaluation has "
            f"{evaluated}, which may differ. Pass eval_transform, or image_size, mean and std.",
        )

    def warning(self, batch: Any) -> Notice | None:
        """What is amiss in a batch from `collate_marked`, if anything."""
        first = next(iter(batch.values() if isinstance(batch, dict) else batch), None) if _is_nested(batch) else batch
        views: list[Any] = [one for one in (first if isinstance(first, list | tuple) else [first]) if _is_images(one)]
        sizes = [view.shape[-3:-1] if getattr(view, "is_pixels", False) else view.shape[-2:] for view in views]
        differs = self.sizes and sizes and not set(sizes) & set(self.sizes)
        if self.statistics and views and views[0].dtype.is_floating_point:
            notice = self.unseen("mean and std", self.statistics)
            if not differs:
                return notice
            return notice._replace(
                text=f"{notice.text} Their size differs: {describe_size(self.sizes[0])} in evaluation."
            )
        return self.mismatch(*(f"the size {describe_size(one[0])}" for one in (sizes, self.sizes))) if differs else None


def _is_nested(value: Any) -> bool:
    return isinstance(value, dict | list | tuple)


def _is_images(value: Any) -> bool:
    return isinstance(value, Unstacked | torch.Tensor) and len(value.shape) >= 4
