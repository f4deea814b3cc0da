"""Builds the Trainer of `lit-loaders train`, with its callbacks and loggers."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy, Strategy
from lightning.pytorch.utilities import rank_zero_only

from lit_loaders._base.checks import check_choice, check_integer
from lit_loaders._base.errors import UsageError, UsageTypeError, import_extra
from lit_loaders.classifier.endings import EndsCleanly
from lit_loaders.classifier.reporting import Reporting
from lit_loaders.classifier.training.checkpoints import AtomicCheckpointIO, BestCheckpoint, LastCheckpoint, StopsEarly
from lit_loaders.classifier.training.task import is_multi_label
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.datamodules.monitor import LoaderMonitor
from lit_loaders.tools.library_errors import UserSettings

_MODE_OF_METRIC = {"val_acc": "max", "val_loss": "min"}


@dataclass(frozen=True)
class RunSettings:
    """The settings of a training run, other than the Trainer's own flags.

    Attributes:
        folder: The folder for checkpoints and logs.
        monitor: The metric that decides the best checkpoint and the early stop, or None to choose by the labels.
        patience: The number of validations without improvement after which training stops, or None for no limit.
        loggers: The names of the loggers: "csv" and "tensorboard".
    """

    folder: Path
    monitor: str | None
    patience: int | None
    loggers: Sequence[str]


def build_trainer(
    make_trainer: functools.partial[Trainer], data: ImageDataModule, settings: RunSettings, reporting: Reporting
) -> Trainer:
    """Completes and calls `make_trainer`, which holds the user's flags. Those outrank the defaults that are added."""
    user_flags = make_trainer.keywords
    valid_sets = len(data.loader_engine.snapshot.catalog.sets("valid"))
    callbacks = [_ending_callback(data, reporting), *_user_callbacks(user_flags), LoaderMonitor()]
    monitored_sets = 0 if user_flags.get("limit_val_batches") == 0 else valid_sets
    saves_checkpoints = user_flags.get("enable_checkpointing", True)
    callbacks += _monitoring_callbacks(data, settings, valid_sets=monitored_sets, saves_checkpoints=saves_checkpoints)

    defaults = {
        "default_root_dir": settings.folder,
        "logger": [_make_logger(name, settings.folder) for name in settings.loggers],
        "plugins": [AtomicCheckpointIO()],
    }
    flags: dict[str, Any] = {name: value for name, value in defaults.items() if name not in user_flags}
    if not valid_sets:
        flags["limit_val_batches"] = 0

    has_users_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if reporting.progress is not None and user_flags.get("enable_progress_bar", True) and not has_users_bar:
        callbacks.append(reporting.progress)
        flags["enable_progress_bar"] = False
    with UserSettings("the trainer's settings"):
        trainer = make_trainer(**flags, callbacks=callbacks)
    _check_strategy(trainer.strategy)
    return trainer


def _check_strategy(strategy: Strategy) -> None:
    if isinstance(strategy, FSDPStrategy | DeepSpeedStrategy | ModelParallelStrategy):
        raise UsageError(
            f"lit-loaders train cannot save and reload a model that {type(strategy).__name__} has sharded. "
            "Use trainer.strategy=ddp, or pass the DataModule to a Trainer of your own."
        )


def _ending_callback(data: ImageDataModule, reporting: Reporting) -> Callback:
    # Skipped samples and batches of one sample can give the ranks unequal numbers of validation batches.
    eval_batch_size = data.eval_batch_size or data.batch_size
    has_equal_batch_counts = data.on_error == "raise" and eval_batch_size > 1
    return EndsCleanly(reporting.show_failure, can_interrupt_validation=has_equal_batch_counts)


def _user_callbacks(user_flags: dict[str, Any]) -> list[Callback]:
    callbacks = user_flags.get("callbacks") or []
    if isinstance(callbacks, str) or not isinstance(callbacks, Sequence):
        raise UsageTypeError(f"trainer.callbacks must be a list of callbacks, not {callbacks!r}.")
    return list(callbacks)


def _monitoring_callbacks(
    data: ImageDataModule, settings: RunSettings, *, valid_sets: int, saves_checkpoints: bool
) -> list[Callback]:
    """The callbacks that stop early and save checkpoints. They monitor the first validation set."""
    metric = settings.monitor or _default_metric(data)
    check_choice("monitor", metric, _MODE_OF_METRIC)
    mode = _MODE_OF_METRIC[metric]
    logged_name = metric if valid_sets == 1 else f"{metric}/dataloader_idx_0"

    callbacks: list[Callback] = []
    if settings.patience is not None:
        check_integer("early_stopping", settings.patience, 1)
        if not valid_sets:
            raise UsageError("early_stopping needs validation data. Add data.valid=..., or raise data.valid_fraction.")
        callbacks.append(StopsEarly(logged_name, patience=settings.patience, mode=mode))
    if saves_checkpoints:
        folder = settings.folder / "checkpoints"
        if valid_sets:
            callbacks.append(BestCheckpoint(folder, logged_name, mode))
        # The last checkpoint is saved second, so that it records which is the best.
        callbacks.append(LastCheckpoint(folder))
    return callbacks


def _default_metric(data: ImageDataModule) -> str:
    if is_multi_label(data):
        return "val_loss"  # most of a multi-label target is 0, so its accuracy says little
    return "val_acc"


def _make_logger(name: str, folder: Path) -> Logger:
    check_choice("logger", name, ["csv", "tensorboard"])
    if name == "tensorboard":
        import_extra("tensorboard", "tensorboard", "logger=tensorboard")
        return TensorBoardLogger(folder, name="", version="")
    _keep_earlier_metrics(folder / "metrics.csv")
    return CSVLogger(folder, name="", version="")


@rank_zero_only
def _keep_earlier_metrics(path: Path) -> None:
    """Gives the metrics of an earlier run in the same folder a numbered name, since CSVLogger would delete them."""
    if not path.exists():
        return
    number = 1
    while path.with_suffix(f".{number}.csv").exists():
        number += 1
    path.rename(path.with_suffix(f".{number}.csv"))
