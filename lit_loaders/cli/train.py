"""`lit-loaders train`: trains the reference classifier."""

import argparse
import itertools
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

import hydra
import numpy as np
import torch
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from lightning.pytorch import Callback, LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only
from omegaconf import DictConfig

from lit_loaders._base.checks import check_choice, check_integer
from lit_loaders._base.errors import USER_ERRORS, UsageError, import_extra
from lit_loaders._base.progress import is_watched
from lit_loaders.cli.config import MODULE, NAME, instantiate, prepared
from lit_loaders.cli.job import EndsCleanly
from lit_loaders.cli.opening import description_of
from lit_loaders.cli.output import LogProgress, format_metrics, quiet_lightning
from lit_loaders.cli.pretrained import follow_weights
from lit_loaders.cli.saving import AtomicCheckpointIO, BestCheckpoint, LastCheckpoint, StopsEarly
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.datamodules.monitor import LoaderMonitor
from lit_loaders.labels.targets import TargetKind, Targets

_MONITORS = {"val_acc": "max", "val_loss": "min"}


def run(arguments: argparse.Namespace) -> int:
    original = sys.argv
    mistakes: list[Exception] = []

    @hydra.main(f"pkg://{MODULE}", NAME, version_base="1.3")
    def job(config: DictConfig) -> None:
        # Lightning starts further ranks from sys.argv, so the word `train` has to be back.
        sys.argv = original
        try:
            if not mistakes:
                with quiet_lightning():
                    _train(config)
        except USER_ERRORS as error:
            mistakes.append(error)  # Hydra would bury the message in a traceback

    sys.argv = [original[0], *prepared(arguments.overrides)]
    job()
    if mistakes:
        raise mistakes[0]
    return 0


def _train(config: DictConfig) -> None:
    seed_everything(config.seed, verbose=False)
    folder = Path(HydraConfig.get().runtime.output_dir)
    data = instantiate(config, "data")
    if data.batch_keys:
        raise UsageError("The model of `lit-loaders train` takes (images, labels), so data.batch_keys cannot be set.")
    follow_weights(data, config)
    description = description_of(data, "train")
    trainer = _trainer(config, folder, data)
    if trainer.world_size > 1 and HydraConfig.get().mode == RunMode.MULTIRUN:
        raise UsageError(
            "A sweep (-m) cannot run on several devices, because each further rank would start the whole sweep "
            "again. Start each job on its own, or sweep with trainer.devices=1."
        )
    say = print if trainer.is_global_zero else lambda *_: None
    say(f"{description}\n")
    model = _model(config, data)
    say(f"{data.num_classes} classes; writing to {folder}")
    try:
        # The cache is built within fit, where the other ranks wait without a time limit.
        trainer.fit(model, datamodule=data, ckpt_path=config.ckpt_path)
        metrics = dict(trainer.callback_metrics)
        if (stopping := trainer.early_stopping_callback) and stopping.wait_count >= stopping.patience:
            say(f"Stopped early, after {stopping.wait_count} validation(s) without a better {stopping.monitor}.")
        if _has_labelled_test(data):
            _load_best(trainer, model)
            trainer.test(model, datamodule=data, verbose=False)
            metrics |= trainer.callback_metrics
    finally:
        data.close()
    if trainer.is_global_zero:
        report = data.report()
        report.write_trace(folder / "loader_trace.json")
        print(f"\n{report}\n\nFinal metrics: {format_metrics(metrics)}")
        if any(isinstance(logger, TensorBoardLogger) for logger in trainer.loggers):
            print(f"To see the curves: tensorboard --logdir {shlex.quote(str(folder))}")
        _finish_checkpoints(trainer, config.ckpt_path)


def _model(config: DictConfig, data: ImageDataModule) -> Any:
    targets = next(iter(_targets(data, "train")), Targets())
    if targets.kind in (TargetKind.HEADS, TargetKind.FLOATS):
        raise UsageError(
            "The labels are fractions or several columns, and the model of `lit-loaders train` takes classes. Choose a "
            "column with data=manifest data.train.label=NAME, add data.train.as_names=true if its values are classes, "
            "or train a model of your own from Python."
        )
    channels = data.loader_engine.snapshot.config.decode.channels
    bands = {} if channels in (1, 3) else {"channels": channels}
    return instantiate(config, "model", num_classes=data.num_classes, multi_label=_is_multi_label(data), **bands)


def _trainer(config: DictConfig, folder: Path, data: ImageDataModule) -> Trainer:
    make = instantiate(config, "trainer", _partial_=True)
    flags, sets = make.keywords, len(data.loader_engine.snapshot.catalog.sets("valid"))
    ending = EndsCleanly(validates_in_step=data.on_error == "raise" and (data.eval_batch_size or data.batch_size) > 1)
    callbacks = [ending, *(flags.get("callbacks") or []), LoaderMonitor()]
    callbacks += _monitoring(config, folder, data, sets if flags.get("limit_val_batches") != 0 else 0)
    defaults = {"default_root_dir": folder, "logger": _loggers(config, folder), "plugins": [AtomicCheckpointIO()]}
    settings: dict[str, Any] = {name: value for name, value in defaults.items() if name not in flags}
    if not sets:
        settings["limit_val_batches"] = 0
    has_own_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if flags.get("enable_progress_bar", True) and not (is_watched() or has_own_bar):
        callbacks, settings["enable_progress_bar"] = [*callbacks, LogProgress()], False
    trainer: Trainer = make(**settings, callbacks=callbacks)
    return trainer


