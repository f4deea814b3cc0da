"""The usual words for splits, labels and storage in the names of folders, files and columns.

The words come first, all in lower case, and then the functions that classify a name by them.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lit_loaders._base.errors import DataError
from lit_loaders._base.splits import SPLITS

# Splits

# Other spellings of a split, as a whole name or as a word of one.
_SPLIT_ALIASES = {"training": "train", "val": "valid", "validation": "valid", "testing": "test"}
# Words that mention a split, as in seg_pred, but that are not exact names of it.
_SPLIT_HINTS = {"pred": "predict", "prediction": "predict", "trainval": "train"}
# A split and another word with no separator between them, as in testset.
_JOINED_SPLIT = re.compile(r"\b(train|val|valid|test)(?:ing|ation)?(set|data|images|imgs|labels|list)\b")
# torchvision's names for each split. The first that a dataset accepts is used.
TORCHVISION_SPLIT_NAMES = {
    "train": ("train", "trainval", "train-standard"),
    "valid": ("val", "valid"),
    "test": ("test",),
}

# Folders and files. Each word also matches with an "s" after it.

# Storage words say how images are stored, and nothing about their class.
_IMAGE_WORDS = frozenset({"image", "img", "pic", "picture", "photo", "jpg", "jpeg", "png", "jpegimage", "frame"})
_CONTAINER_WORDS = frozenset({"file", "data", "dataset", "set", "split", "folder", "dir", "part", "batch"})
_VERSION_WORDS = frozenset({"raw", "original", "resized", "input"})
_SUBSET_WORDS = frozenset({"all", "extra", "unlabeled", "unlabelled", "holdout"})
_STORAGE_WORDS = _IMAGE_WORDS | _CONTAINER_WORDS | _VERSION_WORDS | _SUBSET_WORDS

# Folders of masks, and of any annotations.
_MASK_WORDS = frozenset({"mask", "trimap", "seg", "segmentation", "depth"})
_TRUTH_WORDS = frozenset({"annotation", "annot", "label", "gt", "groundtruth", "truth"})
_METADATA_WORDS = frozenset({"anno", "ground", "meta", "metadata", "info", "list", "split", "imageset"})
_TABLE_FORMAT_WORDS = frozenset({"csv", "json", "txt"})
_ANNOTATION_WORDS = _MASK_WORDS | _TRUTH_WORDS | _METADATA_WORDS | _TABLE_FORMAT_WORDS
# Tables of labels. "classe" is there to match "classes".
_LABEL_FILE_WORDS = _TRUTH_WORDS | {"class", "classe", "target"}

# Folders of pictures that illustrate a data set, and are not its samples.
_FIGURE_WORDS = frozenset({"figure", "fig", "plot", "example", "sample", "preview", "thumbnail", "screenshot"})
_DOCUMENTATION_WORDS = frozenset({"doc", "readme", "asset", "media", "github"})
_ILLUSTRATION_WORDS = _FIGURE_WORDS | _DOCUMENTATION_WORDS

# The first word of numbered class folders, as in class_1 and grade_A.
_CLASS_PREFIXES = frozenset(
    {"class", "c", "n", "label", "category", "cat", "grade", "level", "stage", "type", "group", "digit"}
)

# Folders and files. These match only as they are spelled.

# With a split or a number, these name a storage folder whatever its other words are, as in HAM_images_part_1.
_PLURAL_IMAGE_WORDS = frozenset({"images", "imgs", "jpegs"})
# Folders that are unlikely to be classes, even beside folders that are.
NON_CLASS_FOLDERS = frozenset({"images", "imgs", "annotations", "masks", "thumbnails"})
# Text files and tables with one of these words never hold labels.
NON_LABEL_FILE_WORDS = frozenset(
    {"submission", "submit", "readme", "license", "licence", "predictions", "requirements"}
)
_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".lst", ".list", ".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (*_TEXT_SUFFIXES, ".parquet", ".pq", ".xlsx", ".xlsm")
# The extensions of the label files in a WebDataset, and the fields of its JSON files that may hold the label.
LABEL_SUFFIXES = ("cls", "class", "label", "cls2", "index")
LABEL_FIELDS = ("label", "cls", "class", "target")

# Columns

# The usual names of a Hugging Face dataset's label column.
DATASET_LABEL_COLUMNS = ("label", "labels", "class", "target")
# A column whose name ends in one of these may hold several labels in a cell.
PLURAL_LABEL_WORDS = ("labels", "tags", "classes", "categories", "targets")
# The usual names of a manifest's columns, without punctuation.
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

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")


def words_of(name: str) -> list[str]:
    """The words and numbers of a name, in lower case. "TrainData_2" has "train", "data" and "2"."""
    return [word.lower() for word in _WORD.findall(name)]


class SplitName(NamedTuple):
    """The split in a name such as seg_train, and the name's other words."""

    split: str
    affix: tuple[str, ...]


def exact_split(text: str) -> str | None:
    """The split whose exact name or alias is `text`, in any letter case."""
    name = _SPLIT_ALIASES.get(text.lower(), text.lower())
    return name if name in SPLITS else None


