"""Paths that lead into a zip or tar file, such as pets.zip/train/cat/1.jpg."""

import bisect
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from lit_loaders.storage.files import Entries, Storage, Version
from lit_loaders.storage.members import Member, members, unpack
from lit_loaders.storage.paths import is_url
from lit_loaders.storage.saved_index import Index, saved_index
from lit_loaders.storage.strings import StringArray

_ARCHIVE_END = re.compile(r"\.(?:zip|tar)(?:/|$)", re.IGNORECASE)


def is_archive_name(name: str) -> bool:
    return name.lower().endswith((".zip", ".tar"))


@dataclass(kw_only=True)
class _MemberIndex(Index):
    """An archive's members in their stored order. `order` sorts them by name."""

    names: StringArray
    members: np.ndarray
    order: np.ndarray


class Archive:
    """The files in one archive, by name. A later member replaces an earlier one, as it would when unpacked."""

    def __init__(self, path: str, storage: Storage) -> None:
        self.path, self.version = path, storage.version(path)
        self._storage, self._in_use = storage, storage.version_in_use(path, self.version)
        index = saved_index(path, ["members", self.version if is_url(path) else None], self._scan)
        self._names = index.names
        self._members = index.members
        self._order = index.order

    def listed(self) -> Iterator[tuple[str, Member]]:
        """Every member, in the archive's own order."""
        return zip(self._names.tolist(), map(Member._make, self._members.tolist()), strict=True)

    def has_label_files(self, suffixes: Sequence[str]) -> bool:
        """Whether a member has one of these extensions, or a JSON file has another file's name, as in a shard."""
        names, endings = self._names.tolist(), tuple(f".{suffix}" for suffix in suffixes)
        found = [name for name in names if name.lower().endswith((*endings, ".json"))]
        stems = {name.rpartition(".")[0] for name in names if not name.endswith(".json")} if found else set()
        return any(name.lower().endswith(endings) or name.rpartition(".")[0] in stems for name in found)

    def read(self, name: str) -> bytes:
        if (member := self.member(name)) is None:
            raise FileNotFoundError(f"{self.path} has no file {name}.")
        return unpack(self._storage.read(self.path, member.offset, member.span, self._in_use), member)

    def member(self, name: str) -> Member | None:
        place = self._first_from(name + "\0") - 1
        return Member(*self._members[self._order[place]].tolist()) if place >= 0 and self._name(place) == name else None

    def names_under(self, folder: str) -> list[str]:
        start, end, prefix = self._span(folder)
        return [self._name(place)[len(prefix) :] for place in range(start, end)]

    def has_folder(self, folder: str) -> bool:
        start, end, _ = self._span(folder)
        return start < end

    def entries(self, folder: str) -> Entries:
        (place, end, prefix), found = self._span(folder), Entries()
        while place < end:
            name, slash, _ = self._name(place)[len(prefix) :].partition("/")
            found[name] = bool(slash)
            place = self._span(prefix + name)[1] if slash else place + 1
        return found

    def _span(self, folder: str) -> tuple[int, int, str]:
        if not folder:
            return 0, len(self._order), ""
        return self._first_from(folder + "/"), self._first_from(folder + "0"), folder + "/"  # 0 comes right after /

    def _first_from(self, name: str) -> int:
        return bisect.bisect_left(range(len(self._order)), name, key=self._name)

    def _name(self, place: int) -> str:
        return self._names[self._order.item(place)]

    def _scan(self, _: Path | None) -> _MemberIndex:
        index = Index()
        if not is_url(self.path):
            index.watch(self.path)
        with self._storage.open(self.path) as file:
            listed = list(members(self.path, file))
        names = [name for name, _ in listed]
        return _MemberIndex(
            names=StringArray.of(names),
            members=np.array([member for _, member in listed], np.int64),
            order=np.array(sorted(range(len(names)), key=names.__getitem__), np.int64),
            watched=index.watched,
        )


class ArchiveStorage(Storage):
    """A Storage in which a zip or tar file can also be listed and read into, as if it were a folder."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        super().__init__(options)
        self._archives: dict[str, Archive | None] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._archives = {}

    def within(self, path: str) -> tuple[Archive, str] | None:
        """The archive that a path is or leads into, and the name inside it."""
        for found in _ARCHIVE_END.finditer(path):
            outer = path[: found.end()].removesuffix("/")
            if outer not in self._archives:
                plain = Storage(self.options)
                is_file = "::" not in path and plain.exists(outer) and not plain.is_folder(outer)
                self._archives[outer] = Archive(outer, plain) if is_file else None
            if archive := self._archives[outer]:
                return archive, path[found.end() :].strip("/")
        return None

    def read(self, path: str, start: int = 0, size: int | None = None, version: Version | None = None) -> bytes:
        if inside := self.within(path):
            return inside[0].read(inside[1])[start:][:size]
        return super().read(path, start, size, version)

    def open(self, path: str) -> IO[bytes]:
        return io.BytesIO(self.read(path)) if (inside := self.within(path)) and inside[1] else super().open(path)

    def is_folder(self, path: str) -> bool:
        return inside[0].has_folder(inside[1]) if (inside := self.within(path)) else super().is_folder(path)

    def exists(self, path: str) -> bool:
        if inside := self.within(path):
            return inside[0].member(inside[1]) is not None or inside[0].has_folder(inside[1])
        return super().exists(path)

    def entries(self, folder: str, keep: bool = False) -> Entries:
        if not (inside := self.within(folder)):
            return super().entries(folder, keep)
        if not (found := inside[0].entries(inside[1])):
            raise FileNotFoundError(f"{folder} is no folder.")
        return found

    def files_under(self, url: str) -> dict[str, str]:
        if inside := self.within(url):
            return dict.fromkeys(inside[0].names_under(inside[1]), inside[0].version)
        return super().files_under(url)

    def version(self, path: str) -> str:
        return inside[0].version if (inside := self.within(path)) else super().version(path)
