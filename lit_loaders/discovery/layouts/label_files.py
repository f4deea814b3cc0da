"""Finds the tables that list a folder's images, and looks at a sample of each."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lit_loaders._base.errors import DataError, OptionError
from lit_loaders._base.splits import SPLITS
from lit_loaders.discovery.layouts.survey import FEW, Folder
from lit_loaders.discovery.manifests import headers, table
from lit_loaders.discovery.manifests.columns import Columns
from lit_loaders.discovery.manifests.indexing import ManifestRequest
from lit_loaders.discovery.manifests.listing import ManifestListing
from lit_loaders.discovery.sources.huggingface import holds_images
from lit_loaders.discovery.vocabulary import (
    LABEL_COLUMN,
    MEASURE_COLUMN,
    is_annotation_name,
    is_class_name,
    is_label_file_name,
    split_of_table,
    words_of,
)
from lit_loaders.labels.cells import as_text
from lit_loaders.labels.targets import TargetKind
from lit_loaders.sources.calls import Part, SourceCall
from lit_loaders.storage.paths import inside, join, parent
from lit_loaders.storage.saved_index import Index

# More tables than this in one folder describe one image each.
_MOST_TABLES = 30
_ROWS_TO_TRY = 20
_NO_LABELS = {"submission", "submit", "readme", "license", "licence", "predictions", "requirements"}


@dataclass(frozen=True, eq=False)
class LabelFile:
    """A table in or below `folder`, under one choice of options. It has a `sample` of its index, or an `error`."""

    folder: Folder
    request: ManifestRequest
    sample: ManifestListing | None = None
    error: Exception | None = None

    @classmethod
    def variants(cls, folder: Folder, request: ManifestRequest) -> list["LabelFile"]:
        """The table as it is requested, or under each choice of the options that it needs."""
        storage, watched = folder.survey.storage, folder.survey.index.watched
        try:
            found = [cls(folder, request, request.index(storage, True, ManifestListing(watched=watched)))]
        except OptionError as error:
            found = [cls(folder, *variant) for variant in request.variants(storage, error)]
            found = [one for one in found if one.files] or [cls(folder, request, None, error)]
        except (DataError, ImportError) as error:
            found = [cls(folder, request, None, error)]
        return found

    @property
    def name(self) -> str:
        return os.path.basename(str(self.request.manifest))

    @property
    def part(self) -> Part:
        guess = f"{self.name} lists the images, so it is read as their label file"
        return Part(SourceCall("ManifestSource", self.request.manifest, self.request.options), [guess])

    @cached_property
    def files(self) -> list[str]:
        """The sample's files, relative to the folder. There are none if they lie elsewhere."""
        if self.sample is None:
            return []
        paths = [join(self.sample.root, name) for name in self.sample.names.tolist()]
        names = [inside(self.folder.path, path) for path in paths]
        return [name for name in names if name] if all(names) else []

    @cached_property
    def top_folders(self) -> set[str]:
        return {name.partition("/")[0] for name in self.files if "/" in name}

    @property
    def named_split(self) -> str | None:
        return split_of_table(self.name)

    @property
    def marked_splits(self) -> list[str]:
        codes = None if self.sample is None else self.sample.split_codes
        return [] if codes is None else [SPLITS[code] for code in np.unique(codes)]

    @property
    def splits(self) -> list[str]:
        """The splits that its split column, or else its name, gives its images."""
        return self.marked_splits or ([self.named_split] if self.named_split else [])

    @property
    def divides(self) -> bool:
        """Whether it says which split its images belong to."""
        return self.sample is not None and bool(self.splits)

    @property
    def has_labels(self) -> bool:
        """Whether it gives labels. One that cannot be read is taken to, so that opening it tells its fault."""
        if self.sample is None:
            return True
        return self.sample.targets.is_known and not self.sample.targets.are_all_unlabelled()

    @property
    def label_columns(self) -> list[str]:
        return [] if self.sample is None else list(self.sample.label_columns)

    @property
    def says_it_has_labels(self) -> bool:
        """Whether its name, or its label column's, says so. Other tables may hold any facts about the images."""
        keys = [key for key in map(headers.key_of, self.label_columns) if not self._is_measure(key)]
        return any(map(LABEL_COLUMN.fullmatch, keys)) or (
            bool(keys) and is_label_file_name(self.name.rpartition(".")[0])
        )

    @property
    def is_placeholder(self) -> bool:
        """Whether every row has the same label, as in the example of a submission."""
        targets = None if self.sample is None or not self.has_labels else self.sample.targets.array
        return targets is not None and len(targets) > 2 and len(np.unique(targets, axis=0)) == 1

    def agrees_with(self, class_folders: list[str]) -> bool:
        """Whether the labels divide the sample just as the class folders in these folders do."""
        pairs = self._folders_and_labels(class_folders)
        # With a folder for each image, any column of distinct values would match.
        is_telling = len(pairs) < len(self.files) or all(folder == label for folder, label in pairs)
        return is_telling and 1 < len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})

    def renames(self, own: Part) -> bool:
        """Whether its labels are neither the names of a part's class folders, nor their numbers."""
        numbers = {name: str(number) for number, name in enumerate(own.classes)}
        pairs = self._folders_and_labels([str(own.call.path)])
        return not any(
            all(label == names.get(one) for one, label in pairs) for names in (numbers, {n: n for n in numbers})
        )

    def with_options(self, options: dict[str, Any]) -> list["LabelFile"]:
        return LabelFile.variants(self.folder, self.request.with_options(options))

    def _is_measure(self, key: str) -> bool:
        columns = map(headers.key_of, self.sample.columns if self.sample else ())
        return bool(MEASURE_COLUMN.fullmatch(key)) and (key != "y" or "x" in columns)

    def _folders_and_labels(self, class_folders: list[str]) -> set[tuple[str, str]]:
        if self.sample is None or not self.sample.targets.is_known:
            return set()
        targets = self.sample.targets
        pairs, names = set(), self.sample.classes if targets.kind is TargetKind.CLASSES else None
        for row, name in enumerate(self.files):
            below = next(filter(None, (inside(one, join(self.folder.path, name)) for one in class_folders)), "")
            if "/" in below:
                label = np.asarray(targets.rows[row]).tolist()
                pairs.add((below.partition("/")[0], names[label] if names else str(label)))
        return pairs

    def like(self, train: "LabelFile") -> list["LabelFile"]:
        """The table under the training table's options, and with its label columns if it has them."""
        options: dict[str, Any] = {
            name: value for name, value in train.request.options.items() if name not in ("images", "sheet", "split")
        }
        if self.sample is None or train.sample is None:
            return [self]
        columns, wanted = self.sample.columns, train.label_columns
        if wanted and set(wanted) <= set(columns):
            options |= {"label": wanted if wanted[1:] else wanted[0]} if wanted != self.label_columns else {}
        elif self.label_columns and self._has_other_facts(train.sample.columns):
            options = {"label": False}
        else:
            options.pop("label", None)
        return self.with_options(options) if options else [self]

    def _has_other_facts(self, training_columns: list[str]) -> bool:
        """Whether what was taken for the labels is something else, as in Kaggle's test.csv."""
        is_named = any(
            LABEL_COLUMN.fullmatch(key) or key.startswith("column") for key in map(headers.key_of, self.label_columns)
        )
        return set(self.label_columns) <= set(training_columns) or (self.named_split == "test" and not is_named)


