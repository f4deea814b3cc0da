"""A table that lists a folder's images, judged by a sample of its rows."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lit_loaders._base.errors import DataError, OptionError
from lit_loaders._base.splits import SPLITS
from lit_loaders.discovery.layouts.folders import Folder
from lit_loaders.discovery.manifests.indexing import ManifestRequest
from lit_loaders.discovery.vocabulary import LABEL_COLUMN, MEASURE_COLUMN, is_label_file_name, split_of_table
from lit_loaders.labels import headers
from lit_loaders.labels.targets import TargetKind
from lit_loaders.sources.calls import Part, SourceCall
from lit_loaders.sources.manifest_listing import ManifestListing
from lit_loaders.storage.paths import inside, join

# Options of the training table that do not carry over to the table of another split.
_PER_TABLE_OPTIONS = ("images", "sheet", "split")


@dataclass(frozen=True, eq=False)
class LabelFile:
    """A table with one choice of ManifestSource's options.

    Attributes:
        folder: The folder whose layout is being detected. The table is in it or below it.
        request: The table's path and options.
        sample: The listing of some of its rows, or None if it cannot be read.
        error: The reason why it cannot be read.
    """

    folder: Folder
    request: ManifestRequest
    sample: ManifestListing | None = None
    error: Exception | None = None

    @classmethod
    def variants(cls, folder: Folder, request: ManifestRequest) -> list["LabelFile"]:
        """The table as it is requested, or once for each choice of the options that it needs. Never empty."""
        storage = folder.scanner.storage
        empty_listing = ManifestListing(watched=folder.scanner.index.watched)
        try:
            return [cls(folder, request, request.index(storage, True, empty_listing))]  # True reads only a sample
        except OptionError as error:
            tables = [cls(folder, variant, sample) for variant, sample in request.variants(storage, error)]
            return [table for table in tables if table.files] or [cls(folder, request, error=error)]
        except (DataError, ImportError) as error:
            return [cls(folder, request, error=error)]

    def with_options(self, options: dict[str, Any]) -> list["LabelFile"]:
        return LabelFile.variants(self.folder, self.request.with_options(options))

    @property
    def name(self) -> str:
        return os.path.basename(str(self.request.manifest))

    @property
    def part(self) -> Part:
        guess = f"{self.name} lists the images, so it is read as their label file"
        return Part(SourceCall("ManifestSource", self.request.manifest, self.request.options), [guess])

    @cached_property
    def files(self) -> list[str]:
        """The sample's images, relative to the folder. The list is empty if any of them is outside the folder."""
        if self.sample is None:
            return []
        files = []
        for name in self.sample.names.tolist():
            relative_path = inside(self.folder.path, join(self.sample.root, name))
            if not relative_path:
                return []
            files.append(relative_path)
        return files

    @cached_property
    def top_folders(self) -> set[str]:
        """The subfolders of the folder that the sample's images are in."""
        return {name.partition("/")[0] for name in self.files if "/" in name}

    @property
    def split_in_name(self) -> str | None:
        return split_of_table(self.name)

    @property
    def splits_in_column(self) -> list[str]:
        if self.sample is None or self.sample.split_codes is None:
            return []
        return [SPLITS[code] for code in np.unique(self.sample.split_codes)]

    @property
    def splits(self) -> list[str]:
        """The splits in the table's split column, or else the one in its name."""
        if self.splits_in_column:
            return self.splits_in_column
        return [self.split_in_name] if self.split_in_name else []

    @property
    def assigns_splits(self) -> bool:
        return self.sample is not None and bool(self.splits)

    @property
    def has_labels(self) -> bool:
        """Whether the table has labels. An unreadable one counts, so that it is opened and its error is shown."""
        if self.sample is None:
            return True
        return self.sample.targets.is_known and not self.sample.targets.are_all_unlabelled()

    @property
    def label_columns(self) -> list[str]:
        return [] if self.sample is None else list(self.sample.label_columns)

    @property
    def is_named_as_labels(self) -> bool:
        """Whether the table's name, or its label column's, mentions labels. Other tables may hold any metadata."""
        keys = [key for key in map(headers.key_of, self.label_columns) if not self._is_measurement(key)]
        if any(map(LABEL_COLUMN.fullmatch, keys)):
            return True
        return bool(keys) and is_label_file_name(self.name.rpartition(".")[0])

    def _is_measurement(self, key: str) -> bool:
        """Whether a column is a size or a coordinate. The column y is a label, unless there is an x too."""
        if key == "y":
            return self.sample is not None and "x" in map(headers.key_of, self.sample.columns)
        return bool(MEASURE_COLUMN.fullmatch(key))

    @property
    def has_placeholder_labels(self) -> bool:
        """Whether every row has the same label, as in the example of a Kaggle submission."""
        if self.sample is None or not self.has_labels:
            return False
        labels = self.sample.targets.array
        return len(labels) > 2 and len(np.unique(labels, axis=0)) == 1

    def agrees_with_folders(self, roots: list[str]) -> bool:
        """Whether the sample's labels correspond one to one with the class folders in `roots`."""
        pairs = self._folder_label_pairs(roots)
        folders = {folder for folder, _ in pairs}
        labels = {label for _, label in pairs}
        if len(pairs) < 2 or not len(pairs) == len(folders) == len(labels):
            return False
        # With a folder for each image, any column of distinct values would correspond.
        return len(pairs) < len(self.files) or all(folder == label for folder, label in pairs)

    def renames_classes(self, class_folders: Part) -> bool:
        """Whether the labels are neither the names of the class folders, nor their indices."""
        pairs = self._folder_label_pairs([str(class_folders.call.path)])
        indices = {name: str(index) for index, name in enumerate(class_folders.classes)}
        are_indices = all(label == indices.get(folder) for folder, label in pairs)
        are_names = all(label == folder and folder in indices for folder, label in pairs)
        return not are_indices and not are_names

    def _folder_label_pairs(self, roots: list[str]) -> set[tuple[str, str]]:
        """The distinct (class folder, label) pairs of the sample's images. The class folders are in `roots`."""
        if self.sample is None or not self.sample.targets.is_known:
            return set()
        targets = self.sample.targets
        classes = self.sample.classes if targets.kind is TargetKind.CLASSES else None
        pairs = set()
        for row, name in enumerate(self.files):
            class_folder = _class_folder_of(join(self.folder.path, name), roots)
            if class_folder is not None:
                value = np.asarray(targets.rows[row]).tolist()
                label = classes[value] if classes else str(value)
                pairs.add((class_folder, label))
        return pairs

    def with_options_of(self, train: "LabelFile") -> list["LabelFile"]:
        """This table with the training table's options, and with its label columns if it has them too."""
        if self.sample is None or train.sample is None:
            return [self]
        options = {name: value for name, value in train.request.options.items() if name not in _PER_TABLE_OPTIONS}
        train_labels = train.label_columns
        if train_labels and set(train_labels) <= set(self.sample.columns):
            if train_labels != self.label_columns:
                options["label"] = train_labels if len(train_labels) > 1 else train_labels[0]
        elif self.label_columns and self._are_labels_metadata(train.sample.columns):
            options = {"label": False}
        else:
            options.pop("label", None)
        return self.with_options(options) if options else [self]

    def _are_labels_metadata(self, train_columns: list[str]) -> bool:
        """Whether the columns that were taken for labels hold something else, such as the age in Kaggle's test.csv."""
        if set(self.label_columns) <= set(train_columns):
            return True
        # The columns of a table without a header are named "column 1" and so on.
        keys = map(headers.key_of, self.label_columns)
        may_be_labels = any(LABEL_COLUMN.fullmatch(key) or key.startswith("column") for key in keys)
        return self.split_in_name == "test" and not may_be_labels


def _class_folder_of(path: str, roots: list[str]) -> str | None:
    """The subfolder that holds an image, within the first of `roots` that holds it."""
    for root in roots:
        relative_path = inside(root, path)
        if relative_path:
            folder, slash, _ = relative_path.partition("/")
            return folder if slash else None
    return None
