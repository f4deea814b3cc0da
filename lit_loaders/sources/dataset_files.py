"""Unwraps torchvision's file-backed Datasets into files, labels and transforms, so that they load as a folder does."""

import contextlib
import copy
import io
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile
from torch.utils.data import ConcatDataset, Subset

from lit_loaders.images.jpeg_header import START, read_header
from lit_loaders.labels.multi_hot import array_digest
from lit_loaders.labels.targets import UNLABELLED, TargetKind, Targets
from lit_loaders.sources import datasets
from lit_loaders.sources.dataset_classes import classes_of
from lit_loaders.sources.files import FileSource
from lit_loaders.storage.files import Storage
from lit_loaders.storage.strings import StringArray

_TORCHVISION_DATASETS = "torchvision.datasets."
# torchvision's functions that only open a file as an RGB image.
_STANDARD_LOADERS = ("default_loader", "pil_loader", "_loader")
# These Datasets call their `transforms` attribute, where the others call `transform` and `target_transform`.
_WITH_JOINT_TRANSFORMS = ("Places365", "OxfordIIITPet")


class OpaqueError(Exception):
    """An error for a Dataset that has to be read through its `__getitem__`. Its message gives the reason."""


class DatasetTransforms(NamedTuple):
    """The two callables that a torchvision Dataset applies to a sample. Either may be None."""

    transform: Any
    target_transform: Any


class _Samples(NamedTuple):
    """The files and labels of a Dataset, and for each file a position in `DatasetFiles.transforms`."""

    paths: list[str]
    labels: list[Any]
    owners: np.ndarray


class DatasetFiles(FileSource):
    """A source of the files and labels of a torchvision Dataset, at the same indices.

    The Dataset may be wrapped in Subsets and ConcatDatasets. The constructor raises an OpaqueError if reading the
    files could give other samples than the Dataset's `__getitem__` does.

    Attributes:
        transforms: The transforms of each innermost Dataset. This source does not apply them, so its caller has to.
    """

    in_memory = True  # the Dataset's lists may change

    def __init__(self, dataset: Any) -> None:
        self.storage = Storage()
        self.root = ""
        self.transforms: list[DatasetTransforms] = []
        samples = self._list_samples(dataset)
        self._owners = samples.owners
        self.names = StringArray.of(samples.paths)
        self.targets = np.array([UNLABELLED if label is None else label for label in samples.labels])
        if Targets(self.targets).kind is not TargetKind.CLASSES:
            raise OpaqueError("its labels are not class indices")

        first_leaf = datasets.leaves(dataset)[0]
        is_binary_pets = list(getattr(first_leaf, "_target_types", ())) == ["binary-category"]
        self.classes = first_leaf.bin_classes if is_binary_pets else classes_of(dataset)
        self.origin = os.path.abspath(first_leaf.root)
        self._dataset = dataset
        self._state = _quick_state(dataset)
        # `as_torchvision_reads` gives other pixels with a transform than without one.
        lacks_transform = [transform is None for transform, _ in self.transforms]
        self.variant = [self.names.digest(), lacks_transform]

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        data, label = super().__getitem__(index)
        transform, _ = self.transforms_at(index)
        return as_torchvision_reads(data, has_transform=transform is not None), label

    def is_outdated(self) -> bool:
        return _quick_state(self._dataset) != self._state

    def with_transform(self, transform: Any) -> "DatasetFiles":
        """A copy in which every Dataset has this image transform."""
        files = copy.copy(self)
        files.transforms = [DatasetTransforms(transform, target_transform) for _, target_transform in self.transforms]
        return files

    def transforms_at(self, index: int) -> DatasetTransforms:
        """The transforms of the Dataset that a sample belongs to."""
        return self.transforms[int(self._owners[index])]

    def _list_samples(self, dataset: Any) -> _Samples:
        """Lists a Dataset at any depth of wrapping, and appends the transforms of its leaves to `transforms`."""
        reading_class = _reading_class(dataset)
        if reading_class is Subset:
            return _subset(self._list_samples(dataset.dataset), dataset.indices)
        if reading_class is ConcatDataset:
            return _concatenate([self._list_samples(member) for member in dataset.datasets])

        _check_loader(dataset)
        owner = len(self.transforms)
        self.transforms.append(_transforms_of(dataset, reading_class))
        dataset_name = type(dataset).__name__
        try:
            files, labels = _LISTINGS[reading_class.__name__](dataset)
            paths = list(map(os.fsdecode, files))
        except (AttributeError, TypeError, ValueError):
            raise OpaqueError(f"{dataset_name} keeps its files in a form that is not known") from None
        if len(paths) != len(dataset):
            raise OpaqueError(f"{dataset_name} has another length than its list of files")
        return _Samples(paths, list(labels), owners=np.full(len(paths), owner, np.int32))


