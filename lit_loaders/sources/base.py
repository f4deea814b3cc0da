"""The interface of a source, and the traits through which the rest of the package learns about one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import IO, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from torch.utils.data import Dataset

from lit_loaders import _compat
from lit_loaders._base.notices import Notice
from lit_loaders.labels.multi_hot import MultiHot
from lit_loaders.labels.targets import UNLABELLED, Targets
from lit_loaders.sources.datasets import is_hugging_face
from lit_loaders.storage.stamps import Stamp, has_changed


@runtime_checkable
class Indexable(Protocol):
    """Anything with a length and items: a Source, a Dataset, a list, an array or a DataFrame."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: Any, /) -> Any: ...


class Source(ABC):
    """The base class of a source of samples. A subclass needs `__len__` and `__getitem__`; all else is optional.

    A source is like a map-style Dataset without a transform: the loader decodes and transforms its images.

    Attributes:
        targets: Every sample's label. It allows stratified hold-outs, balanced sampling and class counts.
        classes: The name of each class index.
        groups: A value for each sample. Samples with the same value stay on one side of a hold-out.
        concurrent_reads: Whether threads may call `__getitem__`, which hides the latency of slow storage.
    """

    targets: Any = None
    classes: Sequence[str] | None = None
    groups: Any = None
    concurrent_reads = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> tuple[Any, Any]:
        """A sample as (image, label). The image is encoded bytes, a PIL image or uint8 pixels."""

    def name(self, index: int) -> str:
        """The name of a sample in messages and predictions.

        Args:
            index: The sample's index, counted from 0.
        """
        return f"{type(self).__name__}[{index}]"

    def fingerprint(self) -> str | None:
        """A string that changes when the samples or labels do, and not when the data merely moves."""
        return None


class ByteRanges(NamedTuple):
    """The place of each sample in a source's files: the number of its file, its first byte and its size."""

    files: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray


class SourceTraits:
    """The properties of a source that the rest of the package reads, so that it never checks a source's type.

    Get them with `traits_of(source)`. The defaults fit a built-in source that reads files. They are plain attributes
    because workers read some of them for every sample.

    Attributes:
        origin: The source's name in messages, which is usually its absolute path.
        variant: The options that distinguish it from other sources with the same origin. It is part of cache keys.
        watched: The stamps of the paths that the samples were listed from. If one changes, the source is outdated.

        concurrent_reads: Threads may call `__getitem__`.
        remote: Reads go over a network, and so are known to be slow.
        takes_hints: `will_need` has an effect.
        is_mapped: The source reads a memory-mapped file, so a change to that file raises no error by itself.
        is_pack: The images are in this package's own formats, whichever reader decoded the originals.
        in_memory: The samples are in this process's memory, so the workers' copy of them can become outdated.
        runs_user_code: Reading a sample runs the user's code, which may draw random numbers or do anything else.
        is_opaque: The source is a Dataset. Its items may be anything, and its labels are never renumbered.
        returns_pairs: Every item must be (image, label).

        reads_labels: This package reads the labels, and so also checks them.
        has_class_folders: An image without a label lies outside the class folders, and is left out.
        may_lack_labels: Missing labels are the user's choice, and no sign that the data was misread.
        has_fixed_classes: `classes` is a list that was specified, and not the names that happen to occur.
        labels_are_folders: The labels are the names of class folders.
        labels_are_guessed: Nothing in the data says that the values which were taken for labels are labels.
        heads: The class names of each target column, if there are several columns.
        split_codes: Each sample's split, as a position in SPLITS, if the data assigns splits.
        folds: Each sample's fold, if the data has a fold column.
        columns: The names of a manifest's columns.
        label_columns: The names of the columns that hold the labels.

        notices: Warnings about how the labels were read.
        labels_from: Where the labels were read, for `describe`.
        guesses: The decisions that discovery made, for `describe`.
        left_out: The files that were found beside the images, for `describe`.
    """

    # Identity
    origin = ""
    variant: object = None
    watched: Mapping[str, Stamp] = MappingProxyType({})

    # Reading
    concurrent_reads = True
    remote = False
    takes_hints = False
    is_mapped = False
    is_pack = False
    in_memory = False
    runs_user_code = False
    is_opaque = False
    returns_pairs = True

    # Labels
    reads_labels = True
    has_class_folders = False
    may_lack_labels = False
    has_fixed_classes = False
    labels_are_folders = False
    labels_are_guessed = False
    heads: dict[str, list[str] | None] | None = None
    split_codes: np.ndarray | None = None
    folds: np.ndarray | None = None
    columns: Sequence[str] = ()
    label_columns: Sequence[str] = ()

    # Messages
    notices: Sequence[Notice] = ()
    labels_from = ""
    guesses: Sequence[str] = ()
    left_out = ""

    def is_outdated(self) -> bool:
        """Whether opening the source again could give other samples."""
        return has_changed(self.watched)

    def check_unchanged(self) -> None:
        """Raises a DataChangedError if a memory-mapped file has been written to. It runs around every task."""

    def content_stamp(self) -> str | None:
        """A string that changes whenever a sample's bytes may have. None if that would take reading every sample."""
        return None

    def stacked_images(self) -> np.ndarray | None:
        """All images as one N x H x W x C array, if the source stores them so."""
        return None

    def read_columns(self, names: Sequence[str]) -> dict[str, list[Any]] | None:
        """The cells of these columns of the table that the samples came from. None if there is no table."""
        return None

    def will_need(self, indices: Sequence[int]) -> None:
        """Hints that these samples will be read soon."""

    def byte_ranges(self) -> ByteRanges | None:
        """The places of the samples, if they are ranges of a few large files. The next two methods then work too."""
        return None

    def download(self, file: int, start: int, size: int, out: IO[bytes]) -> None:
        """Writes a range of one of those files, which is remote, to `out`."""
        raise NotImplementedError

    def item_from(self, index: int, stored: bytes) -> tuple[bytes, Any]:
        """A sample's item, from the bytes of its range."""
        raise NotImplementedError


