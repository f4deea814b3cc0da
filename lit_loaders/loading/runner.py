"""The state behind one Loader: what it loads, where it is, and which of its passes are running or expected."""

import itertools
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from typing import Any, Protocol

from lit_loaders._base.notices import Notice
from lit_loaders.labels.multi_hot import array_digest
from lit_loaders.loading import prefetch
from lit_loaders.loading.config import LoaderConfig
from lit_loaders.loading.device import DeviceTransfer, PixelFormat
from lit_loaders.loading.environment import Placement, StepRange, is_distributed
from lit_loaders.loading.expectation import Expectation
from lit_loaders.loading.fetcher import Fetcher, Pass
from lit_loaders.loading.group import LoaderGroup
from lit_loaders.loading.state import STATE_VERSION, LoaderState, check_resumable
from lit_loaders.pool import cores
from lit_loaders.samplers.plan import EpochPlan
from lit_loaders.samplers.planner import Planner
from lit_loaders.sources.extras import Extras

# An iterator that has made none of a loader's latest steps is taken to be abandoned, and gets no look-ahead.
_RECENT_STEPS = 32


@dataclass(frozen=True)
class LoaderSpec:
    """What a loader loads: its settings, the order of its samples, their job, and what is done to each batch."""

    config: LoaderConfig
    planner: Planner
    fetcher: Fetcher
    pixel_format: PixelFormat
    batch_transform: Callable[..., Any] | None
    extras: Extras | None = None
    expectation: Expectation | None = None


class Owner(Protocol):
    """The maker of a loader's specs, which asks the user's hooks."""

    def invalidate(self, *splits: str) -> None:
        """Has the hooks asked again before these splits are next used."""

    def loaders(self, split: str) -> object:
        """Brings the specs of the split's loaders up to date."""

    def use_fingerprint(self, fingerprint: str) -> None:
        """Does the same, if the training samples of a checkpoint make a difference to them."""


class RunningPass(Protocol):
    """An iterator, as its runner sees it."""

    def remaining(self) -> tuple[Pass, range]:
        """The pass, and its steps that have yet to be loaded."""


def worker_count(config: LoaderConfig, split: str, local_ranks: int) -> int:
    count = config.num_workers[split]
    return cores.auto_workers(cores.core_share(local_ranks).cores) if count is None else count


