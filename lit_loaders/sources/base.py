"""The interface of a source, and what the package can ask about one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, Protocol, runtime_checkable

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

    Attributes:
        targets: Every sample's label. It allows stratified hold-outs, balanced sampling and class counts.
        classes: The name of each class number.
        groups: A value for each sample. Samples with the same value stay on one side of a hold-out.
        concurrent_reads: Whether threads may call `__getitem__`, which hides slow storage.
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
            index: The sample's number, counted from 0.
        """
        return f"{type(self).__name__}[{index}]"

    def fingerprint(self) -> str | None:
        """A text that changes when the samples or labels do, and not when the data merely moves."""
        return None


class SourceTraits:
    """All that the package may ask about a source, so that nothing else has to check a source's type.

    The defaults fit a source of ours that reads files.
    """

    origin = ""  # what messages call the source
    variant: object = None  # the options by which it differs from other sources of the same origin
    concurrent_reads = True  # threads may call __getitem__
    remote = False  # reads are known to be slow
    takes_hints = False  # will_need does something
    is_mapped = False  # a file is mapped into memory, where a change to it shows without an error
    is_pack = False  # its images are in our own formats, whatever reader decoded the originals
    in_memory = False  # the samples are in this process's memory, so workers hold a copy that can get outdated
    runs_user_code = False  # reading a sample may draw random numbers, or do anything else
    is_opaque = False  # it is a Dataset, whose items may be anything and whose labels are never renumbered
    returns_pairs = True  # every item must be (image, label)
    reads_labels = True  # we read the labels, so we also check them
    has_class_folders = False  # an image without a label lies outside the class folders, and is left out
    may_lack_labels = False  # having no labels is a choice, and no sign of a misread
    has_fixed_classes = False  # `classes` is a given list, and not whichever names occur
    split_codes: np.ndarray | None = None  # each sample's position in SPLITS
    heads: dict[str, list[str] | None] | None = None  # the class names of each of several target columns
    notices: Sequence[Notice] = ()  # warnings about how the labels were read
    labels_are_folders = False  # the labels are the names of class folders
    labels_from = ""  # where the labels were read, for `describe`
    guesses: Sequence[str] = ()  # what was decided without being told, for `describe`
    columns: Sequence[str] = ()  # the names of a manifest's columns
    label_columns: Sequence[str] = ()  # those that the labels were read from
    labels_are_guessed = False  # nothing in the data says that they are labels
    folds: np.ndarray | None = None  # each sample's number in a fold column
    left_out = ""  # what was found beside the images
    watched: Mapping[str, Stamp] = MappingProxyType({})  # the paths that the listing came from

    def is_outdated(self) -> bool:
        """Whether opening the source again could give other samples."""
        return has_changed(self.watched)

    def check_unchanged(self) -> None:
        """Raises a DataChangedError if a file that `is_mapped` has been written to. It runs around every task."""

    def content_stamp(self) -> str | None:
        """A text that changes when any sample's bytes may have. None if only reading them all can tell."""
        return None

    def stacked_images(self) -> np.ndarray | None:
        """All images as one N x H x W x C array, if they are held like that."""
        return None

    def read_columns(self, names: Sequence[str]) -> dict[str, list[Any]] | None:
        """The cells of these columns of the table that the samples came from. None if there is no table."""
        return None

    def will_need(self, indices: Sequence[int]) -> None:
        """A hint that these samples will be read soon."""


class BuiltInSource(SourceTraits, Source):
    """The base class of our own sources, which describe themselves."""

    _multi_hot: MultiHot | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_compat.upgrade_source_state(state))

    @cached_property
    def targets(self) -> Any:
        """Every sample's label, as an array. Sparse labels become dense only if the user asks for this."""
        return None if self._multi_hot is None else np.asarray(self._multi_hot)

    @property
    def target_values(self) -> Any:
        """The labels as they are held. Once the user has `targets`, and so may have changed them, they count."""
        return self.targets if self._multi_hot is None or "targets" in vars(self) else self._multi_hot

    def store_targets(self, targets: Targets) -> None:
        vars(self).pop("targets", None)
        setattr(self, "_multi_hot" if targets.is_sparse else "targets", targets.values)

    def label(self, index: int) -> Any:
        if (targets := self.target_values) is None:
            return UNLABELLED
        if self.heads:
            return {head: targets[head][index] for head in self.heads}
        return targets.item(index) if targets.dtype.kind in "iu" else np.array(targets[index])


class _UserTraits(SourceTraits):
    """The traits of a user's Source, Dataset or sequence."""

    runs_user_code = in_memory = True
    reads_labels = False

    def __init__(self, source: object) -> None:
        self.origin = str(getattr(source, "origin", None) or type(source).__name__)
        self.concurrent_reads = bool(getattr(source, "concurrent_reads", False))
        self.returns_pairs = isinstance(source, Source)
        self.is_opaque = not self.returns_pairs and (isinstance(source, Dataset) or is_hugging_face(source))


def traits_of(source: object) -> SourceTraits:
    return source if isinstance(source, SourceTraits) else _UserTraits(source)


_compat.serve_old_names(__name__)
