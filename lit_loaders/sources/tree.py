"""Trees of file names: which files are images, and the listing that labels each image with its top folder."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lit_loaders._base.errors import DataError
from lit_loaders._base.text import composed, format_list
from lit_loaders.labels.targets import UNLABELLED, Targets
from lit_loaders.sources.listing import Listing
from lit_loaders.storage.strings import StringArray

_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".mpo")
_NETPBM_SUFFIXES = (".ppm", ".pgm", ".pbm", ".pnm")
_WEB_SUFFIXES = (".png", ".apng", ".gif", ".webp", ".avif")
_OTHER_SUFFIXES = (".heic", ".heif", ".bmp", ".dib", ".tif", ".tiff", ".jp2")
IMAGE_SUFFIXES = frozenset(_JPEG_SUFFIXES + _NETPBM_SUFFIXES + _WEB_SUFFIXES + _OTHER_SUFFIXES)
# Such files also lie beside photos, as features or originals, so they are the samples only where there are no photos.
ARRAY_SUFFIXES = (".npy", ".dcm", ".dicom")

# The `labels_from` of a source that is labelled by its folders.
FROM_CLASS_FOLDERS = "the names of the class folders"

_CLUTTER = frozenset({"__macosx", "thumbs.db", "@eadir", "desktop.ini", "$recycle.bin", "__pycache__"})
_CLUTTER_PATTERN = "|".join(map(re.escape, _CLUTTER))
_CLUTTER_IN_PATH = re.compile(rf"/(\.|({_CLUTTER_PATTERN})/)")
# Files that could hold images themselves.
_CONTAINER_SUFFIXES = (".zip", ".tar", ".parquet", ".gz")
_MAX_EXAMPLES = 3


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or was left behind by an operating system or a tool."""
    return name.startswith(".") or name.lower() in _CLUTTER


def has_clutter(path: str) -> bool:
    """Whether any component of a relative path is clutter."""
    return _CLUTTER_IN_PATH.search(f"/{path.lower()}/") is not None


def is_image_name(name: str) -> bool:
    """Whether a file name has one of the usual extensions of images."""
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def is_sample_name(name: str) -> bool:
    """Whether a file name has the extension of an image, a NumPy array or a DICOM file."""
    return is_image_name(name) or name.lower().endswith(ARRAY_SUFFIXES)


def suffix_of(name: str) -> str:
    """A file's extension, in lower case. A number, as at the end of a DICOM id, is no extension."""
    suffix = os.path.splitext(name)[1].lower()
    if suffix[1:].isdigit():
        return ""
    return suffix


def image_name_filter(suffixes: Collection[str] | None) -> Callable[[str], bool]:
    """A function that accepts the file names with these extensions. "" means no extension, and None the usual ones."""
    if suffixes is None:
        return is_image_name
    endings = tuple(suffix for suffix in suffixes if suffix)
    accepts_no_suffix = "" in suffixes

    def is_image(name: str) -> bool:
        if name.lower().endswith(endings):
            return True
        return accepts_no_suffix and not suffix_of(name)

    return is_image


@dataclass(frozen=True)
class IgnoredFiles:
    """The entries of a tree that give no samples.

    Attributes:
        count: The number of files that are not images.
        examples: The first few of those files.
        empty_folders: The top folders that hold no images.
        dangling_links: The symbolic links whose target is missing, each as "link -> target".
    """

    count: int
    examples: list[str]
    empty_folders: list[str]
    dangling_links: list[str]

    def describe(self) -> str:
        """A phrase for messages, which is empty if nothing was ignored."""
        phrases = []
        if self.count:
            phrases.append(f"{self.count} file(s) that are not images, such as {format_list(self.examples)}")
        if self.empty_folders:
            phrases.append(f"{len(self.empty_folders)} folder(s) without images: {format_list(self.empty_folders)}")
        if self.dangling_links:
            links = format_list(self.dangling_links)
            phrases.append(f"{len(self.dangling_links)} link(s) whose target is missing: {links}")
        return " and ".join(phrases)

    def no_images_error(self, origin: str) -> DataError:
        """The error for a tree that holds nothing but these entries."""
        contents = self.describe() or "nothing at all"
        example = os.path.join(origin, "cat", "1.jpg")
        message = (
            f"{origin} holds no images; it has {contents}. Expected a folder per class, as in {example}, "
            "or train, valid and test folders that hold those."
        )
        if any(name.lower().endswith(_CONTAINER_SUFFIXES) for name in self.examples):
            message += " Archives and Parquet files cannot be read from within another archive, so unpack that first."
        elif self.count:
            message += (
                " For files of another format, pass decode={'reader': FUNCTION}, or FolderSource(path, suffixes=[...])."
            )
        return DataError(message)


