"""torchvision's file-backed Datasets as files, labels and transforms, so that they load as a folder does."""

import contextlib
import copy
import io
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageFile
from torch.utils.data import ConcatDataset, Subset

from lit_loaders.images.jpeg_header import START, read_header
from lit_loaders.labels.multi_hot import array_digest
from lit_loaders.labels.targets import UNLABELLED, TargetKind, Targets
from lit_loaders.sources import datasets
from lit_loaders.sources.files import FileSource
from lit_loaders.storage.files import Storage
from lit_loaders.storage.strings import StringArray

_FilesAndLabels = tuple[Sequence[Any], Sequence[Any]]


class OpaqueError(Exception):
    """An error for a Dataset that has to be read through its `__getitem__`. It says why."""


def _pairs(samples: Sequence[Any]) -> _FilesAndLabels:
    return [path for path, _ in samples], [label for _, label in samples]


def _only(kinds: Sequence[str]) -> str:
    if len(kinds) != 1 or kinds[0] in ("segmentation", "annotation"):
        raise OpaqueError(f"its targets are {list(kinds)}, and not one class")
    return kinds[0]


def _pets(data: Any) -> _FilesAndLabels:
    return data._images, data._labels if _only(data._target_types) == "category" else data._bin_labels


def _caltech(data: Any) -> _FilesAndLabels:
    is_101 = hasattr(data, "target_type") and _only(data.target_type)
    folder = os.path.join(data.root, "101_ObjectCategories" if is_101 else "256_ObjectCategories")
    names = [
        f"{data.categories[label]}/{'image' if is_101 else f'{label + 1:03d}'}_{number:04d}.jpg"
        for label, number in zip(data.y, data.index, strict=True)
    ]
    return [os.path.join(folder, name) for name in names], data.y


def _inaturalist(data: Any) -> _FilesAndLabels:
    rank = _only(data.target_type)
    paths = [os.path.join(data.root, data.all_categories[category], name) for category, name in data.index]
    return paths, [category if rank == "full" else data.categories_map[category][rank] for category, _ in data.index]


# How to list a Dataset's paths and labels, by the class that defines its __getitem__.
_LISTINGS: dict[str, Callable[[Any], _FilesAndLabels]] = {
    "DatasetFolder": lambda data: _pairs(data.samples),
    "Places365": lambda data: _pairs(data.imgs),
    "LFWPeople": lambda data: (data.data, data.targets),
    "OxfordIIITPet": _pets,
    "INaturalist": _inaturalist,
    **dict.fromkeys(["Caltech101", "Caltech256"], _caltech),
    **dict.fromkeys(["StanfordCars", "GTSRB", "RenderedSST2", "Imagenette"], lambda data: _pairs(data._samples)),
    **dict.fromkeys(
        ["Food101", "Flowers102", "DTD", "FGVCAircraft", "SUN397", "CLEVRClassification"],
        lambda data: (data._image_files, data._labels),
    ),
}


class DatasetFiles(FileSource):
    """The files and labels of a Dataset, by the same indices. The constructor raises an OpaqueError if it has none.

    `transforms` has the (transform, target_transform) of each Dataset within it, which the reader has to apply.
    """

    in_memory = True  # the Dataset's lists may change

    def __init__(self, dataset: Any) -> None:
        self.storage, self.root = Storage(), ""
        self.transforms: list[tuple[Any, Any]] = []
        paths, labels, self._owners = self._list(dataset)
        self.names = StringArray.of(paths)
        self.targets = np.array([UNLABELLED if label is None else label for label in labels])
        if Targets(self.targets).kind is not TargetKind.CLASSES:
            raise OpaqueError("its labels are not class indices")
        first = datasets.leaves(dataset)[0]
        is_binary = list(getattr(first, "_target_types", ())) == ["binary-category"]
        self.classes = first.bin_classes if is_binary else datasets.classes_of(dataset)
        self.origin, self._dataset, self._state = os.path.abspath(first.root), dataset, _state_of(dataset)
        self.variant = [self.names.digest(), [transform is None for transform, _ in self.transforms]]

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        data, label = super().__getitem__(index)
        return as_torchvision_reads(data, has_transform=self.transforms_at(index)[0] is not None), label

    def is_outdated(self) -> bool:
        return _state_of(self._dataset) != self._state

    def with_transform(self, transform: Any) -> "DatasetFiles":
        other = copy.copy(self)
        other.transforms = [(transform, target_transform) for _, target_transform in self.transforms]
        return other

    def transforms_at(self, index: int) -> tuple[Any, Any]:
        return self.transforms[int(self._owners[index])]

    def _list(self, dataset: Any) -> tuple[list[str], list[Any], np.ndarray]:
        """Each sample's path, its label, and its place in `transforms`."""
        kind = _definer(dataset)
        if kind is Subset:
            rows = np.asarray(dataset.indices, np.int64).tolist()
            paths, labels, owners = self._list(dataset.dataset)
            return [paths[row] for row in rows], [labels[row] for row in rows], owners[rows]
        if kind is ConcatDataset:
            pieces = [self._list(member) for member in dataset.datasets]
            paths, labels = ([value for piece in pieces for value in piece[column]] for column in (0, 1))
            return paths, labels, np.concatenate([owners for _, _, owners in pieces])
        self.transforms.append(_transforms_of(dataset, kind))
        try:
            files, own_labels = _LISTINGS[kind.__name__](dataset)
            paths = list(map(os.fsdecode, files))
        except (AttributeError, TypeError, ValueError):
            raise OpaqueError(f"{type(dataset).__name__} keeps its files in a form that is not known") from None
        if len(paths) != len(dataset):
            raise OpaqueError(f"{type(dataset).__name__} has another length than its list of files")
        return paths, list(own_labels), np.full(len(paths), len(self.transforms) - 1, np.int32)


