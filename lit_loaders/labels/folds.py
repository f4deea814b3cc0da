"""Reads the cells of a fold column."""

import re

import numpy as np

from lit_loaders.labels.cells import as_number

_NO_FOLD = -1
_FOLD_LIMIT = 1_000_000
_WORD_BEFORE_NUMBER = re.compile(r"^[A-Za-z_ ]+(?=\d)")


def fold_numbers(texts: list[str]) -> np.ndarray | None:
    """The number in each cell, such as 2 or fold_2, or None if any cell holds something else.

    An empty cell gives -1, which is never held out.
    """
    folds = {"": _NO_FOLD}
    for text in set(texts) - {""}:
        number = as_number(_WORD_BEFORE_NUMBER.sub("", text))
        if number is None or not _NO_FOLD <= number < _FOLD_LIMIT or not number.is_integer():
            return None
        folds[text] = int(number)
    return np.array([folds[text] for text in texts], np.int32)
