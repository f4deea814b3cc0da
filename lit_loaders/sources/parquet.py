"""Reads samples whose images are stored in Parquet files.

One row of such a file cannot be read alone, so its images' bytes are first copied into a file in the cache folder,
which is called its blob.
"""

import bisect
import contextlib
import errno
import functools
import itertools
import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from lit_loaders._base.errors import DataChangedError, DataError, LoaderError
from lit_loaders.sources.arrow_columns import (
    ColumnChooser,
    TableSchema,
    check_columns,
    image_bytes,
    image_name,
    read_label_column,
)
from lit_loaders.sources.listing import Listing
from lit_loaders.sources.shards import MultiFileSource
from lit_loaders.storage.cache_folder import cache_root
from lit_loaders.storage.files import Storage
from lit_loaders.storage.paths import is_url
from lit_loaders.storage.remote import remembering_listings
from lit_loaders.storage.saved_index import Index, is_saved, saved_index
from lit_loaders.storage.stamps import FileVersion
from lit_loaders.storage.strings import StringArray
from lit_loaders.storage.threads import map_on_threads

_ROWS_PER_READ = 64
_FILES_AT_ONCE = 4


@dataclass(kw_only=True)
class ParquetListing(Listing):
    """The samples of Parquet files.

    Attributes:
        blobs: The path of each file's blob.
        first_samples: The index of each file's first sample.
        ends: Offsets into all blobs, end to end. Sample i is the bytes from `ends[i]` to `ends[i + 1]`.
    """

    blobs: list[str]
    first_samples: list[int]
    ends: np.ndarray


@dataclass(kw_only=True)
class _CopiedFile(Index):
    """One Parquet file whose images are in a blob.

    Attributes:
        blob: The blob's path.
        names: Each row's name.
        sizes: The bytes of each row's image.
        label_column: The name of the label column, if there is one.
        label_feature: Hugging Face's description of that column.
        label_table: The column as an Arrow stream, since an index cannot hold cells of any type.
    """

    blob: str
    names: StringArray
    sizes: np.ndarray
    label_column: str | None
    label_feature: Any
    label_table: np.ndarray


class ParquetReader(MultiFileSource):
    """The base class of sources that read two columns of Parquet files.

    A subclass has `_copy_to_blobs` make the listing, unless that is cached, and passes it to `use_parquet_listing`.
    """

    def use_parquet_listing(self, listing: ParquetListing) -> None:
        self.use_listing(listing)
        self._blobs = [(blob, FileVersion(blob)) for blob in listing.blobs]
        self._first_samples = listing.first_samples
        self._ends = listing.ends

    def __getitem__(self, index: int) -> tuple[bytes, Any]:
        start, end = self._ends[index : index + 2].tolist()
        number = bisect.bisect_right(self._first_samples, index) - 1
        blob, version = self._blobs[number]
        blob_start = self._ends.item(self._first_samples[number])
        return self._storage.read(blob, start - blob_start, end - start, version), self.label(index)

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

    @remembering_listings()
    def _copy_to_blobs(self, key: object, choose_columns: ColumnChooser) -> ParquetListing:
        """Lists all images. A file is copied to a blob unless it has one for `key`, which stands for the columns."""
        files = dict.fromkeys(self._paths)
        files |= {path: version for path, version in zip(self._paths, self._versions, strict=True) if is_url(path)}
        missing = [path for path, version in files.items() if not is_saved(path, ["blob", key], version)]
        self._check_free_space(missing)

        def copied(path: str) -> _CopiedFile:
            copy = functools.partial(_copy_to_blob, path, self._storage, choose_columns)
            return saved_index(path, ["blob", key], copy, files[path], has_own_file=True)

        return self._joined(map_on_threads(copied, self._paths, _FILES_AT_ONCE))

    def _check_free_space(self, paths: list[str]) -> None:
        self._storage.look_up(paths)
        needed = sum(map(self._storage.size, paths))
        root = cache_root()
        free = shutil.disk_usage(next(folder for folder in (root, *root.parents) if folder.exists())).free
        if needed > free:
            raise OSError(
                errno.ENOSPC,
                f"{root} has no room for the images of {self.origin}: they need {needed / 1e6:,.1f} MB, and "
                f"{free / 1e6:,.1f} MB are free. Set LIT_LOADERS_CACHE.",
            )

    def _joined(self, files: list[_CopiedFile]) -> ParquetListing:
        import pyarrow as pa

        first = files[0]
        for path, file in zip(self._paths, files, strict=True):
            if (file.label_column, file.label_feature) != (first.label_column, first.label_feature):
                raise DataError(f"{path} has other labels than {self.origin}. Pass the two as a list of sources.")
        listing = ParquetListing(
            names=StringArray.concatenate([file.names for file in files]),
            blobs=[file.blob for file in files],
            first_samples=list(itertools.accumulate((len(file.names) for file in files[:-1]), initial=0)),
            ends=np.cumsum(np.concatenate([[0], *(file.sizes for file in files)])),
            watched={path: stamp for file in files for path, stamp in file.watched.items()},
        )
        if first.label_column:
            tables = [pa.ipc.open_stream(pa.py_buffer(file.label_table)).read_all() for file in files]
            cells = [cell for table in tables for cell in table.column(0).to_pylist()]
            labels = read_label_column(self.origin, cells, first.label_feature)
            listing.set_labels(labels, f"the column {first.label_column!r}")
        return listing


