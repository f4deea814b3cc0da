"""What a tree of file names means: which are images, and which folders are classes or splits."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import numpy as np

from lit_loaders._base.errors import DataError
from lit_loaders._base.text import composed, listing
from lit_loaders.labels.targets import UNLABELLED, Targets
from lit_loaders.sources.listing import Listing
from lit_loaders.storage.strings import StringArray

IMAGE_SUFFIXES = frozenset(
    "." + suffix
    for suffixes in (
        "jpg jpeg jpe jfif jif mpo png apng webp avif heic heif",
        "bmp dib gif tif tiff ppm pgm pbm pnm jp2",
    )
    for suffix in suffixes.split()
)
# Such files also lie beside photos, as features or originals, so they are the samples only where there are no photos.
ARRAY_SUFFIXES = (".npy", ".dcm", ".dicom")
_CLUTTER = frozenset({"__macosx", "thumbs.db", "@eadir", "desktop.ini", "$recycle.bin", "__pycache__"})
_CLUTTER_IN_PATH = re.compile(rf"/(\.|({'|'.join(map(re.escape, _CLUTTER))})/)")


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def has_clutter(path: str) -> bool:
    """Whether a relative path is clutter, or lies within some."""
    return _CLUTTER_IN_PATH.search(f"/{path.lower()}/") is not None


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def is_sample_name(name: str) -> bool:
    return is_image_name(name) or name.lower().endswith(ARRAY_SUFFIXES)


def suffix_of(name: str) -> str:
    """A file's extension, in lower case. The last number of a DICOM id is none."""
    suffix = os.path.splitext(name)[1].lower()
    return "" if suffix[1:].isdigit() else suffix


def image_test(suffixes: Collection[str] | None) -> Callable[[str], bool]:
    """The test of whether a file is an image: by these extensions, or else by the usual ones."""
    if suffixes is None:
        return is_image_name
    endings = tuple(filter(None, suffixes))
    return lambda name: name.lower().endswith(endings) or ("" in suffixes and not suffix_of(name))


FROM_CLASS_FOLDERS = "the names of the class folders"


@dataclass(frozen=True)
class IgnoredFiles:
    """The entries of a tree that are no images: `count` files such as the `examples`, folders, and broken links."""

    count: int
    examples: list[str]
    empty_folders: list[str]
    dangling_links: list[str]

    def describe(self) -> str:
        """A phrase for messages, which is empty if nothing was ignored."""
        phrases = []
        if self.count:
            phrases.append(f"{self.count} file(s) that are not images, such as {listing(self.examples)}")
        if self.empty_folders:
            phrases.append(f"{len(self.empty_folders)} folder(s) without images: {listing(self.empty_folders)}")
        if self.dangling_links:
            links = listing(self.dangling_links)
            phrases.append(f"{len(self.dangling_links)} link(s) whose target is missing: {links}")
        return " and ".join(phrases)

    def no_images_error(self, origin: str) -> DataError:
        example = os.path.join(origin, "cat", "1.jpg")
        message = (
            f"{origin} holds no images; it has {self.describe() or 'nothing at all'}. Expected a folder per class, as "
            f"in {example}, or train, valid and test folders that hold those."
        )
        if any(name.lower().endswith((".zip", ".tar", ".parquet", ".gz")) for name in self.examples):
            message += " Archives and Parquet files cannot be read from within another archive, so unpack that first."
        elif self.count:
            message += (
                " For files of another format, pass decode={'reader': FUNCTION}, or FolderSource(path, suffixes=[...])."
            )
        return DataError(message)


@dataclass(kw_only=True)
class FolderListing(Listing):
    """The listing of a tree of class folders."""

    ignored: IgnoredFiles


class FileTree:
    """A listing that is collected folder by folder, and then turned into arrays in torchvision's order."""

    def __init__(self, suffixes: Collection[str] | None = None, ignore: Collection[str] = ()) -> None:
        self._is_image, self._ignore = image_test(suffixes), frozenset(ignore)
        self._folders: dict[str, StringArray] = {}
        self._top_folders: set[str] = set()
        self._others: list[str] = []
        self._other_count = 0
        self.dangling: list[str] = []

    @classmethod
    def of(
        cls, paths: Iterable[str], suffixes: Collection[str] | None = None, ignore: Collection[str] = ()
    ) -> "FileTree":
        by_folder = defaultdict(list)
        for path in paths:
            folder, _, name = path.rpartition("/")
            by_folder[folder].append(name)
        tree = cls(suffixes, ignore)
        for folder, names in by_folder.items():
            if not has_clutter(folder):
                tree.add(folder, names)
        return tree

    def add(self, folder: str, files: Iterable[str]) -> None:
        if not self._ignore.isdisjoint(folder.split("/")[1:]):
            return
        prefix, images = f"{folder}/" if folder else "", []
        for name in files:
            if is_clutter(name):
                continue
            if self._is_image(name):
                images.append(name)
            else:
                self._other_count += 1
                self._others = sorted([*self._others, prefix + name])[:3]
        self._top_folders.add(_top(folder))
        if images:
            self._folders[folder] = StringArray.of(prefix + name for name in sorted(images, key=composed))

    def finish(self) -> FolderListing:
        """The images, each labelled with the number of its top folder, or UNLABELLED if it has none."""
        folders = sorted(self._folders, key=lambda folder: (_top(folder), composed(folder)))
        classes = sorted({_top(folder) for folder in folders} - {""})
        numbers = {name: number for number, name in enumerate(classes)} | {"": UNLABELLED}
        chunks = [self._folders[folder] for folder in folders] or [StringArray.of([])]
        starts = np.cumsum([0] + [len(chunk.blob) for chunk in chunks[:-1]])
        names = StringArray(
            np.concatenate([chunk.blob for chunk in chunks]),
            np.concatenate([chunk.ends + start for chunk, start in zip(chunks, starts, strict=True)]),
        )
        codes = np.array([numbers[_top(folder)] for folder in folders], np.int32)
        targets = np.repeat(codes, [len(self._folders[folder]) for folder in folders])
        empty = sorted(self._top_folders - numbers.keys())
        ignored = IgnoredFiles(self._other_count, self._others, empty, sorted(self.dangling))
        return FolderListing(
            names=names,
            targets=Targets(targets),
            classes=classes,
            labels_from=FROM_CLASS_FOLDERS,
            left_out=ignored.describe(),
            ignored=ignored,
        )


def _top(folder: str) -> str:
    return composed(folder.partition("/")[0])