@dataclass(kw_only=True)
class FolderListing(Listing):
    """The listing of a tree of class folders, with the entries that it `ignored`."""

    ignored: IgnoredFiles


class FileTree:
    """A builder of a FolderListing. Call `add` for each folder, and then `finish`.

    Args:
        suffixes: The extensions of the images, as for `image_name_filter`.
        ignore: The names of folders within the class folders to leave out.

    Attributes:
        dangling_links: The broken symbolic links, which the code that walks the tree appends.
    """

    def __init__(self, suffixes: Collection[str] | None = None, ignore: Collection[str] = ()) -> None:
        self._is_image = image_name_filter(suffixes)
        self._ignore = frozenset(ignore)
        self._images_by_folder: dict[str, StringArray] = {}
        self._top_folders: set[str] = set()
        self._ignored_examples: list[str] = []
        self._ignored_count = 0
        self.dangling_links: list[str] = []

    @classmethod
    def of(
        cls, paths: Iterable[str], suffixes: Collection[str] | None = None, ignore: Collection[str] = ()
    ) -> "FileTree":
        """The tree of a flat list of relative paths, as an archive or an object store gives them."""
        names_by_folder = defaultdict(list)
        for path in paths:
            folder, _, name = path.rpartition("/")
            names_by_folder[folder].append(name)
        tree = cls(suffixes, ignore)
        for folder, names in names_by_folder.items():
            if not has_clutter(folder):
                tree.add(folder, names)
        return tree

    def add(self, folder: str, files: Iterable[str]) -> None:
        """Records the files that lie directly in a folder. Its path is relative, and empty for the root."""
        folders_below_class = folder.split("/")[1:]
        if not self._ignore.isdisjoint(folders_below_class):
            return
        prefix = f"{folder}/" if folder else ""
        images = []
        for name in files:
            if is_clutter(name):
                continue
            if self._is_image(name):
                images.append(name)
            else:
                self._ignored_count += 1
                self._ignored_examples = sorted([*self._ignored_examples, prefix + name])[:_MAX_EXAMPLES]
        self._top_folders.add(_top_folder(folder))
        if images:
            images.sort(key=composed)
            self._images_by_folder[folder] = StringArray.of(prefix + name for name in images)

    def finish(self) -> FolderListing:
        """The images in torchvision's order. Each is labelled with its top folder, or UNLABELLED if it has none."""
        folders = sorted(self._images_by_folder, key=lambda folder: (_top_folder(folder), composed(folder)))
        folder_images = [self._images_by_folder[folder] for folder in folders]
        top_folders = [_top_folder(folder) for folder in folders]

        classes = sorted(set(top_folders) - {""})
        class_to_index = index_class_folders(classes)
        folder_labels = np.array([class_to_index[name] for name in top_folders], np.int32)
        labels = np.repeat(folder_labels, [len(images) for images in folder_images])

        ignored = IgnoredFiles(
            count=self._ignored_count,
            examples=self._ignored_examples,
            empty_folders=sorted(self._top_folders - class_to_index.keys()),
            dangling_links=sorted(self.dangling_links),
        )
        return FolderListing(
            names=_concatenate(folder_images),
            targets=Targets(labels),
            classes=classes,
            labels_from=FROM_CLASS_FOLDERS,
            left_out=ignored.describe(),
            ignored=ignored,
        )


def index_class_folders(classes: Sequence[str]) -> dict[str, int]:
    """The label for each class folder's name. The empty name stands for no folder, and has UNLABELLED."""
    class_to_index = {name: index for index, name in enumerate(classes)}
    class_to_index[""] = UNLABELLED
    return class_to_index


def _top_folder(folder: str) -> str:
    return composed(folder.partition("/")[0])


def _concatenate(arrays: Sequence[StringArray]) -> StringArray:
    """Joins StringArrays without making a Python string for each entry."""
    if not arrays:
        return StringArray.of([])
    ends = []
    offset = 0
    for array in arrays:
        ends.append(array.ends + offset)
        offset += len(array.blob)
    blob = np.concatenate([array.blob for array in arrays])
    return StringArray(blob, np.concatenate(ends))
