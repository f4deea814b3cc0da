"""Hugging Face image datasets, as a `datasets.Dataset` or as Parquet files, with their bytes left undecoded."""

import contextlib
import errno
import json
import math
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lit_loaders._base.errors import DataChangedError, DataError, SampleError, UsageTypeError, import_extra
from lit_loaders._base.text import listing, suggestion
from lit_loaders.discovery.sources.archive import Paths, existing_files
from lit_loaders.discovery.vocabulary import DATASET_LABEL_COLUMNS
from lit_loaders.labels.cells import Labels, read_labels
from lit_loaders.labels.multi_hot import MultiHot, array_digest
from lit_loaders.labels.targets import Targets
from lit_loaders.sources.base import BuiltInSource, Indexable
from lit_loaders.sources.files import NamedSource
from lit_loaders.sources.listing import Listing
from lit_loaders.storage.cache_folder import digest
from lit_loaders.storage.files import Storage
from lit_loaders.storage.mapped_files import MappedFile
from lit_loaders.storage.paths import is_url
from lit_loaders.storage.saved_index import saved_index
from lit_loaders.storage.stamps import FileVersion, settled_stamp
from lit_loaders.storage.strings import StringArray

_FEW_FILES, _CHECK_SECONDS, _NAME_CHECK_SECONDS = 32, 0.25, 0.001


class HuggingFaceSource(BuiltInSource):
    """A source of the images in a Hugging Face dataset. It needs the `huggingface` extra.

    Args:
        dataset: A `datasets.Dataset`, or the folder that its `save_to_disk` wrote.
        image: The name of the image column. By default it is the only one that holds images.
        label: The name of the label column. By default it is found by its usual names, or as the ClassLabel.
    """

    concurrent_reads = False

    def __init__(self, dataset: str | Path | Indexable, *, image: str | None = None, label: str | None = None) -> None:
        datasets = import_extra("datasets", "huggingface", "Reading a Hugging Face dataset")
        self.origin = "the Hugging Face dataset"
        if isinstance(dataset, str | Path):
            self.watched = {f"{dataset}/state.json": settled_stamp(f"{dataset}/state.json")}
            self.origin, dataset = str(dataset), datasets.load_from_disk(str(dataset))
        if not isinstance(dataset, datasets.Dataset):
            raise UsageTypeError(
                f"{self.origin} is a {type(dataset).__name__}. Pass one split, such as dataset['train']."
            )
        features, self.variant = dataset.features.to_dict(), [image, label] if image or label else None
        image, label = _choose_columns(self.origin, dataset.features.arrow_schema, features, image, label)
        self._images = dataset.select_columns([image]).with_format("arrow")
        self._table, self._content = dataset, dataset._fingerprint
        self._storage = Storage()
        self._files = [MappedFile(file["filename"]) for file in dataset.cache_files if os.path.exists(file["filename"])]
        self.is_mapped, self._checked_at = bool(self._files), -math.inf
        if label:
            cells = dataset.select_columns([label]).with_format("arrow")[:].column(0).to_pylist()
            labels = _read_labels(self.origin, cells, features[label])
            self.store_targets(labels.targets)
            self.classes, self.notices, self.guesses = labels.classes, labels.notices, labels.guesses
            self.labels_from = f"the column {label!r}"

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> tuple[bytes, Any]:
        return _image_bytes(self._images[index].column(0)[0].as_py(), self._storage), self.label(index)

    def name(self, index: int) -> str:
        try:
            if abs(time.monotonic() - self._checked_at) > _NAME_CHECK_SECONDS:  # all names may be asked for in a row
                self.check_unchanged()
            cell = self._images[index].column(0)[0].as_py()
        except DataChangedError:  # Arrow would crash on the new bytes
            cell = None
        return (cell.get("path") if isinstance(cell, dict) else None) or f"{self.origin}, row {index}"

    def fingerprint(self) -> str:
        return digest(len(self), array_digest(self.target_values), self.classes)

    def check_unchanged(self) -> None:
        # A row's file is not known, so all are checked. With hundreds of them, that is too slow for every task.
        if len(self._files) <= _FEW_FILES or abs(time.monotonic() - self._checked_at) > _CHECK_SECONDS:
            for file in self._files:
                file.check_unchanged()
            self._checked_at = time.monotonic()

    def read_columns(self, names: Sequence[str]) -> dict[str, list[Any]]:
        _check_columns(self.origin, self._table.column_names, names)
        self.check_unchanged()
        columns: dict[str, list[Any]] = self._table.select_columns(list(names)).with_format("arrow")[:].to_pydict()
        return columns

    def content_stamp(self) -> str | None:
        cell = self._images[0].column(0)[0].as_py()
        return None if isinstance(cell, dict) and not cell["bytes"] else str(self._content)


