"""From a step of a plan to a batch in the trainer's process, with bad samples dealt with."""

import contextlib
import math
import pickle
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lit_loaders.errors import printable
from lit_loaders.images.picture import Array
from lit_loaders.loading import transport
from lit_loaders.loading.collate import collate_marked
from lit_loaders.loading.job import BatchJob, Outcome, Ticket
from lit_loaders.loading.meter import Meter
from lit_loaders.loading.skips import Skips
from lit_loaders.options import PoolOptions
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.messages import NO_ROW, Order
from lit_loaders.pool.pool import Pool
from lit_loaders.samplers.plan import EpochPlan
from lit_loaders.seeding import preserved_globals
from lit_loaders.transforms.pipeline import Pixels

_LOOK_AHEAD = 8
_HINT_STEPS = 4


@dataclass(frozen=True)
class BatchRequest:
    """`lap` tells apart passes that share a plan. A `repair` replaces the step's own ticket."""

    feed: "Feed"
    plan: EpochPlan
    step: int
    lap: int
    attempt: int = 0
    repair: Ticket | None = field(default=None, compare=False)

    def ticket(self) -> Ticket:
        if self.repair:
            return self.repair
        plan, rows, later = self.plan, self.plan.cut.rows_of(self.step), self.step + _HINT_STEPS
        hinted = self.feed.job.takes_hints and later < plan.cut.steps
        soon = plan.indices(plan.cut.rows_of(later)).tolist() if hinted else []
        return Ticket(
            plan.epoch, plan.indices(rows).tolist(), plan.seeds(rows).tolist(), plan.batch_seed(self.step), soon
        )

    def order(self) -> Order:
        feed, ticket = self.feed, self.ticket()
        row_bytes = feed.row_bytes(ticket.epoch)
        return Order(feed.number, pickle.dumps(ticket), len(ticket.indices), feed.workers, row_bytes, feed.job.whole)

    def describe(self, row: int) -> str:
        plan, indices = self.plan, self.ticket().indices
        where = f"{plan.split} split, rank {plan.cut.shard.rank}, epoch {plan.epoch}, step {self.step}"
        if row == NO_ROW:
            return printable(f"the batch that starts with {self.feed.job.samples.name(indices[0])} ({where})")
        return printable(f"{self.feed.job.samples.name(indices[row])} (sample {indices[row]}; {where})")


@dataclass
class _Rows:
    ticket: Ticket
    pixels: Array | None
    values: Any
    failures: dict[int, Failure]


