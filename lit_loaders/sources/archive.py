"""Reads samples in place from tar and zip files, given where each one lies."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

import numpy as np

from lit_loaders.sources.files import NamedSource, Paths, existing_files
from lit_loaders.sources.listing import Listing
from lit_loaders.sources.tree import has_clutter
from lit_loaders.storage.archives import Archive
from lit_loaders.storage.cache_folder import digest
from lit_loaders.storage.files import Storage
from lit_loaders.storage.members import Member, members, unpack
from lit_loaders.storage.paths import is_url, parent
from lit_loaders.storage.strings import StringArray

# The name of a file in an archive, and where its bytes lie.
NamedMember = tuple[str, Member]


class ArchivedImage(NamedTuple):
    """An image in one of several archives: the archive's number, the image's name in it, and where its bytes lie."""

    archive: int
    name: str
    member: Member


@dataclass(kw_only=True)
class ArchiveListing(Listing):
    """The samples of one or more archives.

    Attributes:
        archives: The number of each sample's archive.
        members: A row for each sample, with the fields of its Member.
        labels_are_folders: The labels are the names of class folders.
    """

    archives: np.ndarray = field(default_factory=lambda: np.empty(0))
    members: np.ndarray = field(default_factory=lambda: np.empty(0))
    labels_are_folders: bool = False

    def set_images(self, images: Sequence[ArchivedImage]) -> None:
        self.names = StringArray.of(image.name for image in images)
        self.archives = np.array([image.archive for image in images], np.int32)
        self.members = np.array([image.member for image in images], np.int64)


class ArchiveReader(NamedSource):
    """The base class of sources whose images are in tar or zip files.

    A subclass decides which files are samples and what their labels are, and passes that to `use_archive_listing`.
    """

    def __init__(self, paths: Paths, storage_options: Mapping[str, Any] | None) -> None:
        self._storage = Storage(storage_options)
        self._paths = existing_files(paths, self._storage)
        self.origin = self._paths[0]
        if len(self._paths) > 1:
            self.origin += f" and {len(self._paths) - 1} more"
        self.root = parent(self._paths[0])
        self.remote = is_url(self.root)
        self._versions = [self._storage.version(path) for path in self._paths]
        # Each read checks its archive against this, since offsets into a changed archive would give wrong bytes.
        self._in_use = [
            self._storage.version_in_use(path, version)
            for path, version in zip(self._paths, self._versions, strict=True)
        ]

    def use_archive_listing(self, listing: ArchiveListing) -> None:
        self.use_listing(listing)
        self.labels_are_folders = listing.labels_are_folders
        self._archives = listing.archives
        self._members = listing.members

    def __getitem__(self, index: int) -> tuple[bytes, Any]:
        member = Member(*self._members[index].tolist())
        archive = self._archives.item(index)
        span = self._storage.read(self._paths[archive], member.offset, member.span, self._in_use[archive])
        return unpack(span, member), self.label(index)

    def name(self, index: int) -> str:
        archive_path = self._paths[self._archives.item(index)]
        return f"{archive_path}/{self.names[index]}"

    def content_stamp(self) -> str:
        return digest(self._versions)

    def _list_members(self, path: str, file: IO[bytes]) -> list[NamedMember]:
        """The files of one open archive in their stored order, without clutter."""
        if len(self._paths) == 1:
            # A single archive was listed when its layout was decided, and that list is in the cache.
            return _without_clutter(Archive(path, self._storage).listed())
        return _without_clutter(members(path, file))


def _without_clutter(files: Iterable[NamedMember]) -> list[NamedMember]:
    return [(name, member) for name, member in files if not has_clutter(name)]


def read_member(archive: IO[bytes], member: Member) -> bytes:
    """The contents of one file in an open archive."""
    archive.seek(member.offset)
    return unpack(archive.read(member.span), member)
