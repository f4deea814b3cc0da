"""Finds the split of each row of a manifest: from a column, from the folders, or from lists such as train.txt."""

import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lit_loaders._base.errors import DataError, OptionError
from lit_loaders._base.splits import SPLITS
from lit_loaders.discovery.vocabulary import exact_splits, split_of_table
from lit_loaders.labels.cells import as_number, as_text
from lit_loaders.labels.headers import key_of
from lit_loaders.labels.table import Table
from lit_loaders.sources.manifest_listing import ManifestListing
from lit_loaders.storage.paths import join

# The meaning of 0 and 1 in a column such as is_valid, by the start of the column's key.
_FLAG_COLUMNS: dict[str, dict[float | None, str]] = {
    "isval": {0: "train", 1: "valid"},
    "istrain": {0: "valid", 1: "train"},
    "istest": {0: "train", 1: "test"},
}


class RowSplits(NamedTuple):
    """Each row's split as a position in SPLITS, and the guesses that led there, for `describe`."""

    codes: np.ndarray
    guesses: list[str]


class SplitList(NamedTuple):
    """A file that lists the images of a split, and its contents."""

    path: str
    listing: ManifestListing


def holds_split_names(table: Table, column: str) -> bool:
    """Whether every cell of a column names a split, and there are several splits."""
    cells = table.columns[column]
    first = as_text(cells[0])
    if first not in exact_splits([first, "train"]):  # this spares most columns a full pass
        return False
    texts = set(map(as_text, cells))
    splits = exact_splits(texts)
    return splits.keys() == texts and len(set(splits.values())) > 1


def splits_from_column(table: Table, column: str) -> RowSplits:
    texts = table.texts(column)
    if set(texts) == {"0", "1", "2"}:
        guess = f"in the column {column!r}, 0 is train, 1 is valid and 2 is test"
        return RowSplits(np.array(texts).astype(np.int8), [guess])

    flag_meanings = _flag_meanings(column)
    named_splits = exact_splits(set(texts))
    codes = {}
    for text in dict.fromkeys(texts):
        split = flag_meanings.get(as_number(text)) or named_splits.get(text)
        if split is None:
            raise OptionError(
                f"{table.place(texts.index(text))} has the split {text!r} in the column {column!r}. "
                "Use train, valid, test or predict, or pass split=False.",
                [{"split": False}],
            )
        codes[text] = SPLITS.index(split)
    return RowSplits(np.array([codes[text] for text in texts], np.int8), [])


def _flag_meanings(column: str) -> dict[float | None, str]:
    for prefix, meanings in _FLAG_COLUMNS.items():
        if key_of(column).startswith(prefix):
            return meanings
    return {}


def splits_from_folders(table: Table, splits: list[str | None]) -> RowSplits:
    """Checks and numbers the splits that `folder_splits` found for the rows."""
    if None in splits:
        raise DataError(f"{table.place(splits.index(None))} names a file that is in no split's folder.")
    return RowSplits(np.array([SPLITS.index(str(split)) for split in splits], np.int8), [])


def splits_from_lists(paths: list[str], split_lists: Iterable[SplitList]) -> RowSplits:
    """Looks up each path in the lists. A path that is in none of them is left for prediction."""
    codes: dict[str, int] = {}
    for split_list in split_lists:
        root = split_list.listing.root
        names = split_list.listing.names.tolist()
        for name, code in zip(names, _codes_in_list(split_list), strict=True):
            earlier_code = codes.setdefault(join(root, name), code)
            if earlier_code != code:
                raise DataError(
                    f"{split_list.path} puts {name} into {SPLITS[code]}, and it is in {SPLITS[earlier_code]} already."
                )

    guesses = []
    num_unlisted = sum(path not in codes for path in paths)
    if num_unlisted:
        guesses.append(f"{num_unlisted:,} row(s) are in no split's list, so they are the predict split")
    predict = SPLITS.index("predict")
    return RowSplits(np.array([codes.get(path, predict) for path in paths], np.int8), guesses)


def _codes_in_list(split_list: SplitList) -> list[int]:
    """The split of each image in a list, from the list's split column or else from its file name."""
    listing = split_list.listing
    if listing.split_codes is not None:
        return list(listing.split_codes.tolist())
    split = split_of_table(os.path.basename(split_list.path))
    if split is None:
        raise DataError(
            f"{split_list.path} has no split column, and its name is not that of a split, such as train.txt."
        )
    return [SPLITS.index(split)] * len(listing.names)
