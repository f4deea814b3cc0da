"""What the name of a folder or a file says about its part in a download."""

import re
from typing import NamedTuple

from lit_loaders.splits import split_named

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
