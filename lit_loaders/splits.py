"""The names of the splits."""

from lit_loaders.errors import check_choice

SPLITS = ("train", "valid", "test", "predict")
_ALIASES = {"training": "train", "val": "valid", "validation": "valid", "testing": "test"}


def split_named(text: str) -> str | None:
    """The split that a folder's name, or a cell of a split column, stands for."""
    name = _ALIASES.get(text.lower(), text.lower())
    return name if name in SPLITS else None


def check_split(split: object) -> None:
    check_choice("A split", split, SPLITS)
