"""Everything that touches Lightning's internals. The tests in tests/datamodules pin each assumption.

Queries change nothing. Only TrainerEnvironment's `start_pass`, `on_error` and `end_run` write to a Trainer.
"""

import contextlib
import functools
import importlib
import math
import sys
import types
import weakref
from collections.abc import Iterator, Sized
from typing import Any

import torch
from lightning.fabric.utilities.cloud_io import _load
from lightning.pytorch import LightningDataModule, Trainer
from lightning.pytorch.core import saving

from lit_loaders._base.options import Shard
from lit_loaders.loading.environment import Environment, Placement, StepRange

_PACKAGES = ("lightning.pytorch.", "pytorch_lightning.")


def is_running(trainer: Trainer | None) -> bool:
    return getattr(getattr(trainer, "state", None), "status", None) == "running"


def is_fitting(trainer: Trainer | None) -> bool:
    return trainer is not None and is_running(trainer) and trainer.state.fn == "fit"


def is_evaluating(trainer: Trainer | None) -> bool:
    return is_running(trainer) and not is_fitting(trainer)


def has_trained(trainer: Trainer | None) -> bool:
    return trainer is not None and is_running(trainer) and trainer.global_step > 0


def reloads(trainer: Trainer | None) -> bool:
    return bool(getattr(trainer, "reload_dataloaders_every_n_epochs", 0))


def is_requesting_loader() -> bool:
    """Whether Lightning is calling a *_dataloader hook, as opposed to a callback or the user."""
    return any(frame.f_code.co_name == "_request_dataloader" for _, frame in _lightning_frames())


def is_saving_checkpoint() -> bool:
    """Whether the caller's own caller is Lightning, as it collects the hyperparameters for a checkpoint."""
    return sys._getframe(2).f_code.co_name == "dump_checkpoint"


def is_collecting_state() -> bool:
    """Whether Lightning is putting a checkpoint together, however many of a subclass's methods lie between."""
    return any(frame.f_code.co_name == "dump_checkpoint" for _, frame in _lightning_frames())


def checkpoint_of_run(trainer: Any) -> dict[str, Any]:
    """The checkpoint that a running Trainer has loaded. Empty if it cannot be read a second time."""
    with contextlib.suppress(Exception):
        loaded = trainer._checkpoint_connector._loaded_checkpoint
        return dict(loaded or trainer.strategy.checkpoint_io.load_checkpoint(trainer.ckpt_path, weights_only=True))
    return {}


def read_checkpoint(path: Any, map_location: Any, hparams_file: Any, weights_only: bool | None) -> dict[str, Any]:
    """A checkpoint, whose DataModule hyperparameters are replaced by those in `hparams_file` if there is one."""
    checkpoint: dict[str, Any] = _load(path, map_location or "cpu", weights_only)
    if hparams_file is not None:
        read = (
            saving.load_hparams_from_tags_csv if str(hparams_file).endswith(".csv") else saving.load_hparams_from_yaml
        )
        # Where the model has the same name, ours was logged with a prefix, and so comes last.
        logged = sorted(read(hparams_file).items(), key=lambda pair: pair[0].startswith("data."))
        checkpoint[LightningDataModule.CHECKPOINT_HYPER_PARAMS_KEY] = {k.removeprefix("data."): v for k, v in logged}
    return checkpoint


def construct(kind: type[LightningDataModule], checkpoint: dict[str, Any], overrides: dict[str, Any]) -> Any:
    """A DataModule made from a checkpoint's hyperparameters alone, as Lightning makes one."""
    hyperparameters = {key: value for key, value in checkpoint.items() if key.startswith("datamodule_h")}
    return saving._load_state(kind, hyperparameters, **overrides)


class TrainerEnvironment(Environment):
    """The surroundings of a loader under a Trainer, which gives it its rank, its device and its position.

    The Trainer is looked for on the stack first. That finds one that was given a loader without its DataModule, and
    tells Lightning's own passes from those that a callback makes.
    """

    def __init__(self, datamodule: LightningDataModule | None = None) -> None:
        self._datamodule = None if datamodule is None else weakref.ref(datamodule)
        self._patched: weakref.WeakSet[Any] = weakref.WeakSet()

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainerEnvironment, ()

    def placement(self) -> Placement:
        trainer = self._trainer(_calling_loop()[0])
        if trainer is None:
            return super().placement()
        # Under model parallelism this is the data-parallel group, which the global rank is not.
        group = trainer.distributed_sampler_kwargs
        shard = Shard(group["rank"], group["num_replicas"]) if group else Shard()
        root = trainer.strategy.root_device
        # XLA wraps the loader and moves its batches itself.
        device = torch.device("cpu") if root.type == "xla" or _hooks_the_transfer(trainer) else root
        return Placement(
            shard, trainer.num_devices, device, may_use_cuda=root.type == "cuda", in_fit=is_fitting(trainer)
        )

    def start_pass(self, loader: Sized) -> StepRange | None:
        loop, fetcher = _calling_loop()
        trainer = self._trainer(loop)
        if trainer and self.placement().shard.world_size > 1 and "reduce" not in vars(trainer.strategy):
            trainer.strategy.reduce = types.MethodType(_reduce_in_floats, trainer.strategy)
            self._patched.add(trainer.strategy)
        members = fetcher._combined_loader.flattened if fetcher else []
        position = next((position for position, member in enumerate(members) if member is loader), None)
        if position is None:
            return None
        limits = fetcher._combined_loader.limits
        stop = int(min(len(loader), limits[position] if limits else math.inf))
        if loop is trainer.fit_loop.epoch_loop:
            return _training_range(trainer, fetcher, stop)
        if position == 0 and fetcher._combined_loader._mode == "sequential":
            # Resumed within validation, Lightning starts at batch 0 but counts on from the saved batch.
            fetcher.fetched = 0
        recorder = _index_recorder(loop) if loop is trainer.predict_loop else None
        return StepRange(trainer.current_epoch, 0, stop, from_trainer=True, index_recorder=recorder)

    def on_error(self) -> None:
        """Only this rank has the error, so saving a checkpoint for it would wait for the others for ever."""
        loop, fetcher = _calling_loop()
        if fetcher and loop.trainer.world_size > 1:
            for callback in loop.trainer.checkpoint_callbacks:
                callback.save_on_exception = False

    def is_ending_run(self) -> bool:
        return any(frame.f_code.co_name == "_teardown" for _, frame in _lightning_frames())

    def end_run(self) -> bool:
        while self._patched:
            vars(self._patched.pop()).pop("reduce", None)
        return self._trainer(None) is not None

    def _trainer(self, loop: Any) -> Any:
        trainer = loop.trainer if loop else getattr(self._datamodule and self._datamodule(), "trainer", None)
        return trainer if is_running(trainer) else None


