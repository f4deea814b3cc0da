"""From a manifest and its options to an index: of the whole table, or of a sample of its rows."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lit_loaders._base.errors import DataError, OptionError
from lit_loaders._base.splits import SPLITS
from lit_loaders.discovery.candidates import MOST_CHOICES
from lit_loaders.discovery.manifests.columns import Columns, split_codes
from lit_loaders.discovery.manifests.folders import folder_splits
from lit_loaders.discovery.manifests.headers import matching, named_column
from lit_loaders.discovery.manifests.joins import JoinError
from lit_loaders.discovery.manifests.listing import ManifestListing
from lit_loaders.discovery.manifests.paths import PathFinder
from lit_loaders.discovery.manifests.split_lists import SplitList, put_splits
from lit_loaders.discovery.manifests.table import Table, TableReader, table_of_object
from lit_loaders.discovery.vocabulary import SPLIT_COLUMN
from lit_loaders.labels.cells import as_text
from lit_loaders.sources.base import Indexable
from lit_loaders.sources.files import missing
from lit_loaders.storage.files import Storage
from lit_loaders.storage.paths import common_folder
from lit_loaders.storage.saved_index import Index
from lit_loaders.storage.strings import StringArray

# A path or URL, a DataFrame, or a list of rows.
Manifest = Sequence[Any] | str | Path | Indexable


class Variant(NamedTuple):
    """A request that leaves nothing to choose, and the index of a sample of its rows."""

    request: "ManifestRequest"
    sample: ManifestListing


@dataclass(frozen=True, eq=False)
class ManifestRequest:
    """A manifest, the folders of its images if they are given, and the choice of its columns."""

    manifest: Any
    images: list[str]
    columns: Columns

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of ManifestSource that make this request."""
        defaults = vars(Columns())
        chosen = {name: value for name, value in vars(self.columns).items() if value is not defaults[name]}
        return ({"images": self.images if self.images[1:] else self.images[0]} if self.images else {}) | chosen

    def with_options(self, options: dict[str, Any]) -> "ManifestRequest":
        images = options.get("images", self.images)
        columns = dataclasses.replace(self.columns, **{name: options[name] for name in options.keys() - {"images"}})
        return ManifestRequest(self.manifest, [images] if isinstance(images, str) else images, columns)

    def open(self, storage: Storage, index: Index, is_sample: bool = False) -> tuple[Table, PathFinder]:
        """The table and the finder of its files. `index` comes to depend on all that they read."""
        path = self.manifest if isinstance(self.manifest, str) else None
        if path:
            index.watch(path)
        finder = PathFinder(storage, index, path, self.images, keep=is_sample)
        reader = TableReader(
            self.columns.is_header, lambda cell: bool(finder.first(cell)), self.columns.sheet, is_sample
        )
        return read_table(self.manifest, storage, reader), finder

    def index(self, storage: Storage, is_sample: bool = False, index: ManifestListing | None = None) -> ManifestListing:
        index = index or ManifestListing()
        table, finder = self.open(storage, index, is_sample)
        column = self.columns.path_column(table, finder.first)
        cells = [as_text(cell) for cell in table.columns[column]]
        index.path_column = column
        index.paths_digest = StringArray.of(cells).digest()
        paths = self._resolve(table, cells, finder)
        root = common_folder(paths)
        index.names = StringArray.of(path[len(root) + 1 :] if root else path for path in paths)
        splits = folder_splits(paths, root) if self.columns.split is True else None
        unlisted, example = 0 if is_sample else finder.unlisted(paths), (cells[0], paths[0])
        to_divide = paths if isinstance(self.columns.split, list) else []
        del cells, paths
        try:
            self.columns.fill(table, column, index)
        except JoinError as error:
            raise error.with_example(table.origin, *example, storage) from None
        if isinstance(self.columns.split, list):
            put_splits(index, to_divide, (self._split_list(path, storage, index) for path in self.columns.split))
        index.guesses += finder.guesses
        index.notices += [notice.about(table.origin) for notice in finder.notices]
        if unlisted:
            index.guesses.append(f"{unlisted:,} other image(s) in the same folders are not in this list")
        if splits and index.split_codes is None:
            if None in splits:
                raise DataError(f"{table.place(splits.index(None))} names a file that is in no split's folder.")
            index.split_codes = np.array([SPLITS.index(str(split)) for split in splits], np.int8)
        index.root = root
        index.origin = table.origin
        return index

    def _resolve(self, table: Table, cells: list[str], finder: PathFinder) -> list[str]:
        """The file of each row. A name that several splits' folders have is settled by the split column."""
        try:
            return finder.resolve(cells, table.place)
        except OptionError:
            given = self.columns.split
            names = [named_column(table, given)] if isinstance(given, str) else matching(table, SPLIT_COLUMN)
            if len(names) != 1 or given is False:
                raise
        paths, codes = [""] * len(cells), split_codes(table, names[0], [])
        for code in np.unique(codes):
            rows = np.flatnonzero(codes == code).tolist()
            part = Table(table.origin, {}, [table.numbers[row] for row in rows])
            found = finder.named(SPLITS[code]).resolve([cells[row] for row in rows], part.place)
            for row, path in zip(rows, found, strict=True):
                paths[row] = path
        return paths

    def _split_list(self, path: str, storage: Storage, index: Index) -> SplitList:
        request = ManifestRequest(path, self.images, Columns(label=False, group=False, fold=False))
        return SplitList(path, request.index(storage, index=ManifestListing(watched=index.watched)))

    def variants(self, storage: Storage, error: OptionError) -> list[Variant]:
        """The ways to settle an error, and then any further ones that this brings to light, that can be read."""

        def settle(request: ManifestRequest, error: OptionError) -> Iterator[Variant]:
            for options in error.options:
                with contextlib.suppress(DataError):
                    if (other := request.with_options(options)).options == request.options:
                        continue
                    try:
                        yield Variant(other, other.index(storage, is_sample=True))
                    except OptionError as further:
                        yield from settle(other, further)

        return [variant for _, variant in zip(range(MOST_CHOICES), settle(self, error), strict=False)]


def read_table(manifest: Manifest, storage: Storage, reader: TableReader) -> Table:
    if not isinstance(manifest, str):
        table = table_of_object(manifest)
    elif storage.exists(manifest):
        table = reader.read(manifest, storage.read(manifest))
    else:
        raise missing(manifest, storage)
    if not len(table.numbers) or not table.columns:
        raise DataError(f"{table.origin} lists no images.")
    return table
