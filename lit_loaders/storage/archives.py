"""Paths that lead into a zip or tar file, such as pets.zip/train/cat/1.jpg."""

import bisect
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from lit_loaders.storage.files import Entries, Storage, Version
from lit_loaders.storage.members import TAR, Member, members, unpack
from lit_loaders.storage.paths import is_url
from lit_loaders.storage.saved_index import Index, saved_index
from lit_loaders.storage.strings import StringArray
from lit_loaders.storage.threads import map_on_threads

_ARCHIVE_END = re.compile(r"\.(?:zip|tar)(?:/|$)", re.IGNORECASE)
_CHARACTER_AFTER_SLASH = "0"
_LARGEST_SAVED_TEXT_BYTES = 4 << 10
# Each takes up to 8 MB of memory while it is indexed.
_ARCHIVES_AT_ONCE = 16


def is_archive_name(name: str) -> bool:
    return name.lower().endswith((".zip", ".tar"))


@dataclass(kw_only=True)
class _MemberIndex(Index):
    """The saved list of an archive's members.

    Attributes:
        names: Each member's name, in the archive's order.
        members: The fields of each Member, as a row of integers, in the same order.
        order: The row numbers, sorted by name. Members with the same name stay in the archive's order.
        text_offsets: In a remote tar, the offsets of the small text files, in rising order.
        texts: Their contents. They hold labels, and reading those later would fetch the whole tar once more.
    """

    names: StringArray
    members: np.ndarray
    order: np.ndarray
    text_offsets: np.ndarray
    texts: StringArray


class Archive:
    """The files in one archive, by name. A later member replaces an earlier one, as it would when unpacked.

    Names are looked up by binary search. A "position" counts the members in sorted order, in which each folder's
    files are neighbours.
    """

    def __init__(self, path: str, storage: Storage) -> None:
        self.path = path
        self.version = storage.version(path)
        self._storage = storage
        self._in_use = storage.version_in_use(path, self.version)
        remote_version = self.version if is_url(path) else None
        index = saved_index(path, "members", self._scan, remote_version)
        self._names = index.names
        self._members = index.members
        self._order = index.order
        self._text_offsets = index.text_offsets
        self._texts = index.texts

    def listed(self) -> Iterator[tuple[str, Member]]:
        """Every member with its name, in the archive's order."""
        names = self._names.tolist()
        rows = self._members.tolist()
        return zip(names, map(Member._make, rows), strict=True)

    def has_label_files(self, suffixes: Sequence[str]) -> bool:
        """Whether a member has one of these extensions, or a JSON file has another file's stem, as in a shard."""
        names = self._names.tolist()
        label_endings = tuple(f".{suffix}" for suffix in suffixes)
        candidate_endings = (*label_endings, ".json")
        candidates = [name for name in names if name.lower().endswith(candidate_endings)]
        if not candidates:
            return False
        if any(name.lower().endswith(label_endings) for name in candidates):
            return True
        other_stems = {name.rpartition(".")[0] for name in names if not name.endswith(".json")}
        return any(name.rpartition(".")[0] in other_stems for name in candidates)

    def read(self, name: str) -> bytes:
        """The contents of a member, which take one ranged read of the archive."""
        member = self.member(name)
        if member is None:
            raise FileNotFoundError(f"{self.path} has no file {name}.")
        span = self._storage.read(self.path, member.offset, member.span, self._in_use)
        return unpack(span, member)

    def saved_text(self, member: Member) -> bytes | None:
        """The contents of a small text file, if the index has them."""
        position = int(np.searchsorted(self._text_offsets, member.offset))
        if position == len(self._texts) or self._text_offsets[position] != member.offset:
            return None
        return self._texts.raw(position)

    def member(self, name: str) -> Member | None:
        """The last member that has this name, if there is one."""
        position = self._first_position_from(name + "\0") - 1
        if position < 0 or self._name_at(position) != name:
            return None
        row = self._order[position]
        return Member(*self._members[row].tolist())

    def names_under(self, folder: str) -> list[str]:
        """The names of all files below a folder, at any depth, relative to that folder."""
        prefix = _prefix_of(folder)
        return [self._name_at(position)[len(prefix) :] for position in self._positions_under(folder)]

    def has_folder(self, folder: str) -> bool:
        return len(self._positions_under(folder)) > 0

    def entries(self, folder: str) -> Entries:
        """The files and folders that lie directly in a folder."""
        prefix = _prefix_of(folder)
        positions = self._positions_under(folder)
        entries = Entries()
        position = positions.start
        while position < positions.stop:
            relative_name = self._name_at(position)[len(prefix) :]
            name, slash, _ = relative_name.partition("/")
            entries[name] = bool(slash)
            if slash:  # jump over the other files of this subfolder
                position = self._positions_under(prefix + name).stop
            else:
                position += 1
        return entries

    def _positions_under(self, folder: str) -> range:
        if not folder:
            return range(len(self._order))
        start = self._first_position_from(folder + "/")
        stop = self._first_position_from(folder + _CHARACTER_AFTER_SLASH)
        return range(start, stop)

    def _first_position_from(self, name: str) -> int:
        """The position of the first name that does not sort before `name`."""
        return bisect.bisect_left(range(len(self._order)), name, key=self._name_at)

    def _name_at(self, position: int) -> str:
        return self._names[self._order.item(position)]

    def _scan(self, _: Path | None) -> _MemberIndex:
        index = Index()
        if not is_url(self.path):
            index.watch(self.path)
        named_members = []
        texts = {}
        with self._storage.open(self.path) as file:
            for name, member in members(self.path, file):
                named_members.append((name, member))
                if is_url(self.path) and member.method == TAR and member.span <= _LARGEST_SAVED_TEXT_BYTES:
                    file.seek(member.offset)
                    contents = file.read(member.span)
                    if b"\0" not in contents:
                        texts[member.offset] = contents
        names = [name for name, _ in named_members]
        return _MemberIndex(
            names=StringArray.of(names),
            members=np.array([member for _, member in named_members], np.int64),
            order=np.array(sorted(range(len(names)), key=names.__getitem__), np.int64),
            text_offsets=np.array(sorted(texts), np.int64),
            texts=StringArray.of(texts[offset] for offset in sorted(texts)),
            watched=index.watched,
        )