def why_opaque(dataset: Any) -> str:
    """The reason why a Dataset cannot be unwrapped. It is empty if it can be."""
    try:
        DatasetFiles(dataset)
    except OpaqueError as error:
        return str(error)
    return ""


def _subset(samples: _Samples, indices: Sequence[int]) -> _Samples:
    rows = np.asarray(indices, np.int64).tolist()
    return _Samples(
        paths=[samples.paths[row] for row in rows],
        labels=[samples.labels[row] for row in rows],
        owners=samples.owners[rows],
    )


def _concatenate(members: Sequence[_Samples]) -> _Samples:
    paths = []
    labels = []
    for member in members:
        paths += member.paths
        labels += member.labels
    return _Samples(paths, labels, owners=np.concatenate([member.owners for member in members]))


def _quick_state(dataset: Any) -> list[object]:
    """Values that change when a Dataset's indices, lists or transforms do, and that are quick to compute."""
    state: list[object] = [_quick_state(member) for member in datasets.wrapped_datasets(dataset)]
    for name, value in vars(dataset).items():
        if type(value).__name__ == "StandardTransform":  # its repr fails for a transform that is a class, as `float` is
            state.append(_quick_state(value))
        elif name in ("transform", "target_transform", "transforms"):
            state += [value, repr(value)]  # the repr shows a transform that was changed in place
        elif name == "indices" and isinstance(value, list):
            state.append(hash(tuple(value)))
        elif name == "indices":
            state.append(array_digest(np.asarray(value)))
        elif isinstance(value, list):
            state += [id(value), len(value)]
    return state


# Which Datasets can be unwrapped


def _reading_class(dataset: Any) -> type:
    """The class that defines a Dataset's `__getitem__`. Raises an OpaqueError unless that is a known class."""
    dataset_class = type(dataset)
    reading_class = next(base for base in dataset_class.__mro__ if "__getitem__" in vars(base))
    is_listed = reading_class.__module__.startswith(_TORCHVISION_DATASETS) and reading_class.__name__ in _LISTINGS
    if not is_listed and reading_class not in (Subset, ConcatDataset):
        raise OpaqueError(f"{dataset_class.__name__} has a __getitem__ of its own")
    for method in ("__getitems__", "set_epoch"):
        if getattr(dataset_class, method, None) is not getattr(reading_class, method, None):
            raise OpaqueError(f"{dataset_class.__name__} has a {method} of its own")
    return reading_class


def _check_loader(dataset: Any) -> None:
    """Raises an OpaqueError if a Dataset opens its files in a way that our decoders do not reproduce."""
    loader = getattr(dataset, "loader", None) or getattr(dataset, "_loader", None)
    if loader is not None:
        is_from_torchvision = str(getattr(loader, "__module__", "")).startswith(_TORCHVISION_DATASETS)
        if not is_from_torchvision or loader.__name__ not in _STANDARD_LOADERS:
            raise OpaqueError(f"{type(dataset).__name__} has a loader of its own")
    if ImageFile.LOAD_TRUNCATED_IMAGES:
        raise OpaqueError("Pillow's LOAD_TRUNCATED_IMAGES is set, where on_error='skip' would do without such files")


def _transforms_of(dataset: Any, reading_class: type) -> DatasetTransforms:
    holder = dataset
    if reading_class.__name__ in _WITH_JOINT_TRANSFORMS:
        holder = dataset.transforms
        # A StandardTransform is torchvision's pair of a `transform` and a `target_transform`.
        if holder is not None and type(holder).__name__ != "StandardTransform":
            raise OpaqueError(f"{type(dataset).__name__} has `transforms` that take the image and the label together")
    return DatasetTransforms(getattr(holder, "transform", None), getattr(holder, "target_transform", None))


# Where each of torchvision's Datasets keeps its files and labels

_FilesAndLabels = tuple[Sequence[Any], Sequence[Any]]


