"""Lets code that waits for a server tell the supervisor that its worker is not hung."""

import concurrent.futures
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# A waiting thread beats at least this often.
BEAT_SECONDS = 0.1

_listener: Callable[[], None] | None = None


def listen(listener: Callable[[], None]) -> None:
    """Has each later beat in this process call a function. A worker does this as it starts."""
    global _listener
    _listener = listener


def is_in_worker() -> bool:
    return _listener is not None


def beat() -> None:
    if _listener is not None:
        _listener()


def result_of(future: "concurrent.futures.Future[T]") -> T:
    """Waits for a future that has a time limit of its own, and beats meanwhile."""
    while not concurrent.futures.wait([future], BEAT_SECONDS).done:
        beat()
    return future.result()
