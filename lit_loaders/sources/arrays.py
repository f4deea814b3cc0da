"""Images that are in memory already."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_loaders._base.errors import DataError
from lit_loaders._base.text import listing
from lit_loaders.labels.cells import read_labels
from lit_loaders.labels.multi_hot import array_digest
from lit_loaders.sources.base import BuiltInSource, Indexable
from lit_loaders.storage.cache_folder import digest
from lit_loaders.storage.mapped_files import MappedFile, file_behind

# An array, a tensor, a list, or the path of a .npy file.
Values = Sequence[Any] | str | Path | Indexable


class ArraySource(BuiltInSource):
    """A source of images that are in an array already.

    Args:
        images: 8-bit or 16-bit pixels as N x H x W x C, N x C x H x W or N x H x W, or the path of such a .npy file.
        labels: A class index, a name or a row of floats for each image, or the path of a .npy file.
        classes: The class names, in the order of their indices.
        groups: A value for each image. Images with the same value stay on one side of a hold-out.
    """

    origin = "the array"
    concurrent_reads = False
    in_memory = may_lack_labels = True

    def __init__(
        self,
        images: Values,
        labels: Values | None = None,
        *,
        classes: Sequence[str | int] | None = None,
        groups: Values | None = None,
    ) -> None:
        images = _as_array(images)
        if images.dtype not in (np.uint8, np.uint16, np.int16) or images.ndim not in (3, 4):
            raise DataError(
                f"Images must be uint8 or 16-bit, N x H x W x C or N x H x W, not {images.dtype} of the shape "
                f"{images.shape}. Float tensors go in a TensorDataset, which is delivered unchanged."
            )
        # With another number of channels, decode's tells which axis holds them.
        if images.ndim == 4 and images.shape[3] not in (1, 3, 4) and images.shape[1] in (1, 3, 4):
            images = np.ascontiguousarray(images.transpose(0, 2, 3, 1))
        self.images = images if images.ndim == 4 else images[..., None]
        self._file = _file_of(self.images)
        self.is_mapped = self._file is not None
        self.classes = None if classes is None else [str(name) for name in classes]
        self.groups = None if groups is None else _as_array(groups)
        if labels is not None:
            self.targets = self._read_targets(_as_array(labels))
        for name, values in (("labels", self.targets), ("groups", self.groups)):
            if values is not None and len(values) != len(images):
                raise DataError(f"There are {len(images)} images, but {len(values)} {name}.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_file": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._file = _file_of(self.images)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[np.ndarray, Any]:
        return self.images[index], self.label(index)

    def fingerprint(self) -> str:
        return digest(self.images.shape, array_digest(self.targets), self.classes)

    def content_stamp(self) -> str:
        return array_digest(self.images)

    def check_unchanged(self) -> None:
        if self._file is not None:
            self._file.check_unchanged()

    def stacked_images(self) -> np.ndarray | None:
        return self.images if self.images.dtype == np.uint8 else None

    def _read_targets(self, labels: np.ndarray) -> np.ndarray:
        if labels.dtype.kind in "USO":
            read = read_labels(labels.tolist(), lambda row: f"The labels, row {row}", separator=False, as_names=True)
            found, self.classes = read.classes or [], self.classes or read.classes or []
            if unknown := [name for name in found if name not in self.classes]:
                raise DataError(f"The labels {listing(unknown)} are not among the classes {listing(self.classes)}.")
            return np.take([self.classes.index(name) for name in found], read.targets.array)
        if labels.dtype.kind in "iub" and labels.shape[1:] in ((), (1,)):
            return labels.reshape(-1).astype(np.int64)
        return labels.astype(np.float32)


def _file_of(images: np.ndarray) -> MappedFile | None:
    """The file that the images are mapped from. For numpy's own map, a second one serves to watch the file."""
    if isinstance(images, np.memmap) and images.mode == "r" and os.path.isfile(images.filename or ""):
        return MappedFile(str(images.filename))
    return file_behind(images)


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, str | os.PathLike):
        header = np.load(values, mmap_mode="r", allow_pickle=False)
        is_plain = isinstance(header, np.memmap) and header.flags.c_contiguous
        values = (
            MappedFile(os.path.abspath(values)).array(header.dtype, header.shape, header.offset) if is_plain else header
        )
    array: np.ndarray = values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asanyarray(values)
    return array
