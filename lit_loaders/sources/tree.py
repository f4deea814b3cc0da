"""What a tree of file names means: which are images, and which folders are classes or splits."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from lit_loaders.errors import DataError, listing
from lit_loaders.sources.base import UNLABELLED, StringArray, composed
from lit_loaders.splits import split_named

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


def split_folders(origin: str, folders: Iterable[str]) -> dict[str, str]:
    """The folder of each split among `folders`."""
    found: dict[str, str] = {}
    for folder in sorted(folders):
        split = split_named(folder)
        if split and found.setdefault(split, folder) != folder:
            raise DataError(
                f"{origin} has two folders for the {split} split: {found[split]!r} and {folder!r}. "
                f"Remove one, or name it with {split}=..."
            )
    return found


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

    def finish(self) -> tuple[StringArray, np.ndarray, dict[str, Any]]:
        """The image names; the number of each one's top folder (UNLABELLED for none); and facts for messages."""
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
        facts = {"classes": classes, "empty": empty, "dangling": sorted(self.dangling)}
        return names, targets, facts | {"others": [self._other_count, self._others]}


def _top(folder: str) -> str:
    return composed(folder.partition("/")[0])


def left_out(facts: dict[str, Any]) -> str:
    """What a listing held beside images; empty if nothing."""
    count, examples = facts["others"]
    parts = [f"{count} file(s) that are not images, such as {listing(examples)}"] if count else []
    if facts["empty"]:
        parts.append(f"{len(facts['empty'])} folder(s) without images: {listing(facts['empty'])}")
    if facts["dangling"]:
        parts.append(f"{len(facts['dangling'])} link(s) whose target is missing: {listing(facts['dangling'])}")
    return " and ".join(parts)


def no_images(origin: str, facts: dict[str, Any]) -> DataError:
    count, examples = facts["others"]
    example = os.path.join(origin, "cat", "1.jpg")
    advice = " For files of another format, pass decode={'reader': FUNCTION}, or FolderSource(path, suffixes=[...])."
    if any(name.lower().endswith((".zip", ".tar", ".parquet", ".gz")) for name in examples):
        advice = " Archives and Parquet files cannot be read from within another archive, so unpack that first."
    return DataError(
        f"{origin} holds no images; it has {left_out(facts) or 'nothing at all'}. Expected a folder per class, as in "
        f"{example}, or train, valid and test folders that hold those.{advice * bool(count)}"
    )