class LoaderRunner:
    """The tracker of one loader's spec, and of its running and expected passes. Loader is its public face."""

    def __init__(self, group: LoaderGroup, spec: LoaderSpec, state: LoaderState, owner: Owner | None = None) -> None:
        self.group, self.spec, self.state = group, spec, state
        self.split, self.training = spec.planner.split, spec.planner.ordering is not None
        self.last_indices: list[int] = []
        self.index_recorder: Any = None
        # The passes in a row that one line of code has started, and left after one batch.
        self.abandoned_passes, self._call_site = 0, object()
        # The owner holds this runner, and a cycle would keep the workers alive until a garbage collection.
        self._owner = None if owner is None else weakref.ref(owner)
        self._closed = self._in_use = False
        self._recent: deque[weakref.ref[RunningPass]] = deque(maxlen=_RECENT_STEPS)
        self._expected: StepRange | None = None
        self._next_id = self._workers = 0
        self.last_placement = self.placement()
        self._transfer: DeviceTransfer | None = None
        group.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return LoaderRunner, (self.group, self.spec, self.state)

    def update(self, spec: LoaderSpec) -> None:
        """Takes a new spec. Where it loads the same as the old one, workers and look-ahead are kept."""
        if spec.fetcher.job.loads_like(self.spec.fetcher.job):
            spec = replace(spec, fetcher=self.spec.fetcher)
        if spec.planner.plans_like(self.spec.planner):
            spec = replace(spec, planner=self.spec.planner)
        if spec.pixel_format != self.spec.pixel_format:
            self._transfer = None
        self.spec, self._closed = spec, False

    def open(self) -> LoaderSpec:
        """The spec. After `close`, or if the data was resized before its first use, the owner renews it first."""
        stale = self._closed or (not self._in_use and self.spec.fetcher.job.samples.is_resized)
        if stale and self._owner and (owner := self._owner()) and not self.group.environment.is_ending_run():
            owner.loaders(self.split)
        return self.spec

    def detach(self) -> None:
        """Keeps the present spec for good, once the owner has other settings."""
        self._owner = None
        self._drop_passes()

    def close(self) -> None:
        with self.group.lock:
            self._drop_passes()
            if self._owner and (owner := self._owner()):
                owner.invalidate(self.split)
            if not self.group.stop_if_unused() and self.group.pool.is_running:
                self.group.request(self)

    def placement(self) -> Placement:
        found, config = self.group.environment.placement(), self.spec.config
        return replace(found, shard=config.shard or found.shard, device=config.device or found.device)

    def plan(self, epoch: int, placement: Placement, starting: bool = False) -> EpochPlan:
        return self.spec.planner.plan(self._seed(placement), placement.shard, epoch, starting)

    def set_epoch(self, epoch: int) -> None:
        self.state.set_epoch(epoch)
        if self._expected and not self._expected.from_trainer:
            self._expected = self._own_range()

    def state_dict(self) -> dict[str, Any]:
        planner, samples, placement = self.spec.planner, self.spec.fetcher.job.samples, self.placement()
        ordering, ranks, state = planner.ordering, placement.shard.world_size, self.state
        order = "source order" if ordering is None else ordering.describe()
        return {"epoch": state.epoch, "step": state.step, "steps": state.steps, "drawn": state.order_hash} | {
            "version": STATE_VERSION,
            "seed": self._seed(placement),
            "global_batch": planner.batch_size * ranks,
            "samples": len(samples),
            "fingerprint": samples.fingerprint,
            "order": f"{order} for {ranks} ranks" if ordering is not None and ordering.presharded else order,
        }

    def restore(self, saved: Mapping[str, Any], strict: bool = True) -> None:
        config = self.open().config
        if self._owner and (owner := self._owner()):
            owner.use_fingerprint(saved["fingerprint"])
        if saved != self.state.saved:  # Lightning passes it both to the loader and to the DataModule
            check_resumable(saved, self.state_dict(), strict and config.strict_resume)
            if config.seed not in (None, saved["seed"]):
                self.group.notifier.show(
                    Notice.warning(
                        "seed-from-checkpoint",
                        f"The seed is {config.seed}, but the run resumes with the saved {saved['seed']}.",
                    )
                )
        self.state.restore(saved)
        self._expected = self._expected and self._own_range()

    def start_pass(self, loader: Sized, call_site: object) -> tuple[Pass, StepRange, Placement]:
        """Plans the next pass, which is the one that a Trainer asks for or else the one after the last."""
        samples = self.open().fetcher.job.samples
        # A DataLoader would see a change to its Dataset. Only a new length cannot be followed within a Trainer's call.
        if samples.is_changed and not samples.is_resized and self._owner and (owner := self._owner()):
            owner.loaders(self.split)
        self._locate()
        steps = self.group.environment.start_pass(loader) or self._own_range()
        self.group.start_pass(steps.from_trainer or self.last_placement.in_fit)
        current = self._pass(self.plan(steps.epoch, self.last_placement, starting=True), self._next_id)
        ordering = self.spec.planner.ordering
        if steps.is_saved and ordering is not None and ordering.is_users and not ordering.presharded:
            self.state.record_order(steps.epoch, steps.start, array_digest(current.plan.order))
        if not steps.from_trainer and current.plan.layout.steps > 1:
            self.abandoned_passes = self.abandoned_passes + 1 if call_site == self._call_site else 1
            self._call_site = call_site
        self.index_recorder = steps.index_recorder
        self._next_id += 1
        self.state.start_next_at(steps.epoch + self.training, 0)
        following = steps.following() if steps.from_trainer else self._own_range()
        self._expected = following if self.spec.config.persistent_workers else None
        return current, steps, self.last_placement

    def start_step(self, running: RunningPass) -> bool:
        """Notes that a pass is in use. Returns whether this is the loader's first step since it was opened."""
        first, self._in_use = not self._in_use, True
        self._recent.appendleft(weakref.ref(running))
        return first

    def record_batch(self, indices: list[int], steps: StepRange, went_on: bool) -> None:
        self.last_indices, self.abandoned_passes = indices, 0 if went_on else self.abandoned_passes
        if steps.index_recorder is not None:
            steps.index_recorder.seen_batch_indices.append(indices)

    def transfer(self) -> DeviceTransfer:
        if self._transfer is None or self._transfer.device != self.last_placement.device:
            spec, placement = self.spec, self.last_placement
            self._transfer = DeviceTransfer(
                placement.device, spec.pixel_format, spec.config.pin_memory, placement.may_use_cuda
            )
        return self._transfer

    def position(self, training: StepRange | None) -> prefetch.PendingSteps[Pass]:
        """Where this loader is. A validation loader expects a pass of its own after the given `training` pass."""
        config, fetcher, batch_size = self.spec.config, self.spec.fetcher, self.spec.planner.batch_size
        if training and self.split == "valid" and config.persistent_workers and not (self._expected or self._closed):
            self._expected = training.next_validation() if training.next_validation else self._own_range()
            if self._expected:
                self._locate()
        running = self._running()
        if not running and not self._expected:
            return prefetch.PendingSteps([], [], 0)
        epoch = self._expected.epoch if self._expected else 0
        row_bytes = fetcher.row_bytes(running[0][0].pixel_shape if running else fetcher.job.pixel_shape(epoch))
        sizes = (1 if fetcher.job.whole else batch_size), row_bytes and row_bytes * batch_size, len(running) or 1
        return prefetch.PendingSteps(running, self._upcoming(), prefetch.window(config.pool, self._workers, *sizes))

    def needs_workers(self) -> bool:
        return self._in_use and (self.spec.config.persistent_workers or bool(self._running()))

    def _seed(self, placement: Placement) -> int:
        shared = self.spec.config.shard is None and placement.shard.world_size > 1
        return self.state.seed.get(among_ranks=shared and is_distributed())

    def _locate(self) -> None:
        self.last_placement = self.placement()
        self._workers = worker_count(self.spec.config, self.split, self.last_placement.local_ranks)

    def _own_range(self) -> StepRange:
        # A pass that a callback makes is no part of the run that a checkpoint saves.
        stride, is_saved = 1 if self.training else None, not self.last_placement.in_fit
        return StepRange(*self.state.next_start, stride=stride, is_saved=is_saved)

    def _pass(self, plan: EpochPlan, pass_id: int) -> Pass:
        return Pass(self.spec.fetcher, plan, pass_id, self._workers, self.spec.fetcher.job.pixel_shape(plan.epoch))

    def _running(self) -> list[tuple[Pass, range]]:
        iterators = dict.fromkeys(reference() for reference in self._recent)
        return [found for iterator in iterators if iterator is not None and (found := iterator.remaining())[1]]

    def _upcoming(self) -> Iterator[tuple[Pass, range]]:
        steps, ids = self._expected, itertools.count(self._next_id)
        while steps:
            plan = self.plan(steps.epoch, self.last_placement)
            yield self._pass(plan, next(ids)), range(plan.layout.steps)[steps.start : steps.stop]
            steps = steps.following()

    def _drop_passes(self) -> None:
        self._closed, self._in_use, self._expected = True, False, None
        self._recent.clear()
        self.spec.fetcher.job.close()
