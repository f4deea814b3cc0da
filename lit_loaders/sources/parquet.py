"""Reads samples whose images are stored in Parquet files.

One row of such a file cannot be read alone, so the images' bytes are first copied into one file in the cache folder,
which is called the blob.
"""

import contextlib
import errno
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from lit_loaders._base.errors import DataChangedError, DataError
from lit_loaders.sources.arrow_columns import (
    ColumnChooser,
    SampleColumns,
    TableSchema,
    check_columns,
    image_bytes,
    image_name,
    read_label_column,
)
from lit_loaders.sources.files import NamedSource, Paths, existing_files
from lit_loaders.sources.listing import Listing
from lit_loaders.storage.cache_folder import digest
from lit_loaders.storage.files import Storage
from lit_loaders.storage.stamps import FileVersion
from lit_loaders.storage.strings import StringArray

_ROWS_PER_READ = 64


@dataclass(kw_only=True)
class ParquetListing(Listing):
    """The samples of Parquet files.

    Attributes:
        blob: The path of the file that holds all images' bytes, end to end.
        ends: Offsets into the blob. Sample i is the bytes from `ends[i]` to `ends[i + 1]`.
    """

    blob: str
    ends: np.ndarray = field(default_factory=lambda: np.empty(0))


class ParquetReader(NamedSource):
    """The base class of sources that read two columns of Parquet files.

    A subclass has `_copy_to_blob` make the listing, unless that is cached, and passes it to `use_parquet_listing`.
    """

    def __init__(self, paths: Paths, storage_options: Mapping[str, Any] | None) -> None:
        self._storage = Storage(storage_options)
        self._paths = existing_files(paths, self._storage)
        self.origin = self._paths[0]
        self.root = ""
        self._versions = [self._storage.version(path) for path in self._paths]

    def use_parquet_listing(self, listing: ParquetListing) -> None:
        self.use_listing(listing)
        self._blob = listing.blob
        self._ends = listing.ends
        self._blob_version = FileVersion(self._blob)

    def __getitem__(self, index: int) -> tuple[bytes, Any]:
        start, end = self._ends[index : index + 2].tolist()
        return self._storage.read(self._blob, start, end - start, self._blob_version), self.label(index)

    def content_stamp(self) -> str:
        return digest(self._versions)

    def read_columns(self, names: Sequence[str]) -> dict[str, list[Any]]:
        import pyarrow.parquet as pq  # pyarrow is slow to import

        columns: dict[str, list[Any]] = {name: [] for name in names}
        for path, version in zip(self._paths, self._versions, strict=True):
            if self._storage.version(path) != version:
                raise DataChangedError.of(path)
            with open_parquet(path, self._storage) as file:
                parquet = pq.ParquetFile(file)
                check_columns(path, parquet.schema_arrow.names, names)
                table = parquet.read(list(names), use_threads=False)
                for name, cells in table.to_pydict().items():
                    columns[name] += cells
        return columns

    def _copy_to_blob(self, stem: Path | None, choose_columns: ColumnChooser) -> ParquetListing:
        """Copies all images into a blob at `stem`, which `saved_index` provides, and lists them."""
        import pyarrow.parquet as pq

        if stem is None:
            raise OSError("Images in Parquet are copied to the cache. Set LIT_LOADERS_CACHE to a writable folder.")
        blob_path = stem.with_suffix(".bytes")
        listing = ParquetListing(blob=str(blob_path))
        with blob_path.open("wb") as blob:
            writer = _BlobWriter(self.origin, blob, self._storage)
            for path in self._paths:
                listing.watch(path)
                with open_parquet(path, self._storage) as file:
                    _check_free_space(stem.parent, path, size=file.seek(0, os.SEEK_END))
                    writer.add_file(path, pq.ParquetFile(file), choose_columns)
        listing.watch(str(blob_path))
        writer.fill(listing)
        return listing


class _BlobWriter:
    """A writer of the images of Parquet files into an open blob, which collects their names, offsets and labels."""

    def __init__(self, origin: str, blob: IO[bytes], storage: Storage) -> None:
        self._origin = origin
        self._blob = blob
        self._storage = storage
        self._names: list[str] = []
        self._ends = [0]
        self._label_cells: list[Any] = []
        # The name and the feature of the first file's label column, which all other files must have too.
        self._label_column: tuple[str | None, Any] | None = None

    def add_file(self, path: str, parquet: Any, choose_columns: ColumnChooser) -> None:
        """Appends the rows of a `pyarrow.parquet.ParquetFile`."""
        features = _hugging_face_features(parquet.schema_arrow)
        columns = choose_columns(TableSchema(path, parquet.schema_arrow, features))
        label_column = (columns.label, features.get(columns.label or "", {}))
        if self._label_column is None:
            self._label_column = label_column
        elif label_column != self._label_column:
            raise DataError(f"{path} has other labels than {self._origin}. Pass the two as a list of sources.")

        file_name = Path(path).name
        for row, record in enumerate(_records(parquet, columns)):
            cell = record[columns.image]
            size = 0  # a row without an image stays a sample, which fails when it is decoded
            if cell:
                size = self._blob.write(image_bytes(cell, self._storage))
            self._ends.append(self._ends[-1] + size)
            self._names.append(image_name(cell) or f"{file_name}, row {row}")
            self._label_cells.append(record.get(columns.label))

    def fill(self, listing: ParquetListing) -> None:
        """Gives the listing the names, offsets and labels of all rows that were added."""
        listing.names = StringArray.of(self._names)
        listing.ends = np.array(self._ends, np.int64)
        assert self._label_column is not None
        column_name, feature = self._label_column
        if column_name:
            labels = read_label_column(self._origin, self._label_cells, feature)
            listing.set_labels(labels, f"the column {column_name!r}")


@contextlib.contextmanager
def open_parquet(path: str, storage: Storage) -> Iterator[IO[bytes]]:
    """Opens a Parquet file. Within the block, pyarrow's errors become a DataError that names the file."""
    import pyarrow as pa

    with storage.open(path) as file:
        try:
            yield file
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            is_system_error = bool(getattr(error, "errno", None))  # such as a full disk
            if is_system_error or isinstance(error, DataError):
                raise
            raise DataError(f"{path} is cut off, damaged, or not a Parquet file: {error}") from None


def _records(parquet: Any, columns: SampleColumns) -> Iterator[dict[str | None, Any]]:
    """Yields each row's cells by column name, and holds only a few rows in memory."""
    names = [name for name in columns if name]
    for batch in parquet.iter_batches(_ROWS_PER_READ, columns=names, use_threads=False):
        yield from batch.to_pylist()


def _hugging_face_features(schema: Any) -> dict[str, Any]:
    """The description of the columns that Hugging Face stores in a file's metadata. It is empty for other files."""
    metadata = schema.metadata or {}
    description = json.loads(metadata.get(b"huggingface", "{}"))
    features: dict[str, Any] = description.get("info", {}).get("features", {})
    return features


def _check_free_space(folder: Path, path: str, size: int) -> None:
    if size > shutil.disk_usage(folder).free:
        raise OSError(errno.ENOSPC, f"{folder} has no room for the images of {path}. Set LIT_LOADERS_CACHE.")
