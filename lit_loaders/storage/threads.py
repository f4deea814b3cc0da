"""Runs requests side by side, so that their latencies overlap."""

import contextvars
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MAX_FUTURES = 4096


def map_on_threads(function: Callable[[T], R], values: Sequence[T], threads: int = 32) -> list[R]:
    """The function's result for each value. After an error, the calls that have begun are finished, and no others."""
    if len(values) < 2:
        return [function(value) for value in values]
    executor = ThreadPoolExecutor(threads, "lit_loaders request")
    try:
        results = []
        for start in range(0, len(values), _MAX_FUTURES):
            batch = values[start : start + _MAX_FUTURES]
            futures = [executor.submit(contextvars.copy_context().run, function, value) for value in batch]
            results += [future.result() for future in futures]
        return results
    finally:
        executor.shutdown(cancel_futures=True)
