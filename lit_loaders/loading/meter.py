"""The running totals behind the stall report."""

import heapq
import os
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from lit_loaders.loading.job import Outcome

_SLOWEST = 5
_SPANS = 10_000


class Span(NamedTuple):
    name: str
    process: int
    began: float
    ended: float


@dataclass
class Meter:
    """Seconds, for one split. The first batch ever counts as `starting`, and in no other total of the trainer's."""

    batches: int = 0
    samples: int = 0
    passes: int = 0
    starting: float = 0.0
    waiting: float = 0.0
    waiting_at_boundaries: float = 0.0
    delivering: float = 0.0
    consuming: float = 0.0
    reading: float = 0.0
    decoding: float = 0.0
    transforming: float = 0.0
    slowest: dict[int, float] = field(default_factory=dict)
    spans: deque[Span] = field(default_factory=lambda: deque(maxlen=_SPANS))

    def worked(self, outcome: Outcome) -> None:
        self.reading += outcome.reading
        self.decoding += outcome.decoding
        self.transforming += outcome.ended - outcome.began - outcome.reading - outcome.decoding
        self.spans.append(Span("load", outcome.process, outcome.began, outcome.ended))
        seconds, index = outcome.slowest
        if seconds > self.slowest.get(index, 0):
            self.slowest[index] = seconds
            if len(self.slowest) > 8 * _SLOWEST:
                self.slowest = dict(self.slowest_samples())

    def slowest_samples(self) -> list[tuple[int, float]]:
        return heapq.nlargest(_SLOWEST, self.slowest.items(), key=lambda pair: pair[1])

    def delivered(self, samples: int, previous: float | None, asked: float, ready: float, ended: float) -> None:
        """`previous` is when this pass last delivered, if it has."""
        if not self.batches:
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
