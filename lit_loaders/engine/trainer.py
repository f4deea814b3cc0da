"""Finds the Trainer or Fabric that is calling a loader, on the stack, and reads its internals. It imports neither.

The tests in tests/datamodules and tests/dataloader pin each assumption.
"""

import dataclasses
import functools
import importlib
import math
import sys
import types
import weakref
from collections.abc import Iterator, Sized
from typing import Any, NamedTuple

import torch

from lit_loaders._base.options import Shard
from lit_loaders.engine.trainer_state import is_fitting, is_running
from lit_loaders.loading.environment import Environment, Placement, StepRange

_PACKAGES = ("lightning.pytorch.", "pytorch_lightning.")
_FABRIC_WRAPPERS = ("lightning.fabric.wrappers", "lightning_fabric.wrappers")
# Lightning promises these hooks a batch that is still on the CPU.
_HOOKS_BEFORE_TRANSFER = ("on_before_batch_transfer", "transfer_batch_to_device")


# The stack


def frames() -> Iterator[types.FrameType]:
    """The frames on the stack, innermost first."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _lightning_frames() -> Iterator[tuple[str, types.FrameType]]:
    """The module's name and the frame of each call within Lightning that is on the stack, innermost first."""
    for frame in frames():
        module = frame.f_globals.get("__name__")
        if isinstance(module, str) and module.startswith(_PACKAGES):
            yield module, frame


def is_within(function_name: str) -> bool:
    """Whether a function of Lightning's with this name is on the stack."""
    return any(frame.f_code.co_name == function_name for _, frame in _lightning_frames())


class _Caller(NamedTuple):
    """The objects of Lightning's that are calling a loader.

    Attributes:
        loop: The innermost loop on the stack, or None outside a Trainer.
        fetcher: The data fetcher through which that loop is asking. It is None if a callback or a hook is asking.
    """

    loop: Any = None
    fetcher: Any = None


def _find_caller() -> _Caller:
    fetcher = None
    for module, frame in _lightning_frames():
        if ".loops." not in module:
            continue
        owner = frame.f_locals.get("self")
        if module.endswith(".fetchers"):
            if fetcher is None and hasattr(owner, "_combined_loader"):
                fetcher = owner
        elif module.endswith("_loop") and hasattr(owner, "trainer") and hasattr(owner, "restarting"):
            return _Caller(owner, fetcher)
    return _Caller()


# Loaders under a Trainer


class TrainerEnvironment(Environment):
    """The Environment of a loader under a Trainer, which gives the loader its rank, its device and its position.

    The Trainer is looked for on the stack first. That finds one that was given a loader without its DataModule, and
    distinguishes Lightning's own passes from those that a callback makes.
    """

    def __init__(self, datamodule: Any = None) -> None:
        self._datamodule = None if datamodule is None else weakref.ref(datamodule)
        self._patched_strategies: weakref.WeakSet[Any] = weakref.WeakSet()

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainerEnvironment, ()

    def placement(self) -> Placement:
        trainer = self._running_trainer(_find_caller().loop)
        if trainer is None:
            return super().placement()
        return Placement(
            _shard_of(trainer),
            trainer.num_devices,
            _batch_device(trainer),
            may_use_cuda=trainer.strategy.root_device.type == "cuda",
            in_fit=is_fitting(trainer),
        )

    def start_pass(self, loader: Sized) -> StepRange | None:
        trainer = self._running_trainer(_find_caller().loop)
        if trainer and self.placement().shard.world_size > 1:
            self._patch_reduce(trainer.strategy)
        return start_trainer_pass(loader)

    def on_error(self) -> None:
        """Turns off saving on exceptions. Only this rank has the error, so it would wait for the others for ever."""
        loop, fetcher = _find_caller()
        if fetcher and loop.trainer.world_size > 1:
            for callback in loop.trainer.checkpoint_callbacks:
                callback.save_on_exception = False

    def is_ending_run(self) -> bool:
        return is_within("_teardown")

    def end_run(self) -> bool:
        while self._patched_strategies:
            strategy = self._patched_strategies.pop()
            vars(strategy).pop("reduce", None)
        return self._running_trainer(loop=None) is not None

    def _running_trainer(self, loop: Any) -> Any:
        """The Trainer of a loop, or without a loop the DataModule's. It is None unless that Trainer is running."""
        if loop:
            trainer = loop.trainer
        else:
            datamodule = self._datamodule() if self._datamodule else None
            trainer = getattr(datamodule, "trainer", None)
        if not is_running(trainer):
            return None
        return trainer

    def _patch_reduce(self, strategy: Any) -> None:
        is_patched = "reduce" in vars(strategy)
        if not is_patched:
            strategy.reduce = types.MethodType(_reduce_in_floats, strategy)
            self._patched_strategies.add(strategy)


