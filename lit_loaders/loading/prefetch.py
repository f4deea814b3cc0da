"""The look-ahead policy, which ranks the batches to load. It uses no process and no clock."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

from typing_extensions import NamedTuple

from lit_loaders._base.options import PoolOptions

# The policy never looks inside a pass, so tests use any value for one.
PassT = TypeVar("PassT")
_DEFAULT_BATCHES = 8
# Samples that are loaded ahead have their reads in flight. At 100 ms, this many allow 5,000 a second in each worker.
_REMOTE_SAMPLES_PER_WORKER = 512


class PendingSteps(NamedTuple, Generic[PassT]):
    """The steps that one loader has yet to load, each range with the pass that it belongs to.

    Attributes:
        running: The passes that have started, the latest first.
        upcoming: The passes that are expected next. It is read only as far as needed, since planning an epoch is slow.
        window: The number of batches that each running pass may load ahead.
    """

    running: Sequence[tuple[PassT, range]]
    upcoming: Iterable[tuple[PassT, range]]
    window: int


def window(
    options: PoolOptions, workers: int, tasks: int, batch_bytes: int | None, passes: int = 1, remote_batch_size: int = 0
) -> int:
    """The number of batches that each of a loader's running passes may load ahead.

    Args:
        options: The user's limits.
        workers: The loader's number of workers.
        tasks: The most tasks that one batch can be cut into.
        batch_bytes: The size of a batch. Until that is known, just enough batches are loaded to use every worker.
        passes: The number of running passes, which share the memory limit.
        remote_batch_size: The number of samples in a batch, if they are read over a network.
    """
    if not workers:
        return 0
    enough_for_all_workers = math.ceil(workers / tasks)
    wanted = options.look_ahead
    if wanted is None:
        wanted = max(_DEFAULT_BATCHES, enough_for_all_workers)
        if remote_batch_size:
            wanted = max(wanted, math.ceil(workers * _REMOTE_SAMPLES_PER_WORKER / remote_batch_size))
    if batch_bytes is None:
        return min(wanted, enough_for_all_workers)
    fitting_in_memory = options.look_ahead_bytes // (passes * batch_bytes + 1)
    return min(wanted, fitting_in_memory)


def prioritize(loaders: Sequence[PendingSteps[PassT]], waiting: bool) -> list[tuple[PassT, int]]:
    """Every (pass, step) to load, the most urgent first.

    Running passes come first, then the next passes of the other loaders, and last the next passes of the loader in use.

    Args:
        loaders: The pending steps of each loader. The first is the loader in use.
        waiting: True if the first running pass needs a batch now. That batch does not count as look-ahead.
    """
    running: list[tuple[PassT, int]] = []
    upcoming_by_loader: list[list[tuple[PassT, int]]] = []
    needed_now = 1 if waiting else 0
    for loader in loaders:
        room = loader.window + needed_now
        for running_pass, steps in loader.running:
            chosen = steps[: loader.window + needed_now]
            running += [(running_pass, step) for step in chosen]
            room -= len(chosen)
            needed_now = 0
        upcoming_by_loader.append(_first_steps(loader.upcoming, room))
    of_loader_in_use = upcoming_by_loader[:1]
    of_other_loaders = upcoming_by_loader[1:]
    return list(itertools.chain(running, *of_other_loaders, *of_loader_in_use))


def _first_steps(passes: Iterable[tuple[PassT, range]], count: int) -> list[tuple[PassT, int]]:
    """Up to `count` steps from the start of these passes."""
    chosen: list[tuple[PassT, int]] = []
    if count <= 0:
        return chosen
    with contextlib.suppress(Exception):  # a Sampler's error is raised when its epoch starts
        for upcoming_pass, steps in itertools.islice(passes, count):
            chosen += [(upcoming_pass, step) for step in steps[: count - len(chosen)]]
            if len(chosen) == count:
                break
    return chosen
