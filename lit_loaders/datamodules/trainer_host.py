"""Everything that touches Lightning's internals. tests/test_lightning.py and test_resume.py pin each assumption."""

import contextlib
import functools
import importlib
import math
import sys
import types
import weakref
from typing import Any

import torch

from lit_loaders.loading.host import Host, Itinerary, Place
from lit_loaders.options import Shard

_PACKAGES = ("lightning.pytorch.", "pytorch_lightning.")


def _callers() -> tuple[Any, Any]:
    """The innermost Lightning loop on the stack, and the data fetcher through which it is asking, if it is.

    The stack tells Lightning's own pass from one that a callback makes, and finds a Trainer that was handed
    a loader without its DataModule.
    """
    frame: Any = sys._getframe(1)
    fetcher = None
    while frame:
        module = frame.f_globals.get("__name__", "")
        if isinstance(module, str) and module.startswith(_PACKAGES) and ".loops." in module:
            owner = frame.f_locals.get("self")
            if module.endswith(".fetchers"):
                fetcher = fetcher or (owner if hasattr(owner, "_combined_loader") else None)
            elif hasattr(owner, "trainer") and hasattr(owner, "restarting") and module.endswith("_loop"):
                return owner, fetcher
        frame = frame.f_back
    return None, None


def is_running(trainer: Any) -> bool:
    return trainer is not None and getattr(getattr(trainer, "state", None), "status", None) == "running"


def is_fitting(trainer: Any) -> bool:
    return bool(is_running(trainer) and trainer.state.fn == "fit")


def is_evaluating(trainer: Any) -> bool:
    return is_running(trainer) and not is_fitting(trainer)


class TrainerHost(Host):
    def __init__(self, datamodule: Any = None) -> None:
        self._datamodule = None if datamodule is None else weakref.ref(datamodule)

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainerHost, ()

    def place(self) -> Place:
        loop, _ = _callers()
        trainer: Any = loop.trainer if loop else getattr(self._datamodule and self._datamodule(), "trainer", None)
        if not is_running(trainer):
            return super().place()
        # Under model parallelism this is the data-parallel group, which the global rank is not.
        group = trainer.distributed_sampler_kwargs
        shard = Shard(group["rank"], group["num_replicas"]) if group else Shard()
        if shard.world_size > 1 and "reduce" not in vars(trainer.strategy):
            trainer.strategy.reduce = types.MethodType(_reduce_in_floats, trainer.strategy)
        device = trainer.strategy.root_device
        # XLA wraps the loader and moves its batches itself.
        device = torch.device("cpu") if device.type == "xla" else device
        return Place(shard, trainer.num_devices, device, may_pin=device.type == "cuda", in_training=is_fitting(trainer))

    def itinerary(self, loader: Any) -> Itinerary | None:
        loop, fetcher = _callers()
        members = fetcher._combined_loader.flattened if fetcher else []
        position = next((position for position, member in enumerate(members) if member is loader), None)
        if position is None:
            return None
        trainer, limits = loop.trainer, fetcher._combined_loader.limits
        stop = int(min(len(loader), limits[position] if limits else math.inf))
        if loop is trainer.fit_loop.epoch_loop:
            return _training(trainer, fetcher, stop)
        if position == 0 and fetcher._combined_loader._mode == "sequential":
            # Resumed within validation, Lightning starts at batch 0 but counts on from the saved batch.
            fetcher.fetched = 0
        on_batch = _index_recorder(trainer, loader) if loop is trainer.predict_loop else None
        return Itinerary(trainer.current_epoch, 0, stop, stride=None, on_batch=on_batch)


def _training(trainer: Any, fetcher: Any, stop: int) -> Itinerary:
    """The Trainer's own counters are right after every kind of checkpoint. Loader state is not always restored."""
    # Beside a longer loader, this one is cycled, and each cycle gets an epoch of its own.
    cycles = math.ceil((fetcher.length or stop) / stop)
    cycle, step = divmod(fetcher.fetched, stop) if fetcher.fetched < (fetcher.length or math.inf) else (0, stop)
    epoch = trainer.current_epoch * cycles + cycle
    last = trainer.max_epochs * cycles - 1 if (trainer.max_epochs or -1) > 0 else None
    validation = functools.partial(_next_validation, weakref.ref(trainer))
    if trainer.overfit_batches:
        return Itinerary(0, step, stop, stride=0, validation=validation)
    return Itinerary(epoch, step, stop, last_epoch=last, validation=validation)


def _next_validation(reference: Any) -> Itinerary | None:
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
    return Itinerary(epoch, 0, None if limit == math.inf else int(limit), stride=None)


def _index_recorder(trainer: Any, loader: Any) -> Any:
    """BasePredictionWriter takes its indices from this private class alone."""
    package = next(name for name in _PACKAGES if type(trainer.predict_loop).__module__.startswith(name))
    wrapper = importlib.import_module(package + "overrides.distributed")._IndexBatchSamplerWrapper
    loader.batch_sampler = wrapper.__new__(wrapper)
    loader.batch_sampler.seen_batch_indices = seen = []  # type: ignore[var-annotated]
    return seen.append


def _reduce_in_floats(strategy: Any, tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
    """Lightning averages each rank's sample count as an integer, which skews a logged mean over uneven shards."""
    is_count = isinstance(tensor, torch.Tensor) and not tensor.is_floating_point() and not tensor.is_complex()
    tensor = tensor.float() if is_count and reduce_op in ("mean", "avg") else tensor
    return type(strategy).reduce(strategy, tensor, group, reduce_op)


def restore_strategy(trainer: Any) -> None:
    if trainer is not None and getattr(trainer.strategy.reduce, "__func__", None) is _reduce_in_floats:
        del trainer.strategy.reduce


def state_under_another_name(trainer: Any, marker: str) -> dict[str, Any] | None:
    """Lightning files a DataModule's state under its class name, and gives a class of another name nothing."""
    if not is_running(trainer) or not trainer.ckpt_path:
        return None
    checkpoint = trainer._checkpoint_connector._loaded_checkpoint
    if not checkpoint:
        with contextlib.suppress(Exception):  # Lightning has loaded it in its own way, and this is a second look
            checkpoint = trainer.strategy.checkpoint_io.load_checkpoint(trainer.ckpt_path, weights_only=True)
    return next((state for state in checkpoint.values() if isinstance(state, dict) and marker in state), None)
