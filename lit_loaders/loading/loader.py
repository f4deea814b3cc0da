"""The iterable that users and Trainers hold."""

import sys
import time
import warnings
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import SequentialSampler

from lit_loaders.errors import check_integer
from lit_loaders.loading.conveyor import Conveyor, Finish
from lit_loaders.loading.crew import Crew
from lit_loaders.loading.feed import Feed
from lit_loaders.loading.job import BatchJob
from lit_loaders.loading.meter import Meter
from lit_loaders.loading.passes import Cursor, Passes
from lit_loaders.loading.skips import Skips
from lit_loaders.loading.state import STATE_VERSION, check_resumable, check_version
from lit_loaders.loading.traps import Traps
from lit_loaders.samplers.planner import Planner
from lit_loaders.sources.base import array_digest

_END = object()


class Loader:
    """Batches of one split. It is not a DataLoader, because Lightning rebuilds those with its own sampler."""

    def __init__(
        self, crew: Crew, planner: Planner, job: BatchJob, finish: Finish, skips: Skips, meter: Meter, strict: bool
    ) -> None:
        self._arguments = crew, planner, job, finish, skips, meter, strict
        self._crew, self._planner, self._finish, self._strict = crew, planner, finish, strict
        self._feed = Feed(job, crew.pool, crew.terms.pool, skips, meter)
        self._passes = Passes(crew, planner, self._feed)
        self._conveyor: Conveyor | None = None
        self._position = {"epoch": 0, "step": 0, "steps": 0}
        self._resuming = False
        self._drawn: str | None = None
        self._accepted: dict[str, Any] | None = None
        self._traps = Traps(planner)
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
        if self._conveyor is None or self._conveyor.device != crew.place.device:
            self._conveyor = Conveyor(self._passes, self._finish)
        if not crew.terms.persistent:
            weakref.finalize(cursor, _rest, weakref.ref(crew)).atexit = False
        if given is None and cursor.stop > 1:
            self._traps.pass_started_at(call_site)
        if not self._passes.training:
            self._traps.check_evaluation(crew.place.shard.world_size)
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

    def _deliver(self, cursor: Cursor, asked: float) -> Any:
        assert self._conveyor
        while cursor.step < cursor.stop:
            if cursor.delivered:
                self._traps.pass_went_on()
            batch, indices = self._conveyor.step(cursor, asked)
            self._note_position(cursor)
            if indices:  # an empty batch would make means NaN
                self.last_indices = indices
                if cursor.itinerary.on_batch:
                    cursor.itinerary.on_batch(indices)
                return batch
        return _END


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
