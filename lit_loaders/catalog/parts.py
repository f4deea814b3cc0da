"""Opens the user's data as the parts of a split, and checks each part."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch.utils.data import IterableDataset

from lit_loaders._base.errors import DataError, UsageTypeError
from lit_loaders._base.notices import Notice, Notifier
from lit_loaders._base.text import format_list
from lit_loaders.catalog.store import OpenedMember, SourceStore
from lit_loaders.discovery.candidates import AmbiguousLayoutError
from lit_loaders.discovery.layouts.layout import PathRole
from lit_loaders.labels.column import SPARSE_INDICES
from lit_loaders.labels.targets import UNLABELLED
from lit_loaders.sources.dataset_files import DatasetFiles, OpaqueError
from lit_loaders.sources.subset import SourceSubset


class PartOpener:
    """Opens each of the user's objects once, so that splits which are marked in the training data share its sources."""

    def __init__(self, store: SourceStore, has_reader: bool) -> None:
        self._store = store
        self._has_reader = has_reader
        self._members: dict[tuple[int, str], list[OpenedMember]] = {}

    def open(self, spec: object, role: PathRole, split: str, marked_only: bool) -> list[SourceSubset]:
        """The parts of `split` within `spec`, which is a path, an object, or a list of these.

        With `marked_only`, the parts have only the rows and shards that are marked for that split.
        """
        key = (id(spec), role.split)
        if key not in self._members:
            try:
                self._members[key] = self._store.open(spec, role, self._has_reader)
            except AmbiguousLayoutError as error:
                raise error.for_split(role.split) from None
        parts = []
        for member in self._members[key]:
            part = member.data.subset(split, marked_only)
            if part is not None:
                parts.append(dataclasses.replace(part, layout=member.layout))
        return parts


@dataclass(frozen=True)
class PartChecker:
    """Checks the parts of a split, and shows their notices.

    Attributes:
        notifier: Shows the notices.
        needs_labels: If False, images without a label are accepted in every split.
        has_fixed_classes: Whether the user or a checkpoint gave the list of classes.
    """

    notifier: Notifier
    needs_labels: bool
    has_fixed_classes: bool

    def check(self, part: SourceSubset, split: str, spec: Any) -> SourceSubset:
        """The part as it is to be used, or an error if it cannot be. `spec` is the user's data for the split."""
        _check_has_samples(part, split)
        if part.traits.is_opaque:
            try:
                return dataclasses.replace(part, files=DatasetFiles(part.source))
            except OpaqueError:
                pass  # its files are not known, so the Dataset loads its own samples
        if not part.traits.reads_labels:
            return part

        self._check_has_labels(part, split, spec)
        num_strays = self._count_stray_images(part, split)
        for notice in self._notices(part, split, num_strays):
            self.notifier.show(notice)
        if num_strays:
            return part.select(part.source_targets.array != UNLABELLED)
        return part

    def source_notices(self, part: SourceSubset) -> list[Notice]:
        """A source's warnings about its labels. A list of the classes settles the one about unused class indices."""
        if self.has_fixed_classes:
            return [notice for notice in part.traits.notices if notice.code != SPARSE_INDICES]
        return list(part.traits.notices)

    def _check_has_labels(self, part: SourceSubset, split: str, spec: Any) -> None:
        if not part.has_no_labels or not self.needs_labels or split not in ("train", "valid"):
            return
        # Bare arrays, and a Source that the user made, are meant to have no labels.
        if part.traits.may_lack_labels or _is_passed_directly(part.source, spec):
            return
        raise DataError(
            f"{part.origin} has {len(part)} images and no labels for the {split} split. Expected a folder per "
            "class, or a table that lists the images with their labels. To train without labels, or if 'train' is "
            "one of your classes, pass train=FolderSource(FOLDER)."
        )

    def _count_stray_images(self, part: SourceSubset, split: str) -> int:
        """The number of images to leave out because they are beside the class folders, and so have no label."""
        if not part.traits.has_class_folders or not self.needs_labels or split == "predict":
            return 0
        num_unlabelled = part.source_targets.count_unlabelled()
        if num_unlabelled == len(part):  # there are no class folders, and the whole part is unlabelled
            return 0
        return num_unlabelled

    def _notices(self, part: SourceSubset, split: str, num_strays: int) -> list[Notice]:
        notices = []
        left_out = []
        if part.traits.left_out:
            left_out.append(part.traits.left_out)
        if num_strays:
            left_out.append(f"{num_strays} image(s) outside the class folders")
        if left_out:
            notices.append(Notice.logged("files-left-out", f"{part.origin}: left out {' and '.join(left_out)}."))

        if split != "predict":
            notices += self.source_notices(part)
        if part.layout is not None:
            notices += part.layout.notices
            if part.layout.left_out:
                text = f"Left out, since the detected layout does not use them: {format_list(part.layout.left_out)}."
                notices.append(Notice.logged("folders-left-out", text))
        return notices


def _check_has_samples(part: SourceSubset, split: str) -> None:
    if isinstance(part.source, IterableDataset) or not hasattr(part.source, "__len__"):
        raise UsageTypeError(
            f"{part.origin} has no length, so it cannot be shuffled or concatenated. Give it a __len__."
        )
    if len(part) == 0:
        raise DataError(f"The {split} data ({part.origin}) is empty.")


def _is_passed_directly(source: object, spec: Any) -> bool:
    """Whether the user passed this very object, alone or in a list or a mapping."""
    if isinstance(spec, Mapping):
        return any(member is source for member in spec.values())
    if isinstance(spec, list | tuple):
        return any(member is source for member in spec)
    return spec is source
