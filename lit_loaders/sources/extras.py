"""What a batch can hold beside images and labels: each sample's index and name, and the other columns of its table."""

import contextlib
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lit_loaders._base.errors import DataError
from lit_loaders._base.notices import Notice
from lit_loaders._base.text import listing
from lit_loaders.labels.cells import as_number, as_text
from lit_loaders.sources.samples import ConcatSource, SourceSubset
from lit_loaders.storage.strings import StringArray

Column = np.ndarray | StringArray
_BUILT_IN = ("index", "name")
# How tools write a missing number.
_MISSING = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "none")
_LARGEST_EXACT_INTEGER = 1 << 24
# Splits and Trainer calls share a source, and reading its table again takes seconds for a million rows.
_KNOWN: weakref.WeakKeyDictionary[object, dict[str, Column]] = weakref.WeakKeyDictionary()


class Extras:
    """A function from the indices of a batch to its extras. It runs in the trainer's process, so it needs no pack."""

    def __init__(self, samples: ConcatSource, names: Sequence[str]) -> None:
        self._samples, self._names = samples, names
        wanted = [name for name in names if name not in _BUILT_IN]
        self._columns = {part: _columns_of(part, wanted) for part in samples.parts}
        for name in wanted:
            if len({getattr(columns[name], "shape", (0, "text"))[1:] for columns in self._columns.values()}) > 1:
                origins = listing(part.origin for part in samples.parts)
                raise DataError(f"extras has {name!r}, but that column holds different kinds of value in {origins}.")

    def __call__(self, indices: list[int]) -> dict[str, Any]:
        places = [(self._columns[part], part.source_index(row)) for part, row in map(self._samples.locate, indices)]
        extras: dict[str, Any] = {}
        for name in self._names:
            if name == "index":
                extras[name] = torch.from_numpy(np.array(indices, np.int64))
            elif name == "name":
                extras[name] = [self._samples.name(index) for index in indices]
            else:
                cells = [columns[name][row] for columns, row in places]
                extras[name] = cells if isinstance(cells[0], str) else torch.from_numpy(np.array(cells))
        return extras


def _columns_of(part: SourceSubset, names: list[str]) -> dict[str, Column]:
    if not names:
        return {}
    known = _KNOWN.setdefault(part.traits, {})
    if missing := [name for name in names if name not in known]:
        try:
            cells = part.traits.read_columns(missing)
        except DataError as error:
            raise type(error)(f"extras cannot be read: {error}") from None
        if cells is None:
            raise DataError(
                f"extras has {listing(missing)}, but {part.origin} has no columns. Those come from a manifest or a "
                "Hugging Face dataset; other data has 'index' and 'name'."
            )
        known |= {name: _typed(cells[name], f"The column {name!r} of {part.origin}") for name in missing}
    return known


def _typed(cells: list[Any], title: str) -> Column:
    """float32 if every cell is a number or empty, or a list of numbers. Otherwise it is text."""
    nested: Any = next((cell for cell in cells if isinstance(cell, list | tuple | np.ndarray | dict | bytes)), None)
    if nested is not None:
        with contextlib.suppress(TypeError, ValueError):
            blank = np.full(np.shape(nested), np.nan)
            return np.array([blank if cell is None else cell for cell in cells], np.float32)
        raise DataError(f"{title} cannot be in extras, which takes numbers, text, or lists of numbers of one length.")
    texts = [as_text(cell) for cell in cells]
    # "Yes" and "no" are words here, though a column of labels may take them for numbers.
    numbers = {text: None if text.lower() in ("yes", "no") else as_number(text) for text in set(texts)}
    if any(number is None and text.lower() not in _MISSING for text, number in numbers.items()):
        return StringArray.of(texts)
    exact = np.array([np.nan if numbers[text] is None else numbers[text] for text in texts], np.float64)
    rounded = exact.astype(np.float32)
    if ((np.abs(exact) > _LARGEST_EXACT_INTEGER) & (exact % 1 == 0) & (rounded != exact)).any():
        text = f"{title} has whole numbers that float32 rounds. If they are ids, look them up by 'index' or 'name'."
        Notice.warning("extras-rounded", text).emit()
    return rounded
