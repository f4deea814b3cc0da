"""The samples of each split, worked out on first use."""

import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from lit_loaders.catalog.class_map import ClassMap
from lit_loaders.catalog.dividing import Division
from lit_loaders.catalog.kinds import Opener
from lit_loaders.errors import DataError, log, printable
from lit_loaders.sources.archives import ArchiveSource
from lit_loaders.sources.arrays import ArraySource
from lit_loaders.sources.base import UNLABELLED, BuiltInSource
from lit_loaders.sources.files import FolderSource
from lit_loaders.sources.samples import Part, Samples
from lit_loaders.splits import SPLITS


class Catalog:
    """A split has a list of sets: none, one, or several where the user gave a mapping of names to data.

    `fixed` is a class map that outranks the data's own. Unless `needs_labels`, training data may lack them.
    """

    def __init__(
        self,
        spec_of: Callable[[str], Any],
        opener: Opener,
        division: Division,
        fixed: ClassMap | None = None,
        needs_labels: bool = True,
    ) -> None:
        self._spec_of = spec_of
        self._opener = opener
        self._division = division
        self._fixed = fixed
        self._needs_labels = needs_labels
        self._specs: dict[str, Any] = {}
        self._given: dict[str, list[Any]] = {}
        self._sets: dict[str, list[Any]] = {}
        self._announced: set[int] = set()

    @cached_property
    def class_map(self) -> ClassMap:
        if self._fixed and not self.given("train"):
            return self._fixed
        found = (ClassMap.of(data) for split in SPLITS[:3] for data in self.given(split) if isinstance(data, list))
        own = next(found, ClassMap(None, "the data"))
        return own.renamed(self._fixed) if self._fixed else own

    def given(self, split: str) -> list[Any]:
        """Each set as a list of parts in their own numbering, or as an IterableDataset. No hold-out is made."""
        if split not in self._given:
            spec = self._spec(split)
            several = (
                split != "train" and isinstance(spec, Mapping) and not type(spec).__module__.startswith("datasets.")
            )
            sets = [self._open(member, split) for member in (spec.values() if several else [spec])]
            self._given[split] = [data for data in sets if isinstance(data, IterableDataset) or data]
        return self._given[split]

    def sets(self, split: str) -> list[Any]:
        """Each set as Samples, or as an IterableDataset."""
        if split not in self._sets:
            sets = [self._aligned(data, split) for data in self.given(split)]
            train = self.whole_train if split != "predict" else None
            if split == "train" and train is not None:
                sets = [train if self.held_out is None else train.select(~self.held_out)]
            elif split == "valid" and train is not None and self.held_out is not None:
                sets = [train.select(self.held_out)]
            elif train is not None:
                for samples in sets:
                    if isinstance(samples, Samples):
                        self._division.check_apart(train, samples, split)
            self._sets[split] = sets
        return self._sets[split]

    @cached_property
    def whole_train(self) -> Samples | None:
        """The training samples before the hold-out."""
        sets = [self._aligned(data, "train") for data in self.given("train") if isinstance(data, list)]
        return sets[0] if sets else None

    @cached_property
    def held_out(self) -> np.ndarray | None:
        if self.given("valid") and self._division.fold is not None:
            raise ValueError("fold makes the valid split out of train, but there is one already. Pass train=... alone.")
        if self.whole_train is None or self.given("valid") or not self._division.holds_out:
            return None
        mask = self._division.mask(self.whole_train)
        if not mask.any():
            warnings.warn(
                "There is no valid split: each class has too few samples or groups to spare one.", stacklevel=1
            )
        return mask if mask.any() else None

    def _spec(self, split: str) -> Any:
        if split not in self._specs:
            self._specs[split] = self._spec_of(split)
        return self._specs[split]

    def _open(self, spec: Any, split: str) -> Any:
        if isinstance(spec, IterableDataset):
            return spec
        if spec is not None:
            parts = self._opener.parts(spec, split)
        elif split == "train" or self._spec("train") is None or isinstance(self._spec("train"), IterableDataset):
            parts = []
        else:
            parts = self._opener.parts(self._spec("train"), split, marked_only=True)
        return [self._vetted(part, split) for part in parts]

    def _vetted(self, part: Part, split: str) -> Part:
        source = part.source
        if isinstance(source, IterableDataset) or not hasattr(source, "__len__"):
            raise TypeError(
                f"{part.origin} has no length, so it cannot be shuffled or concatenated. Give it a __len__."
            )
        if not len(part):
            raise DataError(f"The {split} data ({part.origin}) is empty.")
        if not isinstance(source, BuiltInSource):
            return part
        targets = part.own_targets
        numbered = targets is not None and targets.ndim == 1 and targets.dtype.kind == "i"
        loose = np.asarray(targets == UNLABELLED if numbered else [False])
        unlabelled = (targets is None and not source.runs_user_code) or loose.all()
        if unlabelled and split in ("train", "valid") and self._needs_labels and not self._is_deliberate(source, split):
            raise DataError(
                f"{part.origin} has {len(part)} images and no labels for the {split} split. Expected a folder per "
                "class, or a label column (label=NAME). If 'train' is one of your classes, pass its parent as "
                "train=...; to train without labels, pass a Source such as FolderSource(path)."
            )
        drops = (
            isinstance(source, FolderSource | ArchiveSource)
            and loose.any()
            and not loose.all()
            and split != "predict"
            and self._needs_labels
        )
        if id(source) not in self._announced:
            self._announced.add(id(source))
            left_out = [source.left_out, f"{loose.sum()} image(s) outside the class folders" if drops else ""]
            if any(left_out):
                log.warning(printable(f"{part.origin}: left out {' and '.join(filter(None, left_out))}."))
            for note in source.notes:
                warnings.warn(printable(note), stacklevel=1)
        return part.select(~loose) if drops else part

    def _is_deliberate(self, source: Any, split: str) -> bool:
        """A Source that the user made, or bare arrays, are meant to be as they are."""
        spec = self._spec(split)
        members = spec.values() if isinstance(spec, Mapping) else spec if isinstance(spec, list | tuple) else [spec]
        return isinstance(source, ArraySource) or any(member is source for member in members)

    def _aligned(self, data: Any, split: str) -> Any:
        return Samples([self.class_map.align(part, split) for part in data]) if isinstance(data, list) else data