def _copy_to_blob(path: str, storage: Storage, choose_columns: ColumnChooser, stem: Path | None) -> _CopiedFile:
    """Copies a file's images into a blob at `stem`, which `saved_index` provides. Few rows are in memory at once."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if stem is None:
        raise OSError("Images in Parquet are copied to the cache. Set LIT_LOADERS_CACHE to a writable folder.")
    blob_path = stem.with_suffix(".bytes")
    index = Index()
    index.watch(path)
    names: list[str] = []
    sizes = []
    label_table = pa.BufferOutputStream()
    with open_parquet(path, storage) as file, blob_path.open("wb") as blob:
        parquet = pq.ParquetFile(file)
        schema = parquet.schema_arrow
        features = _hugging_face_features(schema)
        columns = choose_columns(TableSchema(path, schema, features))
        label_names = [columns.label] if columns.label else []
        with pa.ipc.new_stream(label_table, pa.schema(map(schema.field, label_names))) as labels:
            for batch in parquet.iter_batches(_ROWS_PER_READ, columns=[columns.image, *label_names], use_threads=False):
                labels.write_batch(batch.select(label_names))
                for cell in batch.column(columns.image).to_pylist():
                    # A row without an image stays a sample, which fails when it is decoded.
                    sizes.append(blob.write(image_bytes(cell, storage)) if cell else 0)
                    names.append(image_name(cell) or f"{Path(path).name}, row {len(names)}")
    index.watch(str(blob_path))
    return _CopiedFile(
        blob=str(blob_path),
        names=StringArray.of(names),
        sizes=np.array(sizes, np.int64),
        label_column=columns.label,
        label_feature=features.get(columns.label or "", {}),
        label_table=np.frombuffer(label_table.getvalue(), np.uint8),
        watched=index.watched,
    )


@contextlib.contextmanager
def open_parquet(path: str, storage: Storage) -> Iterator[IO[bytes]]:
    """Opens a Parquet file. Within the block, pyarrow's errors become a DataError that names the file."""
    import pyarrow as pa

    with storage.open(path) as file:
        try:
            yield file
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            is_system_error = bool(getattr(error, "errno", None))  # such as a full disk
            if is_system_error or isinstance(error, LoaderError | ConnectionError | PermissionError):
                raise
            raise DataError(f"{path} is cut off, damaged, or not a Parquet file: {error}") from None


def _hugging_face_features(schema: Any) -> dict[str, Any]:
    """The description of the columns that Hugging Face stores in a file's metadata. It is empty for other files."""
    metadata = schema.metadata or {}
    description = json.loads(metadata.get(b"huggingface", "{}"))
    features: dict[str, Any] = description.get("info", {}).get("features", {})
    return features
