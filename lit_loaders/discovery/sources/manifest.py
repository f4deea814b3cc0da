"""The source for a manifest, which is a table of image files and their labels."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from lit_loaders._base.errors import DataChangedError, OptionError
from lit_loaders.discovery.candidates import AmbiguousLayoutError
from lit_loaders.discovery.manifests.columns import Columns
from lit_loaders.discovery.manifests.indexing import Manifest, ManifestRequest
from lit_loaders.labels.cells import as_text
from lit_loaders.labels.headers import named_column
from lit_loaders.sources.calls import SourceCall
from lit_loaders.sources.files import FileSource, Paths
from lit_loaders.sources.manifest_listing import ManifestListing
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
        encoding: The encoding of a text file that is not in UTF-8, UTF-16 or Windows-1252, such as "cp1251" or "gbk".
        storage_options: Options for fsspec, such as credentials, where the data is at a URL.
    """

    storage: ArchiveStorage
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
        encoding: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.storage = ArchiveStorage(storage_options)
        if isinstance(label, Sequence) and not isinstance(label, str):
            label = list(label)
        if split is not None and not isinstance(split, str | bool):
            split = [as_location(split_file) for split_file in split]
        if replace is not None:
            replace = dict(replace)
        columns = Columns(path, label, split, group, separator, as_names, fold, replace, sheet, encoding)
        folders = _image_folders(images)
        if isinstance(manifest, str | os.PathLike):
            manifest = as_location(manifest)
        request = ManifestRequest(manifest, folders, columns)

        listing = _list_samples(request, self.storage)
        self.use_listing(listing)
        self.root = listing.root
        self.origin = listing.origin
        self.variant = _variant(folders, columns)
        self.remote = is_url(self.name(0))
        self.may_lack_labels = label is False
        self.columns = listing.columns
        self.label_columns = listing.label_columns
        self.labels_are_guessed = listing.labels_are_guessed
        has_named_columns = not isinstance(manifest, list | tuple) or isinstance(manifest[0], dict)
        if has_named_columns:
            self._request = request
            self._path_column = listing.path_column
            self._paths_digest = listing.paths_digest

    def read_columns(self, names: Sequence[str]) -> dict[str, list[Any]] | None:
        if self._request is None:
            return None
        table, _ = self._request.open(self.storage, Index())
        # The rows must still be the ones that the samples were listed from.
        path_cells = table.columns.get(self._path_column, ())
        if StringArray.of(map(as_text, path_cells)).digest() != self._paths_digest:
            raise DataChangedError.of(self.origin)
        return {name: table.columns[named_column(table, name)] for name in names}


def _image_folders(images: Paths | None) -> list[str]:
    if isinstance(images, str | os.PathLike):
        return [as_location(images)]
    if not images:
        return []
    return [as_location(folder) for folder in images]


def _list_samples(request: ManifestRequest, storage: ArchiveStorage) -> ManifestListing:
    """Reads the manifest. The listing is cached if the manifest and its folders are local, and so can be watched."""
    manifest = request.manifest
    try:
        if isinstance(manifest, str) and not any(map(is_url, [manifest, *request.images])):
            return saved_index(manifest, [request.images, request.columns], lambda _: request.index(storage))
        return request.index(storage)
    except OptionError as error:
        raise _choice_error(request, error, storage) from None


def _choice_error(request: ManifestRequest, error: OptionError, storage: ArchiveStorage) -> AmbiguousLayoutError:
    """The error for an ambiguous manifest, with each call of ManifestSource that would read it."""
    path = request.manifest if isinstance(request.manifest, str) else None
    candidates = []
    for variant in request.variants(storage, error):
        candidates.append({"train": SourceCall("ManifestSource", path, variant.request.options)})
    return AmbiguousLayoutError(str(error), candidates, bool(storage.options))


def _variant(folders: list[str], columns: Columns) -> list[object] | None:
    """The options that are part of the key of a cached pack. Their form is fixed, so that old packs are still found."""
    if len(folders) > 1:
        return [folders, columns]
    if folders:
        return [folders[0], columns]
    if columns != Columns():
        return [None, columns]
    return None
