"""The pack format, as docs/packs.md states it: an Arrow IPC file with a row for each sample.

The schema's metadata holds the pack's header. There are three levels of checksum: one for the header, one for each
record batch without its images, and one for each image.
"""

import json
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import xxhash

from lit_loaders._base.errors import DataError
from lit_loaders.storage.cache_folder import digest

VERSION = 1
MAGIC = b"ARROW1"
# An Arrow file is MAGIC with padding, an Arrow stream, and a footer. The stream can be read without the footer.
STREAM_OFFSET = 8

_HEADER_KEY = b"lit_loaders"
_STRING_COLUMNS = ("name", "group")


class PackHeader(TypedDict):
    """The description of a pack, which is stored as JSON with exactly these keys and a checksum.

    Attributes:
        samples: The number of samples in the finished pack.
        classes: The class names, if they are known.
        heads: The class names of each head, if the labels have several.
        fingerprint: The original source's fingerprint, if the pack holds the whole of one source.
        origin: The name of the cached source, for `lit-loaders cache list`. It is empty outside the cache.
        settings: The repr of the Encoding.
        build: A digest of the data and of the library versions. Only a build with the same one may resume a draft.
        version: The format version.
    """

    samples: int
    classes: list[str] | None
    heads: dict[str, list[str] | None] | None
    fingerprint: str | None
    origin: str
    settings: str
    build: str
    version: int


def with_header(schema: Any, header: PackHeader) -> Any:
    """A copy of an Arrow schema that has the header as its metadata."""
    stored = {**header, "checksum": digest(header)}
    return schema.with_metadata({_HEADER_KEY: json.dumps(stored)})


def header_of(path: str, schema: Any) -> PackHeader:
    """The header in a pack's schema. A damaged one raises a ValueError or a KeyError. `path` is for messages."""
    metadata = schema.metadata or {}
    if _HEADER_KEY not in metadata:
        raise DataError(f"{path} is an Arrow file, but not a pack. Make one with `lit-loaders pack`.")
    stored = json.loads(metadata[_HEADER_KEY])
    if stored["version"] > VERSION:
        raise DataError(
            f"{path} is a pack of format version {stored['version']}, and this release reads up to {VERSION}. "
            "Upgrade lit-loaders."
        )
    stored_checksum = stored.pop("checksum")
    header: PackHeader = stored
    if digest(header) != stored_checksum:
        raise ValueError("its header does not match its checksum")
    return header


def read_header(path: Path) -> PackHeader | None:
    """The PackHeader of a pack, even of an unfinished one. None for any other file."""
    try:
        with pa.memory_map(str(path)) as file:
            stream = pa.ipc.open_stream(file.read_buffer()[STREAM_OFFSET:])
            return header_of(str(path), stream.schema)
    except (pa.ArrowException, OSError, ValueError, KeyError):
        return None


def image_checksum(image: Any) -> int:
    return xxhash.xxh3_64_intdigest(image)


def batch_metadata(batch: Any) -> dict[bytes, bytes]:
    """The metadata of a record batch: a checksum of all its columns, in which the images count only by length."""
    batch.validate(full=True)
    hasher = xxhash.xxh3_64()
    for name in batch.schema.names:
        column = batch.column(name)
        if name in _STRING_COLUMNS:
            hasher.update("\0".join(column.to_pylist()).encode())
        elif name == "image":
            image_lengths = np.diff(image_offsets(batch))
            hasher.update(image_lengths.tobytes())
        else:
            hasher.update(to_numpy(column).tobytes())
    return {b"checksum": hasher.hexdigest().encode()}


def is_batch_intact(batch: Any, stored_metadata: Any) -> bool:
    """Whether a record batch matches the checksum that was stored with it."""
    return dict(stored_metadata or {}) == batch_metadata(batch)


def image_offsets(batch: Any) -> np.ndarray:
    """The position of each image in the data buffer of a batch's image column, and finally the end of the last."""
    _validity, offsets, _data = batch.column("image").buffers()
    return np.frombuffer(offsets, "<i8", count=len(batch) + 1)


def to_arrow(values: np.ndarray) -> Any:
    """An array as an Arrow column. A structured array becomes structs, and a matrix becomes fixed-size lists."""
    field_names = values.dtype.names
    if field_names:
        fields = [pa.array(values[name].copy()) for name in field_names]
        return pa.StructArray.from_arrays(fields, field_names)
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1)), values.shape[1])
    return pa.array(values)


def to_numpy(column: Any) -> np.ndarray:
    """The inverse of `to_arrow`."""
    if pa.types.is_struct(column.type):
        fields = {field.name: column.field(field.name).to_numpy() for field in column.type}
        dtype = [(name, field_values.dtype) for name, field_values in fields.items()]
        values = np.empty(len(column), dtype)
        for name, field_values in fields.items():
            values[name] = field_values
        return values
    if pa.types.is_fixed_size_list(column.type):
        return np.array(column.flatten()).reshape(len(column), -1)
    return np.array(column)
