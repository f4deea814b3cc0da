"""The source for an LMDB, which finds out which keys are samples and where their labels are."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from lit_loaders._base.checks import regular_expression
from lit_loaders._base.errors import DataError, UsageError
from lit_loaders._base.text import format_list
from lit_loaders.discovery.manifests.columns import Columns
from lit_loaders.discovery.manifests.indexing import Manifest, read_table
from lit_loaders.discovery.manifests.table import TableReader
from lit_loaders.labels.cells import as_text
from lit_loaders.labels.column import read_labels
from lit_loaders.sources.listing import Listing
from lit_loaders.sources.lmdb_records import LmdbReader, match_keys
from lit_loaders.sources.manifest_listing import ManifestListing
from lit_loaders.storage.files import Storage
from lit_loaders.storage.paths import as_location
from lit_loaders.storage.saved_index import saved_index
from lit_loaders.storage.strings import StringArray

# The keys under which tools store such things as the number of samples.
_METADATA_KEY = re.compile(rb"__\w+__|num[-_]samples|length")


class LmdbSource(LmdbReader):
    """A source of encoded images in an LMDB. It needs the `lmdb` extra.

    By default, labels come from keys such as "cat/1.jpg", or from pairs of records such as image-1 and label-1.

    Args:
        path: The LMDB's folder or file.
        key_pattern: A regular expression whose group is the label. Keys that do not match it are left out.
        manifest: A table of keys and labels, in any form that ManifestSource takes.
        decode: A function from a record's bytes to (image, label). Records are never unpickled without one.
        as_names: Whether labels that are numbers are class names, instead of class indices.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        key_pattern: str | None = None,
        manifest: Manifest | None = None,
        decode: Callable[[bytes], tuple[Any, Any]] | None = None,
        as_names: bool = False,
    ) -> None:
        super().__init__(path, decode)
        if key_pattern is not None:
            pattern = regular_expression("key_pattern", key_pattern)
            if pattern.groups > 1 and "label" not in pattern.groupindex:
                raise UsageError(f"key_pattern has several groups: {key_pattern!r}. Mark the label as (?P<label>...).")
        self._pattern = key_pattern
        self._as_names = as_names
        if isinstance(manifest, os.PathLike | str):
            manifest = as_location(manifest)
        try:
            if manifest is None and decode is None:
                key_listing = saved_index(self.root, ["lmdb", key_pattern, as_names], lambda _: self._scan(None))
            else:
                key_listing = self._scan(manifest)  # a saved index could not tell that a function has changed
        finally:
            self._handle.close()
        self.use_listing(key_listing)

        # A table in memory has no path, so the keys and labels that it gave identify it.
        manifest_id = manifest if isinstance(manifest, str | None) else self.fingerprint()
        if key_pattern or manifest_id or as_names:
            self.variant = [key_pattern, manifest_id, as_names]

    def _scan(self, manifest: Manifest | None) -> Listing:
        key_listing = ManifestListing()
        key_listing.watch(self._data_file)
        with self._fresh_transaction() as transaction:
            keys = [key for key in transaction.cursor().iternext(values=False) if not _METADATA_KEY.fullmatch(key)]
            if manifest is not None:
                keys = self._select_by_manifest(manifest, set(keys), key_listing)
            elif self._pattern is not None:
                keys = self._select_by_pattern(self._pattern, keys, key_listing)
            elif self._decode is None:
                keys = self._select_by_convention(transaction, keys, key_listing)
            if not keys:
                condition = f" that match {self._pattern!r}" if self._pattern else ""
                raise DataError(f"{self.root} has no records{condition}.")
            self._check_record_is_readable(keys[0], transaction.get(keys[0]))
        key_listing.names = StringArray.of(keys)
        return key_listing

    # Each of these three methods returns the keys of the samples, and puts their labels in the listing.

    def _select_by_manifest(self, manifest: Manifest, present: set[bytes], key_listing: ManifestListing) -> list[bytes]:
        def is_key(cell: str) -> bool:
            return cell.encode() in present

        def find_key(cell: str) -> str | None:
            if is_key(cell):
                return cell
            return None

        columns = Columns(as_names=self._as_names)
        table = read_table(manifest, Storage(), TableReader(columns.is_header, is_key))
        key_column = columns.path_column(table, find_key)
        keys = []
        for row, cell in enumerate(table.columns[key_column]):
            key = cell if isinstance(cell, bytes) else as_text(cell).encode()
            if key not in present:
                raise DataError(f"{table.place(row)} names the key {key!r}, which {self.root} lacks.")
            keys.append(key)
        columns.fill(table, key_column, key_listing)
        return keys

    def _select_by_pattern(self, pattern: str, keys: list[bytes], key_listing: Listing) -> list[bytes]:
        matches = match_keys(keys, pattern)
        if matches.unmatched:
            examples = format_list(matches.unmatched)
            key_listing.left_out = f"{len(matches.unmatched)} key(s) that miss the pattern: {examples}"
        self._set_labels(key_listing, matches.keys, matches.labels, as_names=self._as_names)
        return matches.keys

    def _select_by_convention(self, transaction: Any, keys: list[bytes], key_listing: Listing) -> list[bytes]:
        if _are_image_and_label_keys(keys):
            image_keys = [key for key in keys if key.startswith(b"image")]
            records = [transaction.get(b"label" + key.removeprefix(b"image")) for key in image_keys]
            self._set_labels(key_listing, image_keys, records, as_names=self._as_names)
            return image_keys
        if all(key.count(b"/") == 1 for key in keys):
            class_folders = [key.partition(b"/")[0] for key in keys]
            self._set_labels(key_listing, keys, class_folders, as_names=True)
        return keys

    def _set_labels(self, key_listing: Listing, keys: list[bytes], cells: Sequence[Any], *, as_names: bool) -> None:
        if not cells:
            return
        labels = read_labels(cells, lambda row: f"{self.root}, key {keys[row]!r}", separator=False, as_names=as_names)
        key_listing.set_labels(labels, "the LMDB's keys or records")


def _are_image_and_label_keys(sorted_keys: list[bytes]) -> bool:
    """Whether all keys are like image-1 and label-1, and there is at least one label, which would sort last."""
    if not sorted_keys or not sorted_keys[-1].startswith(b"label"):
        return False
    return all(key.startswith((b"image", b"label")) for key in sorted_keys)
