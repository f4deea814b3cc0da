"""`lit-loaders train`: trains the reference classifier."""

import argparse
import contextlib
import shlex
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from lightning.pytorch import Trainer, seed_everything
from omegaconf import DictConfig, ListConfig
from omegaconf.errors import OmegaConfBaseException

from lit_loaders._base.errors import USER_ERRORS, UsageError
from lit_loaders.classifier.training import task
from lit_loaders.classifier.training.run import SavedCheckpoints, TrainingRun
from lit_loaders.classifier.training.trainer import RunSettings, build_trainer
from lit_loaders.cli.config import CONFIG_MODULE, CONFIG_NAME, HYDRA_VERSION_BASE, instantiate, prepared
from lit_loaders.cli.output import console_reporting, format_metrics, quiet_lightning
from lit_loaders.cli.pretrained import follow_weights
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.tools.library_errors import UserSettings
from lit_loaders.tools.notices import describe_and_warn


def run(arguments: argparse.Namespace) -> int:
    """Runs one job, or each job of a sweep, under Hydra."""
    original_argv = sys.argv
    # Hydra would bury a mistake's message in a traceback, so it is kept until Hydra has returned.
    mistakes: list[Exception] = []

    @hydra.main(f"pkg://{CONFIG_MODULE}", CONFIG_NAME, version_base=HYDRA_VERSION_BASE)
    def job(config: DictConfig) -> None:
        # Lightning starts further ranks from sys.argv, so the word `train` has to be back.
        sys.argv = original_argv
        if mistakes:
            return  # the rest of a sweep is skipped
        try:
            _train(config)
        except USER_ERRORS as error:
            mistakes.append(error)
        except OmegaConfBaseException as error:  # a deleted key, or an interpolation that does not resolve
            mistakes.append(UsageError(str(error)))

    sys.argv = [original_argv[0], *prepared(arguments.overrides)]
    job()
    if mistakes:
        raise mistakes[0]
    return 0


@quiet_lightning()
def _train(config: DictConfig) -> None:
    with UserSettings("seed"):
        seed_everything(config.seed, verbose=False)
    settings = _run_settings(config)
    data = instantiate(config, "data")
    task.check_batch_form(data)
    follow_weights(data, config)
    description = describe_and_warn(data.loader_engine, "train")

    make_trainer = instantiate(config, "trainer", _partial_=True)
    trainer = build_trainer(make_trainer, data, settings, console_reporting())
    _refuse_sweep_on_several_ranks(trainer)
    _print_once(trainer, f"{description}\n")
    model = instantiate(config, "model", **task.model_arguments(data))
    _print_once(trainer, f"{data.num_classes} classes; writing to {settings.folder}")

    training = TrainingRun(trainer, model, data, resume_from=config.ckpt_path)
    with contextlib.closing(data):
        stop = training.fit()
        if stop is not None:
            message = f"Stopped early, after {stop.validations} validation(s) without a better {stop.monitor}."
            _print_once(trainer, message)
        training.test()
    if trainer.is_global_zero:
        _report(training, data, settings.folder)


def _run_settings(config: DictConfig) -> RunSettings:
    # A config that a user has saved may lack any of these keys.
    loggers = config.get("logger", "csv")
    if not isinstance(loggers, ListConfig):
        loggers = [loggers] if loggers else []
    return RunSettings(
        folder=Path(HydraConfig.get().runtime.output_dir),
        monitor=config.get("monitor"),
        patience=config.get("early_stopping"),
        loggers=list(loggers),
    )


def _refuse_sweep_on_several_ranks(trainer: Trainer) -> None:
    if trainer.world_size > 1 and HydraConfig.get().mode == RunMode.MULTIRUN:
        raise UsageError(
            "A sweep (-m) cannot run on several devices, because each further rank would start the whole sweep "
            "again. Start each job on its own, or sweep with trainer.devices=1."
        )


def _print_once(trainer: Trainer, text: str) -> None:
    if trainer.is_global_zero:
        print(text)


def _report(training: TrainingRun, data: ImageDataModule, folder: Path) -> None:
    loader_report = data.report()
    loader_report.write_trace(folder / "loader_trace.json")
    print(f"\n{loader_report}\n\nFinal metrics: {format_metrics(training.metrics)}")
    if training.logs_to_tensorboard:
        print(f"To see the curves: tensorboard --logdir {shlex.quote(str(folder))}")
    _print_checkpoints(training.finish_checkpoints())


def _print_checkpoints(checkpoints: SavedCheckpoints | None) -> None:
    if checkpoints is None:
        print("Checkpoint: none was saved")
        return
    reason = format_metrics(checkpoints.best_metric) or "the last, since nothing was validated"
    print(f"Checkpoint: {checkpoints.last}\nBest checkpoint: {checkpoints.best} ({reason})")