class Feed:
    def __init__(self, job: BatchJob, pool: Pool, options: PoolOptions, skips: Skips, meter: Meter) -> None:
        self.job = job
        self.number = pool.register(job)
        self.workers = 0
        self.skips = skips
        self.meter = meter
        self._pool = pool
        self._options = options
        self._seen_row_bytes: int | None = None
        self._doubts: set[str] = set()

    def row_bytes(self, epoch: int) -> int:
        """Exact for direct jobs. Others go by what they have seen, and what does not fit takes the pipe."""
        return math.prod(self.job.pixel_shape(epoch)) if self.job.direct else self._seen_row_bytes or 0

    def window(self, batch_size: int, epoch: int) -> int:
        """How many batches may be loaded ahead."""
        if not self.workers:
            return 0
        wanted = self._options.look_ahead
        if wanted is None:
            wanted = max(_LOOK_AHEAD, math.ceil(self.workers / (1 if self.job.whole else batch_size)))
        if not self.job.direct and self._seen_row_bytes is None:
            return min(wanted, self.workers if self.job.whole else 1)
        return min(wanted, self._options.look_ahead_bytes // (batch_size * self.row_bytes(epoch) + 1))

    @contextlib.contextmanager
    def take(self, request: BatchRequest) -> Iterator[tuple[Any, list[int]]]:
        """Lends a wanted batch, and gives its sample indices. With none of those, there is no batch."""
        with contextlib.ExitStack() as leases:
            rows = self._mend(request, leases.enter_context(self._load(request)), leases)
            indices = rows.ticket.indices
            self.skips.loaded += len(indices)
            if self.job.collate_fn or not indices:
                yield rows.values, indices
                return
            try:
                batch = collate_marked(rows.values)
            except (TypeError, ValueError) as error:
                raise type(error)(f"Could not collate {request.describe(NO_ROW)}. {error}") from None
            yield batch if rows.pixels is None else (Pixels(rows.pixels), batch), indices

    def _mend(self, request: BatchRequest, rows: _Rows, leases: contextlib.ExitStack) -> _Rows:
        attempt, plan = 0, request.plan
        while rows.failures:
            if NO_ROW in rows.failures:
                raise rows.failures[NO_ROW].error(request.describe(NO_ROW))
            attempt, ticket, failed = attempt + 1, rows.ticket, sorted(rows.failures)
            for row in failed:
                self.skips.record(ticket.indices[row], rows.failures[row], attempt)
            if plan.order is None:
                kept = [row for row in range(len(ticket.indices)) if row not in rows.failures]
                ticket = _only(ticket, kept)
                if not self.job.whole or not kept:
                    pixels = None if rows.pixels is None else rows.pixels[kept]
                    return _Rows(ticket, pixels, [rows.values[row] for row in kept], {})
            else:
                for row in failed:
                    ticket.indices[row] = plan.substitute(ticket.seeds[row], attempt)
            redo = ticket if self.job.whole else _only(ticket, failed)
            repair = BatchRequest(self, plan, request.step, request.lap, attempt, redo)
            if self.workers:
                self._pool.want([repair, *self._pool.wanted])
            patch = leases.enter_context(self._load(repair))
            rows = patch if self.job.whole else _patched(rows, failed, patch)
        return rows

    @contextlib.contextmanager
    def _load(self, request: BatchRequest) -> Iterator[_Rows]:
        job = self.job
        if not self.workers:
            yield self._load_here(request.ticket())
            return
        with self._pool.collect(request) as (order, done, memory):
            ticket = pickle.loads(order.payload)
            shape = order.rows, *job.pixel_shape(ticket.epoch)
            pixels = np.frombuffer(memory, np.uint8).reshape(shape) if job.direct else None
            rows = _Rows(ticket, pixels, [None] * order.rows, {loss.row: Failure.of_loss(loss) for loss in done.losses})
            for start, result in done.results:
                outcome: Outcome = pickle.loads(result)
                if isinstance(parcel := outcome.values, transport.Parcel):
                    outcome.values = transport.unpack(parcel, memory[start * order.row_bytes :], bool(job.collate_fn))
                    count = order.rows if job.whole else len(outcome.values)
                    self._learn_size((parcel.needed + len(parcel.skeleton)) // count)
                self._absorb(rows, start, outcome)
            yield rows

    def _load_here(self, ticket: Ticket) -> _Rows:
        job, count = self.job, len(ticket.indices)
        pixels = np.empty((count, *job.pixel_shape(ticket.epoch)), np.uint8) if job.direct else None
        rows = _Rows(ticket, pixels, [None] * count, {})
        with preserved_globals() if job.user_code.present else contextlib.nullcontext():
            job.announce(ticket, range(count), (-1, 0))
            self._absorb(rows, 0, job.load(ticket, range(count), pixels, lambda _: None, (-1, 0)))
        return rows

    def _learn_size(self, row_bytes: int) -> None:
        if row_bytes >= (self._seen_row_bytes or 0):
            self._seen_row_bytes = -(-row_bytes * 9 // 8 // 64) * 64 + 64

    def _absorb(self, rows: _Rows, start: int, outcome: Outcome) -> None:
        rows.failures |= outcome.failures
        if NO_ROW in outcome.failures:
            return
        if self.job.collate_fn and not outcome.failures:
            rows.values = outcome.values
        else:
            rows.values[start : start + len(outcome.values)] = outcome.values
        self.meter.worked(outcome)
        for doubt in outcome.doubts.keys() - self._doubts:
            self._doubts.add(doubt)
            warnings.warn(printable(f"{self.job.samples.name(outcome.doubts[doubt])}: {doubt}"), stacklevel=1)


def _only(ticket: Ticket, rows: list[int]) -> Ticket:
    indices, seeds = ([values[row] for row in rows] for values in (ticket.indices, ticket.seeds))
    return ticket._replace(indices=indices, seeds=seeds, soon=[])


def _patched(rows: _Rows, places: list[int], patch: _Rows) -> _Rows:
    for place, value in zip(places, patch.values, strict=True):
        rows.values[place] = value
    if rows.pixels is not None and patch.pixels is not None:
        rows.pixels[places] = patch.pixels
    rows.failures = {row if row == NO_ROW else places[row]: failure for row, failure in patch.failures.items()}
    return rows
