"""The rectangles that a recipe's RandomErasing has chosen in one batch, in a form that takes one copy to the device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from lit_loaders.transforms.pending_floats import PendingFloats


class _Rectangle(NamedTuple):
    """One erased rectangle. `image` is its row in the batch, and `shape` is that of its values."""

    image: int
    rows: slice
    columns: slice
    shape: tuple[int, ...]


class BatchErasures(NamedTuple):
    """The erased rectangles of a batch, and all of their values in one flat tensor."""

    rectangles: list[_Rectangle]
    values: torch.Tensor

    @classmethod
    def of(cls, images: Sequence[PendingFloats]) -> "BatchErasures | None":
        """Copies the erasures out of a batch's rows. Returns None if there are none."""
        rectangles = []
        values = []
        for number, image in enumerate(images):
            for erasure in image.erasures:
                rectangles.append(_Rectangle(number, erasure.rows, erasure.columns, erasure.values.shape))
                values.append(erasure.values.ravel())
        if not rectangles:
            return None
        return cls(rectangles, torch.from_numpy(np.concatenate(values)))

    def apply(self, images: torch.Tensor) -> None:
        """Overwrites the rectangles in N x C x H x W images, which are on the device of `values`."""
        parts = self.values.split([int(np.prod(rectangle.shape)) for rectangle in self.rectangles])
        for rectangle, values in zip(self.rectangles, parts, strict=True):
            images[rectangle.image, :, rectangle.rows, rectangle.columns] = values.view(rectangle.shape)
