"""The source that reads packs in place at a URL, or several packs as one."""

import dataclasses
import functools
import mmap
import struct
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lit_loaders._base.errors import DataError
from lit_loaders.labels.multi_hot import array_digest
from lit_loaders.labels.targets import Targets
from lit_loaders.packs import layout
from lit_loaders.packs.reader import PackListing, check_image, damage_as_error, read_listing
from lit_loaders.sources.base import ByteRanges
from lit_loaders.sources.files import Paths
from lit_loaders.sources.shards import ShardedSource
from lit_loaders.storage.paths import is_url
from lit_loaders.storage.remote import remembering_listings
from lit_loaders.storage.saved_index import Index, saved_index
from lit_loaders.storage.strings import StringArray
from lit_loaders.storage.threads import map_on_threads

# An Arrow file ends with its footer, the footer's length, and MAGIC.
_FOOTER_LENGTH = struct.Struct("<i")
_TRAILER_BYTES = _FOOTER_LENGTH.size + len(layout.MAGIC)
# The footer is a FlatBuffers table. Its fourth field lists the record batches, each as one of these structs.
_BLOCK = struct.Struct("<qi4xq")
_RECORD_BATCHES_FIELD = 3
_PACKS_AT_ONCE = 8


@dataclasses.dataclass(kw_only=True)
class _ShardsListing(PackListing):
    """The listing of some packs, end to end. `packs` has the number of each sample's pack."""

    packs: np.ndarray


class _Block(NamedTuple):
    """The place of a record batch in the file."""

    offset: int
    metadata_bytes: int
    body_bytes: int


class PackShards(ShardedSource):
    """A source of one or more packs, which are read through a Storage. Each image is checked whenever it is read."""

    has_fixed_classes = True
    is_pack = True

    def __init__(self, paths: Paths, storage_options: Mapping[str, Any] | None = None) -> None:
        super().__init__(paths, storage_options)
        listing = saved_index(self.origin, ["packs", self._paths], lambda _: self._scan(), self.remote_versions)
        self.use_listing(listing)
        self._listing = listing
        self._ranges = ByteRanges(listing.packs, listing.bounds[:, 0], listing.bounds[:, 1] - listing.bounds[:, 0])
        if len(self._paths) > 1:
            self.variant = self._paths

    def byte_ranges(self) -> ByteRanges:
        return self._ranges

    def item_from(self, index: int, stored: bytes) -> tuple[bytes, Any]:
        check_image(stored, self._listing.checksums.item(index), self._paths[self._ranges.files.item(index)])
        return stored, self.label(index)

    def fingerprint(self) -> str:
        return str(self._listing.fingerprint or super().fingerprint())

    def content_stamp(self) -> str:
        return array_digest(self._listing.checksums)

    @remembering_listings()
    def _scan(self) -> _ShardsListing:
        listings = map_on_threads(self._listing_of, range(len(self._paths)), _PACKS_AT_ONCE)
        first = listings[0]
        for path, listing in zip(self._paths, listings, strict=True):
            if _form_of(listing) != _form_of(first):
                raise DataError(f"{path} has other classes or columns than {self._paths[0]}. Pass the packs as a list.")

        def joined(field: str) -> Any:
            columns = [getattr(listing, field) for listing in listings]
            return None if columns[0] is None else np.concatenate(columns)

        return _ShardsListing(
            names=StringArray.concatenate([listing.names for listing in listings]),
            targets=Targets.concatenate([listing.targets for listing in listings]),
            classes=first.classes,
            heads=first.heads,
            groups=joined("groups"),
            split_codes=joined("split_codes"),
            folds=joined("folds"),
            bounds=joined("bounds"),
            checksums=joined("checksums"),
            fingerprint=first.fingerprint if len(listings) == 1 else None,
            packs=np.repeat(np.arange(len(listings), dtype=np.int32), [len(listing.names) for listing in listings]),
            watched={path: stamp for listing in listings for path, stamp in listing.watched.items()},
        )

    def _listing_of(self, number: int) -> PackListing:
        path = self._paths[number]
        version = self._versions[number] if is_url(path) else None
        return saved_index(path, "pack", lambda _: self._scan_pack(number), version)

    def _scan_pack(self, number: int) -> PackListing:
        """Copies all of a pack but its images into a sparse file, and lists that."""
        path = self._paths[number]
        index = Index()
        index.watch(path)
        size = self._storage.size(path)
        with damage_as_error(path), tempfile.TemporaryFile() as file:
            file.truncate(size)
            skeleton = mmap.mmap(file.fileno(), size)
            _fill_skeleton(skeleton, functools.partial(self._copy_range, number, skeleton))
            return dataclasses.replace(read_listing(path, pa.py_buffer(skeleton)), watched=index.watched)

    def _copy_range(self, number: int, skeleton: mmap.mmap, span: range) -> None:
        if not 0 <= span.start <= span.stop <= len(skeleton):
            raise ValueError("its footer points outside the file")
        stored = self._storage.read(self._paths[number], span.start, len(span), self._in_use[number])
        skeleton[span.start : span.stop] = stored


def _form_of(listing: PackListing) -> list[object]:
    has_columns = [column is not None for column in (listing.groups, listing.split_codes, listing.folds)]
    return [listing.classes, listing.heads, listing.targets.kind, has_columns]


def _fill_skeleton(skeleton: mmap.mmap, copy_range: Any) -> None:
    """Copies the footer, then each record batch's metadata, and then the parts of its body around the images."""
    footer_end = len(skeleton) - _TRAILER_BYTES
    copy_range(range(footer_end, len(skeleton)))
    if skeleton[-len(layout.MAGIC) :] != layout.MAGIC:
        raise ValueError("it has no footer")
    (footer_bytes,) = _FOOTER_LENGTH.unpack_from(skeleton, footer_end)
    copy_range(range(footer_end - footer_bytes, footer_end))
    blocks = _blocks_in(skeleton[footer_end - footer_bytes : footer_end])
    map_on_threads(copy_range, [range(block.offset, block.offset + block.metadata_bytes) for block in blocks])

    buffer = pa.py_buffer(skeleton)
    reader = pa.ipc.open_file(buffer, options=pa.ipc.IpcReadOptions(use_threads=False))
    spans = []
    for number, block in enumerate(blocks):
        body_start = block.offset + block.metadata_bytes
        body_end = body_start + block.body_bytes
        _validity, _offsets, images = reader.get_batch(number).column("image").buffers()
        if images is None or not images.size:
            spans.append(range(body_start, body_end))
        else:
            images_start = images.address - buffer.address
            spans += [range(body_start, images_start), range(images_start + images.size, body_end)]
    map_on_threads(copy_range, spans)


def _blocks_in(footer: bytes) -> Sequence[_Block]:
    """The record batches that a footer lists. pyarrow reads them too, but does not show where they are."""
    (table,) = struct.unpack_from("<I", footer)
    (back_to_field_offsets,) = struct.unpack_from("<i", footer, table)
    (field_offset,) = struct.unpack_from("<H", footer, table - back_to_field_offsets + 4 + 2 * _RECORD_BATCHES_FIELD)
    (on_to_vector,) = struct.unpack_from("<I", footer, table + field_offset)
    vector = table + field_offset + on_to_vector
    (count,) = struct.unpack_from("<I", footer, vector)
    return [_Block(*_BLOCK.unpack_from(footer, vector + 4 + number * _BLOCK.size)) for number in range(count)]
