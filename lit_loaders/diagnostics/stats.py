"""The running totals behind the stall report."""

import os
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from lit_loaders._base.notices import log
from lit_loaders._base.text import printable

SLOWEST = 5
_SPANS = 10_000
_LOGGED_SKIPS = 20


class Span(NamedTuple):
    """An interval in the trace, on the clock of time.perf_counter."""

    name: str
    process: int
    began: float
    ended: float


class Skip(NamedTuple):
    """A sample that was skipped, and why."""

    split: str
    sample: int
    name: str
    reason: str


@dataclass
class TaskTimes:
    """The seconds that one task spent in each stage. `slowest` is the time and the index of its slowest sample.

    `declined` counts the JPEGs that the native kernel left to the usual decoder.
    """

    reading: float = 0.0
    decoding: float = 0.0
    declined: int = 0
    slowest: tuple[float, int] = (0.0, 0)
    began: float = field(default_factory=time.perf_counter)
    ended: float = 0.0
    process: int = field(default_factory=os.getpid)


@dataclass
class LoaderStats:
    """One loader's counts, seconds and skipped samples. They add up over all its passes and Trainer calls.

    The first batch after each start counts as `starting`, and not as waiting. The `device_` seconds are
    those of a GPU, where one is in use, and all others are the host's.
    """

    split: str
    is_opaque: bool = False
    why_not_fused: str = ""
    batches: int = 0
    samples: int = 0
    passes: int = 0
    starts: int = 0
    starting: float = 0.0
    waiting: float = 0.0
    waiting_at_boundaries: float = 0.0
    delivering: float = 0.0
    consuming: float = 0.0
    device_busy: float = 0.0
    device_idle: float = 0.0
    reading: float = 0.0
    decoding: float = 0.0
    transforming: float = 0.0
    declined: int = 0
    slowest: dict[str, float] = field(default_factory=dict)
    skipped: dict[tuple[int, str], Skip] = field(default_factory=dict)
    spans: deque[Span] = field(default_factory=lambda: deque(maxlen=_SPANS))

    def record_task(self, result: TaskTimes, name_of: Callable[[int], str]) -> None:
        self.reading += result.reading
        self.decoding += result.decoding
        self.declined += result.declined
        self.transforming += result.ended - result.began - result.reading - result.decoding
        self.spans.append(Span("load", result.process, result.began, result.ended))
        seconds, index = result.slowest
        if seconds > (min(self.slowest.values()) if len(self.slowest) == SLOWEST else 0):
            name = name_of(index)
            self.slowest[name] = max(seconds, self.slowest.get(name, 0))
            self.slowest = dict(sorted(self.slowest.items(), key=lambda pair: -pair[1])[:SLOWEST])

    def record_batch(
        self, samples: int, first: bool, previous: float | None, asked: float, ready: float, ended: float
    ) -> None:
        """Takes the times at which a batch was asked for, loaded and delivered. `previous` is None as a pass starts."""
        if first:
            self.starts += 1
            self.starting += ended - asked
        else:
            self.waiting += ready - asked
            self.waiting_at_boundaries += ready - asked if previous is None else 0
            self.delivering += ended - ready
        self.consuming += 0 if previous is None else asked - previous
        self.batches += 1
        self.samples += samples
        self.passes += previous is None
        self.spans.append(Span("wait", os.getpid(), asked, ended))

    def record_device(self, busy: float, idle: float) -> None:
        self.device_busy += max(busy, 0)
        self.device_idle += max(idle, 0)

    def record_skip(self, index: int, name: str, reason: str) -> None:
        if (index, name) in self.skipped:
            return
        self.skipped[index, name] = Skip(self.split, index, name, reason)
        count, outcome = len(self.skipped), "left out of the results"
        if count <= _LOGGED_SKIPS:
            outcome = "replaced by another sample" if self.split == "train" else outcome
            log.warning(printable(f"Skipped {name}: {reason}. In {self.split} it is {outcome}."))
        elif count.bit_count() == 1 or count == _LOGGED_SKIPS + 1:
            log.warning("Skipped %d %s samples so far; data.skipped lists them.", count, self.split)