def start_trainer_pass(loader: Sized) -> StepRange | None:
    """The steps that a Trainer wants from a loader. None if no Trainer is asking, or the loader has no length."""
    loop, fetcher = _find_caller()
    position = _position_in(fetcher, loader)
    if position is None:
        return None
    try:
        stop = len(loader)
    except (TypeError, NotImplementedError):
        return None
    limits = fetcher._combined_loader.limits
    if limits:
        stop = int(min(stop, limits[position]))

    trainer = loop.trainer
    if loop is trainer.fit_loop.epoch_loop:
        return _training_range(trainer, fetcher, stop) if stop else None
    if position == 0 and fetcher._combined_loader._mode == "sequential":
        # Resumed within validation, Lightning starts at batch 0 but counts on from the saved batch.
        fetcher.fetched = 0
    recorder = _index_recorder(loop) if loop is trainer.predict_loop else None
    is_trial = bool(trainer.sanity_checking or trainer.fast_dev_run or trainer.overfit_batches)
    return StepRange(trainer.current_epoch, 0, stop, from_trainer=True, is_trial=is_trial, index_recorder=recorder)


@dataclasses.dataclass
class TrainingSlot:
    """The facts about one of a Trainer's training loaders that outlast a reload, which makes a new loader.

    Attributes:
        seed: The seed that its first loader drew.
        missed_state: A loader's state from the checkpoint, if Lightning has not passed it on. Take it only once.
        checkpoint_states: The list in which that was found.
    """

    seed: int | None = None
    missed_state: Any = None
    checkpoint_states: object = None


_SLOTS: weakref.WeakKeyDictionary[Any, dict[int | None, TrainingSlot]] = weakref.WeakKeyDictionary()


def training_slot(loader: Sized) -> TrainingSlot:
    """The slot of a loader from which a Trainer is fetching a training batch."""
    loop, fetcher = _find_caller()
    slot = _slot_at(loop.trainer, _position_in(fetcher, loader))
    # Lightning keeps these to itself after an epoch's end, and if the loaders were made before it read the checkpoint.
    states = loop.trainer.fit_loop._combined_loader_states_to_load
    stateful = [member for member in fetcher._combined_loader.flattened if hasattr(member, "load_state_dict")]
    if states is not slot.checkpoint_states and len(states) == len(stateful):
        slot.checkpoint_states = states
        slot.missed_state = next(state for member, state in zip(stateful, states, strict=True) if member is loader)
    return slot


def keep_restored_seed(sampler: object, seed: int) -> None:
    """Gives a slot the seed that a Trainer is restoring to the loader with this sampler, which a reload may replace."""
    if not is_within("_load_combined_loader_states"):
        return
    fit_loop = _find_caller().loop
    for position, loader in enumerate(fit_loop._combined_loader.flattened):
        if _has_sampler(loader, sampler):
            _slot_at(fit_loop.trainer, position).seed = seed


def _slot_at(trainer: Any, position: int | None) -> TrainingSlot:
    return _SLOTS.setdefault(trainer, {}).setdefault(position, TrainingSlot())


def _has_sampler(loader: object, sampler: object) -> bool:
    return any(getattr(loader, name, None) is sampler for name in ("batch_sampler", "sampler"))


def continue_fabric_at(sampler: object, epoch: int) -> bool:
    """Sets the epoch of the Fabric wrapper that is calling the loader with this sampler. Returns whether there is one.

    That wrapper sets the sampler's epoch from its own count of passes, which a checkpoint does not restore.
    """
    for frame in frames():
        if frame.f_globals.get("__name__") not in _FABRIC_WRAPPERS:
            continue
        wrapper: Any = frame.f_locals.get("self")
        if hasattr(wrapper, "_num_iter_calls") and _has_sampler(wrapper, sampler):
            wrapper._num_iter_calls = epoch + 1  # it has counted the present pass already
            return True
    return False


def _shard_of(trainer: Any) -> Shard:
    # Under model parallelism this is the data-parallel group, which the global rank is not.
    group = trainer.distributed_sampler_kwargs
    if not group:
        return Shard()
    return Shard(group["rank"], group["num_replicas"])


