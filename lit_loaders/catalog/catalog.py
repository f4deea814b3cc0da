"""The samples of each split, worked out on first use."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from lit_loaders import _compat
from lit_loaders._base.errors import DataError, UsageError, UsageTypeError
from lit_loaders._base.notices import Notice, Notifier
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import listing
from lit_loaders.catalog.class_map import ClassMap
from lit_loaders.catalog.holdout import HoldOut
from lit_loaders.catalog.selection import Selection
from lit_loaders.catalog.store import OpenedData, SourceStore
from lit_loaders.discovery import suspicions
from lit_loaders.discovery.candidates import ChoiceError
from lit_loaders.discovery.layouts.readings import Place
from lit_loaders.labels.cells import SPARSE_INDICES
from lit_loaders.labels.targets import UNLABELLED, TargetKind
from lit_loaders.sources.calls import Part
from lit_loaders.sources.dataset_files import DatasetFiles, OpaqueError
from lit_loaders.sources.datasets import is_hugging_face
from lit_loaders.sources.samples import ConcatSource, SourceSubset

# An IterableDataset has no random access, so it is passed on as it is.
Stream = IterableDataset[Any]


@dataclasses.dataclass(frozen=True)
class Opened:
    """Samples that another Catalog has opened, checked and numbered, to be given as any split."""

    samples: ConcatSource


class Catalog:
    """The samples of every split, with one numbering of the classes and the hold-out made.

    A split has a list of sets: none, one, or several where the user gave a mapping of names to data. `spec_of(split)`
    gives the user's data. A `fixed` class map outranks the data's own. Unless `needs_labels`, training data may lack
    labels. `trained_on` is the fingerprint of the training samples in a checkpoint that was loaded. `has_reader`
    says that files of any format can be decoded.
    """

    def __init__(
        self,
        spec_of: Callable[[str], Any],
        store: SourceStore,
        notifier: Notifier,
        hold_out: HoldOut,
        fixed: ClassMap | None = None,
        needs_labels: bool = True,
        selection: Selection | None = None,
        trained_on: str | None = None,
        has_reader: bool = False,
    ) -> None:
        self._has_reader = has_reader
        self._selection = selection or Selection()
        self._trained_on = trained_on
        self._spec_of = spec_of
        self._store = store
        self._notifier = notifier
        self._hold_out = hold_out
        self._fixed = fixed
        self._needs_labels = needs_labels
        self._specs: dict[str, Any] = {}
        self._given: dict[str, list[list[SourceSubset] | Stream]] = {}
        self._sets: dict[str, list[ConcatSource | Stream]] = {}
        self._opened: dict[tuple[int, str], list[tuple[OpenedData, Part | None]]] = {}

    @cached_property
    def class_map(self) -> ClassMap:
        return self._selection.class_map(self._all_classes)

    @cached_property
    def _all_classes(self) -> ClassMap:
        if self._fixed and not self.given("train"):
            return self._fixed
        found = (ClassMap.of(data) for split in SPLITS[:3] for data in self.given(split) if isinstance(data, list))
        selected = self._selection.classes
        own = next(found, ClassMap(None if selected is None else list(map(str, selected)), "the data"))
        return own.renamed(self._fixed) if self._fixed else own

    def given(self, split: str) -> list[list[SourceSubset] | Stream]:
        """Each set as the user gave it: its labels are not renumbered, and nothing is held out."""
        if split not in self._given:
            spec = self._spec(split)
            several = split != "train" and isinstance(spec, Mapping) and not is_hugging_face(spec)
            sets = [self._open(member, split) for member in (spec.values() if several else [spec])]
            self._given[split] = [data for data in sets if isinstance(data, IterableDataset) or data]
        return self._given[split]

    def sets(self, split: str) -> list[ConcatSource | Stream]:
        """Each set as it is loaded."""
        if split not in self._sets:
            sets = [self._aligned(data, split) for data in self.given(split)]
            train = self.whole_train if split != "predict" else None
            if split == "train" and train is not None:
                sets = [train if self.trained is None else train.select(self.trained)]
            elif split == "valid" and train is not None and self.held_out is not None:
                sets = [train.select(self.held_out)]
            elif train is not None:
                for samples in sets:
                    if isinstance(samples, ConcatSource):
                        self._hold_out.check_apart(train, samples, split)
            self._sets[split] = [self._selected(data, split) for data in sets]
            for suspicion in self.suspicions(split) if self._needs_labels else ():
                self._notifier.show(suspicion)
        return self._sets[split]

    def suspicions(self, split: str) -> list[Notice]:
        """What is odd about a split's labels. The split that gives the classes also answers for those."""
        found: list[Notice] = []
        if split == "predict":
            return found
        for number, data in enumerate(self.given(split)):
            if isinstance(data, list):
                gives_classes = not number and not any(map(self.given, SPLITS[: SPLITS.index(split)]))
                classes = self._all_classes
                if gives_classes and classes.names and not self._fixed and not classes.multi_hot:
                    found += suspicions.of_classes(data, classes.names, classes.numbers_in_use, split)
                for part in data:
                    found += suspicions.of_targets(part, classes.names, split)
        if split == "valid" and self.held_out is not None:
            found += suspicions.of_hold_out(self.samples("train")[0], self.samples("valid")[0], self.class_map.names)
        return found

    def label_notices(self, part: SourceSubset) -> list[Notice]:
        """A source's warnings about its labels, but for the doubt that a given list of classes settles."""
        return [notice for notice in part.traits.notices if not (self._fixed and notice.code == SPARSE_INDICES)]

    def samples(self, split: str) -> list[ConcatSource]:
        """The split's sets that have random access."""
        return [data for data in self.sets(split) if isinstance(data, ConcatSource)]

    @cached_property
    def whole_train(self) -> ConcatSource | None:
        """The training samples before the hold-out."""
        sets = (self._aligned(data, "train") for data in self.given("train"))
        return next((data for data in sets if isinstance(data, ConcatSource)), None)

    @property
    def holds_out(self) -> bool:
        """Whether validation is to come out of the training data."""
        is_wanted = self._hold_out.holds_out and not self.given("valid")
        return is_wanted and any(isinstance(data, list) for data in self.given("train"))

    @property
    def has_earlier_hold_out(self) -> bool:
        """Whether the training data has been opened, and the first release held out other samples of it."""
        parts = [part for data in self._given.get("train", []) if isinstance(data, list) for part in data]
        return _compat.first_release_held_out_others(parts, self._hold_out.fold)

    @cached_property
    def trained(self) -> np.ndarray | None:
        """Which of `whole_train` are left after the hold-out and the selection. None if neither is asked for."""
        kept = None if self.held_out is None else ~self.held_out
        if self.whole_train is None or self._selection.is_empty:
            return kept
        chosen = self._selection.of_classes(self.whole_train, self._all_classes, "train")
        kept = chosen if kept is None else kept & chosen
        if kept.any():
            kept[kept] = self._selection.of_training(self.whole_train.select(kept), self._hold_out.split_seed)
        return kept

    @cached_property
    def held_out(self) -> np.ndarray | None:
        if self.given("valid") and self._hold_out.fold is not None:
            raise UsageError("fold makes the valid split out of train, but there is one already. Pass train=... alone.")
        if (train := self.whole_train) is None or not self.holds_out:
            return None
        mask = self._hold_out.mask(train)
        if self.has_earlier_hold_out and self._trained_on not in (None, train.select(~mask).fingerprint):
            earlier = self._hold_out.drawn_mask(train.as_given)  # a run that is resumed keeps its hold-out
            mask = earlier if train.select(~earlier).fingerprint == self._trained_on else mask
        message = "There is no valid split: each class has too few samples or groups to spare one."
        if not mask.any():
            self._notifier.show(Notice.warning("empty-hold-out", message))
        return mask if mask.any() else None

    def _spec(self, split: str) -> Any:
        if split not in self._specs:
            self._specs[split] = self._spec_of(split)
        return self._specs[split]

    def _open(self, spec: object, split: str) -> list[SourceSubset] | Stream:
        if isinstance(spec, IterableDataset):
            return spec
        if isinstance(spec, Opened):
            return spec.samples.parts
        # A split that has no data of its own may be marked within the training data.
        marked_only, spec = spec is None, self._spec("train") if spec is None else spec
        if spec is None or isinstance(spec, IterableDataset | Opened):
            return []
        key = id(spec), "train" if marked_only else split
        if key not in self._opened:
            try:
                self._opened[key] = self._store.open(spec, self._place(key[1]), self._has_reader)
            except ChoiceError as error:
                raise error.for_split(key[1]) from None
        parts = [(data.subset(split, marked_only), layout) for data, layout in self._opened[key]]
        return [
            self._checked(dataclasses.replace(part, layout=layout), split) for part, layout in parts if part is not None
        ]

    def _place(self, split: str) -> Place:
        classes = self._fixed and self._fixed.names
        if not classes and split in ("valid", "test"):
            trained = [part for data in self.given("train") if isinstance(data, list) for part in data]
            classes = [name for part in trained for name in part.source_classes or ()]
        return Place(split, classes=tuple(classes or ()))

    def _checked(self, part: SourceSubset, split: str) -> SourceSubset:
        source, traits = part.source, part.traits
        if isinstance(source, IterableDataset) or not hasattr(source, "__len__"):
            raise UsageTypeError(
                f"{part.origin} has no length, so it cannot be shuffled or concatenated. Give it a __len__."
            )
        if not len(part):
            raise DataError(f"The {split} data ({part.origin}) is empty.")
        if traits.is_opaque:
            with contextlib.suppress(OpaqueError):
                return dataclasses.replace(part, files=DatasetFiles(source))
        if not traits.reads_labels:
            return part
        targets = part.source_targets
        loose = np.asarray(targets.array == UNLABELLED if targets.kind is TargetKind.CLASSES else [False])
        if (
            part.has_no_labels
            and split in ("train", "valid")
            and self._needs_labels
            and not self._is_deliberate(part, split)
        ):
            raise DataError(
                f"{part.origin} has {len(part)} images and no labels for the {split} split. Expected a folder per "
                "class, or a table that lists the images with their labels. To train without labels, or if 'train' is "
                "one of your classes, pass train=FolderSource(FOLDER)."
            )
        drops = (
            traits.has_class_folders and loose.any() and not loose.all() and split != "predict" and self._needs_labels
        )
        left_out = [traits.left_out, f"{loose.sum()} image(s) outside the class folders" if drops else ""]
        if any(left_out):
            text = f"{part.origin}: left out {' and '.join(filter(None, left_out))}."
            self._notifier.show(Notice.logged("files-left-out", text))
        if split != "predict":
            for notice in self.label_notices(part):
                self._notifier.show(notice)
        if part.layout:
            for notice in part.layout.notices:
                self._notifier.show(notice)
        if part.layout and part.layout.left_out:
            text = f"Left out, since it lies beside the data that is read: {listing(part.layout.left_out)}."
            self._notifier.show(Notice.logged("folders-left-out", text))
        return part.select(~loose) if drops else part

    def _is_deliberate(self, part: SourceSubset, split: str) -> bool:
        """Whether data without labels is meant to be so, as bare arrays and a Source that the user made are."""
        spec = self._spec(split)
        members = spec.values() if isinstance(spec, Mapping) else spec if isinstance(spec, list | tuple) else [spec]
        return part.traits.may_lack_labels or any(member is part.source for member in members)

    def _aligned(self, data: list[SourceSubset] | Stream, split: str) -> ConcatSource | Stream:
        if not isinstance(data, list):
            return data
        is_numbered = isinstance(self._spec(split), Opened)
        return ConcatSource(
            data if is_numbered else [self._all_classes.align(one, split, self._notifier) for one in data]
        )

    def _selected(self, data: ConcatSource | Stream, split: str) -> ConcatSource | Stream:
        selection = self._selection
        if selection.is_empty or (selection.classes is None and split != "train"):
            return data
        if not isinstance(data, ConcatSource):
            raise UsageError(f"select needs random access, and the {split} data is an IterableDataset.")
        if not (kept := selection.of_classes(data, self._all_classes, split)).any():
            raise DataError(
                f"The {split} split has no sample of the classes in select: {listing(selection.classes or ())}."
            )
        return selection.renumbered(data.select(kept), self._all_classes)