def _unzip(samples: Sequence[Any]) -> _FilesAndLabels:
    paths = [path for path, _ in samples]
    labels = [label for _, label in samples]
    return paths, labels


def _single_target_type(target_types: Sequence[str]) -> str:
    """The one type of class label that a Dataset returns. Raises an OpaqueError for any other targets."""
    if len(target_types) != 1 or target_types[0] in ("segmentation", "annotation"):
        raise OpaqueError(f"its targets are {list(target_types)}, and not one class")
    return target_types[0]


def _list_private_samples(dataset: Any) -> _FilesAndLabels:
    return _unzip(dataset._samples)


def _list_image_files(dataset: Any) -> _FilesAndLabels:
    return dataset._image_files, dataset._labels


def _list_pets(dataset: Any) -> _FilesAndLabels:
    if _single_target_type(dataset._target_types) == "category":
        return dataset._images, dataset._labels
    return dataset._images, dataset._bin_labels


def _list_caltech101(dataset: Any) -> _FilesAndLabels:
    _single_target_type(dataset.target_type)
    folder = os.path.join(dataset.root, "101_ObjectCategories")
    paths = []
    for label, number in zip(dataset.y, dataset.index, strict=True):
        paths.append(os.path.join(folder, f"{dataset.categories[label]}/image_{number:04d}.jpg"))
    return paths, dataset.y


def _list_caltech256(dataset: Any) -> _FilesAndLabels:
    folder = os.path.join(dataset.root, "256_ObjectCategories")
    paths = []
    for label, number in zip(dataset.y, dataset.index, strict=True):
        paths.append(os.path.join(folder, f"{dataset.categories[label]}/{label + 1:03d}_{number:04d}.jpg"))
    return paths, dataset.y


def _list_inaturalist(dataset: Any) -> _FilesAndLabels:
    rank = _single_target_type(dataset.target_type)
    paths = []
    labels = []
    for category, name in dataset.index:
        paths.append(os.path.join(dataset.root, dataset.all_categories[category], name))
        if rank == "full":
            labels.append(category)
        else:
            labels.append(dataset.categories_map[category][rank])
    return paths, labels


# The function that lists a Dataset's paths and labels, by the name of the class that defines its __getitem__.
_LISTINGS: dict[str, Callable[[Any], _FilesAndLabels]] = {
    "Caltech101": _list_caltech101,
    "Caltech256": _list_caltech256,
    "CLEVRClassification": _list_image_files,
    "DatasetFolder": lambda dataset: _unzip(dataset.samples),
    "DTD": _list_image_files,
    "FGVCAircraft": _list_image_files,
    "Flowers102": _list_image_files,
    "Food101": _list_image_files,
    "GTSRB": _list_private_samples,
    "Imagenette": _list_private_samples,
    "INaturalist": _list_inaturalist,
    "LFWPeople": lambda dataset: (dataset.data, dataset.targets),
    "OxfordIIITPet": _list_pets,
    "Places365": lambda dataset: _unzip(dataset.imgs),
    "RenderedSST2": _list_private_samples,
    "StanfordCars": _list_private_samples,
    "SUN397": _list_image_files,
}


# Decoding as torchvision does


def as_torchvision_reads(data: Any, has_transform: bool) -> Any:
    """An encoded or PIL image, in a form that our decoders turn into the same pixels as torchvision's loader.

    That loader drops alpha. It also ignores the EXIF orientation and clips 16-bit values, which is reproduced only for
    a Dataset that has a transform.
    """
    with contextlib.suppress(Exception):  # the decoder reports a damaged file
        if isinstance(data, bytes) and data[:2] == START:
            if has_transform:
                return _without_orientation(data)
            return data
        image = Image.open(io.BytesIO(data)) if isinstance(data, bytes) else data
        is_deep = image.mode.startswith(("I", "F"))  # more than 8 bits for each value
        if has_transform and (is_deep or image.has_transparency_data or "exif" in image.info):
            return np.asarray(image.convert("RGB"))
        if image.has_transparency_data and not is_deep:
            return image.convert("RGB")
    return data


def _without_orientation(jpeg: bytes) -> bytes:
    """A JPEG that decodes as it is stored. If its EXIF block would turn it, the block is renamed, which hides it."""
    header = read_header(jpeg)
    if header.orientation in (None, 1):
        return jpeg
    segments = jpeg[: header.scan_at]
    return segments.replace(b"Exif\0\0", b"None\0\0") + jpeg[header.scan_at :]
