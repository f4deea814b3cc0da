"""The sources for Hugging Face datasets and Parquet files, which find the columns that the user did not name."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lit_loaders._base.errors import DataError
from lit_loaders._base.text import format_list
from lit_loaders.discovery.vocabulary import DATASET_LABEL_COLUMNS
from lit_loaders.sources.arrow import ArrowReader
from lit_loaders.sources.arrow_columns import SampleColumns, TableSchema, check_columns, class_names
from lit_loaders.sources.base import Indexable
from lit_loaders.sources.files import Paths
from lit_loaders.sources.parquet import ParquetListing, ParquetReader, open_parquet
from lit_loaders.storage.files import Storage
from lit_loaders.storage.saved_index import saved_index

_MAX_COLUMNS_SHOWN = 30


class HuggingFaceSource(ArrowReader):
    """A source of the images in a Hugging Face dataset. It needs the `huggingface` extra.

    Args:
        dataset: A `datasets.Dataset`, or the folder that its `save_to_disk` wrote.
        image: The name of the image column. By default it is the only one that holds images.
        label: The name of the label column. By default it is found by its usual names, or as the ClassLabel.
    """

    def __init__(self, dataset: str | Path | Indexable, *, image: str | None = None, label: str | None = None) -> None:
        super().__init__(dataset, functools.partial(_choose_columns, image=image, label=label))
        if image or label:
            self.variant = [image, label]


class ParquetSource(ParquetReader):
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
        super().__init__(paths, storage_options)
        self._image = image
        self._label = label
        key = ["parquet", self._paths, image, label]
        self.use_parquet_listing(saved_index(self.origin, key, lambda _: self._scan(), self.remote_versions))
        if image or label or len(self._paths) > 1:
            self.variant = [self._paths, image, label]

    def _scan(self) -> ParquetListing:
        choose_columns = functools.partial(_choose_columns, image=self._image, label=self._label)
        return self._copy_to_blobs([self._image, self._label], choose_columns)


def holds_images(path: str, storage: Storage) -> bool:
    """Whether a Parquet file holds the images themselves, and is not a manifest of their paths."""
    import pyarrow.parquet as pq  # pyarrow is slow to import

    with open_parquet(path, storage) as file:
        return bool(_image_columns(pq.ParquetFile(file).schema_arrow))


def _choose_columns(schema: TableSchema, image: str | None, label: str | None) -> SampleColumns:
    """The columns that the user named, and the only candidate for each one that they did not."""
    named = [name for name in (image, label) if name]
    check_columns(schema.origin, schema.arrow.names, named)
    image_columns = [image] if image else _image_columns(schema.arrow)
    label_columns = [label] if label else _label_columns(schema)
    if len(image_columns) != 1:
        raise _unclear_column_error(schema, "image", image_columns or schema.arrow.names)
    if len(label_columns) > 1:
        raise _unclear_column_error(schema, "label", label_columns)
    label = label_columns[0] if label_columns else None
    return SampleColumns(image_columns[0], label)


def _image_columns(arrow_schema: Any) -> list[str]:
    """The columns of bytes, and those of Hugging Face's Image type, which is a struct of bytes and a path."""
    names = []
    for column in arrow_schema:
        type_name = str(column.type)
        if type_name.endswith("binary") or type_name.startswith("struct<bytes"):
            names.append(column.name)
    return names


def _label_columns(schema: TableSchema) -> list[str]:
    """The columns with a usual name for labels, or else those of Hugging Face's ClassLabel type."""
    with_usual_names = [name for name in schema.arrow.names if name.lower() in DATASET_LABEL_COLUMNS]
    if with_usual_names:
        return with_usual_names
    return [name for name, feature in schema.features.items() if class_names(feature)]


def _unclear_column_error(schema: TableSchema, argument: str, candidates: list[str]) -> DataError:
    return DataError(
        f"{schema.origin}: cannot tell which column is the {argument}. "
        f"Choose from {format_list(candidates, _MAX_COLUMNS_SHOWN)} with the source's {argument}=NAME."
    )
