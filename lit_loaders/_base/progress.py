"""Progress that is a bar on a terminal, and an occasional line in a log."""

import sys
import time
from collections.abc import Generator, Iterable
from typing import TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")
SECONDS_BETWEEN_LINES = 60


def is_watched() -> bool:
    """Whether output goes to a terminal or a notebook, where a bar can be drawn over itself."""
    return "ipykernel" in sys.modules or all(stream and stream.isatty() for stream in (sys.stdout, sys.stderr))


class ProgressLines:
    """A printer of how far a task has come, at most once a minute."""

    def __init__(self) -> None:
        self._last = time.monotonic()

    def update(self, task: str, done: int, total: float) -> None:
        if (now := time.monotonic()) - self._last >= SECONDS_BETWEEN_LINES:
            self._last = now
            print(f"{task}: {done:,} of {total:,}", file=sys.stderr, flush=True)


def with_progress(images: Iterable[T], task: str, total: int, done: int = 0) -> Generator[T, None, None]:
    """The `images`, which follow the `done` ones. A task that ends at once shows nothing."""
    if is_watched() or (sys.stderr and sys.stderr.isatty()):
        with tqdm(images, task, total, initial=done, unit="image", delay=0.5, mininterval=0.5) as bar:
            yield from bar
        return
    lines = ProgressLines()
    for count, image in enumerate(images, done + 1):
        yield image
        lines.update(f"{task} images", count, total)
