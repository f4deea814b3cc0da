"""Tries the calls that a refusal would offer, so that it offers only those that work."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from lit_loaders._base.errors import USER_ERRORS, DataError
from lit_loaders.discovery import resolve
from lit_loaders.discovery.candidates import MAX_CANDIDATES, AmbiguousLayoutError, Candidate
from lit_loaders.sources.calls import SourceCall
from lit_loaders.storage.files import Storage

# Each try indexes the whole data. After this long, the remaining calls are offered untried.
_MAX_SECONDS = 30


def with_working_offers(
    error: AmbiguousLayoutError, storage: Storage, check: Callable[[Mapping[str, Any]], bool]
) -> DataError:
    """The error without its failing candidates. Those whose splits share images remain only if no others do.

    `check` gets the data of each split. It raises if they do not load, and returns whether they are disjoint.
    """
    deadline = time.monotonic() + _MAX_SECONDS
    disjoint = []
    overlapping = []
    failures = []
    for candidate in error.candidates[:MAX_CANDIDATES]:
        is_disjoint = True
        try:
            if time.monotonic() < deadline and _can_be_tried(candidate):
                is_disjoint = check({split: _opened(call, storage) for split, call in candidate.items()})
        except USER_ERRORS as failure:
            failures.append(failure)
            continue
        if is_disjoint:
            disjoint.append(candidate)
        else:
            overlapping.append(candidate)
    working = disjoint or overlapping
    if failures and not working:
        return DataError(f"{error.reason}\nNone of these ways works. The likeliest fails so: {failures[0]}")
    return error.offering(working)


def _can_be_tried(candidate: Candidate) -> bool:
    """False for a table in memory, which a call does not hold, and for a root, which has a refusal of its own."""
    return "root" not in candidate and all(call.path is not None for call in candidate.values())


def _opened(call: SourceCall, storage: Storage) -> Any:
    return resolve.open_call(call, storage, may_lack_labels=False) if call.kind else call.path
