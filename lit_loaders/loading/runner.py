"""The state behind one Loader: its data, its position, and the passes that are running or expected."""

import itertools
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sized
from dataclasses import replace
from typing import Any, Protocol

from lit_loaders._base.notices import Notice
from lit_loaders.labels.multi_hot import array_digest
from lit_loaders.loading import agreement, prefetch
from lit_loaders.loading.config import LoaderConfig
from lit_loaders.loading.device import DeviceTransfer
from lit_loaders.loading.environment import Placement, StepRange, is_distributed
from lit_loaders.loading.fetcher import Pass
from lit_loaders.loading.group import LoaderGroup
from lit_loaders.loading.spec import LoaderSpec
from lit_loaders.loading.state import STATE_VERSION, LoaderState, check_resumable
from lit_loaders.pool import cores
from lit_loaders.samplers.plan import EpochPlan

# An iterator that has made none of a loader's latest steps counts as abandoned, and is not prefetched for.
_RECENT_STEPS = 32


class Owner(Protocol):
    """The maker of a loader's specs, which calls the user's hooks. The Engine implements this."""

    def invalidate(self, *splits: str) -> None:
        """Has the hooks called again before these splits are next used."""

    def loaders(self, split: str) -> object:
        """Brings the specs of the split's loaders up to date. A runner calls it for that effect alone."""

    def use_fingerprint(self, fingerprint: str) -> None:
        """Brings all specs up to date, if the training samples of a checkpoint affect them."""


class RunningPass(Protocol):
    """An iterator over a loader. LoaderIterator implements this."""

    def remaining(self) -> tuple[Pass, range]:
        """The pass, and its steps that have yet to be loaded."""


def worker_count(config: LoaderConfig, split: str, local_ranks: int) -> int:
    """The number of workers for a split, with "auto" resolved."""
    count = config.num_workers[split]
    if count is None:
        return cores.auto_workers(cores.core_share(local_ranks).cores)
    return count


