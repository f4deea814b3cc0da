"""The DataModule's uses of Lightning's internals and of the stack. The tests in tests/datamodules pin each assumption.

The loaders' own uses are in engine/trainer.py.
"""

import contextlib
import inspect
import sys
from typing import Any

from lightning.fabric.utilities.cloud_io import _load
from lightning.pytorch.core import saving

from lit_loaders.datamodules.both_packages import LightningDataModule
from lit_loaders.engine.trainer import frames, is_within

# The stack


def is_requesting_loader() -> bool:
    """Whether Lightning is calling a *_dataloader hook, as opposed to a callback or the user."""
    return is_within("_request_dataloader")


def is_collecting_state() -> bool:
    """Whether Lightning is putting a checkpoint together, however many of a subclass's methods lie between."""
    return is_within("dump_checkpoint")


def is_collecting_hparams() -> bool:
    """Whether Lightning itself is reading `hparams` for a checkpoint. Only that property may call this, directly."""
    reader_of_hparams = sys._getframe(2)
    return reader_of_hparams.f_code.co_name == "dump_checkpoint"


def constructor_call(instance: object) -> dict[str, Any] | None:
    """The arguments of the outermost `__init__` that is running on an instance, or None if there is none."""
    arguments = None
    for frame in frames():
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
