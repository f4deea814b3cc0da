"""The Catalog, which finds the samples of each split on first use."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from lit_loaders import _compat
from lit_loaders._base.errors import DataError, UsageError
from lit_loaders._base.notices import Notice, Notifier
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import format_list
from lit_loaders.catalog.class_map import ClassMap
from lit_loaders.catalog.holdout import HoldOut
from lit_loaders.catalog.offers import with_working_offers
from lit_loaders.catalog.overlap import SPLITS_SHARE_IMAGES, overlap_notice
from lit_loaders.catalog.parts import PartChecker, PartOpener
from lit_loaders.catalog.selection import Selection
from lit_loaders.catalog.store import SourceStore
from lit_loaders.discovery import label_checks
from lit_loaders.discovery.candidates import AmbiguousLayoutError
from lit_loaders.discovery.companions import companion_notice
from lit_loaders.discovery.layouts.layout import PathRole
from lit_loaders.sources.dataset_classes import disagreement_notice
from lit_loaders.sources.datasets import is_hugging_face
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.subset import SourceSubset

# An IterableDataset has no random access, so it is passed on as it is.
Stream = IterableDataset[Any]
# Of a long list of sources, the first few are searched for files that accompany an image.
_PARTS_TO_SEARCH = 8


@dataclasses.dataclass(frozen=True)
class OpenedSamples:
    """Samples that another Catalog has opened, checked and numbered. They can be passed as the data of any split."""

    samples: ConcatSource


class Catalog:
    """The samples of every split, with one numbering of the classes, after the hold-out and the selection.

    A split has a list of sets, one for each loader: none, one, or several if the user passed a mapping of names to
    data. A set is a Stream, or consists of parts, one for each source that it concatenates. The data goes through
    these steps, each on first use:

        spec_of(split)    the user's paths and objects
        given(split)      opened and checked, with each source's own class numbers
        sets(split)       renumbered, divided by the hold-out, and narrowed by the selection

    Args:
        spec_of: Returns the user's data for a split, or None.
        store: Opens the sources, and keeps them from one Catalog to the next.
        notifier: Shows the warnings.
        hold_out: The rule that takes validation samples out of the training data.
        fixed: Classes from the user or from a checkpoint, which outrank the data's own.
        needs_labels: If False, the data may lack labels, and suspicious labels cause no warning.
        selection: The `select` argument.
        trained_on: The fingerprint of the training samples in a checkpoint that was loaded.
        has_reader: True if the user's reader decodes the files, so that they may have any format.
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
        self._spec_of = spec_of
        self._store = store
        self._has_reader = has_reader
        self._notifier = notifier
        self._opener = PartOpener(store, has_reader)
        self._checker = PartChecker(notifier, needs_labels, has_fixed_classes=fixed is not None)

        self._fixed_classes = fixed
        self._hold_out = hold_out
        self._selection = selection or Selection()
        self._checkpoint_fingerprint = trained_on

        # The result of each step, by split.
        self._specs: dict[str, Any] = {}
        self._given: dict[str, list[list[SourceSubset] | Stream]] = {}
        self._sets: dict[str, list[ConcatSource | Stream]] = {}
        self._label_notices: dict[str, list[Notice]] = {}
        self._refusals: dict[str, DataError] = {}  # by their text

    # Opening

    def given_sets(self, split: str) -> list[list[SourceSubset] | Stream]:
        """Each set as the user gave it: its labels are not renumbered, and nothing is held out."""
        if split not in self._given:
            try:
                self._given[split] = self._open_sets(split)
            except AmbiguousLayoutError as error:
                raise self._checked_refusal(error) from None
        return self._given[split]

    def _open_sets(self, split: str) -> list[list[SourceSubset] | Stream]:
        spec = self._spec(split)
        has_named_sets = split != "train" and isinstance(spec, Mapping) and not is_hugging_face(spec)
        set_specs = spec.values() if has_named_sets else [spec]
        sets = [self._open_set(set_spec, split) for set_spec in set_specs]
        return [data for data in sets if isinstance(data, IterableDataset) or len(data) > 0]

    def _checked_refusal(self, error: AmbiguousLayoutError) -> DataError:
        """A refusal that offers only calls that load. Each split raises it again, but the calls are tried once."""
        if str(error) not in self._refusals:
            checked = with_working_offers(error, self._store.storage, self._check_offer)
            self._refusals[str(error)] = self._refusals[str(checked)] = checked
        return self._refusals[str(error)]

    def _check_offer(self, specs: Mapping[str, Any]) -> bool:
        notifier = Notifier()
        catalog = Catalog(specs.get, self._store, notifier, HoldOut(), has_reader=self._has_reader)
        with notifier.capture() as notices:
            for split in SPLITS:
                catalog.sets(split)
        return all(notice.code != SPLITS_SHARE_IMAGES for notice in notices)

    def _spec(self, split: str) -> Any:
        if split not in self._specs:
            self._specs[split] = self._spec_of(split)
        return self._specs[split]

    def _open_set(self, spec: object, split: str) -> list[SourceSubset] | Stream:
        if isinstance(spec, IterableDataset):
            return spec
        if isinstance(spec, OpenedSamples):
            return spec.samples.parts
        if spec is None:
            parts = self._parts_within_train(split)
        else:
            parts = self._opener.open(spec, self._role(split), split, marked_only=False)
        return [self._checker.check(part, split, self._spec(split)) for part in parts]

    def _parts_within_train(self, split: str) -> list[SourceSubset]:
        """The rows and shards of the training data that are marked for a split that has no data of its own."""
        train_spec = self._spec("train")
        if train_spec is None or isinstance(train_spec, IterableDataset | OpenedSamples):
            return []
        return self._opener.open(train_spec, self._role("train"), split, marked_only=True)

    def _role(self, split: str) -> PathRole:
        """The role of a split's paths, with the known classes, which layout detection must not take for wrappers."""
        classes: list[str] = []
        if self._fixed_classes and self._fixed_classes.names:
            classes = self._fixed_classes.names
        elif split in ("valid", "test"):
            for part in self._train_parts():
                classes += part.source_classes or []
        return PathRole(split, classes=tuple(classes))

    def _train_parts(self) -> list[SourceSubset]:
        """The parts of the one training set. There are none if it is missing, or is a Stream."""
        for data in self.given_sets("train"):
            if isinstance(data, list):
                return data
        return []

    # Classes

    @cached_property
    def class_map(self) -> ClassMap:
        """The classes that the loaders deliver."""
        return self._selection.class_map(self._all_classes)

    @cached_property
    def _all_classes(self) -> ClassMap:
        """The classes before the selection."""
        if self._fixed_classes is None:
            return self._classes_in_data()
        if not self.given_sets("train"):
            return self._fixed_classes
        return self._classes_in_data().with_names_of(self._fixed_classes)

    def _classes_in_data(self) -> ClassMap:
        """The classes of the first set that has random access. Without one, they are the selected classes."""
        for split in ("train", "valid", "test"):
            for data in self.given_sets(split):
                if isinstance(data, list):
                    return ClassMap.of(data)
        if self._selection.classes is None:
            return ClassMap(None, "the data")
        return ClassMap([str(name) for name in self._selection.classes], "the data")

    def _renumbered(self, parts: list[SourceSubset], split: str) -> ConcatSource:
        if isinstance(self._spec(split), OpenedSamples):
            return ConcatSource(parts)
        return ConcatSource([self._all_classes.align(part, split, self._notifier) for part in parts])

    # The hold-out

    @cached_property
    def whole_train(self) -> ConcatSource | None:
        """The training samples before the hold-out and the selection. None unless they have random access."""
        parts = self._train_parts()
        return self._renumbered(parts, "train") if parts else None

    @property
    def holds_out(self) -> bool:
        """Whether the validation samples are to be taken out of the training data."""
        if not self._hold_out.holds_out or self.given_sets("valid") or not self._train_parts():
            return False
        return self._hold_out.is_wanted or self._checkpoint_had_hold_out

    @cached_property
    def _checkpoint_had_hold_out(self) -> bool:
        """Whether a checkpoint's run held samples out. Earlier releases did so even if no loader loaded them."""
        train = self.whole_train
        if train is None or self._checkpoint_fingerprint is None:
            return False
        kept = self._kept_for_training(train, self._hold_out_of_checkpoint(train, self._hold_out.mask(train)))
        assert kept is not None
        return train.select(kept).fingerprint == self._checkpoint_fingerprint

    @cached_property
    def hold_out_mask(self) -> np.ndarray | None:
        """A mask of the samples in `whole_train` that go to validation. None if there are none."""
        if self.given_sets("valid") and self._hold_out.fold is not None:
            raise UsageError("fold makes the valid split out of train, but there is one already. Pass train=... alone.")
        train = self.whole_train
        if train is None or not self.holds_out:
            return None
        mask = self._hold_out.mask(train)
        if self._first_release_hold_out_differs:
            mask = self._hold_out_of_checkpoint(train, mask)
        if not mask.any():
            text = "There is no valid split: each class has too few samples or groups to spare one."
            self._notifier.show(Notice.warning("empty-hold-out", text))
            return None
        return mask

    @property
    def hold_out_depends_on_checkpoint(self) -> bool:
        return not self._hold_out.is_wanted or self._first_release_hold_out_differs

    @property
    def _first_release_hold_out_differs(self) -> bool:
        """Whether the training data has been opened, and the first release held out other samples of it."""
        parts = self._train_parts() if "train" in self._given else []
        return _compat.first_release_held_out_others(parts, self._hold_out.fold)

    def _hold_out_of_checkpoint(self, train: ConcatSource, mask: np.ndarray) -> np.ndarray:
        """The first release's hold-out if the checkpoint was trained with it, and else `mask`."""
        trained_on = self._checkpoint_fingerprint
        if trained_on is None or train.select(~mask).fingerprint == trained_on:
            return mask
        earlier_mask = self._hold_out.random_mask(train.as_given)
        if train.select(~earlier_mask).fingerprint == trained_on:
            return earlier_mask
        return mask

    @cached_property
    def train_mask(self) -> np.ndarray | None:
        """A mask of the samples in `whole_train` that the hold-out and the selection leave. None without either."""
        held_out = self.hold_out_mask
        if self.whole_train is None:
            return None
        return self._kept_for_training(self.whole_train, held_out)

    def _kept_for_training(self, train: ConcatSource, held_out: np.ndarray | None) -> np.ndarray | None:
        not_held_out = None if held_out is None else ~held_out
        if self._selection.is_empty:
            return not_held_out
        kept = self._selection.class_mask(train, self._all_classes, "train")
        if not_held_out is not None:
            kept &= not_held_out
        if kept.any():
            kept[kept] = self._selection.subsample_mask(train.select(kept), self._hold_out.split_seed)
        return kept

    # The sets that are loaded

    def sets(self, split: str) -> list[ConcatSource | Stream]:
        """Each set as it is loaded."""
        if split not in self._sets:
            self._sets[split] = [self._with_selected_classes(data, split) for data in self._divided_sets(split)]
            if self._checker.needs_labels:
                for notice in self.label_notices(split):
                    self._notifier.show(notice)
        return self._sets[split]

    def samples(self, split: str) -> list[ConcatSource]:
        """The split's sets that have random access."""
        return [data for data in self.sets(split) if isinstance(data, ConcatSource)]

    def _divided_sets(self, split: str) -> list[ConcatSource | Stream]:
        """The split's renumbered sets, after the training data has been divided into train and valid."""
        sets: list[ConcatSource | Stream] = []
        for data in self.given_sets(split):
            if isinstance(data, list):
                sets.append(self._renumbered(data, split))
            else:
                sets.append(data)
        if split == "predict" or self.whole_train is None:
            return sets

        train = self.whole_train
        if split == "train":
            return [train] if self.train_mask is None else [train.select(self.train_mask)]
        if split == "valid" and self.hold_out_mask is not None:
            return [train.select(self.hold_out_mask)]
        for samples in sets:
            if isinstance(samples, ConcatSource):
                self._hold_out.check_no_group_leaks(train, samples, split)
        return sets

    def _with_selected_classes(self, data: ConcatSource | Stream, split: str) -> ConcatSource | Stream:
        selection = self._selection
        if selection.is_empty or (selection.classes is None and split != "train"):
            return data
        if not isinstance(data, ConcatSource):
            raise UsageError(f"select needs random access, and the {split} data is an IterableDataset.")
        kept = selection.class_mask(data, self._all_classes, split)
        if not kept.any():
            classes = format_list(selection.classes or ())
            raise DataError(f"The {split} split has no sample of the classes in select: {classes}.")
        return selection.renumbered(data.select(kept), self._all_classes)

    # Warnings

    def label_notices(self, split: str) -> list[Notice]:
        """Warnings about a split's labels, and about the classes if they come from this split."""
        if split not in self._label_notices:
            self._label_notices[split] = [] if split == "predict" else self._find_label_notices(split)
        return self._label_notices[split]

    def _find_label_notices(self, split: str) -> list[Notice]:
        notices = []
        for position, data in enumerate(self.given_sets(split)):
            if not isinstance(data, list):
                continue
            if position == 0 and self._is_first_split(split):
                notices += self._class_notices(data, split)
            for part in data:
                notices.extend(label_checks.target_notices(part, self._all_classes.names, split))
            notices += self._sample_notices(data, split)
        if split == "valid" and self.hold_out_mask is not None:
            train = self.samples("train")[0]
            valid = self.samples("valid")[0]
            notices.extend(label_checks.hold_out_notices(train, valid, self.class_map.names))
            assert self.whole_train is not None
            notices.extend(self._hold_out.balance_notices(self.whole_train, self._all_classes.names))
        return notices

    def source_notices(self, part: SourceSubset) -> list[Notice]:
        """A source's own warnings about its labels."""
        return self._checker.source_notices(part)

    def _sample_notices(self, parts: list[SourceSubset], split: str) -> list[Notice]:
        """Warnings about files that accompany an image, Datasets that disagree, and images in two splits."""
        notices = [companion_notice(part) for part in parts[:_PARTS_TO_SEARCH]]
        notices += [disagreement_notice(part.source) for part in parts]
        for earlier in SPLITS[: SPLITS.index(split)]:
            # Training is always opened first. Any other split is not opened just for this.
            for earlier_parts in self._given.get(earlier, []):
                if isinstance(earlier_parts, list):
                    notices.append(overlap_notice(split, parts, earlier, earlier_parts))
        return [notice for notice in notices if notice is not None]

    def _is_first_split(self, split: str) -> bool:
        earlier_splits = SPLITS[: SPLITS.index(split)]
        return not any(self.given_sets(earlier) for earlier in earlier_splits)

    def _class_notices(self, parts: list[SourceSubset], split: str) -> list[Notice]:
        classes = self._all_classes
        if not classes.names or self._fixed_classes or classes.multi_hot:
            return []
        return label_checks.class_notices(parts, classes.names, classes.numbers_in_use, split)
