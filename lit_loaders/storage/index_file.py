"""The format of a saved index: JSON, and a file of arrays that is memory-mapped. Unlike a pickle, it runs no code."""

import dataclasses
import enum
import sys
from typing import IO, Any

import numpy as np

from lit_loaders.storage.mapped_files import MappedFile

_ALIGNMENT = 64


def encode(value: Any, arrays: IO[bytes]) -> Any:
    """The JSON form of a value, whose arrays are appended to the file `arrays`.

    The value may hold plain values, lists, dicts, arrays, and this package's dataclasses, named tuples and enums.
    """
    if isinstance(value, np.ndarray):
        return {"array": _write_array(value, arrays)}
    if isinstance(value, enum.Enum):
        return _encode_instance(value, {"value": value.value}, arrays)
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return _encode_instance(value, fields, arrays)
    if hasattr(value, "_asdict"):  # a named tuple
        return _encode_instance(value, value._asdict(), arrays)
    if isinstance(value, dict):  # as pairs, since JSON would turn every key into a string
        return {"items": [[key, encode(member, arrays)] for key, member in value.items()]}
    if isinstance(value, list | tuple):
        return [encode(member, arrays) for member in value]
    return value


def decode(encoded: Any, arrays: MappedFile) -> Any:
    """The inverse of `encode`. Arrays come back as views of the mapped file, and plain tuples as lists."""
    if isinstance(encoded, list):
        return [decode(member, arrays) for member in encoded]
    if not isinstance(encoded, dict):
        return encoded
    if "items" in encoded:
        return {key: decode(member, arrays) for key, member in encoded["items"]}
    if "array" in encoded:
        return _map_array(encoded["array"], arrays)
    record_class = _record_class(encoded["module"], encoded["class"])
    fields = decode(encoded["fields"], arrays)
    return record_class(**fields)


def _write_array(array: np.ndarray, arrays: IO[bytes]) -> list[Any]:
    """Appends an array to the file, and returns its dtype, shape and offset."""
    padding = -arrays.tell() % _ALIGNMENT
    arrays.write(bytes(padding))
    offset = arrays.tell()
    array.tofile(arrays)
    return [np.lib.format.dtype_to_descr(array.dtype), array.shape, offset]


def _map_array(description: list[Any], arrays: MappedFile) -> np.ndarray:
    dtype, shape, offset = description
    if not isinstance(dtype, str):  # a structured type, whose fields numpy takes only as tuples
        dtype = [tuple(field) for field in dtype]
    return arrays.array(np.dtype(dtype), tuple(shape), offset)


def _encode_instance(value: object, fields: dict[str, Any], arrays: IO[bytes]) -> dict[str, Any]:
    record_class = type(value)
    return {"module": record_class.__module__, "class": record_class.__name__, "fields": encode(fields, arrays)}


def _record_class(module: str, name: str) -> Any:
    """One of this package's record classes. A file in a shared cache folder must not name any other callable."""
    record_class = getattr(sys.modules[module], name)
    is_record = dataclasses.is_dataclass(record_class) or issubclass(record_class, tuple | enum.Enum)
    if not is_record or not record_class.__module__.startswith("lit_loaders."):
        raise TypeError(f"An index cannot hold a {module}.{name}.")
    return record_class
