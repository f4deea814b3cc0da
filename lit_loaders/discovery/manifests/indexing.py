"""Turns a manifest and its options into a listing, of the whole table or of a sample of its rows."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lit_loaders._base.errors import DataError, MissingFileError, OptionError
from lit_loaders._base.splits import SPLITS
from lit_loaders.discovery.candidates import MAX_CANDIDATES
from lit_loaders.discovery.manifests.columns import Columns
from lit_loaders.discovery.manifests.folders import folder_splits
from lit_loaders.discovery.manifests.joins import JoinError
from lit_loaders.discovery.manifests.paths import PathFinder
from lit_loaders.discovery.manifests.splits import SplitList, splits_from_column, splits_from_folders, splits_from_lists
from lit_loaders.discovery.manifests.table import TableReader
from lit_loaders.discovery.vocabulary import SPLIT_COLUMN
from lit_loaders.labels.headers import matching_columns, named_column
from lit_loaders.labels.table import Table
from lit_loaders.labels.table_formats import table_from_object
from lit_loaders.sources.base import Indexable
from lit_loaders.sources.files import missing_path_error
from lit_loaders.sources.manifest_listing import ManifestListing
from lit_loaders.storage.files import Storage
from lit_loaders.storage.paths import common_folder
from lit_loaders.storage.saved_index import Index
from lit_loaders.storage.strings import StringArray

# A path or URL, a DataFrame, or a list of rows.
Manifest = Sequence[Any] | str | Path | Indexable


class Variant(NamedTuple):
    """A request that leaves nothing to choose, and the listing of a sample of its rows."""

    request: "ManifestRequest"
    sample: ManifestListing


class _FileSummary(NamedTuple):
    """The facts about a table's files that later steps need. All paths are kept only for lists of splits.

    Attributes:
        images_folder: The folder that the first row's path is relative to.
        num_unlisted: The number of images in the same folders that the table leaves out.
        folder_splits: With split=True, the split that each file's folders name. Otherwise empty.
        paths: With split=[...], each file's path. Otherwise empty.
    """

    images_folder: str
    num_unlisted: int
    folder_splits: list[str | None]
    paths: list[str]


@dataclass(frozen=True, eq=False)
class ManifestRequest:
    """A manifest, and the options to read it with.

    Attributes:
        manifest: A path or URL, a DataFrame, or a list of rows.
        images: The folders of the images. If it is empty, they are looked for near the manifest.
        columns: The choice of columns.
    """

    manifest: Any
    images: list[str]
    columns: Columns

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of ManifestSource that make this request, without those that have their defaults."""
        options: dict[str, Any] = {}
        if self.images:
            options["images"] = self.images if len(self.images) > 1 else self.images[0]
        for field in dataclasses.fields(Columns):
            value = getattr(self.columns, field.name)
            if value is not field.default:
                options[field.name] = value
        return options

    def with_options(self, options: dict[str, Any]) -> "ManifestRequest":
        """A copy of the request, with some arguments of ManifestSource changed."""
        column_options = dict(options)
        images = column_options.pop("images", self.images)
        if isinstance(images, str):
            images = [images]
        return ManifestRequest(self.manifest, images, dataclasses.replace(self.columns, **column_options))

    def open(self, storage: Storage, index: Index, is_sample: bool = False) -> tuple[Table, PathFinder]:
        """Reads the table, and makes the finder of its files. `index` watches every path that either of them reads."""
        path = self.manifest if isinstance(self.manifest, str) else None
        if path:
            index.watch(path)
        finder = PathFinder(storage, index, path, self.images, keep_listings=is_sample)
        reader = TableReader(
            is_header=self.columns.is_header,
            exists=lambda cell: bool(finder.first(cell)),
            sheet=self.columns.sheet,
            encoding=self.columns.encoding,
            is_sample=is_sample,
        )
        return read_table(self.manifest, storage, reader), finder

    def index(
        self, storage: Storage, is_sample: bool = False, listing: ManifestListing | None = None
    ) -> ManifestListing:
        """Reads the table, finds its files, and reads their labels and splits.

        With `is_sample`, only some rows of a text file are read. A `listing` that is passed is filled and returned,
        so that its caller learns which paths were read even after an error.
        """
        if listing is None:
            listing = ManifestListing()
        table, finder = self.open(storage, listing, is_sample)
        listing.origin = table.origin
        listing.path_column = self.columns.path_column(table, finder.first)
        try:
            files = self._fill_names(table, finder, listing, is_sample=is_sample)
        except MissingFileError as error:
            raise MissingFileError(" ".join([str(error), *(notice.text for notice in table.text_notices)])) from None

        try:
            self.columns.fill(table, listing.path_column, listing)
        except JoinError as error:
            raise error.with_example(table.origin, files.images_folder, storage) from None

        if isinstance(self.columns.split, list):
            split_lists = (self._read_split_list(path, storage, listing) for path in self.columns.split)
            splits = splits_from_lists(files.paths, split_lists)
            listing.split_codes = splits.codes
            listing.guesses += splits.guesses
        elif files.folder_splits and listing.split_codes is None:
            listing.split_codes = splits_from_folders(table, files.folder_splits).codes

        listing.guesses += finder.guesses
        listing.notices += table.text_notices
        listing.notices += [notice.about(table.origin) for notice in finder.notices]
        if files.num_unlisted:
            listing.guesses.append(f"{files.num_unlisted:,} other image(s) in the same folders are not in this list")
        return listing

    def _fill_names(
        self, table: Table, finder: PathFinder, listing: ManifestListing, *, is_sample: bool
    ) -> _FileSummary:
        """Finds each row's file, and sets the listing's `root`, `names` and `paths_digest`.

        The lists of all cells and paths are large. They are local to this method, so that they are freed before the
        labels are read.
        """
        cells = table.texts(listing.path_column)
        listing.paths_digest = StringArray.of(cells).digest()
        paths = self._resolve(table, cells, finder)
        listing.root = common_folder(paths)
        root_length = len(listing.root) + 1 if listing.root else 0
        listing.names = StringArray.of(path[root_length:] for path in paths)

        splits = folder_splits(paths, listing.root) if self.columns.split is True else []
        num_unlisted = 0 if is_sample else finder.count_unlisted(paths)
        kept_paths = paths if isinstance(self.columns.split, list) else []
        images_folder = paths[0][: -len(f"/{cells[0]}")]
        return _FileSummary(images_folder, num_unlisted, splits, kept_paths)

    def _resolve(self, table: Table, cells: list[str], finder: PathFinder) -> list[str]:
        """The file of each row. If several splits' folders hold the same name, the split column chooses among them."""
        try:
            return finder.resolve(cells, table.place)
        except OptionError:
            split_column = self._only_split_column(table)
            if split_column is None:
                raise
        return _resolve_by_split(table, cells, finder, split_column)

    def _only_split_column(self, table: Table) -> str | None:
        choice = self.columns.split
        if choice is False:
            return None
        if isinstance(choice, str):
            return named_column(table, choice)
        matches = matching_columns(table, SPLIT_COLUMN)
        return matches[0] if len(matches) == 1 else None

    def _read_split_list(self, path: str, storage: Storage, index: Index) -> SplitList:
        request = ManifestRequest(
            path, self.images, Columns(label=False, group=False, fold=False, encoding=self.columns.encoding)
        )
        return SplitList(path, request.index(storage, listing=ManifestListing(watched=index.watched)))

    def variants(self, storage: Storage, error: OptionError) -> list[Variant]:
        """The readable requests that result from the options of `error`, which this request has raised."""
        return list(itertools.islice(self._try_options(storage, error, chosen=set()), MAX_CANDIDATES))

    def _try_options(self, storage: Storage, error: OptionError, chosen: set[str]) -> Iterator[Variant]:
        """Tries each of an error's options. Where one leads to another OptionError, it tries that one's options too."""
        for options in error.options:
            request = self.with_options(options)
            if request.options == self.options or not chosen.isdisjoint(options):  # choosing again could go in a circle
                continue
            with contextlib.suppress(DataError):
                try:
                    yield Variant(request, request.index(storage, is_sample=True))
                except OptionError as next_error:
                    yield from request._try_options(storage, next_error, chosen | options.keys())


def _resolve_by_split(table: Table, cells: list[str], finder: PathFinder, split_column: str) -> list[str]:
    """Finds the files of each split as if it had a manifest of its own, such as train.csv."""
    paths = [""] * len(cells)
    codes = splits_from_column(table, split_column).codes
    for code in np.unique(codes):
        rows = np.flatnonzero(codes == code).tolist()
        split_table = Table(table.origin, columns={}, row_numbers=[table.row_numbers[row] for row in rows])
        split_finder = finder.for_manifest_named(SPLITS[code])
        split_paths = split_finder.resolve([cells[row] for row in rows], split_table.place)
        for row, path in zip(rows, split_paths, strict=True):
            paths[row] = path
    return paths


def read_table(manifest: Manifest, storage: Storage, reader: TableReader) -> Table:
    """Reads a manifest of any form. The table has at least one row and one column."""
    if not isinstance(manifest, str):
        table = table_from_object(manifest)
    elif storage.exists(manifest):
        table = reader.read(manifest, storage.read(manifest))
    else:
        raise missing_path_error(manifest, storage)
    if not table.num_rows or not table.columns:
        raise DataError(f"{table.origin} lists no images.")
    return table
