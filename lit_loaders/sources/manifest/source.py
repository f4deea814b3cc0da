"""The source of the files that a manifest lists."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lit_loaders.errors import DataChangedError, DataError
from lit_loaders.sources.base import Indexable, StringArray
from lit_loaders.sources.files import FileSource, missing
from lit_loaders.sources.manifest.columns import Columns, named_column
from lit_loaders.sources.manifest.labels import as_text
from lit_loaders.sources.manifest.paths import PathFinder
from lit_loaders.sources.manifest.table import Table, table_of_file, table_of_object
from lit_loaders.sources.saved_index import Index, saved_index
from lit_loaders.sources.storage import Storage, as_location, common_folder, is_url, parent
from lit_loaders.sources.tree import is_image_name

# A path or URL, a DataFrame, or a list of rows.
Manifest = Sequence[Any] | str | Path | Indexable
_INDEX_VERSION = 2


class ManifestSource(FileSource):
    """A source of the image files that a table lists.

    Columns that are not named are found by their usual names. False does without a column.

    Args:
        manifest: A CSV, TSV, JSON Lines or Parquet file, a DataFrame, or a list of (path, label).
        images: The folder that the paths are relative to. By default it is the manifest's.
        path: The name of the column of paths.
        label: The name of the column of labels, or a list of several.
        split: The name of the column that says which split a row belongs to.
        group: The name of a column, such as a patient's id, whose equal values stay on one side of a hold-out.
        separator: The text between several labels in one cell, or False if each cell is one label.
        as_names: Whether labels that are numbers are class names, instead of class indices.
        storage_options: Options for fsspec, such as credentials, where the data is at a URL.
    """

    # What it takes to read the table again: the manifest, the folder, the columns, and the index's facts.
    _table: tuple[Any, str | None, Columns, dict[str, Any]] | None = None

    def __init__(
        self,
        manifest: Manifest,
        *,
        images: str | os.PathLike[str] | None = None,
        path: str | None = None,
        label: str | Sequence[str] | bool | None = None,
        split: str | bool | None = None,
        group: str | bool | None = None,
        separator: str | bool | None = None,
        as_names: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.storage = Storage(storage_options)
        label = list(label) if isinstance(label, Sequence) and not isinstance(label, str) else label
        columns = Columns(path, label, split, group, separator, as_names)
        folder = None if images is None else as_location(images)
        manifest = as_location(manifest) if isinstance(manifest, str | os.PathLike) else manifest
        build = functools.partial(_index, manifest, folder, columns, self.storage)
        is_local_file = isinstance(manifest, str) and not is_url(manifest) and not is_url(folder or "")
        index = saved_index(str(manifest), [folder, columns, _INDEX_VERSION], build) if is_local_file else build(None)
        self.use_index(index)
        self.variant = None if (folder, columns) == (None, Columns()) else [folder, columns]
        self.root, self.origin = index.facts["root"], index.facts["origin"]
        self.remote = is_url(self.name(0))
        if not isinstance(manifest, list | tuple) or isinstance(manifest[0], dict):  # else there is no other column
            self._table = manifest, folder, columns, index.facts

    def read_columns(self, names: Sequence[str]) -> dict[str, list[Any]] | None:
        if self._table is None:
            return None
        manifest, folder, columns, facts = self._table
        table, _ = _open_table(manifest, folder, columns, self.storage, Index())
        if StringArray.of(map(as_text, table.columns.get(facts["path_column"], ()))).digest() != facts["paths"]:
            raise DataChangedError.of(self.origin)
        return {name: table.columns[named_column(table, name)] for name in names}


def read_table(manifest: Manifest, columns: Columns, storage: Storage, is_sample: Callable[[str], bool]) -> Table:
    if not isinstance(manifest, str):
        table = table_of_object(manifest)
    elif storage.exists(manifest):
        table = table_of_file(manifest, storage.read(manifest), columns.is_header, is_sample)
    else:
        raise missing(manifest, storage)
    if not len(table.numbers) or not table.columns:
        raise DataError(f"{table.origin} lists no images.")
    return table


def _open_table(
    manifest: Any, images: str | None, columns: Columns, storage: Storage, index: Index
) -> tuple[Table, PathFinder]:
    is_file = isinstance(manifest, str)
    if is_file and not is_url(manifest):
        index.watch(manifest)
    base_folder = images or (parent(manifest) if is_file else os.getcwd())
    finder = PathFinder(storage, index, base_folder, os.path.basename(manifest) if is_file else "")
    return read_table(manifest, columns, storage, lambda cell: is_image_name(cell) or bool(finder.first(cell))), finder


def _index(manifest: Any, images: str | None, columns: Columns, storage: Storage, _: Path | None) -> Index:
    index = Index()
    table, finder = _open_table(manifest, images, columns, storage, index)
    column = columns.path_column(table, finder.first)
    cells = [as_text(cell) for cell in table.columns[column]]
    index.facts.update(path_column=column, paths=StringArray.of(cells).digest())
    paths = finder.resolve(cells, table.place)
    root = common_folder(paths)
    index.put_strings("names", StringArray.of(path[len(root) + 1 :] if root else path for path in paths))
    del cells, paths
    columns.fill(table, column, index)
    index.facts.update(root=root, origin=table.origin)
    return index
