"""Records which steps of a transform ran in the native kernel, and how long the others took."""

import contextlib
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass
class StepRecord:
    """The totals of all calls of the steps that have one name.

    Attributes:
        is_library_step: Whether the step is from a known library, and so does nothing if it returns its input.
        used_kernel: Whether a call left work to the kernel.
        left_kernel: Whether a call read pixels through Pillow, or got something other than a Pillow image.
        seconds: The time in the step, without that in the kernel and in the steps within it.
    """

    is_library_step: bool
    used_kernel: bool = False
    left_kernel: bool = False
    seconds: float = 0.0

    @property
    def is_native(self) -> bool:
        return self.used_kernel and not self.left_kernel

    @property
    def is_idle(self) -> bool:
        """Whether no call has done anything, as with a probability of 0."""
        return self.is_library_step and not self.used_kernel and not self.left_kernel


@dataclass
class StepTotals:
    """What the steps of a transform have done on some images.

    Attributes:
        records: The record of each step, by name.
        fused_images: The number of images that the steps cropped or resized before anything read their pixels.
        whole_images: The number of images that they needed whole.
    """

    records: dict[str, StepRecord] = field(default_factory=dict)
    fused_images: int = 0
    whole_images: int = 0

    @property
    def are_fused(self) -> bool:
        """Whether the steps' own crop was fused with decoding on most images."""
        return self.fused_images > self.whole_images

    def count_image(self, was_needed_whole: bool) -> None:
        if was_needed_whole:
            self.whole_images += 1
        else:
            self.fused_images += 1

    def add(self, other: "StepTotals") -> None:
        self.fused_images += other.fused_images
        self.whole_images += other.whole_images
        for name, record in other.records.items():
            total = self.records.setdefault(name, StepRecord(record.is_library_step))
            total.used_kernel |= record.used_kernel
            total.left_kernel |= record.left_kernel
            total.seconds += record.seconds

    def not_native(self) -> list[str]:
        """The names of the steps that are not native, the slowest first."""
        names = [name for name, record in self.records.items() if not record.is_native and not record.is_idle]
        return sorted(names, key=lambda name: -self.records[name].seconds)

    def describe(self) -> list[str]:
        """A sentence for the native steps, and one for the others, where there are any."""
        sentences = []
        native = [name for name, record in self.records.items() if record.is_native]
        if native:
            sentences.append(f"Native steps: {', '.join(native)}.")
        others = self.not_native()
        if len(others) == 1:
            sentences.append(f"Not native: {others[0]}.")
        elif others:
            sentences.append(f"Not native: {others[0]}, which is the slowest, and also {', '.join(others[1:])}.")
        return sentences


class StepLog:
    """Adds the steps that one thread runs to `totals`. Steps may run within each other, as in a user's class."""

    def __init__(self, totals: StepTotals) -> None:
        self.totals = totals
        # These two are about the innermost running step.
        self._excluded_seconds = 0.0
        self._has_left_kernel = False

    def record(self, name: str, is_library_step: bool) -> StepRecord:
        """The record for a name, which is made on first use."""
        records = self.totals.records
        if name not in records:
            records[name] = StepRecord(is_library_step)
        return records[name]

    def run(self, record: StepRecord, call: Callable[[Any], Any], value: Any, can_be_native: bool) -> Any:
        """Returns `call(value)`, and adds the call to a record."""
        outer_excluded_seconds = self._excluded_seconds
        outer_has_left_kernel = self._has_left_kernel
        self._excluded_seconds = 0.0
        self._has_left_kernel = not can_be_native
        start_time = time.perf_counter()
        result = call(value)
        seconds = time.perf_counter() - start_time

        record.seconds += seconds - self._excluded_seconds
        record.left_kernel |= self._has_left_kernel
        record.used_kernel |= result is not value
        self._excluded_seconds = outer_excluded_seconds + seconds
        self._has_left_kernel = outer_has_left_kernel
        return result

    def exclude(self, seconds: float) -> None:
        """Takes time in the kernel out of the running step's. That work was deferred by earlier steps."""
        self._excluded_seconds += seconds

    def leave_kernel(self) -> None:
        """Marks the running step as not native."""
        self._has_left_kernel = True


_CURRENT: ContextVar[StepLog | None] = ContextVar("step_log", default=None)


def current_log() -> StepLog:
    """The log that `logging_steps` has started, or else one that nobody reads."""
    return _CURRENT.get() or StepLog(StepTotals())


@contextlib.contextmanager
def logging_steps(totals: StepTotals) -> Iterator[None]:
    """Adds the steps that run within the context to `totals`."""
    token = _CURRENT.set(StepLog(totals))
    try:
        yield
    finally:
        _CURRENT.reset(token)
