"""Reads samples in place from tar and zip files, given where each one lies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

import numpy as np

from lit_loaders.sources.base import ByteRanges
from lit_loaders.sources.listing import Listing
from lit_loaders.sources.shards import ShardedSource
from lit_loaders.sources.tree import has_clutter
from lit_loaders.storage.archives import Archive, ArchiveStorage
from lit_loaders.storage.members import Member, members, unpack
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


class OpenArchive:
    """An archive whose samples are being listed. With its saved `index`, little or none of the `file` is read."""

    def __init__(self, path: str, file: IO[bytes], index: Archive | None) -> None:
        self.path = path
        self._file = file
        self._index = index

    def members(self) -> list[NamedMember]:
        """Its files in their stored order, without clutter."""
        listed = members(self.path, self._file) if self._index is None else self._index.listed()
        return [(name, member) for name, member in listed if not has_clutter(name)]

    def read(self, member: Member) -> bytes:
        saved = None if self._index is None else self._index.saved_text(member)
        if saved is not None:
            return saved
        self._file.seek(member.offset)
        return unpack(self._file.read(member.span), member)


class ArchiveReader(ShardedSource):
    """The base class of sources whose images are in tar or zip files.

    A subclass decides which files are samples and what their labels are, and passes that to `use_archive_listing`.
    """

    def use_archive_listing(self, listing: ArchiveListing) -> None:
        self.use_listing(listing)
        self.labels_are_folders = listing.labels_are_folders
        self._archives = listing.archives
        self._members = listing.members

    def byte_ranges(self) -> ByteRanges:
        return ByteRanges(self._archives, starts=self._members[:, 0], sizes=self._members[:, 1])

    def item_from(self, index: int, stored: bytes) -> tuple[bytes, Any]:
        member = Member(*self._members[index].tolist())
        return unpack(stored, member), self.label(index)

    def _open_archives(self) -> Iterator[OpenArchive]:
        """Each of the source's archives in turn. Call it within `remembering_listings`."""
        ArchiveStorage(self._storage.options).open_side_by_side(self._paths)
        # A single archive was listed when its layout was decided, and that list is in the cache.
        is_indexed = self.remote or len(self._paths) == 1
        for path in self._paths:
            with self._storage.open(path) as file:
                yield OpenArchive(path, file, Archive(path, self._storage) if is_indexed else None)