def _prefix_of(folder: str) -> str:
    """The start of every name in a folder. The archive's top folder is the empty string."""
    return f"{folder}/" if folder else ""


class ArchivePath(NamedTuple):
    """A path that leads into an archive. `name` is the part inside, which is empty for the archive itself."""

    archive: Archive
    name: str


class ArchiveStorage(Storage):
    """A Storage that also treats a zip or tar file as a folder."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        super().__init__(options)
        # None marks a path that has an archive's suffix, but is not a file.
        self._archives: dict[str, Archive | None] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._archives = {}

    def within(self, path: str) -> ArchivePath | None:
        """The archive that a path names or leads into, with the name inside it. None for any other path."""
        for suffix in _ARCHIVE_END.finditer(path):
            archive_path = path[: suffix.end()].removesuffix("/")
            if archive_path not in self._archives:
                is_chained_url = "::" in path  # fsspec opens the archives in those
                self._archives[archive_path] = None if is_chained_url else self._open_archive(archive_path)
            archive = self._archives[archive_path]
            if archive is not None:
                return ArchivePath(archive, path[suffix.end() :].strip("/"))
        return None

    def open_side_by_side(self, archives: Sequence[str]) -> None:
        """Indexes the remote ones among some archives, several at a time. After a fault, the finished ones are kept."""
        urls = list(filter(is_url, archives))
        self.look_up(urls)
        map_on_threads(self.within, urls, _ARCHIVES_AT_ONCE)

    def read(self, path: str, start: int = 0, size: int | None = None, version: Version | None = None) -> bytes:
        inner = self.within(path)
        if inner is None:
            return super().read(path, start, size, version)
        contents = inner.archive.read(inner.name)
        return contents[start:][:size]

    def open(self, path: str) -> IO[bytes]:
        inner = self.within(path)
        if inner is None or not inner.name:
            return super().open(path)
        return io.BytesIO(self.read(path))

    def is_folder(self, path: str) -> bool:
        inner = self.within(path)
        if inner is None:
            return super().is_folder(path)
        return inner.archive.has_folder(inner.name)

    def exists(self, path: str) -> bool:
        inner = self.within(path)
        if inner is None:
            return super().exists(path)
        is_file = inner.archive.member(inner.name) is not None
        return is_file or inner.archive.has_folder(inner.name)

    def entries(self, folder: str, keep: bool = False) -> Entries:
        inner = self.within(folder)
        if inner is None:
            return super().entries(folder, keep)
        entries = inner.archive.entries(inner.name)
        if not entries:
            raise FileNotFoundError(f"{folder} is not a folder.")
        return entries

    def files_under(self, url: str) -> dict[str, str]:
        inner = self.within(url)
        if inner is None:
            return super().files_under(url)
        names = inner.archive.names_under(inner.name)
        return dict.fromkeys(names, inner.archive.version)

    def version(self, path: str) -> str:
        inner = self.within(path)
        if inner is None:
            return super().version(path)
        return inner.archive.version

    @cached_property
    def _plain_storage(self) -> Storage:
        return Storage(self.options)

    def _open_archive(self, path: str) -> Archive | None:
        storage = self._plain_storage
        if not storage.exists(path) or storage.is_folder(path):
            return None
        return Archive(path, storage)
