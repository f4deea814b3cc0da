"""The iterable that users and Trainers hold."""

import contextlib
import sys
import time
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import SequentialSampler

from lit_loaders.errors import check_integer
from lit_loaders.loading.crew import Crew
from lit_loaders.loading.delivery import Delivery
from lit_loaders.loading.feed import BatchRequest, Feed
from lit_loaders.loading.job import BatchJob
from lit_loaders.loading.meter import Meter
from lit_loaders.loading.passes import Cursor, Passes
from lit_loaders.loading.skips import Skips
from lit_loaders.loading.state import STATE_VERSION, check_resumable, check_version
from lit_loaders.samplers.planner import Planner
from lit_loaders.seeding import derive, preserved_globals, seed_globals
from lit_loaders.sources.base import array_digest
from lit_loaders.transforms.recognise import Statistics

_PEEKS_BEFORE_WARNING = 3
_END = object()


@dataclass(frozen=True)
class Finish:
    """What is done to a batch once it is loaded."""

    statistics: Statistics | None
    pin: bool
    batch_transform: Callable[..., Any] | None = None


class Loader:
    """Batches of one split. It is not a DataLoader, because Lightning rebuilds those with its own sampler."""

    def __init__(
        self, crew: Crew, planner: Planner, job: BatchJob, finish: Finish, skips: Skips, meter: Meter, strict: bool
    ) -> None:
        self._arguments = crew, planner, job, finish, skips, meter, strict
        self._crew, self._planner, self._finish, self._strict = crew, planner, finish, strict
        self._feed = Feed(job, crew.pool, crew.terms.pool, skips, meter)
        self._passes = Passes(crew, planner, self._feed)
        self._delivery: Delivery | None = None
        self._position = {"epoch": 0, "step": 0, "steps": 0}
        self._resuming = False
        self._drawn: str | None = None
        self._accepted: dict[str, Any] | None = None
        self._peeks: tuple[object, int] = None, 0
        self._warned: set[str] = set()
        self.dataset = job.samples
        self.last_indices: list[int] = []
        self.batch_sampler: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Loader, self._arguments, (self._position, self._passes.next, self._passes.handed_out)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._position, self._passes.next, self._passes.handed_out = state

    def __repr__(self) -> str:
        return f"<{self._planner.split} loader: {len(self.dataset)} samples, batches of {self.batch_size}>"

    @property
    def batch_size(self) -> int:
        return self._planner.batch_size

    @property
    def num_workers(self) -> int:
        self._crew.place = self._crew.find_place()
        return self._crew.workers(self._planner.split)

    @property
    def sampler(self) -> "_SamplerView":
        return _SamplerView(self)

    def __len__(self) -> int:
        return self._planner.cut(self._crew.find_place().shard).steps

    def __iter__(self) -> Iterator[Any]:
        # Lightning makes iterators that it never reads, and sets the epoch after iter(). So nothing starts here.
        return _Iterator(self)

    def set_epoch(self, epoch: int) -> None:
        """Sets the next pass. A position that `load_state_dict` set within this epoch is kept."""
        check_integer("epoch", epoch, 0)
        if epoch != self._position["epoch"] or not self._resuming:
            self._position = {"epoch": int(epoch), "step": 0, "steps": 0}
            self._resuming = False
        self._passes.move_to(int(epoch), self._position["step"])

    def state_dict(self) -> dict[str, Any]:
        """Plain values, the same on every rank."""
        ordering, ranks = self._planner.ordering, self._crew.find_place().shard.world_size
        order = "source order" if ordering is None else ordering.describe()
        return self._position | {
            "version": STATE_VERSION,
            "seed": self._crew.agreed_seed(),
            "global_batch": int(self.batch_size * ranks),
            "samples": len(self.dataset),
            "drawn": self._drawn,
            "fingerprint": self.dataset.fingerprint,
            "order": f"{order} for {ranks} ranks" if ordering is not None and ordering.presharded else order,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        check_version(state)
        if not self._passes.training:
            return  # evaluation always starts at step 0
        if state != self._accepted:  # Lightning passes it here and to the DataModule
            check_resumable(state, self.state_dict(), self._strict)
            if self._crew.terms.seed not in (None, state["seed"]):
                message = f"The seed is {self._crew.terms.seed}, but the run resumes with the saved {state['seed']}."
                warnings.warn(message, stacklevel=2)
        self._accepted, self._crew.seed = dict(state), state["seed"]
        self._position = {name: state[name] for name in self._position}
        self._resuming = True
        epoch, step, steps = self._position.values()
        self._passes.move_to(*((epoch + 1, 0) if 0 < steps <= step else (epoch, step)))

    def close(self) -> None:
        """Releases this split. The pool ends when no split has a claim on it, and starts again on demand."""
        self._passes.open = self._passes.handed_out = False
        self._passes.forget_guesses()
        self._feed.job.reader.close()
        self._crew.rest()

    def hand_out(self) -> "Loader":
        """Marks the loader as one that will be used, so that its first batches are loaded ahead."""
        self._passes.handed_out = True
        return self

    def follow(self, earlier: "Loader") -> None:
        """Takes over from a loader with other settings, so that its epochs are not repeated."""
        if not self._passes.training:
            return
        self.set_epoch(earlier._passes.next.epoch)
        if earlier._accepted and earlier._crew.terms.seed == self._crew.terms.seed:
            self._crew.seed = earlier._crew.seed
            if earlier._resuming:
                self._accepted = earlier._accepted if self.batch_size == earlier.batch_size else None
                self.load_state_dict(earlier._accepted)

    def rest(self) -> None:
        """Drops what was loaded ahead, and keeps the workers."""
        self._passes.forget_guesses()
        self._crew.rest()

    def _begin(self, call_site: object) -> Cursor:
        crew = self._crew
        crew.settle_in()
        given = crew.host.itinerary(self)
        cursor = self._passes.begin(given)
        # A pass that a callback makes is no part of the run that a checkpoint saves.
        cursor.counts = given is not None or not crew.place.in_training
        if cursor.counts:
            self._check_order(cursor)
            self._resuming = False
        self._note_position(cursor)
        if self._delivery is None or self._delivery.device != crew.place.device:
            self._delivery = Delivery(
                crew.place.device, self._finish.statistics, self._finish.pin and crew.place.may_pin
            )
        if not crew.terms.persistent:
            weakref.finalize(cursor, _rest, weakref.ref(crew)).atexit = False
        if given is None and cursor.stop > 1:
            self._peeks = call_site, self._peeks[1] + 1 if call_site == self._peeks[0] else 1
        self._warn_of_traps(cursor)
        return cursor

    def _note_position(self, cursor: Cursor) -> None:
        if cursor.counts:
            self._position = {"epoch": cursor.itinerary.epoch, "step": cursor.step, "steps": cursor.stop}

    def _check_order(self, cursor: Cursor) -> None:
        """A user's Sampler may keep state of its own, which a checkpoint does not hold."""
        ordering, saved = self._planner.ordering, self._accepted or {}
        if ordering is None or not ordering.foreign or ordering.presharded:
            return
        self._drawn = array_digest(cursor.plan.order)
        if cursor.step and saved.get("epoch") == cursor.plan.epoch and saved.get("drawn") not in (None, self._drawn):
            warnings.warn(
                "Your Sampler gives another order than before the checkpoint, so the rest of this epoch repeats and "
                "misses samples. Let its order depend on set_epoch and the global generators alone.",
                stacklevel=1,
            )

    def _warn_of_traps(self, cursor: Cursor) -> None:
        split, size, ranks = self._planner.split, len(self.dataset), self._crew.place.shard.world_size
        messages = []
        if self._peeks[1] >= _PEEKS_BEFORE_WARNING:
            messages.append(
                "next(iter(loader)) in a loop starts a new pass each time, so it does not go through the data. "
                "Write `for batch in loader:`, or make `batches = iter(loader)` once and call `next(batches)`."
            )
        if not self._passes.training and size < ranks:
            messages.append(
                f"The {split} split has {size} sample(s) for {ranks} ranks, so every rank gets them all. "
                f"Means are exact; sums and predictions are repeated {ranks} times."
            )
        elif not self._passes.training and self.batch_size == 1 and size % ranks:
            messages.append(
                f"With batch_size=1, the {size} {split} samples give the {ranks} ranks unequal step counts. That rules "
                "out collectives within a step: on_step logging with sync_dist, all_gather, and FSDP. Use batch_size=2."
            )
        for message in set(messages) - self._warned:
            self._warned.add(message)
            warnings.warn(message, stacklevel=4)

    def _deliver(self, cursor: Cursor, asked: float) -> Any:
        while cursor.step < cursor.stop:
            self._passes.open = True
            staged, cursor.staged = cursor.staged, None
            request = self._passes.advance(cursor)
            self._peeks = (None, 0) if cursor.delivered else self._peeks
            try:
                ready, batch, indices = self._fetch(request, staged)
            finally:
                if cursor.step == cursor.stop and not self._crew.terms.persistent:
                    self._crew.rest()
            self._note_position(cursor)
            if not indices:
                continue  # every sample was skipped, and an empty batch would make means NaN
            batch = self._finished(batch, request)
            self.last_indices = indices
            if cursor.itinerary.on_batch:
                cursor.itinerary.on_batch(indices)
            self._stage_ahead(cursor)
            # The time since the last batch of any split, so that a validation run is not counted as a training step.
            previous = self._crew.delivered_at if cursor.delivered else None
            cursor.delivered, self._crew.delivered_at = True, time.perf_counter()
            self._feed.meter.delivered(len(indices), previous, asked, ready, self._crew.delivered_at)
            return batch
        return _END

    def _fetch(self, request: BatchRequest, staged: Any) -> tuple[float, Any, list[int]]:
        window = self._feed.window(self.batch_size, request.plan.epoch)
        self._crew.wish(self._passes, request if staged is None and self._feed.workers else None)
        if isinstance(staged, Exception):
            raise staged
        fetched = self._stage(request) if staged is None else (time.perf_counter(), staged[0], staged[1])
        if window != self._feed.window(self.batch_size, request.plan.epoch):
            self._crew.wish(self._passes)  # the first batch has shown how large batches are
        return fetched

    def _stage(self, request: BatchRequest) -> tuple[float, Any, list[int]]:
        assert self._delivery
        with self._feed.take(request) as (batch, indices):
            ready = time.perf_counter()
            return ready, batch if self._feed.job.collate_fn or not indices else self._delivery.stage(batch), indices

    def _stage_ahead(self, cursor: Cursor) -> None:
        """Starts the next batch's copy to the GPU, if that batch is loaded already."""
        if self._delivery and self._delivery.stages_ahead and cursor.step < cursor.stop:
            request = self._passes.request(cursor)
            if self._crew.pool.is_ready(request):
                try:
                    cursor.staged = self._stage(request)[1:]
                except Exception as error:  # it is raised when its batch is asked for
                    cursor.staged = error

    def _finished(self, staged: Any, request: BatchRequest) -> Any:
        assert self._delivery
        batch = (self._delivery.hand_over if self._feed.job.collate_fn else self._delivery.finish)(staged)
        if self._finish.batch_transform is None:
            return batch
        if not isinstance(batch, tuple | list):
            raise TypeError(f"batch_transform needs batches such as (images, labels), not a {type(batch).__name__}.")
        seed, device = derive(request.plan.batch_seed(request.step), "batch transform"), self._delivery.device
        with preserved_globals(), contextlib.ExitStack() as stack:
            seed_globals(seed)
            if device.type == "cuda":
                stack.enter_context(torch.random.fork_rng([device]))
                stack.enter_context(torch.cuda.device(device))
                torch.cuda.manual_seed(seed)
            return (*self._finish.batch_transform(*batch[:2]), *batch[2:])


def _rest(crew: "weakref.ref[Crew]") -> None:
    # The garbage collector may call this in the middle of a delivery, and then that pass still needs the pool.
    if (alive := crew()) and not alive.busy and not any(member.is_running() for member in alive.members):
        alive.rest()


class _Iterator:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._cursor: Cursor | None = None

    def __iter__(self) -> "_Iterator":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        loader, asked = self._loader, time.perf_counter()
        with loader._crew.occupied():
            if self._cursor is None:
                caller = sys._getframe(1)
                self._cursor = loader._begin((caller.f_code, caller.f_lineno))
            try:
                batch = loader._deliver(self._cursor, asked)
            except StopIteration as error:
                raise RuntimeError("User code raised StopIteration, which would end the epoch in silence.") from error
        if batch is _END:
            raise StopIteration
        return batch


class _SamplerView(SequentialSampler):
    """For loops that call `loader.sampler.set_epoch`. Lightning replaces other kinds under overfit_batches."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self.set_epoch = loader.set_epoch

    def __len__(self) -> int:
        return self._loader._planner.cut(self._loader._crew.find_place().shard).rows

    def __iter__(self) -> Iterator[int]:
        """This rank's samples in the next pass."""
        loader, crew = self._loader, self._loader._crew
        plan = loader._planner.plan(crew.agreed_seed(), crew.find_place().shard, loader._passes.next.epoch)
        return map(int, plan.indices(range(plan.cut.rows)))
