"""`lit-loaders train`: trains the reference classifier."""

import argparse
import sys

import hydra
import numpy as np
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from omegaconf import DictConfig

from lit_loaders.cli.config import MODULE, NAME, instantiate, prepared
from lit_loaders.cli.job import AtomicCheckpointIO, EndsCleanly
from lit_loaders.cli.pretrained import follow_weights
from lit_loaders.datamodules.image import ImageDataModule, builder_of
from lit_loaders.datamodules.monitor import LoaderMonitor
from lit_loaders.errors import USER_ERRORS
from lit_loaders.sources.targets import Targets


def run(arguments: argparse.Namespace) -> int:
    original = sys.argv
    mistakes: list[Exception] = []

    @hydra.main(f"pkg://{MODULE}", NAME, version_base="1.3")
    def job(config: DictConfig) -> None:
        # Lightning starts further ranks from sys.argv, so the word `train` has to be back.
        sys.argv = original
        try:
            if not mistakes:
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
    folder = HydraConfig.get().runtime.output_dir
    data = instantiate(config, "data")
    if data.batch_keys:
        raise ValueError("The model of `lit-loaders train` takes (images, labels), so data.batch_keys cannot be set.")
    follow_weights(data, config)
    trainer, checkpoint = _trainer(config, folder, data)
    if trainer.world_size > 1 and HydraConfig.get().mode == RunMode.MULTIRUN:
        raise ValueError(
            "A sweep (-m) cannot run on several devices, because each further rank would start the whole sweep "
            "again. Start each job on its own, or sweep with trainer.devices=1."
        )
    say = print if trainer.is_global_zero else lambda *_: None
    builder_of(data).refresh().catalog.given("train")  # a refusal is shown once, as the error
    say(f"{data.describe()}\n")
    channels = builder_of(data).snapshot.config.decode.channels
    bands = {} if channels in (1, 3) else {"channels": channels}
    model = instantiate(config, "model", num_classes=data.num_classes, multi_label=_is_multi_label(data), **bands)
    say(f"{data.num_classes} classes; writing to {folder}")
    try:
        # The cache is built within fit, where the other ranks wait without a time limit.
        trainer.fit(model, datamodule=data, ckpt_path=config.ckpt_path)
        metrics = dict(trainer.callback_metrics)
        if _has_labelled_test(data):
            trainer.test(model, datamodule=data, verbose=False)
            metrics |= trainer.callback_metrics
    finally:
        data.close()
    if trainer.is_global_zero:
        report = data.report()
        report.write_trace(f"{folder}/loader_trace.json")
        say(f"\n{report}\n")
        say("Final metrics: " + ", ".join(f"{name}={float(value):.4f}" for name, value in sorted(metrics.items())))
        say(f"Checkpoint: {checkpoint.last_model_path or 'none was saved'}")


def _trainer(config: DictConfig, folder: str, data: ImageDataModule) -> tuple[Trainer, ModelCheckpoint]:
    checkpoint = ModelCheckpoint(f"{folder}/checkpoints", save_last=True, save_top_k=0, save_on_exception=True)
    saves = config.trainer.get("enable_checkpointing", True)
    defaults = {"default_root_dir": folder, "logger": CSVLogger(folder, name="", version="")}
    defaults["plugins"] = [AtomicCheckpointIO()]
    defaults = {name: value for name, value in defaults.items() if name not in config.trainer}
    make = instantiate(config, "trainer", _partial_=True)
    ending = EndsCleanly(validates_in_step=data.on_error == "raise" and (data.eval_batch_size or data.batch_size) > 1)
    callbacks = [ending, *(make.keywords.get("callbacks") or []), LoaderMonitor(), *([checkpoint] if saves else [])]
    return make(**defaults, callbacks=callbacks), checkpoint


def _targets(data: ImageDataModule, split: str) -> list[Targets | None]:
    return [samples.stored_targets for samples in builder_of(data).refresh().catalog.samples(split)]


def _is_multi_label(data: ImageDataModule) -> bool:
    tables = [targets for targets in _targets(data, "train") if targets is not None and targets.ndim == 2]
    return any(not np.allclose(targets.sum(axis=1), 1, atol=0.02) for targets in tables)


def _has_labelled_test(data: ImageDataModule) -> bool:
    try:
        return any(targets is not None and targets.min() >= 0 for targets in _targets(data, "test"))
    except (ValueError, OSError):  # there was a warning when training started
        return False
