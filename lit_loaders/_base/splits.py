"""The names of the splits."""

from lit_loaders._base.checks import check_choice

SPLITS = ("train", "valid", "test", "predict")


def check_split(split: object) -> None:
    check_choice("A split", split, SPLITS)