def label_files(folder: Folder) -> list[LabelFile]:
    """Each way to read each table that lists files of the folder."""
    found = []
    for path in table_paths(folder):
        # A list in a subfolder may give its paths from that subfolder, or from the one above.
        for images in [list[str]()] + ([[folder.path]] if parent(path) != folder.path.rstrip("/") else []):
            if _lists_files(folder, request := ManifestRequest(path, images, Columns())):
                found += LabelFile.variants(folder, request)
                break
    return [one for one in found if one.files or one.error]


def table_paths(folder: Folder, depth: int = 0) -> Iterator[str]:
    names = sorted(name for name in folder.files if name.lower().endswith(table.SUFFIXES))
    if len(names) > _MOST_TABLES:
        names = [name for name in names if is_label_file_name(name) or name.startswith("metadata.")]
    for name in names if len(names) <= _MOST_TABLES else []:
        path = join(folder.path, name)
        is_shard = name.lower().endswith((".parquet", ".pq")) and _holds_images(folder, path)
        if not is_shard and _NO_LABELS.isdisjoint(words_of(name)) and not name.startswith("~$"):
            yield path
    for inner in folder.subfolders if depth < 2 else []:
        # Two class folders must not be listed just to learn that they are class folders.
        may_look = len(folder.subfolders) <= FEW and (depth or not _has_class_names(folder))
        if is_annotation_name(inner.name) or (may_look and not inner.holds_data):
            yield from table_paths(inner, depth + 1)


def _has_class_names(folder: Folder) -> bool:
    first = next(folder.with_data(), None)
    return first is not None and is_class_name(first.name) and folder.only_subfolder is None


def _holds_images(folder: Folder, path: str) -> bool:
    with contextlib.suppress(DataError, OSError):
        return holds_images(path, folder.survey.storage)
    return False


def _lists_files(folder: Folder, request: ManifestRequest) -> bool:
    """Whether most of a column names files in the folder. A table that cannot be read goes by its name."""
    try:
        rows, finder = request.open(folder.survey.storage, Index(watched=folder.survey.index.watched), True)
    except OptionError:
        return True
    except (DataError, ImportError) as error:
        name = os.path.basename(request.manifest).lower()
        could_be = is_label_file_name(name) or name.startswith("metadata.") or isinstance(error, ImportError)
        return could_be and not name.endswith(".json") and "is empty" not in str(error)
    for name, column in rows.columns.items():
        cells = [as_text(cell) for cell in column[:: max(1, len(column) // _ROWS_TO_TRY)]]
        paths = [path for path in map(finder.first, cells[:3]) if path and inside(folder.path, path)]
        if not paths or not folder.survey.is_image(paths[0]):
            continue
        is_mostly_found = 2 * sum(bool(finder.first(cell)) for cell in cells) > len(cells)
        others = [other for key, other in rows.columns.items() if key != name]
        if is_mostly_found and not _is_class_list(cells, others, folder, parent(paths[0])):
            return True
    return False


def _is_class_list(cells: list[str], others: list[Any], folder: Folder, images: str) -> bool:
    """Whether cells that match files such as 0.jpg and 1.jpg are in fact class numbers, each with a name of its own."""
    if not others or not all(cell.isdigit() for cell in cells):
        return False
    are_distinct = all(len(set(map(as_text, other))) == len(other) for other in others)
    return are_distinct and len(cells) < sum(map(folder.survey.is_image, folder.survey.entries(images)))