def _monitoring(config: DictConfig, folder: Path, data: ImageDataModule, valid_sets: int) -> list[Callback]:
    """The callbacks that save checkpoints and stop early. They go by the first validation set."""
    # Most of a multi-label target is 0, so its accuracy says little.
    name = config.get("monitor") or ("val_loss" if _is_multi_label(data) else "val_acc")
    check_choice("monitor", name, _MONITORS)
    monitor, mode = name if valid_sets == 1 else f"{name}/dataloader_idx_0", _MONITORS[name]
    callbacks: list[Callback] = []
    if (patience := config.get("early_stopping")) is not None:
        check_integer("early_stopping", patience, 1)
        if not valid_sets:
            raise UsageError("early_stopping needs validation data. Add data.valid=..., or raise data.valid_fraction.")
        callbacks.append(StopsEarly(monitor, patience=patience, mode=mode))
    if config.trainer.get("enable_checkpointing", True):
        # The last comes second, so that it records which is the best.
        callbacks += [BestCheckpoint(folder / "checkpoints", monitor, mode)] if valid_sets else []
        callbacks.append(LastCheckpoint(folder / "checkpoints"))
    return callbacks


def _loggers(config: DictConfig, folder: Path) -> list[Logger]:
    loggers: list[Logger] = []
    names = config.get("logger", "csv")  # a config that a user has saved may lack the key
    for name in [names] if isinstance(names, str) else names or []:
        check_choice("logger", name, ["csv", "tensorboard"])
        if name == "tensorboard":
            import_extra("tensorboard", "tensorboard", "logger=tensorboard")
        else:
            _keep_earlier_metrics(folder / "metrics.csv")
        kind = CSVLogger if name == "csv" else TensorBoardLogger
        loggers.append(kind(folder, name="", version=""))
    return loggers


@rank_zero_only
def _keep_earlier_metrics(path: Path) -> None:
    """Lightning's logger would delete those of a run that is resumed in the same folder."""
    if path.exists():
        numbered = (path.with_suffix(f".{number}.csv") for number in itertools.count(1))
        path.rename(next(one for one in numbered if not one.exists()))


def _best(trainer: Trainer) -> BestCheckpoint | None:
    found = (one for one in trainer.checkpoint_callbacks if isinstance(one, BestCheckpoint) and one.best_model_path)
    return next(found, None)


def _load_best(trainer: Trainer, model: LightningModule) -> None:
    """Only rank 0 reads the file, since other nodes may not see its disk."""
    weights = None
    if trainer.is_global_zero and (best := _best(trainer)) and os.path.exists(best.best_model_path):
        weights = torch.load(best.best_model_path, "cpu", weights_only=True)["state_dict"]
    if (weights := trainer.strategy.broadcast(weights)) is not None:
        model.load_state_dict(weights)


def _finish_checkpoints(trainer: Trainer, resumed_from: str | None) -> None:
    """Prints their paths. Where nothing was validated, the last weights are also the best."""
    last = next((one.path for one in trainer.checkpoint_callbacks if isinstance(one, LastCheckpoint)), None)
    if last and not last.exists() and resumed_from and os.path.isfile(resumed_from):  # no epoch was left to run
        last.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(resumed_from, last)
    if last is None or not last.exists():
        print("Checkpoint: none was saved")
        return
    if (best := _best(trainer)) and best.best_model_score is not None and os.path.exists(best.best_model_path):
        path, reason = Path(best.best_model_path), format_metrics({str(best.monitor): best.best_model_score})
    else:
        path, reason = last.with_name(last.name.replace("last", "best")), "the last, since nothing was validated"
        shutil.copyfile(last, path)
    print(f"Checkpoint: {last}\nBest checkpoint: {path} ({reason})")


def _targets(data: ImageDataModule, split: str) -> list[Targets]:
    return [samples.stored_targets for samples in data.loader_engine.refresh().catalog.samples(split)]


def _is_multi_label(data: ImageDataModule) -> bool:
    tables = [targets.rows for targets in _targets(data, "train") if targets.kind is TargetKind.MULTI_LABEL]
    return any(not np.allclose(targets.sum(axis=1), 1, atol=0.02) for targets in tables)


def _has_labelled_test(data: ImageDataModule) -> bool:
    try:
        return any(
            targets.kind is TargetKind.MULTI_LABEL or targets.used_classes() for targets in _targets(data, "test")
        )
    except (ValueError, OSError):  # there was a warning when training started
        return False
