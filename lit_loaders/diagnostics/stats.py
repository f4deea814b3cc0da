"""The running totals behind the stall report."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from lit_loaders._base.notices import log
from lit_loaders._base.text import printable
from lit_loaders.transforms.step_log import StepTotals

# The stages of a worker's work on a sample. Each is a field of LoaderStats.
STAGES = ("reading", "decoding", "transforming")

_NUM_SLOWEST = 5
_MAX_SPANS = 10_000
_MAX_SKIPS_LOGGED_BY_NAME = 20


class Span(NamedTuple):
    """An interval in the trace. `process` is a process id, and the times are from time.perf_counter."""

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
    """The timing of one task in a worker. All time that is not reading or decoding counts as transforming.

    Attributes:
        reading: The seconds spent on reading samples.
        decoding: The seconds spent on decoding images.
        declined: The number of JPEGs that the native kernel left to the usual decoder.
        slowest: The seconds and the index of the slowest sample.
        began: The time.perf_counter at the task's start.
        ended: The time.perf_counter at its end.
        process: The worker's process id.
        steps: The totals of the transform's steps.
    """

    reading: float = 0.0
    decoding: float = 0.0
    declined: int = 0
    slowest: tuple[float, int] = (0.0, 0)
    began: float = field(default_factory=time.perf_counter)
    ended: float = 0.0
    process: int = field(default_factory=os.getpid)
    steps: StepTotals = field(default_factory=StepTotals)


@dataclass
class LoaderStats:
    """One loader's counts, seconds and skipped samples. They add up over all its passes and Trainer calls.

    Attributes:
        split: The loader's split.
        is_in_order: Whether training samples are loaded as evaluation's are, so that a bad one is left out.
        is_opaque: Whether the samples come from a user's Dataset, whose whole `__getitem__` counts as reading.
        is_remote: Whether any of the samples are read over a network.
        could_read_runs: Whether `sampling="blocks"` would make those reads fewer.
        why_not_fused: The reason why the crop may not be fused with decoding. `steps` shows whether it was after all.
        batches: The number of delivered batches.
        samples: The number of delivered samples.
        passes: The number of passes that have begun.
        starts: The number of times that the workers were started.
        starting: The seconds for the first batch after each start, which are not counted as waiting or delivering.
        waiting: The seconds for which the main process waited for the workers.
        waiting_at_boundaries: The part of `waiting` that was for the first batch of a pass.
        delivering: The seconds in which the main process copied, moved and normalised batches.
        consuming: The seconds between delivering a batch and being asked for the next, which are the model's.
        device_busy: The seconds for which the GPU worked, if one is in use. All other times are the host's.
        device_idle: The seconds for which the GPU had no work while a batch was awaited.
        reading: The seconds that the workers spent on reading.
        decoding: The seconds that they spent on decoding.
        transforming: The rest of their working time.
        declined: The number of JPEGs that the native kernel left to the usual decoder.
        steps: The totals of the transform's steps.
        slowest: The seconds of the slowest few samples, by name.
        skipped: The skipped samples, by index and name.
        spans: The latest waits and tasks, for the trace.
    """

    split: str
    is_in_order: bool = False
    is_opaque: bool = False
    is_remote: bool = False
    could_read_runs: bool = False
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
    steps: StepTotals = field(default_factory=StepTotals)
    slowest: dict[str, float] = field(default_factory=dict)
    skipped: dict[tuple[int, str], Skip] = field(default_factory=dict)
    spans: deque[Span] = field(default_factory=lambda: deque(maxlen=_MAX_SPANS))

    @property
    def is_training(self) -> bool:
        return self.split == "train" and not self.is_in_order

    def record_task(self, result: TaskTimes, name_of: Callable[[int], str]) -> None:
        """Adds a worker's task. `name_of` gives a sample's name, and is called only for one of the slowest."""
        self.reading += result.reading
        self.decoding += result.decoding
        self.declined += result.declined
        self.transforming += result.ended - result.began - result.reading - result.decoding
        self.steps.add(result.steps)
        self.spans.append(Span("load", result.process, result.began, result.ended))

        seconds, index = result.slowest
        seconds_to_beat = 0.0
        if len(self.slowest) == _NUM_SLOWEST:
            seconds_to_beat = min(self.slowest.values())
        if seconds > seconds_to_beat:
            name = name_of(index)
            self.slowest[name] = max(seconds, self.slowest.get(name, 0))
            self.slowest = dict(slowest_few(self.slowest.items()))

    def record_batch(
        self, samples: int, first: bool, previous: float | None, asked: float, ready: float, ended: float
    ) -> None:
        """Adds a delivered batch. The times are from time.perf_counter.

        Args:
            samples: The number of samples in the batch.
            first: Whether it is the first batch since the workers were started.
            previous: When the batch before it was delivered. None at the start of a pass.
            asked: When this batch was asked for.
            ready: When the workers had loaded it.
            ended: When it was delivered.
        """
        self.batches += 1
        self.samples += samples
        if previous is None:
            self.passes += 1
        else:
            self.consuming += asked - previous
        if first:
            self.starts += 1
            self.starting += ended - asked
        else:
            self.waiting += ready - asked
            self.delivering += ended - ready
            if previous is None:
                self.waiting_at_boundaries += ready - asked
        self.spans.append(Span("wait", os.getpid(), asked, ended))

    def record_device(self, busy: float, idle: float) -> None:
        """Adds the GPU's seconds around one batch."""
        self.device_busy += max(busy, 0)
        self.device_idle += max(idle, 0)

    def record_skip(self, index: int, name: str, reason: str) -> None:
        """Adds a skipped sample, once. The first few are logged by name, and then only their count as it doubles."""
        if (index, name) in self.skipped:
            return
        self.skipped[index, name] = Skip(self.split, index, name, reason)
        count = len(self.skipped)
        is_power_of_two = count.bit_count() == 1
        if count <= _MAX_SKIPS_LOGGED_BY_NAME:
            outcome = "replaced by another sample" if self.is_training else "left out of the results"
            log.warning(printable(f"Skipped {name}: {reason}. In {self.split} it is {outcome}."))
        elif is_power_of_two or count == _MAX_SKIPS_LOGGED_BY_NAME + 1:
            log.warning("Skipped %d %s samples so far; data.skipped lists them.", count, self.split)


def slowest_few(timings: Iterable[tuple[str, float]]) -> list[tuple[str, float]]:
    """The slowest few of some (name, seconds) pairs, slowest first."""
    return sorted(timings, key=lambda timing: timing[1], reverse=True)[:_NUM_SLOWEST]