class BuiltInSource(SourceTraits, Source):
    """The base class of this package's sources. Each is its own SourceTraits, and holds its labels in memory.

    Attributes:
        targets: Every sample's label, as a dense array. Users may read and change it.
        target_values: The same labels without the conversion to a dense array. The package reads this one.
    """

    # Sparse multi-label targets. Any other labels are assigned to `targets`, which hides the property of that name.
    _multi_hot: MultiHot | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(_compat.upgrade_source_state(state))

    @cached_property
    def targets(self) -> Any:
        """Every sample's label, as an array. Sparse labels become dense only if the user asks for this."""
        if self._multi_hot is None:
            return None
        return np.asarray(self._multi_hot)

    @property
    def target_values(self) -> Any:
        """The labels as they are stored: an array, a MultiHot or None."""
        if self._multi_hot is None:
            return self.targets
        if "targets" in self.__dict__:  # the user has the dense array, and may have changed it
            return self.targets
        return self._multi_hot

    def store_targets(self, targets: Targets) -> None:
        """Replaces the source's labels. Sparse ones stay sparse."""
        self.__dict__.pop("targets", None)
        values: Any = targets.values
        if targets.is_sparse:
            self._multi_hot = values
        else:
            self.targets = values

    def label(self, index: int) -> Any:
        """One sample's label: an int for a class, a dict for several heads, and otherwise an array."""
        targets = self.target_values
        if targets is None:
            return UNLABELLED
        if self.heads:
            return {head: targets[head][index] for head in self.heads}
        # This runs for every sample, so it asks the array and does not make a Targets.
        if targets.dtype.kind in "iu":
            return targets.item(index)
        return np.array(targets[index])


class _UserTraits(SourceTraits):
    """The traits of a user's Source, Dataset or sequence."""

    runs_user_code = True
    in_memory = True
    reads_labels = False

    def __init__(self, source: object) -> None:
        self.origin = str(getattr(source, "origin", None) or type(source).__name__)
        self.concurrent_reads = bool(getattr(source, "concurrent_reads", False))
        self.returns_pairs = isinstance(source, Source)
        if not self.returns_pairs:
            self.is_opaque = isinstance(source, Dataset) or is_hugging_face(source)


def traits_of(source: object) -> SourceTraits:
    """The traits of any Indexable, whether it is a built-in source or the user's object."""
    if isinstance(source, SourceTraits):
        return source
    return _UserTraits(source)


_compat.serve_old_names(__name__)
