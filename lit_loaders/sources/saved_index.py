"""Indexes in the cache folder: built once under a lock, mapped by everyone, rebuilt when what they watch changes."""

import contextlib
import json
import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lit_loaders import cache_folder
from lit_loaders.errors import log
from lit_loaders.mapped_files import MappedFile
from lit_loaders.sources.base import StringArray
from lit_loaders.sources.targets import MultiHot, Targets
from lit_loaders.stamps import Stamp, settled_stamp, stamp

_LAYOUT = 4


@dataclass
class Index:
    """The listing of a source: large `arrays`, small JSON `facts`, and the stamps of the paths that it came from."""

    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    watched: dict[str, Stamp] = field(default_factory=dict)

    def watch(self, path: str) -> None:
        """Makes the index depend on `path`. Call this before reading the path."""
        if "://" not in path:
            self.watched[path] = settled_stamp(path)

    def put_strings(self, name: str, strings: StringArray) -> None:
        self.arrays.update({f"{name}.blob": strings.blob, f"{name}.ends": strings.ends})

    def strings(self, name: str) -> StringArray:
        return StringArray(self.arrays[f"{name}.blob"], self.arrays[f"{name}.ends"])

    def put_targets(self, targets: Targets) -> None:
        if isinstance(targets, MultiHot):
            self.arrays.update({"targets.columns": targets.columns, "targets.starts": targets.starts})
            self.facts["targets.width"] = targets.width
        else:
            self.arrays["targets"] = targets

    def targets(self) -> Targets | None:
        if "targets.width" in self.facts:
            return MultiHot(self.arrays["targets.columns"], self.arrays["targets.starts"], self.facts["targets.width"])
        return self.arrays.get("targets")


def saved_index(origin: str, key: object, build: Callable[[Path | None], Index]) -> Index:
    """The saved index for `origin` and `key`, which is built first if it is missing or outdated.

    `build` gets a path, without a suffix, for a file of its own. It gets None if the cache cannot be written.
    """
    stem = cache_folder.entry("indexes", _LAYOUT, origin, key)
    if index := _load(stem):
        return index
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(cache_folder.locked(stem))
        except cache_folder.CacheError as error:
            _log_unsaved(origin, error)
            return build(None)
        if index := _load(stem):
            return index
        _remove_outdated(stem)
        version = stem.with_name(f"{stem.name}-{secrets.token_hex(8)}")
        index = build(version)
        try:
            _save(index, origin, stem, version.with_suffix(".arrays"))
        except OSError as error:
            _log_unsaved(origin, error)
        return _load(stem) or index


def _remove_outdated(stem: Path) -> None:
    """Deletes the files of earlier builds. Finding them lists the whole cache, so the draft marks that one began."""
    draft = stem.with_suffix(".json.partial")
    if draft.exists() or stem.with_suffix(".json").exists():
        for outdated in cache_folder.versions(stem):
            with contextlib.suppress(OSError):
                outdated.unlink()
    with contextlib.suppress(OSError):
        draft.touch()


def _log_unsaved(origin: str, error: Exception) -> None:
    log.warning("The index of %s is not saved (%s). Set LIT_LOADERS_CACHE to a writable folder.", origin, error)


def _save(index: Index, origin: str, stem: Path, data_path: Path) -> None:
    layout = {}
    with data_path.open("wb") as file:
        for name, array in index.arrays.items():
            file.write(bytes(-file.tell() % 64))
            layout[name] = [np.lib.format.dtype_to_descr(array.dtype), array.shape, file.tell()]
            array.tofile(file)
        size = file.tell()
        file.flush()
        os.fsync(file.fileno())
    head = {"origin": origin, "data": data_path.name, "size": size, "layout": layout}
    draft = stem.with_suffix(".json.partial")
    draft.write_text(json.dumps(head | {"facts": index.facts, "watched": index.watched}))
    draft.replace(stem.with_suffix(".json"))


def _load(stem: Path) -> Index | None:
    try:
        head = json.loads(stem.with_suffix(".json").read_text())
        path = stem.with_name(head["data"])
        if path.stat().st_size != head["size"] or any(stamp(name) != was for name, was in head["watched"].items()):
            return None
        arrays, file = {}, MappedFile(str(path))
        for name, (descr, shape, offset) in head["layout"].items():
            kind = np.dtype(descr if isinstance(descr, str) else [tuple(member) for member in descr])
            arrays[name] = file.array(kind, tuple(shape), offset)
        return Index(arrays, head["facts"], head["watched"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