def exact_splits(names: Iterable[str]) -> dict[str, str]:
    """The split of each of some names that has one. Beside train, dev is for validation, unless another name is."""
    splits = {name: exact_split(name) for name in names}
    if "train" in splits.values() and "valid" not in splits.values():
        splits |= {name: "valid" for name in splits if name.lower() == "dev"}
    return {name: split for name, split in splits.items() if split}


def mentioned_split(name: str) -> SplitName | None:
    """The split that a name mentions, if it mentions just one."""
    words = _JOINED_SPLIT.sub(r"\1 \2", " ".join(words_of(name))).split()
    splits = set()
    affix = []
    for word in words:
        split = exact_split(word) or _SPLIT_HINTS.get(word)
        if split:
            splits.add(split)
        else:
            affix.append(word)
    if len(splits) != 1:
        return None
    return SplitName(splits.pop(), tuple(affix))


def splits_in(name: str) -> set[str]:
    """All splits that a name mentions."""
    mentions = map(mentioned_split, words_of(name))
    return {mention.split for mention in mentions if mention}


def split_of_table(name: str) -> str | None:
    """The split that a table's file name mentions. train_val.txt is for training, and dev.csv for validation."""
    stem = name.rpartition(".")[0]
    mention = mentioned_split(stem)
    if mention:
        return mention.split
    if splits_in(stem) == {"train", "valid"}:
        return "train"
    return "valid" if "dev" in words_of(stem) else None


def split_folders(origin: str, folders: Iterable[str]) -> dict[str, str]:
    """The folder of each split among `folders`, by exact names."""
    by_split: dict[str, str] = {}
    for folder, split in exact_splits(sorted(folders)).items():
        first = by_split.setdefault(split, folder)
        if first != folder:
            raise DataError(
                f"{origin} has two folders for the {split} split: {first!r} and {folder!r}. "
                f"Remove one, or name it with {split}=..."
            )
    return by_split


def are_storage_words(words: Sequence[str]) -> bool:
    """Whether each word is a storage word or a number."""
    return all(word.isdigit() or _is_among(word, _STORAGE_WORDS) for word in words)


def without_storage_words(words: Sequence[str]) -> list[str]:
    return [word for word in words if not _is_among(word, _STORAGE_WORDS)]


def is_storage_name(name: str) -> bool:
    """Whether a folder's name says only that it stores images, as images, train_images and HAM_images_part_1 do."""
    words = words_of(name)
    if _PLURAL_IMAGE_WORDS.intersection(words) and (words[-1].isdigit() or mentioned_split(name)):
        return True
    other_words = _words_except_split(name)
    return any(not word.isdigit() for word in other_words) and are_storage_words(other_words)


def is_split_name(name: str) -> bool:
    """Whether a folder's name is a split's, perhaps with storage words or numbers, as in test_set and val2017."""
    mention = mentioned_split(name)
    return mention is not None and are_storage_words(mention.affix)


def is_mask_name(name: str) -> bool:
    return _is_named_only_with(name, _MASK_WORDS)


def is_illustration_name(name: str) -> bool:
    """Whether a folder's name says that it holds pictures about the data, as figures and sample_images do."""
    return _is_named_only_with(name, _ILLUSTRATION_WORDS)


def is_annotation_name(name: str) -> bool:
    """Whether a folder's name says that it holds labels or masks, as meta and Pascal VOC's ImageSets do."""
    return _is_named_only_with(name, _ANNOTATION_WORDS) or words_of(name) == ["image", "sets"]


def is_class_name(name: str) -> bool:
    """Whether a folder may be a class, since it is not named like a split, a storage folder or annotations."""
    return not (is_split_name(name) or is_storage_name(name) or is_annotation_name(name))


def is_label_file_name(name: str) -> bool:
    """Whether a table's name mentions labels or a split."""
    return mentioned_split(name) is not None or any(_is_among(word, _LABEL_FILE_WORDS) for word in words_of(name))


def are_numbered_names(names: list[str]) -> bool:
    """Whether folders are one word and a number or a letter, like site1 and site2, but not class1 and class2."""
    prefixes = set()
    for name in names:
        words = words_of(name)
        if len(words) != 2:
            return False
        prefix, counter = words
        if not counter.isdigit() and len(counter) != 1:
            return False
        prefixes.add(prefix)
    return len(prefixes) == 1 and not _is_among(prefixes.pop(), _CLASS_PREFIXES)


def _is_among(word: str, vocabulary: frozenset[str]) -> bool:
    return word in vocabulary or word.removesuffix("s") in vocabulary


def _words_except_split(name: str) -> Sequence[str]:
    mention = mentioned_split(name)
    return mention.affix if mention else words_of(name)


def _is_named_only_with(name: str, vocabulary: frozenset[str]) -> bool:
    """Whether a name has a word of the vocabulary, and otherwise only a split, storage words and numbers."""
    words = _words_except_split(name)
    other_words = [word for word in words if not _is_among(word, vocabulary)]
    return len(other_words) < len(words) and are_storage_words(other_words)
