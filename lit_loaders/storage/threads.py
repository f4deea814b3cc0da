"""Runs requests side by side, so that their latencies overlap."""

import contextvars
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_on_threads(function: Callable[[T], R], values: Sequence[T], threads: int = 32) -> list[R]:
    """The function's result for each value. After an error, the calls that have begun are finished, and no others."""
    if len(values) < 2:
        return [function(value) for value in values]
    executor = ThreadPoolExecutor(threads, "lit_loaders request")
    try:
        futures = [executor.submit(contextvars.copy_context().run, function, value) for value in values]
        return [future.result() for future in futures]
    finally:
        executor.shutdown(cancel_futures=True)