@dataclass(kw_only=True)
class ParquetListing(Listing):
    """The listing of Parquet files. Sample i is the bytes from `ends[i]` to `ends[i + 1]` of the file `blob`."""

    blob: str
    ends: np.ndarray = field(default_factory=lambda: np.empty(0))


class ParquetSource(NamedSource):
    """A source of images that are stored in Parquet files.

    One row of such a file cannot be read alone, so the images' bytes are copied to the cache folder once.

    Args:
        paths: A path, a URL, a brace or glob pattern, or a list of these.
        image: The name of the image column. By default it is the only one that holds bytes.
        label: The name of the label column. By default it is found by its usual names, or as the ClassLabel.
        storage_options: Options for fsspec, such as credentials, where the data is at a URL.
    """

    def __init__(
        self,
        paths: Paths,
        *,
        image: str | None = None,
        label: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._storage = Storage(storage_options)
        self._paths = existing_files(paths, self._storage)
        self._image, self._label = image, label
        self.origin, self.root = self._paths[0], ""
        self._versions = [self._storage.version(path) for path in self._paths]
        key = ["parquet", self._paths, image, label, self._versions if is_url(self.origin) else None]
        index = saved_index(self.origin, key, self._copy)
        self.use_listing(index)
        self.variant = [self._paths, image, label] if image or label or self._paths[1:] else None
        self._blob, self._ends = index.blob, index.ends
        self._blob_version = FileVersion(self._blob)

    def __getitem__(self, index: int) -> tuple[bytes, Any]:
        start, end = self._ends[index : index + 2].tolist()
        return self._storage.read(self._blob, start, end - start, self._blob_version), self.label(index)

    def content_stamp(self) -> str:
        return digest(self._versions)

    def read_columns(self, names: Sequence[str]) -> dict[str, list[Any]]:
        import pyarrow.parquet as pq

        columns: dict[str, list[Any]] = {name: [] for name in names}
        for path, version in zip(self._paths, self._versions, strict=True):
            if self._storage.version(path) != version:
                raise DataChangedError.of(path)
            with self._storage.open(path) as file, _reading(path):
                table = pq.ParquetFile(file)
                _check_columns(path, table.schema_arrow.names, names)
                for name, cells in table.read(list(names), use_threads=False).to_pydict().items():
                    columns[name] += cells
        return columns

    def _copy(self, stem: Path | None) -> ParquetListing:
        import pyarrow.parquet as pq

        if stem is None:
            raise OSError("Images in Parquet are copied to the cache. Set LIT_LOADERS_CACHE to a writable folder.")
        blob = stem.with_suffix(".bytes")
        index = ParquetListing(blob=str(blob))
        names, cells, ends, kinds = [], [], [0], []
        with blob.open("wb") as output:
            for path in self._paths:
                index.watch(path)
                with self._storage.open(path) as file, _reading(path):
                    if file.seek(0, 2) > shutil.disk_usage(stem.parent).free:
                        raise OSError(
                            errno.ENOSPC, f"{stem.parent} has no room for the images of {path}. Set LIT_LOADERS_CACHE."
                        )
                    table = pq.ParquetFile(file)
                    features = _features(table.schema_arrow)
                    image, label = _choose_columns(path, table.schema_arrow, features, self._image, self._label)
                    kinds.append((label, features.get(label or "", {})))
                    if kinds[-1] != kinds[0]:
                        raise DataError(
                            f"{path} has other labels than {self.origin}. Pass the two as a list of sources."
                        )
                    batches = table.iter_batches(
                        64, columns=[name for name in (image, label) if name], use_threads=False
                    )
                    for row, record in enumerate(record for batch in batches for record in batch.to_pylist()):
                        cell = record[image]
                        ends.append(ends[-1] + (output.write(_image_bytes(cell, self._storage)) if cell else 0))
                        names.append((isinstance(cell, dict) and cell.get("path")) or f"{Path(path).name}, row {row}")
                        cells.append(record.get(label))
        index.watch(str(blob))
        index.names = StringArray.of(names)
        index.ends = np.array(ends, np.int64)
        if kinds[0][0]:
            labels = _read_labels(self.origin, cells, kinds[0][1])
            index.set_labels(labels, f"the column {kinds[0][0]!r}")
        return index


def holds_images(path: str, storage: Storage) -> bool:
    """Whether a Parquet file holds the images themselves, and is not a manifest of their paths."""
    import pyarrow.parquet as pq

    with storage.open(path) as file, _reading(path):
        return bool(_image_columns(pq.ParquetFile(file).schema_arrow))


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    """Names the file in pyarrow's errors. Those of the system, such as a full disk, have a number and pass through."""
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        if isinstance(error, DataError) or getattr(error, "errno", None):
            raise
        raise DataError(f"{path} is cut off, damaged, or not a Parquet file: {error}") from None


def _features(schema: Any) -> dict[str, Any]:
    features: dict[str, Any] = (
        json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    )
    return features


def _image_columns(schema: Any) -> list[str]:
    return [
        column.name
        for column in schema
        if str(column.type).endswith("binary") or str(column.type).startswith("struct<bytes")
    ]


def _check_columns(origin: str, present: list[str], wanted: Sequence[str]) -> None:
    for name in wanted:
        if name not in present:
            raise DataError(f"{origin} has no column {name!r}. {suggestion(name, present)}")


def _choose_columns(
    origin: str, schema: Any, features: dict[str, Any], image: str | None, label: str | None
) -> tuple[str, str | None]:
    _check_columns(origin, schema.names, [name for name in (image, label) if name])
    images = [image] if image else _image_columns(schema)
    labels = [label] if label else [name for name in schema.names if name.lower() in DATASET_LABEL_COLUMNS]
    labels = labels or [name for name, feature in features.items() if _class_names(feature)]
    for role, found in (("image", images), ("label", labels)):
        if len(found) > 1 or (role == "image" and not found):
            raise DataError(
                f"{origin}: cannot tell which column is the {role}. "
                f"Choose from {listing(found or schema.names, 30)} with the source's {role}=NAME."
            )
    return images[0], labels[0] if labels else None


def _class_names(feature: Any) -> list[str] | None:
    if isinstance(feature, list):
        return _class_names(feature[0])
    return feature.get("names") or _class_names(feature["feature"]) if {"names", "feature"} & feature.keys() else None


def _read_labels(origin: str, cells: Sequence[Any], feature: Any) -> Labels:
    classes = _class_names(feature)
    if classes and cells and isinstance(cells[0], list):
        pairs = np.array([(row, number) for row, numbers in enumerate(cells) for number in numbers or ()], np.int64)
        rows, numbers = pairs.reshape(-1, 2)[pairs.reshape(-1, 2)[:, 1] >= 0].T
        if (unknown := numbers >= len(classes)).any():
            raise DataError(f"{origin}, row {rows[unknown][0]} has a label beyond its {len(classes)} classes.")
        return Labels(Targets(MultiHot.of(rows, numbers, (len(cells), len(classes)))), classes)
    if classes or all(cell == -1 for cell in cells):  # -1 is how the Hub hides a test set's labels
        return Labels(Targets(np.array([-1 if cell is None else cell for cell in cells], np.int64)), classes)
    return read_labels(cells, lambda row: f"{origin}, row {row}", "label", False)


def _image_bytes(cell: Any, storage: Storage) -> bytes:
    if cell is None:
        raise SampleError("the row has no image")
    if isinstance(cell, dict):
        cell = cell["bytes"] or cell["path"]
    return storage.read(cell) if isinstance(cell, str) else bytes(cell)
