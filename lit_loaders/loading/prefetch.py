"""The look-ahead policy: positions go in, and ranked requests come out. It uses no process and no clock."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

from typing_extensions import NamedTuple

from lit_loaders._base.options import PoolOptions

P = TypeVar("P")
_DEFAULT_BATCHES = 8


class PendingSteps(NamedTuple, Generic[P]):
    """The steps that one loader has yet to load, with the pass (of any type P) that each range belongs to.

    `running` has the latest pass first. `upcoming` is read only as far as needed, since planning an epoch is slow.
    `window` is the number of batches that each running pass may load ahead.
    """

    running: Sequence[tuple[P, range]]
    upcoming: Iterable[tuple[P, range]]
    window: int


def window(options: PoolOptions, workers: int, tasks: int, batch_bytes: int | None, passes: int = 1) -> int:
    """How many batches each of a loader's running `passes` may load ahead.

    A batch is cut into at most `tasks` tasks. Until one has shown its size, just enough are loaded to use every worker.
    """
    if not workers:
        return 0
    enough = math.ceil(workers / tasks)
    wanted = max(_DEFAULT_BATCHES, enough) if options.look_ahead is None else options.look_ahead
    return min(wanted, enough if batch_bytes is None else options.look_ahead_bytes // (passes * batch_bytes + 1))


def prioritize(positions: Sequence[PendingSteps[P]], waiting: bool) -> list[tuple[P, int]]:
    """Every (pass, step) to load, most urgent first. The first position is that of the loader in use.

    If its consumer is `waiting`, the first step is needed now, and is not counted as look-ahead. Running passes come
    first, then the next passes of the other loaders, and last the next passes of the loader in use.
    """
    running: list[tuple[P, int]] = []
    upcoming: list[list[tuple[P, int]]] = []
    for passes, later, limit in positions:
        room = limit + waiting
        for which, steps in passes:
            chosen = steps[: limit + waiting]
            running += [(which, step) for step in chosen]
            room, waiting = room - len(chosen), False
        upcoming.append(_first_steps(later, room) if room > 0 else [])
    return list(itertools.chain(running, *upcoming[1:], *upcoming[:1]))


def _first_steps(passes: Iterable[tuple[P, range]], count: int) -> list[tuple[P, int]]:
    found: list[tuple[P, int]] = []
    with contextlib.suppress(Exception):  # a Sampler's error is raised when its epoch starts
        for which, steps in itertools.islice(passes, count):
            found += [(which, step) for step in steps[: count - len(found)]]
            if len(found) == count:
                break
    return found
