"""The folders of a download, each listed only when a rule asks about it."""

import itertools
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from lit_loaders._base.text import composed
from lit_loaders.discovery.manifests import table
from lit_loaders.discovery.vocabulary import split_in
from lit_loaders.sources.tree import ARRAY_SUFFIXES, image_test, is_clutter, is_image_name, suffix_of
from lit_loaders.storage.archives import ArchiveStorage, is_archive_name
from lit_loaders.storage.files import Entries
from lit_loaders.storage.paths import join
from lit_loaders.storage.saved_index import Index

ARCHIVE_SUFFIXES = (".tar", ".zip", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
SHARD_SUFFIXES = (*ARCHIVE_SUFFIXES, ".parquet", ".pq")
# More folders than this side by side are classes or parts, and are not looked into one by one.
FEW = 12
_DEEPEST = 8
_ENOUGH_PHOTOS, _ENOUGH_FILES = 3, 1000
_DOCUMENTS = {*table.SUFFIXES, ".xml", ".md", ".yaml", ".yml", ".pdf", ".html", ".py", ".ipynb", *SHARD_SUFFIXES}


class Survey:
    """What has been seen while deciding one path. `index` watches all of it, and `suffixes` tell the images."""

    def __init__(self, storage: ArchiveStorage, index: Index, suffixes: list[str] | None = None) -> None:
        self.storage, self.index, self.suffixes = storage, index, suffixes
        self.is_image = image_test(suffixes)

    def entries(self, path: str) -> Entries:
        self.index.watch(path)
        try:
            return self.storage.entries(path, keep=True)
        except (FileNotFoundError, NotADirectoryError, PermissionError):  # opening it will say so, if it is needed
            return Entries()


class Folder:
    """A folder, or an archive that stands for one."""

    def __init__(self, survey: Survey, path: str, name: str, depth: int = 0) -> None:
        self.survey, self.path, self.name, self._depth = survey, path, composed(name), depth

    @cached_property
    def entries(self) -> Entries:
        return self.survey.entries(self.path) if self._depth < _DEEPEST else Entries()  # links may form a loop

    @cached_property
    def files(self) -> list[str]:
        return [name for name, is_folder in self.entries.items() if not is_folder and not is_clutter(name)]

    @cached_property
    def subfolders(self) -> list["Folder"]:
        names = sorted(name for name, is_folder in self.entries.items() if is_folder and not is_clutter(name))
        return [self.child(name) for name in names]

    def child(self, name: str) -> "Folder":
        return Folder(self.survey, join(self.path, name), name, self._depth + 1)

    @cached_property
    def has_images(self) -> bool:
        is_image = self.survey.is_image
        return any(
            not is_folder and is_image(name) and not is_clutter(name) for name, is_folder in self.entries.items()
        )

    @cached_property
    def is_database(self) -> bool:
        """Whether it is an LMDB, or a Hugging Face dataset that was saved to disk."""
        return "data.mdb" in self.entries or {"state.json", "dataset_info.json"} <= self.entries.keys()

    @cached_property
    def shards(self) -> list[str]:
        """The archives and Parquet files, if there are no images in it or below it."""
        if self.has_images or self.survey.storage.within(self.path):
            return []
        names = sorted(name for name in self.files if name.lower().endswith(SHARD_SUFFIXES))
        return names if names and not any(self.with_data()) else []

    @cached_property
    def archives(self) -> list["Folder"]:
        """The shards as folders, if each is a zip or tar file that holds a whole split, or all of the data."""
        splits = [found and found.split for found in map(split_in, self.shards)]
        are_whole = len(splits) == 1 or (all(splits) and len(set(splits)) == len(splits))
        if not (are_whole and all(map(is_archive_name, self.shards))):
            return []
        return [Folder(self.survey, join(self.path, name), name[:-4], self._depth + 1) for name in self.shards]

    @cached_property
    def holds_data(self) -> bool:
        return self.has_images or self.is_database or any(self.with_data()) or bool(self.shards)

    def with_data(self) -> Iterator["Folder"]:
        """The subfolders that hold images at any depth, or a store of them."""
        return (folder for folder in self.subfolders if folder.holds_data)

    @cached_property
    def only_subfolder(self) -> "Folder | None":
        """The subfolder that holds data, if just one does."""
        found = list(itertools.islice(self.with_data(), 2))
        return found[0] if len(found) == 1 else None

    @property
    def is_flat(self) -> bool:
        return self.has_images and not any(self.with_data())

    def unusual_suffixes(self, has_reader: bool) -> list[str] | None:
        """The extensions of the samples, where these are no photos: arrays, DICOM, or with a reader anything."""
        counts: Counter[str] = Counter()
        photos = 0
        for name in self._all_files():
            if is_image_name(name):
                photos += 1
            elif (suffix := suffix_of(name)) in ARRAY_SUFFIXES or (has_reader and suffix not in _DOCUMENTS):
                counts[suffix] += 1
            if photos + counts.total() >= _ENOUGH_FILES or (photos >= _ENOUGH_PHOTOS and not has_reader):
                break
        if not counts or (photos >= _ENOUGH_PHOTOS and not has_reader):
            return None
        suffix, count = counts.most_common(1)[0]
        return None if count <= photos else list(ARRAY_SUFFIXES) if suffix in ARRAY_SUFFIXES else [suffix]

    def _all_files(self) -> Iterator[str]:
        if not self.is_database:
            for folder in self.subfolders:
                yield from folder._all_files()
            yield from (name for name, is_folder in self.entries.items() if not is_folder and not is_clutter(name))
