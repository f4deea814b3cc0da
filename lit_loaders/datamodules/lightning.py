"""All code that uses Lightning's internals or inspects the stack. The tests in tests/datamodules pin each assumption.

Only TrainerEnvironment's `start_pass`, `on_error` and `end_run` write to a Trainer.
"""

import contextlib
import functools
import importlib
import inspect
import math
import sys
import types
import weakref
from collections.abc import Iterator, Sized
from typing import Any, NamedTuple

import torch
from lightning.fabric.utilities.cloud_io import _load
from lightning.pytorch.core import saving

from lit_loaders._base.options import Shard
from lit_loaders.datamodules.both_packages import LightningDataModule
from lit_loaders.datamodules.trainer_state import is_fitting, is_running
from lit_loaders.loading.environment import Environment, Placement, StepRange

_PACKAGES = ("lightning.pytorch.", "pytorch_lightning.")
# Lightning promises these hooks a batch that is still on the CPU.
_HOOKS_BEFORE_TRANSFER = ("on_before_batch_transfer", "transfer_batch_to_device")


# The stack


def is_requesting_loader() -> bool:
    """Whether Lightning is calling a *_dataloader hook, as opposed to a callback or the user."""
    return _is_within("_request_dataloader")


def is_collecting_state() -> bool:
    """Whether Lightning is putting a checkpoint together, however many of a subclass's methods lie between."""
    return _is_within("dump_checkpoint")


def is_collecting_hparams() -> bool:
    """Whether Lightning itself is reading `hparams` for a checkpoint. Only that property may call this, directly."""
    reader_of_hparams = sys._getframe(2)
    return reader_of_hparams.f_code.co_name == "dump_checkpoint"


def constructor_call(instance: object) -> dict[str, Any] | None:
    """The arguments of the outermost `__init__` that is running on an instance, or None if there is none."""
    arguments = None
    for frame in _frames():
        if frame.f_code.co_name != "__init__":
            continue
        call = inspect.getargvalues(frame)
        if call.args and call.locals.get(call.args[0]) is instance:
            arguments = _arguments_by_name(call)
    return arguments


def _arguments_by_name(call: inspect.ArgInfo) -> dict[str, Any]:
    """The arguments of a call of a DataModule's constructor, without `self`."""
    arguments = {name: call.locals[name] for name in call.args[1:] if name in call.locals}
    if call.varargs:
        # The first value of `*args` is `root`, the only positional argument of ImageDataModule.
        positional = call.locals.get(call.varargs, ())
        arguments.update(zip(["root"], positional, strict=False))
    if call.keywords:
        arguments.update(call.locals.get(call.keywords, {}))
    return arguments


def _frames() -> Iterator[types.FrameType]:
    """The frames on the stack, innermost first."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _lightning_frames() -> Iterator[tuple[str, types.FrameType]]:
    """The module's name and the frame of each call within Lightning that is on the stack, innermost first."""
    for frame in _frames():
        module = frame.f_globals.get("__name__")
        if isinstance(module, str) and module.startswith(_PACKAGES):
            yield module, frame


def _is_within(function_name: str) -> bool:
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


# Hyperparameters and checkpoints


class HparamsObserver(LightningDataModule):
    """A LightningDataModule that notices when its subclass calls `save_hyperparameters`."""

    # Whether the subclass has called it, which it may do before this constructor runs.
    _has_called_save_hyperparameters = False

    def __init__(self) -> None:
        super().__init__()
        # Lightning logs nothing by default. We log the settings, unless the subclass chooses what to save and log.
        self._log_hyperparams = not self._has_called_save_hyperparameters

    def _on_arguments_saved(self) -> None:
        """Runs once `save_hyperparameters` has put the constructor's arguments into `hparams`."""

    def _has_saved_config_object(self) -> bool:
        """Whether the subclass has saved one config object, which Lightning passes back to it whole."""
        if not isinstance(super().hparams, dict):
            return True
        return getattr(self, "_hparams_name", None) not in (None, "kwargs")

    def _set_hparams(self, hp: Any) -> None:
        self._has_called_save_hyperparameters = True
        super()._set_hparams(hp)
        if getattr(self, "_hparams_name", None) == "kwargs":
            self._on_arguments_saved()


def checkpoint_of_run(trainer: Any) -> dict[str, Any]:
    """The checkpoint that a running Trainer has loaded. It is empty if it cannot be read a second time."""
    with contextlib.suppress(Exception):
        checkpoint = trainer._checkpoint_connector._loaded_checkpoint
        if not checkpoint:
            checkpoint = trainer.strategy.checkpoint_io.load_checkpoint(trainer.ckpt_path, weights_only=True)
        return dict(checkpoint)
    return {}


def read_checkpoint(path: Any, *, map_location: Any, weights_only: bool | None) -> dict[str, Any]:
    checkpoint: dict[str, Any] = _load(path, map_location or "cpu", weights_only)
    return checkpoint


def read_hparams_file(path: Any) -> dict[str, Any]:
    """The hyperparameters in a .csv or .yaml file, as a logger writes it."""
    if str(path).endswith(".csv"):
        return saving.load_hparams_from_tags_csv(path)
    return saving.load_hparams_from_yaml(path)


def construct(datamodule_class: type, checkpoint: dict[str, Any], overrides: dict[str, Any]) -> Any:
    """Makes a DataModule as Lightning does, from a checkpoint's hyperparameters. Its state is not loaded."""
    hyperparameters = {key: value for key, value in checkpoint.items() if key.startswith("datamodule_h")}
    return saving._load_state(datamodule_class, hyperparameters, **overrides)


# Loaders under a Trainer


class TrainerEnvironment(Environment):
    """The Environment of a loader under a Trainer, which gives the loader its rank, its device and its position.

    The Trainer is looked for on the stack first. That finds one that was given a loader without its DataModule, and
    distinguishes Lightning's own passes from those that a callback makes.
    """

    def __init__(self, datamodule: LightningDataModule | None = None) -> None:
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
        loop, fetcher = _find_caller()
        trainer = self._running_trainer(loop)
        if trainer and self.placement().shard.world_size > 1:
            self._patch_reduce(trainer.strategy)

        position = _position_in(fetcher, loader)
        if position is None:
            return None
        stop = len(loader)
        limits = fetcher._combined_loader.limits
        if limits:
            stop = int(min(stop, limits[position]))

        if loop is trainer.fit_loop.epoch_loop:
            return _training_range(trainer, fetcher, stop)
        if position == 0 and fetcher._combined_loader._mode == "sequential":
            # Resumed within validation, Lightning starts at batch 0 but counts on from the saved batch.
            fetcher.fetched = 0
        recorder = _index_recorder(loop) if loop is trainer.predict_loop else None
        return StepRange(trainer.current_epoch, 0, stop, from_trainer=True, index_recorder=recorder)

    def on_error(self) -> None:
        """Turns off saving on exceptions. Only this rank has the error, so it would wait for the others for ever."""
        loop, fetcher = _find_caller()
        if fetcher and loop.trainer.world_size > 1:
            for callback in loop.trainer.checkpoint_callbacks:
                callback.save_on_exception = False

    def is_ending_run(self) -> bool:
        return _is_within("_teardown")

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