def why_opaque(dataset: Any) -> str:
    """Why a Dataset cannot be unwrapped. It is empty if it can be."""
    try:
        DatasetFiles(dataset)
    except OpaqueError as error:
        return str(error)
    return ""


def _state_of(dataset: Any) -> list[object]:
    """Values that change when a Dataset's indices, lists or transforms do, and that are quick to take."""
    state: list[object] = [_state_of(member) for member in datasets.wrapped(dataset)]
    for name, value in vars(dataset).items():
        if name in ("transform", "target_transform", "transforms"):
            state += [value, repr(value)]
        elif name == "indices":
            state.append(hash(tuple(value)) if isinstance(value, list) else array_digest(np.asarray(value)))
        elif isinstance(value, list):
            state += [id(value), len(value)]
    return state


def _definer(dataset: Any) -> type:
    """The class whose `__getitem__` reads a Dataset, if that is a known one."""
    name = type(dataset).__name__
    kind = next(base for base in type(dataset).__mro__ if "__getitem__" in vars(base))
    is_known = kind.__module__.startswith("torchvision.datasets.") and kind.__name__ in _LISTINGS
    if not is_known and kind not in (Subset, ConcatDataset):
        raise OpaqueError(f"{name} has a __getitem__ of its own")
    for method in ("__getitems__", "set_epoch"):
        if getattr(type(dataset), method, None) is not getattr(kind, method, None):
            raise OpaqueError(f"{name} has a {method} of its own")
    return kind


def _transforms_of(dataset: Any, kind: type) -> tuple[Any, Any]:
    loader = getattr(dataset, "loader", None) or getattr(dataset, "_loader", None)
    if loader is not None:
        is_own = str(getattr(loader, "__module__", "")).startswith("torchvision.datasets.")
        if not is_own or loader.__name__ not in ("default_loader", "pil_loader", "_loader"):
            raise OpaqueError(f"{type(dataset).__name__} has a loader of its own")
    if ImageFile.LOAD_TRUNCATED_IMAGES:
        raise OpaqueError("Pillow's LOAD_TRUNCATED_IMAGES is set, where on_error='skip' would do without such files")
    holder = dataset.transforms if kind.__name__ in ("Places365", "OxfordIIITPet") else dataset
    if holder is not None and holder is not dataset and type(holder).__name__ != "StandardTransform":
        raise OpaqueError(f"{type(dataset).__name__} has `transforms` that take the image and the label together")
    return getattr(holder, "transform", None), getattr(holder, "target_transform", None)


def as_torchvision_reads(data: Any, has_transform: bool) -> Any:
    """A file or a PIL image in a form that our decoders see as torchvision does, which drops alpha.

    A Dataset's transform also gets photos as they are stored, whatever their EXIF says, and 16-bit values clipped.
    """
    with contextlib.suppress(Exception):  # the decoder says what is wrong with a file
        if isinstance(data, bytes) and data[:2] == START:
            if has_transform and (header := read_header(data)).orientation not in (None, 1):
                return data[: header.scan_at].replace(b"Exif\0\0", b"None\0\0") + data[header.scan_at :]
            return data
        image = Image.open(io.BytesIO(data)) if isinstance(data, bytes) else data
        is_deep = image.mode[0] in "IF"
        if has_transform and (is_deep or image.has_transparency_data or "exif" in image.info):
            return np.asarray(image.convert("RGB"))
        if image.has_transparency_data and not is_deep:
            return image.convert("RGB")
    return data
