"""Shows progress as a bar on a terminal, and as an occasional line in a log."""

import sys
import time
from collections.abc import Generator, Iterable
from typing import TextIO, TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")
SECONDS_BETWEEN_LINES = 60
# A bar appears after this long, and is redrawn at this interval.
_BAR_SECONDS = 0.5


def is_interactive() -> bool:
    """Whether output goes to a terminal or a notebook, where a bar can be redrawn in place."""
    if "ipykernel" in sys.modules:
        return True
    return _is_terminal(sys.stdout) and _is_terminal(sys.stderr)


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


class ProgressLines:
    """Prints a task's progress to stderr, at most once a minute."""

    def __init__(self) -> None:
        self._last_print_time = time.monotonic()

    def update(self, task: str, done: int, total: float) -> None:
        now = time.monotonic()
        if now - self._last_print_time >= SECONDS_BETWEEN_LINES:
            self._last_print_time = now
            print(f"{task}: {done:,} of {total:,}", file=sys.stderr, flush=True)


def with_progress(images: Iterable[T], task: str, total: int, done: int = 0) -> Generator[T, None, None]:
    """Yields the `images`, and shows their count, which starts at `done`. A task that ends at once shows nothing."""
    if is_interactive() or _is_terminal(sys.stderr):
        bar = tqdm(
            images, desc=task, total=total, initial=done, unit="image", delay=_BAR_SECONDS, mininterval=_BAR_SECONDS
        )
        with bar:
            yield from bar
        return
    lines = ProgressLines()
    for count, image in enumerate(images, done + 1):
        yield image
        lines.update(f"{task} images", count, total)