def _batch_device(trainer: Any) -> torch.device:
    """The device that a loader delivers its batches to."""
    device: torch.device = trainer.strategy.root_device
    # XLA wraps the loader and moves its batches itself.
    if device.type == "xla" or _overrides_hook_before_transfer(trainer):
        return torch.device("cpu")
    return device


def _overrides_hook_before_transfer(trainer: Any) -> bool:
    for owner in (trainer.lightning_module, trainer.datamodule):
        if owner is None:
            continue
        for name in _HOOKS_BEFORE_TRANSFER:
            module = getattr(getattr(owner, name), "__module__", "")
            if not str(module).startswith(_PACKAGES):
                return True
    return False


def _position_in(fetcher: Any, loader: Sized) -> int | None:
    """The position of a loader among those of a data fetcher. It is None if Lightning is not iterating over it."""
    if not fetcher:
        return None
    for position, member in enumerate(fetcher._combined_loader.flattened):
        if member is loader:
            return position
    return None


def _training_range(trainer: Any, fetcher: Any, stop: int) -> StepRange:
    """The steps of a training pass, from the Trainer's counters.

    Those are right after every kind of checkpoint, whereas Lightning does not always restore a loader's state.
    """
    # CombinedLoader(mode="max_size_cycle") restarts a shorter loader, and each such cycle gets an epoch of its own.
    cycles_per_epoch = math.ceil((fetcher.length or stop) / stop)
    if fetcher.length and fetcher.fetched >= fetcher.length:  # nothing is left of this epoch
        cycle = 0
        step = stop
    else:
        cycle, step = divmod(fetcher.fetched, stop)

    next_validation = functools.partial(_next_validation, weakref.ref(trainer))
    if trainer.overfit_batches:  # every epoch repeats the first
        return StepRange(0, step, stop, epoch_increment=0, from_trainer=True, next_validation=next_validation)

    epoch = trainer.current_epoch * cycles_per_epoch + cycle
    last_epoch = None
    if trainer.max_epochs is not None and trainer.max_epochs > 0:
        last_epoch = trainer.max_epochs * cycles_per_epoch - 1
    return StepRange(
        epoch, step, stop, epoch_increment=1, last_epoch=last_epoch, from_trainer=True, next_validation=next_validation
    )


def _next_validation(trainer_reference: weakref.ref[Any]) -> StepRange | None:
    """Predicts the Trainer's next validation pass, so that workers can prefetch it."""
    trainer = trainer_reference()
    if trainer is None or not trainer.enable_validation:
        return None

    interval = trainer.check_val_every_n_epoch or 1
    epoch = (trainer.current_epoch // interval + 1) * interval - 1
    if trainer.check_val_every_n_epoch is None and isinstance(trainer.val_check_batch, int):
        # The interval is a number of batches, and runs on across epochs.
        # With an interval of 10 and total_batch_idx 5, the next batch is the 7th, and validation follows 3 later.
        loop = trainer.fit_loop.epoch_loop
        next_batch = loop.batch_idx + 1
        batches_done_after_next = loop.total_batch_idx + 2
        batches_to_wait = -batches_done_after_next % trainer.val_check_batch
        epoch += (next_batch + batches_to_wait) // max(1, trainer.num_training_batches)

    limit = max(trainer.num_val_batches, default=math.inf)
    stop = None if limit == math.inf else int(limit)
    return StepRange(epoch, 0, stop, from_trainer=True)


def _index_recorder(loop: Any) -> Any:
    """An empty _IndexBatchSamplerWrapper, the only class from which BasePredictionWriter takes its indices."""
    package = next(name for name in _PACKAGES if type(loop).__module__.startswith(name))
    wrapper_class = importlib.import_module(package + "overrides.distributed")._IndexBatchSamplerWrapper
    recorder = wrapper_class.__new__(wrapper_class)  # its constructor needs a BatchSampler, which a Loader lacks
    recorder.seen_batch_indices = []
    return recorder


def _reduce_in_floats(strategy: Any, tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
    """A replacement for `Strategy.reduce` that averages integers as floats.

    Lightning averages each rank's sample count as an integer, which skews a logged mean over uneven shards.
    """
    is_count = isinstance(tensor, torch.Tensor) and not tensor.is_floating_point() and not tensor.is_complex()
    if is_count and reduce_op in ("mean", "avg"):
        tensor = tensor.float()
    return type(strategy).reduce(strategy, tensor, group, reduce_op)
