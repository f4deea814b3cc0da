"""Encoded images in an LMDB."""

import os
import re
from collections.abc import Callable
from typing import Any

from lit_loaders._base.errors import DataChangedError, DataError, SampleError, UsageError
from lit_loaders._base.text import listing
from lit_loaders.discovery.manifests.columns import Columns
from lit_loaders.discovery.manifests.indexing import Manifest, read_table
from lit_loaders.discovery.manifests.listing import ManifestListing
from lit_loaders.discovery.manifests.table import TableReader
from lit_loaders.images.opening import has_image_signature
from lit_loaders.labels.cells import as_text, read_labels
from lit_loaders.sources.files import NamedSource, missing
from lit_loaders.sources.listing import Listing
from lit_loaders.storage.cache_folder import digest
from lit_loaders.storage.files import Storage
from lit_loaders.storage.lmdb import LmdbHandle
from lit_loaders.storage.paths import as_location
from lit_loaders.storage.saved_index import saved_index
from lit_loaders.storage.stamps import FileVersion, stamp
from lit_loaders.storage.strings import StringArray

_BOOKKEEPING = re.compile(rb"__\w+__|num[-_]samples|length")


class LmdbSource(NamedSource):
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
        self.origin = self.root = as_location(path)
        if not os.path.exists(self.root):
            raise missing(self.root, Storage())
        if key_pattern is not None and re.compile(key_pattern).groups > 1 and "(?P<label>" not in key_pattern:
            raise UsageError(f"key_pattern has several groups: {key_pattern!r}. Mark the label as (?P<label>...).")
        self._data_file = os.path.join(self.root, "data.mdb") if os.path.isdir(self.root) else self.root
        self._handle, self._version = LmdbHandle.of(self.root), FileVersion(self._data_file)
        self._pattern, self._decode, self._as_names = key_pattern, decode, as_names
        self.runs_user_code, self.concurrent_reads = decode is not None, decode is None
        manifest = as_location(manifest) if isinstance(manifest, os.PathLike | str) else manifest
        try:
            if manifest is None and decode is None:
                index = saved_index(self.root, ["lmdb", key_pattern, as_names], lambda _: self._scan(None))
            else:
                index = self._scan(manifest)  # a saved index could not tell that a function has changed
        finally:
            self._handle.close()
        self.use_listing(index)
        given = [key_pattern, manifest if isinstance(manifest, str | None) else self.fingerprint(), as_names]
        self.variant, self.is_mapped = given if any(given) else None, True

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        with self._handle.begin() as transaction:
            record = transaction.get(self.names.raw(index))
        if record is None:
            raise SampleError("the key has gone from the LMDB")
        if self._decode is None:
            return record, self.label(index)
        image, label = self._decode(record)
        return image, label if self.target_values is None else self.label(index)

    def check_unchanged(self) -> None:
        if not self._version.has(stamp(self._data_file)):
            raise DataChangedError.of(self.root)

    def content_stamp(self) -> str | None:
        return None if self._decode else digest(stamp(self._data_file))

    def _scan(self, manifest: Manifest | None) -> Listing:
        index = ManifestListing()
        index.watch(self._data_file)
        self._handle.close()  # it may map an older file
        self._handle.check_whole(self._data_file)
        with self._handle.begin() as transaction:
            keys = [key for key in transaction.cursor().iternext(values=False) if not _BOOKKEEPING.fullmatch(key)]
            if manifest is not None:
                keys = self._listed_keys(manifest, set(keys), index)
            else:
                keys = self._labelled_keys(keys, transaction, index)
            if not keys:
                raise DataError(
                    f"{self.root} has no records" + (f" that match {self._pattern!r}." if self._pattern else ".")
                )
            first = transaction.get(keys[0])
        if self._decode is None and not has_image_signature(first) and first[:1] in b"\x80\x08\x82\x92{":
            raise DataError(
                f"{self.root}: the record {keys[0]!r} is not an encoded image (a pickle, or a Caffe Datum?). "
                "Pass LmdbSource(path, decode=FUNCTION), which turns a record's bytes into (image, label)."
            )
        index.names = StringArray.of(keys)
        return index

    def _listed_keys(self, manifest: Manifest, present: set[bytes], index: ManifestListing) -> list[bytes]:
        columns = Columns(as_names=self._as_names)
        table = read_table(manifest, Storage(), TableReader(columns.is_header, lambda cell: cell.encode() in present))
        column = columns.path_column(table, lambda cell: cell if cell.encode() in present else None)
        keys = [cell if isinstance(cell, bytes) else as_text(cell).encode() for cell in table.columns[column]]
        for row, key in enumerate(keys):
            if key not in present:
                raise DataError(f"{table.place(row)} names the key {key!r}, which {self.root} lacks.")
        columns.fill(table, column, index)
        return keys

    def _labelled_keys(self, keys: list[bytes], transaction: Any, index: Listing) -> list[bytes]:
        labels: list[Any] = []
        as_names = self._as_names
        if self._pattern is not None:
            pattern = re.compile(self._pattern.encode())
            matches = {key: pattern.search(key) for key in keys}
            if others := [key for key, found in matches.items() if not found]:
                index.left_out = f"{len(others)} key(s) that miss the pattern: {listing(others)}"
            keys = [key for key, found in matches.items() if found]
            group: str | int = "label" if "label" in pattern.groupindex else 1
            labels = [found[group] for found in matches.values() if found] if pattern.groups else []
        elif self._decode is not None:
            return keys
        elif all(key.startswith((b"image", b"label")) for key in keys) and keys[-1:] >= [b"label"]:
            keys = [key for key in keys if key.startswith(b"image")]
            labels = [transaction.get(b"label" + key.removeprefix(b"image")) for key in keys]
        elif all(key.count(b"/") == 1 for key in keys):
            labels, as_names = [key.partition(b"/")[0] for key in keys], True
        if labels:
            read = read_labels(labels, lambda row: f"{self.root}, key {keys[row]!r}", "label", False, as_names)
            index.set_labels(read, "the LMDB's keys or records")
        return keys
