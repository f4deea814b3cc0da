"""The source of the files that a manifest lists."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from lit_loaders._base.errors import DataChangedError, OptionError
from lit_loaders.discovery.candidates import ChoiceError
from lit_loaders.discovery.manifests.columns import Columns
from lit_loaders.discovery.manifests.headers import named_column
from lit_loaders.discovery.manifests.indexing import Manifest, ManifestRequest
from lit_loaders.labels.cells import as_text
from lit_loaders.sources.calls import SourceCall
from lit_loaders.sources.files import FileSource
from lit_loaders.storage.archives import ArchiveStorage
from lit_loaders.storage.paths import as_location, is_url
from lit_loaders.storage.saved_index import Index, saved_index
from lit_loaders.storage.strings import StringArray


class ManifestSource(FileSource):
    """A source of the image files that a table lists.

    Columns that are not named are found by their usual names. Pass False to use no such column.

    Args:
        manifest: A CSV, TSV, JSON Lines, COCO JSON, Parquet or .xlsx file, a DataFrame, or a list of (path, label).
        images: The folder that the paths are relative to, or a list of folders. By default it is the manifest's.
        path: The name of the column of paths.
        label: The column of labels, by name or by number counted from 1, or a list of several.
        split: The name of the column that says which split a row belongs to. With True and no such column, folders
            such as train and test in the files' paths say so. It may also be a list of files such as train.txt and
            test.txt, which list the images of each split.
        group: The name of a column, such as a patient's id, whose equal values stay on one side of a hold-out.
        fold: The name of a column of fold numbers, which the DataModule's `fold` chooses among.
        separator: The text between several labels in one cell, or False if each cell is one label.
        as_names: Whether labels that are numbers are class names, instead of class indices.
        replace: A mapping from values in the label columns to those to use instead, such as {-1: 0, "blank": 0}.
        sheet: The name of the sheet in an .xlsx file. By default it is the only one that lists images.
        storage_options: Options for fsspec, such as credentials, where the data is at a URL.
    """

    # These serve to read the table again, for `extras` and `groups`. A list of pairs has no request.
    _request: ManifestRequest | None = None
    _path_column = ""
    _paths_digest = ""

    def __init__(
        self,
        manifest: Manifest,
        *,
        images: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
        path: str | None = None,
        label: str | Sequence[str | int] | bool | int | None = None,
        split: str | Sequence[str] | bool | None = None,
        group: str | bool | None = None,
        fold: str | bool | None = None,
        separator: str | bool | None = None,
        as_names: bool = False,
        replace: Mapping[Any, Any] | None = None,
        sheet: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.storage = storage = ArchiveStorage(storage_options)
        label = list(label) if isinstance(label, Sequence) and not isinstance(label, str) else label
        mapping = None if replace is None else dict(replace)
        lists = split if split is None or isinstance(split, str | bool) else list(map(as_location, split))
        columns = Columns(path, label, lists, group, separator, as_names, fold, mapping, sheet)
        folders = list(map(as_location, [images] if isinstance(images, str | os.PathLike) else images or ()))
        manifest = as_location(manifest) if isinstance(manifest, str | os.PathLike) else manifest
        request = ManifestRequest(manifest, folders, columns)
        try:
            if isinstance(manifest, str) and not any(map(is_url, [manifest, *folders])):
                index = saved_index(manifest, [folders, columns], lambda _: request.index(storage))
            else:
                index = request.index(storage)
        except OptionError as error:
            raise _refusal(request, error, storage) from None
        self.use_listing(index)
        variant = [folders if folders[1:] else next(iter(folders), None), columns]
        self.variant = None if variant == [None, Columns()] else variant
        self.root, self.origin = index.root, index.origin
        self.remote, self.may_lack_labels = is_url(self.name(0)), label is False
        self.columns, self.label_columns = index.columns, index.label_columns
        self.labels_are_guessed = index.labels_are_guessed
        if not isinstance(manifest, list | tuple) or isinstance(manifest[0], dict):  # else there is no other column
            self._request = request
            self._path_column = index.path_column
            self._paths_digest = index.paths_digest

    def read_columns(self, names: Sequence[str]) -> dict[str, list[Any]] | None:
        if self._request is None:
            return None
        table, _ = self._request.open(self.storage, Index())
        if StringArray.of(map(as_text, table.columns.get(self._path_column, ()))).digest() != self._paths_digest:
            raise DataChangedError.of(self.origin)
        return {name: table.columns[named_column(table, name)] for name in names}


def _refusal(request: ManifestRequest, error: OptionError, storage: ArchiveStorage) -> ChoiceError:
    path = request.manifest if isinstance(request.manifest, str) else None
    settled = [variant.request for variant in request.variants(storage, error)]
    choices = [{"train": SourceCall("ManifestSource", path, one.options)} for one in settled]
    return ChoiceError(str(error), choices, bool(storage.options))
