"""The source of images that are in an array, in memory or in a .npy file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_loaders._base.errors import DataError
from lit_loaders._base.text import format_list
from lit_loaders.labels.column import read_labels
from lit_loaders.labels.multi_hot import array_digest
from lit_loaders.sources.base import BuiltInSource, Indexable
from lit_loaders.storage.cache_folder import digest
from lit_loaders.storage.mapped_files import MappedFile, file_behind

# An array, a tensor, a list, or the path of a .npy file.
Values = Sequence[Any] | str | Path | Indexable

_PIXEL_DTYPES = (np.uint8, np.uint16, np.int16)
_USUAL_CHANNEL_COUNTS = (1, 3, 4)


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
    in_memory = True
    may_lack_labels = True

    def __init__(
        self,
        images: Values,
        labels: Values | None = None,
        *,
        classes: Sequence[str | int] | None = None,
        groups: Values | None = None,
    ) -> None:
        self.images = _channels_last(_as_array(images))
        self._file = _mapped_file_of(self.images)
        self.is_mapped = self._file is not None
        if classes is not None:
            self.classes = [str(name) for name in classes]
        if groups is not None:
            self.groups = _as_array(groups)
        if labels is not None:
            self.targets = self._read_targets(_as_array(labels))
        self._check_length("labels", self.targets)
        self._check_length("groups", self.groups)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_file": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._file = _mapped_file_of(self.images)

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
        if self.images.dtype != np.uint8:
            return None
        return self.images

    def _check_length(self, name: str, values: np.ndarray | None) -> None:
        if values is not None and len(values) != len(self.images):
            raise DataError(f"There are {len(self.images)} images, but {len(values)} {name}.")

    def _read_targets(self, labels: np.ndarray) -> np.ndarray:
        """The user's labels as int64 class indices, or else as float32 values."""
        holds_text = labels.dtype.kind in "USO"
        if holds_text:
            return self._index_class_names(labels)
        holds_integers = labels.dtype.kind in "iub"
        has_one_value_per_image = labels.shape[1:] in ((), (1,))
        if holds_integers and has_one_value_per_image:
            return labels.reshape(-1).astype(np.int64)
        return labels.astype(np.float32)

    def _index_class_names(self, names: np.ndarray) -> np.ndarray:
        """The position of each name in `classes`. If the user gave no classes, they become the names that occur."""
        labels = read_labels(names.tolist(), lambda row: f"The labels, row {row}", separator=False, as_names=True)
        occurring = labels.classes or []
        if not self.classes:
            self.classes = occurring
        unknown = [name for name in occurring if name not in self.classes]
        if unknown:
            raise DataError(f"The labels {format_list(unknown)} are not among the classes {format_list(self.classes)}.")
        class_indices = [self.classes.index(name) for name in occurring]
        return np.take(class_indices, labels.targets.array)


def _channels_last(images: np.ndarray) -> np.ndarray:
    """The images as N x H x W x C. Raises if the array cannot hold images."""
    if images.dtype not in _PIXEL_DTYPES or images.ndim not in (3, 4):
        raise DataError(
            f"Images must be uint8 or 16-bit, N x H x W x C or N x H x W, not {images.dtype} of the shape "
            f"{images.shape}. Float tensors go in a TensorDataset, which is delivered unchanged."
        )
    if images.ndim == 3:
        return images[..., None]
    # With an unusual number of channels, the decoder finds their axis from its own `channels` option.
    is_channels_first = images.shape[1] in _USUAL_CHANNEL_COUNTS and images.shape[3] not in _USUAL_CHANNEL_COUNTS
    if is_channels_first:
        return np.ascontiguousarray(images.transpose(0, 2, 3, 1))
    return images


def _mapped_file_of(images: np.ndarray) -> MappedFile | None:
    """The file that the images are memory-mapped from, if there is one."""
    if isinstance(images, np.memmap) and images.mode == "r" and os.path.isfile(images.filename or ""):
        # numpy made this map. A second map of the same file serves to notice changes.
        return MappedFile(str(images.filename))
    return file_behind(images)


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, str | os.PathLike):
        values = _load_npy(values)
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().numpy()
    array: np.ndarray = np.asanyarray(values)
    return array


def _load_npy(path: str | os.PathLike[str]) -> Any:
    """The contents of a .npy file. An array in C order is mapped through a MappedFile, which holds no descriptor."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise DataError(f"{path} is not a whole .npy file of numbers or text: {error}") from None
    if isinstance(loaded, np.memmap) and loaded.flags.c_contiguous:
        return MappedFile(os.path.abspath(path)).array(loaded.dtype, loaded.shape, loaded.offset)
    return loaded
