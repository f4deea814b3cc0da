"""A data set's tree of folders. Each is listed only when a rule asks about it, which keeps the start fast."""

import itertools
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from lit_loaders._base.text import composed
from lit_loaders.discovery.vocabulary import TABLE_SUFFIXES, mentioned_split
from lit_loaders.sources.tree import ARRAY_SUFFIXES, image_name_filter, is_clutter, is_image_name, suffix_of
from lit_loaders.storage.archives import ArchiveStorage, is_archive_name
from lit_loaders.storage.files import Entries
from lit_loaders.storage.paths import is_url, join
from lit_loaders.storage.saved_index import Index

ARCHIVE_SUFFIXES = (".tar", ".zip", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
PARQUET_SUFFIXES = (".parquet", ".pq")
SHARD_SUFFIXES = (*ARCHIVE_SUFFIXES, *PARQUET_SUFFIXES)
_DOCUMENT_SUFFIXES = (".xml", ".md", ".yaml", ".yml", ".pdf", ".html", ".py", ".ipynb")
_NON_SAMPLE_SUFFIXES = {*TABLE_SUFFIXES, *_DOCUMENT_SUFFIXES, *SHARD_SUFFIXES}

# More folders than this side by side are classes or parts, and are not inspected one by one.
MAX_FOLDERS_TO_INSPECT = 12
# Deeper folders count as empty, since symbolic links may form a loop.
_MAX_DEPTH = 8
# The search for the samples' format ends after this many photos, or this many files.
_ENOUGH_PHOTOS = 3
_ENOUGH_FILES = 1000


class Scanner:
    """Lists the folders of one data set.

    Attributes:
        storage: The file system, in which archives count as folders.
        index: Records each folder that is listed, so that a change to it outdates the saved layout.
        suffixes: The extensions of the samples, or None for the usual image formats.
        is_image: Tests whether a file's name is a sample's.
    """

    def __init__(self, storage: ArchiveStorage, index: Index, suffixes: list[str] | None = None) -> None:
        self.storage = storage
        self.index = index
        self.suffixes = suffixes
        self.is_image = image_name_filter(suffixes)

    def entries(self, path: str) -> Entries:
        self.index.watch(path)
        try:
            return self.storage.entries(path, keep=True)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            if is_url(path) and self.storage.is_folder(path):  # its listing may fail only this once
                raise
            return Entries()  # if the folder is needed, the source that opens it reports the error


class Folder:
    """A folder, or an archive that is treated as one. Hidden files and other clutter are ignored."""

    def __init__(self, scanner: Scanner, path: str, name: str, depth: int = 0) -> None:
        self.scanner = scanner
        self.path = path
        self.name = composed(name)
        self._depth = depth

    def child(self, name: str) -> "Folder":
        return Folder(self.scanner, join(self.path, name), name, self._depth + 1)

    @property
    def is_in_archive(self) -> bool:
        """Whether this is an archive, or a folder inside one."""
        return self.scanner.storage.within(self.path) is not None

    @property
    def is_archive(self) -> bool:
        location = self.scanner.storage.within(self.path)
        if location is None:
            return False
        _, inner_path = location
        return not inner_path

    @cached_property
    def entries(self) -> Entries:
        if self._depth >= _MAX_DEPTH:
            return Entries()
        return self.scanner.entries(self.path)

    @cached_property
    def files(self) -> list[str]:
        return [name for name, is_folder in self.entries.items() if not is_folder and not is_clutter(name)]

    @cached_property
    def subfolders(self) -> list["Folder"]:
        names = sorted(name for name, is_folder in self.entries.items() if is_folder and not is_clutter(name))
        return [self.child(name) for name in names]

    @property
    def subfolder_names(self) -> list[str]:
        return [subfolder.name for subfolder in self.subfolders]

    @property
    def has_many_subfolders(self) -> bool:
        return len(self.subfolders) > MAX_FOLDERS_TO_INSPECT

    @cached_property
    def has_images(self) -> bool:
        """Whether there is an image directly in this folder."""
        is_image = self.scanner.is_image
        return any(
            not is_folder and is_image(name) and not is_clutter(name) for name, is_folder in self.entries.items()
        )

    @property
    def is_flat(self) -> bool:
        """Whether this folder has images, and none of its subfolders holds data."""
        return self.has_images and not self.has_data_subfolders

    @cached_property
    def is_database(self) -> bool:
        """Whether this is an LMDB, or a Hugging Face dataset that was saved to disk."""
        return "data.mdb" in self.entries or {"state.json", "dataset_info.json"} <= self.entries.keys()

    @cached_property
    def shards(self) -> list[str]:
        """The names of the archives and Parquet files, if there is no other data in this folder or below it."""
        if self.has_images or self.is_in_archive:
            return []
        names = sorted(name for name in self.files if name.lower().endswith(SHARD_SUFFIXES))
        if names and self.has_data_subfolders:
            return []
        return names

    @cached_property
    def archives(self) -> list["Folder"]:
        """The shards as folders, if each is a zip or tar file that holds a whole split, or all of the data."""
        splits = {mention.split for mention in map(mentioned_split, self.shards) if mention}
        are_whole = len(self.shards) == 1 or len(splits) == len(self.shards)
        if not are_whole or not all(map(is_archive_name, self.shards)):
            return []
        suffix_length = len(".zip")  # and of ".tar"
        return [
            Folder(self.scanner, join(self.path, name), name[:-suffix_length], self._depth + 1) for name in self.shards
        ]

    @cached_property
    def holds_data(self) -> bool:
        """Whether there are images, a database or shards in this folder, at any depth."""
        return self.has_images or self.is_database or self.has_data_subfolders or bool(self.shards)

    def data_subfolders(self) -> Iterator["Folder"]:
        """The subfolders that hold data. Each is listed only when the iteration reaches it."""
        return (subfolder for subfolder in self.subfolders if subfolder.holds_data)

    @property
    def has_data_subfolders(self) -> bool:
        return self.first_data_subfolder is not None

    @property
    def first_data_subfolder(self) -> "Folder | None":
        return next(self.data_subfolders(), None)

    @cached_property
    def only_data_subfolder(self) -> "Folder | None":
        """The subfolder that holds data, if just one does."""
        first_two = list(itertools.islice(self.data_subfolders(), 2))
        return first_two[0] if len(first_two) == 1 else None

    def unusual_suffixes(self, has_reader: bool) -> list[str] | None:
        """The extensions of the samples, unless they are photos: arrays, DICOM, or with a reader any format."""
        suffix_counts: Counter[str] = Counter()
        num_photos = 0
        for name in self._walk_files():
            if is_image_name(name):
                num_photos += 1
            else:
                suffix = suffix_of(name)
                if suffix in ARRAY_SUFFIXES or (has_reader and suffix not in _NON_SAMPLE_SUFFIXES):
                    suffix_counts[suffix] += 1
            if num_photos >= _ENOUGH_PHOTOS and not has_reader:
                return None
            if num_photos + suffix_counts.total() >= _ENOUGH_FILES:
                break
        if not suffix_counts:
            return None
        commonest, count = suffix_counts.most_common(1)[0]
        if count <= num_photos:
            return None
        return list(ARRAY_SUFFIXES) if commonest in ARRAY_SUFFIXES else [commonest]

    def _walk_files(self) -> Iterator[str]:
        """The names of the files at any depth, deepest first, except those of databases."""
        if self.is_database:
            return
        for subfolder in self.subfolders:
            yield from subfolder._walk_files()
        yield from (name for name, is_folder in self.entries.items() if not is_folder and not is_clutter(name))
