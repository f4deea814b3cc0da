"""Reads samples from the records of an LMDB, given their keys."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from lit_loaders._base.errors import DataChangedError, DataError, SampleError
from lit_loaders.images.opening import has_image_signature
from lit_loaders.sources.files import NamedSource, missing_path_error
from lit_loaders.storage.cache_folder import digest
from lit_loaders.storage.files import Storage
from lit_loaders.storage.lmdb import LmdbHandle
from lit_loaders.storage.paths import as_location
from lit_loaders.storage.stamps import FileVersion, stamp

# A function from a record's bytes to (image, label).
RecordDecoder = Callable[[bytes], tuple[Any, Any]]

# The first bytes of a pickle, a Caffe Datum, a msgpack map or array of two entries, and a JSON object.
_SERIALIZED_FIRST_BYTES = b"\x80\x08\x82\x92{"


class LmdbReader(NamedSource):
    """The base class of sources whose samples are the records of an LMDB. The samples' names are their keys.

    A subclass decides which keys are samples and what their labels are, and passes that to `use_listing`.
    """

    def __init__(self, path: str | os.PathLike[str], decode: RecordDecoder | None) -> None:
        self.root = as_location(path)
        self.origin = self.root
        if not os.path.exists(self.root):
            raise missing_path_error(self.root, Storage())
        self._data_file = os.path.join(self.root, "data.mdb") if os.path.isdir(self.root) else self.root
        self._handle = LmdbHandle.of(self.root)
        self._version = FileVersion(self._data_file)
        self._decode = decode
        self.is_mapped = True
        self.runs_user_code = decode is not None
        self.concurrent_reads = decode is None

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        with self._handle.begin() as transaction:
            record = transaction.get(self.names.raw(index))
        if record is None:
            raise SampleError("the key has gone from the LMDB")
        if self._decode is None:
            return record, self.label(index)
        image, label = self._decode(record)
        if self.target_values is not None:  # the listing's labels take precedence over the record's
            label = self.label(index)
        return image, label

    def check_unchanged(self) -> None:
        if not self._version.has(stamp(self._data_file)):
            raise DataChangedError.of(self.root)

    def content_stamp(self) -> str | None:
        if self._decode:  # the function may give other images for the same records
            return None
        return digest(stamp(self._data_file))

    @contextlib.contextmanager
    def _fresh_transaction(self) -> Iterator[Any]:
        """A transaction for listing the keys. The LMDB is opened anew, and checked for being complete."""
        self._handle.close()  # it may map an older file
        self._handle.check_whole(self._data_file)
        with self._handle.begin() as transaction:
            yield transaction

    def _check_record_is_readable(self, key: bytes, record: bytes) -> None:
        """Raises if a record is a serialised object, and there is no function to decode it."""
        if self._decode is not None or has_image_signature(record):
            return
        if record[:1] in _SERIALIZED_FIRST_BYTES:
            raise DataError(
                f"{self.root}: the record {key!r} is not an encoded image (a pickle, or a Caffe Datum?). "
                "Pass LmdbSource(path, decode=FUNCTION), which turns a record's bytes into (image, label)."
            )


class KeyMatches(NamedTuple):
    """The result of matching keys against a pattern.

    Attributes:
        keys: The keys that match.
        labels: The label in each of them. It is empty if the pattern has no group.
        unmatched: The other keys.
    """

    keys: list[bytes]
    labels: list[bytes]
    unmatched: list[bytes]


def match_keys(keys: Sequence[bytes], key_pattern: str) -> KeyMatches:
    """Searches each key for a regular expression. The label is its group named "label", or else its first group."""
    pattern = re.compile(key_pattern.encode())
    label_group: str | int = "label" if "label" in pattern.groupindex else 1
    matches = KeyMatches(keys=[], labels=[], unmatched=[])
    for key in keys:
        match = pattern.search(key)
        if match is None:
            matches.unmatched.append(key)
            continue
        matches.keys.append(key)
        if pattern.groups:
            matches.labels.append(match[label_group])
    return matches