class LoaderRunner:
    """The internals of one Loader. It starts passes, and tells the group which batches to prefetch.

    A pass is one run of an iterator through an epoch, or through part of one.

    Attributes:
        group: The loaders that share the worker pool.
        spec: The definition of the batches. The owner may replace it between passes.
        state: The seed and the position.
        split: The name of the split.
        training: True for a training loader, whose epochs differ and whose position is saved.
        last_indices: The samples of the latest batch.
        last_placement: The rank and the device of the latest pass.
        index_recorder: During prediction, the object from which Lightning reads each batch's indices.
        abandoned_passes: The number of consecutive passes that have not got beyond their first batch.
    """

    def __init__(self, group: LoaderGroup, spec: LoaderSpec, state: LoaderState, owner: Owner | None = None) -> None:
        self.group = group
        self.spec = spec
        self.state = state
        self.split = spec.planner.split
        self.training = spec.planner.ordering is not None  # evaluation keeps the source's order
        self.last_indices: list[int] = []
        self.last_placement = self.placement()
        self.index_recorder: Any = None
        self.abandoned_passes = 0
        # The owner holds this runner, and a cycle would keep the workers alive until a garbage collection.
        self._weak_owner = None if owner is None else weakref.ref(owner)
        # A loader is open but unused until its first step, then in use until `close`, then closed until `update`.
        self._is_closed = False
        self._is_in_use = False
        self._recent_iterators: deque[weakref.ref[RunningPass]] = deque(maxlen=_RECENT_STEPS)
        # The steps of the pass that will probably come next, which are prefetched.
        self._expected: StepRange | None = None
        self._next_pass_id = 0
        self._workers = 0
        self._compared_fingerprint: str | None = None
        self._transfer: DeviceTransfer | None = None
        group.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return LoaderRunner, (self.group, self.spec, self.state)

    def update(self, spec: LoaderSpec) -> None:
        """Takes a new spec. If it loads the same batches as the old one, the workers and prefetched batches stay."""
        if spec.fetcher.job.loads_like(self.spec.fetcher.job):
            spec = replace(spec, fetcher=self.spec.fetcher)
        if spec.planner.plans_like(self.spec.planner):
            spec = replace(spec, planner=self.spec.planner)
        if spec.output != self.spec.output:
            self._transfer = None
        self.spec = spec
        self._is_closed = False

    def open(self) -> LoaderSpec:
        """The spec. After `close`, or if the data's length changed before its first use, the owner renews it."""
        is_stale = self._is_closed or (not self._is_in_use and self.spec.fetcher.job.samples.has_new_length)
        owner = self._owner()
        if is_stale and owner is not None and not self.group.environment.is_ending_run():
            owner.loaders(self.split)
        return self.spec

    def detach(self) -> None:
        """Keeps the present spec for good. The owner calls this when its settings change."""
        self._weak_owner = None
        self._drop_passes()

    def close(self) -> None:
        """Drops this loader's passes, and ends the workers unless another loader needs them."""
        with self.group.lock:
            self._drop_passes()
            owner = self._owner()
            if owner is not None:
                owner.invalidate(self.split)
            has_stopped = self.group.stop_if_unused()
            if not has_stopped and self.group.pool.is_running:
                self.group.request(self)

    def placement(self) -> Placement:
        """The environment's rank and device, unless the config gives others."""
        placement = self.group.environment.placement()
        config = self.spec.config
        return replace(placement, shard=config.shard or placement.shard, device=config.device or placement.device)

    def plan(self, epoch: int, placement: Placement, starting: bool = False) -> EpochPlan:
        return self.spec.planner.plan(self._seed(placement), placement.shard, epoch, starting)

    def set_epoch(self, epoch: int) -> None:
        self._overrule_samplers_epoch()
        self.state.set_epoch(epoch)
        if self._expected and not self._expected.from_trainer:
            self._expected = self._steps_from_own_position()

    def state_dict(self) -> dict[str, Any]:
        planner = self.spec.planner
        samples = self.spec.fetcher.job.samples
        placement = self.placement()
        ranks = placement.shard.world_size
        order = "source order"
        if planner.ordering is not None:
            order = planner.ordering.describe()
            if planner.ordering.presharded:
                order += f" for {ranks} ranks"
        return {
            "epoch": self.state.epoch,
            "step": self.state.step,
            "steps": self.state.steps,
            "drawn": self.state.order_hash,  # the key is part of the stored format
            "version": STATE_VERSION,
            "seed": self._seed(placement),
            "global_batch": planner.batch_size * ranks,
            "samples": len(samples),
            "fingerprint": samples.fingerprint,
            "order": order,
        }

    def restore(self, saved: Mapping[str, Any], strict: bool = True) -> None:
        """Moves to a saved position. With `strict`, and `strict_resume` in the config, changed data is an error."""
        config = self.open().config
        owner = self._owner()
        if owner is not None:
            owner.use_fingerprint(saved["fingerprint"])
        if saved != self.state.saved:  # Lightning passes it both to the loader and to the DataModule
            check_resumable(saved, self.state_dict(), strict and config.strict_resume)
            if config.seed not in (None, saved["seed"]):
                text = f"The seed is {config.seed}, but the run resumes with the saved {saved['seed']}."
                self.group.notifier.show(Notice.warning("seed-from-checkpoint", text))
        self._overrule_samplers_epoch()
        self.state.restore(saved)
        if self._expected:
            self._expected = self._steps_from_own_position()

    def start_pass(self, loader: Sized) -> tuple[Pass, StepRange]:
        """Plans a pass: the one that a Trainer asks for, or else the one after the last."""
        self._follow_changed_dataset()
        self._update_placement()
        steps = self.group.environment.start_pass(loader)
        if steps is None:
            self._follow_samplers_epoch()
            steps = self._steps_from_own_position()
        self.group.start_pass(in_trainer=steps.from_trainer or self.last_placement.in_fit)
        if steps.from_trainer or not self.last_placement.in_fit:  # a callback's pass may be one rank's alone
            self._compare_with_other_ranks()
        plan = self.plan(steps.epoch, self.last_placement, starting=True)
        new_pass = self._make_pass(plan, self._next_pass_id)
        self.group.latest_shard = plan.layout.shard

        ordering = self.spec.planner.ordering
        # A user's Sampler may draw another order after a resume, so a checkpoint holds a hash to compare. A Sampler
        # that shards by itself has an order for each rank, which one checkpoint cannot hold.
        must_verify_order = ordering is not None and ordering.is_user_defined and not ordering.presharded
        if steps.updates_resume_state and must_verify_order:
            self.state.record_order(steps.epoch, steps.start, array_digest(plan.order))
        if not steps.from_trainer and plan.layout.steps > 1:
            self.abandoned_passes += 1  # until its second batch
        self.index_recorder = steps.index_recorder
        self._next_pass_id += 1
        self._expect_pass_after(steps)
        return new_pass, steps

    def start_step(self, iterator: RunningPass) -> bool:
        """Records that an iterator is in use. Returns whether this is the loader's first step since it was opened."""
        is_first_step = not self._is_in_use
        self._is_in_use = True
        self._recent_iterators.appendleft(weakref.ref(iterator))
        return is_first_step

    def record_batch(self, indices: list[int], steps: StepRange, is_first_of_pass: bool) -> None:
        self.last_indices = indices
        if not is_first_of_pass:
            self.abandoned_passes = 0
        if steps.index_recorder is not None:
            steps.index_recorder.seen_batch_indices.append(indices)

    def transfer(self) -> DeviceTransfer:
        """The DeviceTransfer to the present device. It is kept between passes, with its stream and its buffers."""
        placement = self.last_placement
        if self._transfer is None or self._transfer.device != placement.device:
            pin = self.spec.config.pin_memory
            self._transfer = DeviceTransfer(placement.device, self.spec.output, pin, placement.may_use_cuda)
        return self._transfer

    def pending_steps(self, training_steps: StepRange | None) -> prefetch.PendingSteps[Pass]:
        """The steps that this loader may prefetch. `training_steps` is another loader's running training pass."""
        if training_steps is not None:
            self._expect_validation_after(training_steps)
        running = self._running_passes()
        job = self.spec.fetcher.job
        if running:
            latest_pass, _ = running[0]
            pixel_shape = latest_pass.pixel_shape
        elif self._expected:
            pixel_shape = job.pixel_shape(self._expected.epoch)
        else:
            return prefetch.PendingSteps([], [], 0)
        batch_size = self.spec.planner.batch_size
        row_bytes = self.spec.fetcher.collector.row_bytes(pixel_shape)
        batch_bytes = None if row_bytes is None else row_bytes * batch_size
        most_tasks = 1 if job.is_one_task else batch_size
        passes = max(1, len(running))
        remote_batch_size = batch_size if job.is_remote else 0
        window = prefetch.window(
            self.spec.config.pool, self._workers, most_tasks, batch_bytes, passes, remote_batch_size
        )
        if running and job.is_remote and not self.spec.fetcher.stats.batches:
            window = 0  # the very first batch gets all of the bandwidth
        return prefetch.PendingSteps(running, self._expected_passes(), window)

    def needs_workers(self) -> bool:
        return self._is_in_use and (self.spec.config.persistent_workers or bool(self._running_passes()))

    def _owner(self) -> Owner | None:
        return None if self._weak_owner is None else self._weak_owner()

    def _seed(self, placement: Placement) -> int:
        return self.state.seed.get(among_ranks=self._shares_data(placement))

    def _shares_data(self, placement: Placement) -> bool:
        """Whether this loader has one share of data that all ranks of the process group have."""
        return self.spec.config.shard is None and placement.shard.world_size > 1 and is_distributed()

    def _compare_with_other_ranks(self) -> None:
        """Raises if the ranks divide the samples among them, and do not all have the same."""
        ordering = self.spec.planner.ordering
        user_deals_samples = ordering is not None and ordering.is_user_defined and ordering.presharded
        if user_deals_samples or not self._shares_data(self.last_placement):
            return
        samples = self.spec.fetcher.job.samples
        if samples.fingerprint != self._compared_fingerprint:
            agreement.compare_with_other_ranks(self.split, samples, self.spec.classes)
            self._compared_fingerprint = samples.fingerprint

    def _follow_changed_dataset(self) -> None:
        """Renews the spec if the Dataset has changed, since a DataLoader would see that change.

        A new length is left for the next reload, because a Trainer has already cached `len(loader)`.
        """
        samples = self.open().fetcher.job.samples
        owner = self._owner()
        if owner is not None and samples.is_changed and not samples.has_new_length:
            owner.loaders(self.split)

    def _follow_samplers_epoch(self) -> None:
        ordering = self.spec.planner.ordering
        epoch = None if ordering is None else ordering.epoch_set_by_user()
        if epoch is not None:
            self.state.set_epoch(epoch)

    def _overrule_samplers_epoch(self) -> None:
        if self.spec.planner.ordering is not None:
            self.spec.planner.ordering.forget_users_epoch()

    def _update_placement(self) -> None:
        self.last_placement = self.placement()
        self._workers = worker_count(self.spec.config, self.split, self.last_placement.local_ranks)

    def _steps_from_own_position(self) -> StepRange:
        """The steps of the next pass, where no Trainer chooses them."""
        start = self.state.next_start
        epoch_increment = 1 if self.training else None
        # A pass that a callback makes is no part of the run that a checkpoint saves.
        updates_resume_state = not self.last_placement.in_fit
        return StepRange(
            start.epoch, start.step, epoch_increment=epoch_increment, updates_resume_state=updates_resume_state
        )

    def _expect_pass_after(self, steps: StepRange) -> None:
        next_epoch = steps.epoch + 1 if self.training else steps.epoch
        self.state.start_next_at(next_epoch, 0)
        if not self.spec.config.persistent_workers:
            self._expected = None
        elif steps.from_trainer:
            self._expected = steps.following()
        else:
            self._expected = self._steps_from_own_position()

    def _expect_validation_after(self, training_steps: StepRange) -> None:
        """Lets a validation loader load its first batches while training is still running."""
        if self.split != "valid" or not self.spec.config.persistent_workers or self._expected or self._is_closed:
            return
        if training_steps.next_validation:
            self._expected = training_steps.next_validation()
        else:
            self._expected = self._steps_from_own_position()
        if self._expected:
            self._update_placement()

    def _make_pass(self, plan: EpochPlan, pass_id: int) -> Pass:
        fetcher = self.spec.fetcher
        return Pass(fetcher, plan, pass_id, self._workers, fetcher.job.pixel_shape(plan.epoch))

    def _running_passes(self) -> list[tuple[Pass, range]]:
        """The remaining steps of each iterator that was used lately, the latest first."""
        iterators = dict.fromkeys(reference() for reference in self._recent_iterators)
        running = []
        for iterator in iterators:
            if iterator is None:
                continue
            running_pass, steps = iterator.remaining()
            if steps:
                running.append((running_pass, steps))
        return running

    def _expected_passes(self) -> Iterator[tuple[Pass, range]]:
        steps = self._expected
        pass_ids = itertools.count(self._next_pass_id)
        while steps:
            plan = self.plan(steps.epoch, self.last_placement)
            yield self._make_pass(plan, next(pass_ids)), range(plan.layout.steps)[steps.start : steps.stop]
            steps = steps.following()

    def _drop_passes(self) -> None:
        self._is_closed = True
        self._is_in_use = False
        self._expected = None
        self._recent_iterators.clear()
        self._transfer = None  # with its spare buffers
        self.spec.fetcher.close()
