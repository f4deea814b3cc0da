"""The usual words for splits, labels and storage in the names of folders, files and columns."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from lit_loaders._base.errors import DataError
from lit_loaders._base.splits import SPLITS

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")
_STORAGE = "image img pic picture photo jpg jpeg png jpegimage file frame data dataset set split folder dir raw"
_STORAGE += " original resized input part batch all extra unlabeled unlabelled holdout"
_ANNOTATIONS = (
    "annotation annot anno label meta metadata list split imageset csv json txt gt groundtruth ground truth info"
)
_MASKS = "mask trimap seg segmentation depth"
_ILLUSTRATIONS = "figure fig asset doc example sample preview thumbnail screenshot readme media github plot"
_CLASS_STEMS = "class c n label category cat grade level stage type group digit"
_SPLIT_WORDS = {"pred": "predict", "prediction": "predict", "trainval": "train"}
_JOINED = re.compile(r"\b(train|val|valid|test)(?:ing|ation)?(set|data|images|imgs|labels|list)\b")
_ALIASES = {"training": "train", "val": "valid", "validation": "valid", "testing": "test"}

# torchvision's names for each split. The first that a dataset accepts is used.
TORCHVISION_SPLIT_NAMES = {
    "train": ("train", "trainval", "train-standard"),
    "valid": ("val", "valid"),
    "test": ("test",),
}
# The extensions of the label files in a WebDataset, and the fields of its JSON files that may hold the label.
LABEL_SUFFIXES = ("cls", "class", "label", "cls2", "index")
LABEL_FIELDS = ("label", "cls", "class", "target")
# The usual names of a Hugging Face dataset's label column.
DATASET_LABEL_COLUMNS = ("label", "labels", "class", "target")
# A column whose name ends in one of these may hold several labels in a cell.
PLURAL_LABEL_WORDS = ("labels", "tags", "classes", "categories", "targets")

# The usual names of a manifest's columns, in lower case and without punctuation.
PATH_COLUMN = re.compile(r"(image|img|photo|picture)?(file)?(path|name|id|index|url)?|fname|relpath|key")
LABEL_COLUMN = re.compile(
    r"(finding|class|image)?(labels?|class(es)?|targets?|categor(y|ies)|tags)(name|id|idx|index)?|y"
)
SPLIT_COLUMN = re.compile(r"(data)?(split|set|subset|partition|phase|usage)|is(valid|val|train|test|training(image)?)")
GROUP_COLUMN = re.compile(r"(group|patient|subject|video|study|case|lesion|session|clip)(id)?")
ROW_NUMBER_COLUMN = re.compile(r"unnamed\d+|index|indexlevel\d+|row|id")
MEASURE_COLUMN = re.compile(
    r"(roi|bbox|box)?([xy](min|max|c|center|\d)?|[wh]|width|height|left|top|right|bottom)|(file)?size|bytes"
)
FOLD_COLUMN = re.compile(r"(k|cv)?fold(id)?")


def split_named(text: str) -> str | None:
    """The split that a folder's name, or a cell of a split column, stands for."""
    name = _ALIASES.get(text.lower(), text.lower())
    return name if name in SPLITS else None


class SplitName(NamedTuple):
    """The split in a name such as seg_train, and the name's other words."""

    split: str
    affix: tuple[str, ...]


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORDS.findall(name)]


def split_in(name: str) -> SplitName | None:
    """The split that a name mentions, if it mentions just one."""
    words = _JOINED.sub(r"\1 \2", " ".join(words_of(name))).split()
    splits = [split_named(word) or _SPLIT_WORDS.get(word) for word in words]
    affix = tuple(word for word, split in zip(words, splits, strict=True) if not split)
    found = {split for split in splits if split}
    return SplitName(found.pop(), affix) if len(found) == 1 else None


def split_of_table(name: str) -> str | None:
    """The split that a table's file name mentions."""
    stem = name.rpartition(".")[0]
    if found := split_in(stem):
        return found.split
    return "train" if splits_in(stem) == {"train", "valid"} else "valid" if "dev" in words_of(stem) else None


def splits_in(name: str) -> set[str]:
    return {found.split for word in words_of(name) if (found := split_in(word))}


def _is_among(word: str, vocabulary: str) -> bool:
    return f" {word.removesuffix('s')} " in f" {vocabulary} " or f" {word} " in f" {vocabulary} "


def are_storage_words(words: tuple[str, ...] | list[str]) -> bool:
    return all(word.isdigit() or _is_among(word, _STORAGE) for word in words)


def telling_words(words: tuple[str, ...] | list[str]) -> list[str]:
    return [word for word in words if not _is_among(word, _STORAGE)]


def is_storage_name(name: str) -> bool:
    """Whether a folder's name says only that it stores images, as images, train_images and HAM_images_part_1 do."""
    words = words_of(name)
    if {"images", "imgs", "jpegs"} & set(words) and (words[-1].isdigit() or split_in(name)):
        return True
    words = list(found.affix) if (found := split_in(name)) else words
    return any(not word.isdigit() for word in words) and are_storage_words(words)


def is_split_name(name: str) -> bool:
    """Whether a folder's name is a split's, perhaps with storage words or numbers, as in test_set and val2017."""
    return (found := split_in(name)) is not None and are_storage_words(found.affix)


def _says_only(name: str, vocabulary: str) -> bool:
    """Whether a name has one of these words, and otherwise none that could name a class or a data set."""
    words = found.affix if (found := split_in(name)) else words_of(name)
    others = [word for word in words if not _is_among(word, vocabulary)]
    return len(others) < len(words) and are_storage_words(others)


def is_mask_name(name: str) -> bool:
    return _says_only(name, _MASKS)


def is_illustration_name(name: str) -> bool:
    """Whether a folder's name says that it holds pictures about the data, as figures and sample_images do."""
    return _says_only(name, _ILLUSTRATIONS)


def are_numbered_names(names: list[str]) -> bool:
    """Whether folders are one word and a number or a letter, as site1 and site2 are, and that word means no class."""
    words = [words_of(name) for name in names]
    if not all(len(one) == 2 and (one[1].isdigit() or len(one[1]) == 1) for one in words):
        return False
    return len({one[0] for one in words}) == 1 and not _is_among(words[0][0], _CLASS_STEMS)


def is_annotation_name(name: str) -> bool:
    return _says_only(name, f"{_ANNOTATIONS} {_MASKS}") or words_of(name) == ["image", "sets"]


def is_class_name(name: str) -> bool:
    """Whether nothing in a folder's name says that it is anything but a class."""
    return not (is_split_name(name) or is_storage_name(name) or is_annotation_name(name))


def is_label_file_name(name: str) -> bool:
    """Whether a table's name says that it holds labels."""
    vocabulary = "label class classe annotation annot truth groundtruth gt target"
    return split_in(name) is not None or any(_is_among(word, vocabulary) for word in words_of(name))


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
