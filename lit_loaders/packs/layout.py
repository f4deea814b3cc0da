"""The pack format, as docs/packs.md states it: an Arrow IPC file with a row per sample."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from lit_loaders._base.errors import DataError
from lit_loaders.storage.cache_folder import digest

VERSION = 1
MAGIC = b"ARROW1"
STREAM_AT = 8
_KEY = b"lit_loaders"


def checksum(image: Any) -> int:
    return xxhash.xxh3_64_intdigest(image)


def with_facts(schema: Any, facts: dict[str, Any]) -> Any:
    facts = facts | {"version": VERSION}
    return schema.with_metadata({_KEY: json.dumps(facts | {"checksum": digest(facts)})})


def facts_of(path: str, schema: Any) -> dict[str, Any]:
    if _KEY not in (schema.metadata or {}):
        raise DataError(f"{path} is an Arrow file, but not a pack. Make one with `lit-loaders pack`.")
    facts: dict[str, Any] = json.loads(schema.metadata[_KEY])
    if facts["version"] > VERSION:
        raise DataError(
            f"{path} is a pack of format version {facts['version']}, and this release reads up to {VERSION}. "
            "Upgrade lit-loaders."
        )
    if facts.pop("checksum") != digest(facts):
        raise ValueError("its description does not match its checksum")
    return facts


def describe(path: Path) -> dict[str, Any] | None:
    """The facts at the start of a pack, whole or not. None for any other file."""
    try:
        with pa.memory_map(str(path)) as file:
            return facts_of(str(path), pa.ipc.open_stream(file.read_buffer()[STREAM_AT:]).schema)
    except (pa.ArrowException, OSError, ValueError, KeyError):
        return None


def batch_checksum(batch: Any) -> dict[bytes, bytes]:
    """Covers everything in a record batch but the images, which each have their own."""
    batch.validate(full=True)
    hasher = xxhash.xxh3_64()
    for name in batch.schema.names:
        column = batch.column(name)
        if name in ("name", "group"):
            hasher.update("\0".join(column.to_pylist()).encode())
        else:
            hasher.update((np.diff(image_offsets(batch)) if name == "image" else to_numpy(column)).tobytes())
    return {b"checksum": hasher.hexdigest().encode()}


def image_offsets(batch: Any) -> np.ndarray:
    return np.frombuffer(batch.column("image").buffers()[1], "<i8", len(batch) + 1)


def to_arrow(values: np.ndarray) -> Any:
    if values.dtype.names:
        return pa.StructArray.from_arrays(
            [pa.array(values[name].copy()) for name in values.dtype.names], values.dtype.names
        )
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1)), values.shape[1])
    return pa.array(values)


def to_numpy(column: Any) -> np.ndarray:
    if pa.types.is_struct(column.type):
        fields = {field.name: column.field(field.name).to_numpy() for field in column.type}
        values = np.empty(len(column), [(name, member.dtype) for name, member in fields.items()])
        for name, member in fields.items():
            values[name] = member
        return values
    if pa.types.is_fixed_size_list(column.type):
        return np.array(column.flatten()).reshape(len(column), -1)
    return np.array(column)