def _hooks_the_transfer(trainer: Any) -> bool:
    """Whether the model or the DataModule overrides a hook that Lightning promises host tensors."""
    owners = [owner for owner in (trainer.lightning_module, trainer.datamodule) if owner is not None]
    hooks = [
        getattr(owner, name) for owner in owners for name in ("on_before_batch_transfer", "transfer_batch_to_device")
    ]
    return any(not str(getattr(hook, "__module__", "")).startswith(_PACKAGES) for hook in hooks)


def _lightning_frames() -> Iterator[tuple[str, types.FrameType]]:
    """The module and frame of each call within Lightning that is on the stack, innermost first."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame:
        module = frame.f_globals.get("__name__")
        if isinstance(module, str) and module.startswith(_PACKAGES):
            yield module, frame
        frame = frame.f_back


def _calling_loop() -> tuple[Any, Any]:
    """The innermost Lightning loop on the stack, and the data fetcher through which it is asking, if it is."""
    fetcher = None
    for module, frame in _lightning_frames():
        owner = frame.f_locals.get("self") if ".loops." in module else None
        if module.endswith(".fetchers"):
            fetcher = fetcher or (owner if hasattr(owner, "_combined_loader") else None)
        elif hasattr(owner, "trainer") and hasattr(owner, "restarting") and module.endswith("_loop"):
            return owner, fetcher
    return None, None


def _training_range(trainer: Any, fetcher: Any, stop: int) -> StepRange:
    """Reads the Trainer's counters, which are right after every kind of checkpoint. Loader state is not always."""
    # Beside a longer loader, this one is cycled, and each cycle gets an epoch of its own.
    cycles = math.ceil((fetcher.length or stop) / stop)
    cycle, step = divmod(fetcher.fetched, stop) if fetcher.fetched < (fetcher.length or math.inf) else (0, stop)
    last = trainer.max_epochs * cycles - 1 if (trainer.max_epochs or -1) > 0 else None
    epoch, stride, last = (0, 0, None) if trainer.overfit_batches else (trainer.current_epoch * cycles + cycle, 1, last)
    validation = functools.partial(_next_validation, weakref.ref(trainer))
    return StepRange(epoch, step, stop, stride, last, from_trainer=True, next_validation=validation)


def _next_validation(reference: Any) -> StepRange | None:
    trainer = reference()
    if trainer is None or not trainer.enable_validation:
        return None
    every = trainer.check_val_every_n_epoch or 1
    epoch = (trainer.current_epoch // every + 1) * every - 1
    if trainer.check_val_every_n_epoch is None and isinstance(trainer.val_check_batch, int):
        # The interval runs on across epochs.
        loop = trainer.fit_loop.epoch_loop
        further = -(loop.total_batch_idx + 2) % trainer.val_check_batch
        epoch += (loop.batch_idx + 1 + further) // max(1, trainer.num_training_batches)
    limit = max(trainer.num_val_batches, default=math.inf)
    return StepRange(epoch, 0, None if limit == math.inf else int(limit), from_trainer=True)


def _index_recorder(loop: Any) -> Any:
    """A batch sampler of the one private class from which BasePredictionWriter takes its indices."""
    package = next(name for name in _PACKAGES if type(loop).__module__.startswith(name))
    wrapper = importlib.import_module(package + "overrides.distributed")._IndexBatchSamplerWrapper
    recorder = wrapper.__new__(wrapper)
    recorder.seen_batch_indices = []
    return recorder


def _reduce_in_floats(strategy: Any, tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
    """Lightning averages each rank's sample count as an integer, which skews a logged mean over uneven shards."""
    is_count = isinstance(tensor, torch.Tensor) and not tensor.is_floating_point() and not tensor.is_complex()
    tensor = tensor.float() if is_count and reduce_op in ("mean", "avg") else tensor
    return type(strategy).reduce(strategy, tensor, group, reduce_op)
