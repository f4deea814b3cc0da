"""Reads samples from a Hugging Face `datasets.Dataset`, and leaves their images encoded."""

import math
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_loaders._base.errors import DataChangedError, UsageTypeError, import_extra
from lit_loaders.labels.multi_hot import array_digest
from lit_loaders.sources.arrow_columns import (
    ColumnChooser,
    TableSchema,
    check_columns,
    image_bytes,
    image_name,
    read_label_column,
)
from lit_loaders.sources.base import BuiltInSource, Indexable
from lit_loaders.storage.cache_folder import digest
from lit_loaders.storage.files import Storage
from lit_loaders.storage.mapped_files import MappedFile
from lit_loaders.storage.stamps import settled_stamp

# A row's file is not known, so a check for changes looks at all files. With more files than this, a check for every
# task would be too slow, so checks are at least _CHECK_SECONDS apart.
_FEW_FILES = 32
_CHECK_SECONDS = 0.25
# The least time between the checks that `name` makes, since all names may be asked for in a row.
_NAME_CHECK_SECONDS = 0.001


class ArrowReader(BuiltInSource):
    """The base class of sources that read two columns of a Hugging Face dataset, whose Arrow files are memory-mapped.

    Args:
        dataset: A `datasets.Dataset`, or the folder that its `save_to_disk` wrote.
        choose_columns: A function that names the image and label columns.
    """

    concurrent_reads = False

    def __init__(self, dataset: str | Path | Indexable, choose_columns: ColumnChooser) -> None:
        self._table = self._open_dataset(dataset)
        features = self._table.features.to_dict()
        columns = choose_columns(TableSchema(self.origin, self._table.features.arrow_schema, features))
        # In the Arrow format, `datasets` does not decode the images.
        self._images = self._table.select_columns([columns.image]).with_format("arrow")
        self._content = self._table._fingerprint
        self._storage = Storage()

        paths = [file["filename"] for file in self._table.cache_files]
        self._files = [MappedFile(path) for path in paths if os.path.exists(path)]
        self.is_mapped = bool(self._files)
        self._checked_at = -math.inf
        if columns.label:
            self._load_labels(columns.label, features[columns.label])

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> tuple[bytes, Any]:
        return image_bytes(self._image_cell(index), self._storage), self.label(index)

    def name(self, index: int) -> str:
        try:
            if self._seconds_since_check() > _NAME_CHECK_SECONDS:
                self.check_unchanged()
            file_name = image_name(self._image_cell(index))
        except DataChangedError:  # Arrow would crash on the new bytes
            file_name = None
        return file_name or f"{self.origin}, row {index}"

    def fingerprint(self) -> str:
        return digest(len(self), array_digest(self.target_values), self.classes)

    def check_unchanged(self) -> None:
        if len(self._files) > _FEW_FILES and self._seconds_since_check() <= _CHECK_SECONDS:
            return
        for file in self._files:
            file.check_unchanged()
        self._checked_at = time.monotonic()

    def read_columns(self, names: Sequence[str]) -> dict[str, list[Any]]:
        check_columns(self.origin, self._table.column_names, names)
        self.check_unchanged()
        columns: dict[str, list[Any]] = self._arrow_table(names).to_pydict()
        return columns

    def content_stamp(self) -> str | None:
        cell = self._image_cell(0)
        holds_only_paths = isinstance(cell, dict) and not cell["bytes"]
        if holds_only_paths:  # those files can change while the dataset stays the same
            return None
        return str(self._content)

    def _open_dataset(self, dataset: str | Path | Indexable) -> Any:
        """The `datasets.Dataset`, which is loaded if it is given as a folder. This also sets `origin`."""
        datasets = import_extra("datasets", "huggingface", "Reading a Hugging Face dataset")
        self.origin = "the Hugging Face dataset"
        if isinstance(dataset, str | Path):
            self.origin = str(dataset)
            state_file = f"{dataset}/state.json"
            self.watched = {state_file: settled_stamp(state_file)}
            dataset = datasets.load_from_disk(self.origin)
        if not isinstance(dataset, datasets.Dataset):
            raise UsageTypeError(
                f"{self.origin} is a {type(dataset).__name__}. Pass one split, such as dataset['train']."
            )
        return dataset

    def _load_labels(self, column: str, feature: Any) -> None:
        cells = self._arrow_table([column]).column(0).to_pylist()
        labels = read_label_column(self.origin, cells, feature)
        self.store_targets(labels.targets)
        self.classes = labels.classes
        self.notices = labels.notices
        self.guesses = labels.guesses
        self.labels_from = f"the column {column!r}"

    def _arrow_table(self, columns: Sequence[str]) -> Any:
        """All rows of these columns, as a `pyarrow.Table`."""
        return self._table.select_columns(list(columns)).with_format("arrow")[:]

    def _image_cell(self, index: int) -> Any:
        one_row_table = self._images[index]
        return one_row_table.column(0)[0].as_py()

    def _seconds_since_check(self) -> float:
        # After unpickling, the last check may have been timed by another machine's clock.
        return abs(time.monotonic() - self._checked_at)
