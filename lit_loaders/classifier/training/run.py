"""The stages of a training run: fitting, testing with the best weights, and completing the checkpoint files."""

import os
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from lit_loaders.classifier.trainer_flags import checking_trainer_flags
from lit_loaders.classifier.training.checkpoints import BestCheckpoint, LastCheckpoint
from lit_loaders.classifier.training.task import has_labelled_test_split
from lit_loaders.datamodules.image import ImageDataModule


class EarlyStop(NamedTuple):
    """The cause of an early stop: the monitored metric, and the number of validations in which it did not improve."""

    monitor: str
    validations: int


class SavedCheckpoints(NamedTuple):
    """The checkpoint files of a finished run.

    Attributes:
        last: The path of the last checkpoint.
        best: The path of the best checkpoint.
        best_metric: The monitored metric's name and best value. It is empty if nothing was validated.
    """

    last: Path
    best: Path
    best_metric: dict[str, Any]


class TrainingRun:
    """One run of a Trainer on a model and its data.

    Attributes:
        metrics: The latest value of each metric from fitting and testing.
    """

    def __init__(
        self, trainer: Trainer, model: LightningModule, data: ImageDataModule, resume_from: str | None
    ) -> None:
        self.metrics: dict[str, Any] = {}
        self._trainer = trainer
        self._model = model
        self._data = data
        self._resume_from = resume_from

    @property
    def logs_to_tensorboard(self) -> bool:
        return any(isinstance(logger, TensorBoardLogger) for logger in self._trainer.loggers)

    def fit(self) -> EarlyStop | None:
        """Trains the model. Returns the cause of the early stop, if there was one."""
        # The cache is built within fit, where the other ranks wait without a time limit.
        with checking_trainer_flags():
            self._trainer.fit(self._model, datamodule=self._data, ckpt_path=self._resume_from)
        self.metrics.update(self._trainer.callback_metrics)
        stopping = self._trainer.early_stopping_callback
        if stopping and stopping.wait_count >= stopping.patience:
            return EarlyStop(stopping.monitor, stopping.wait_count)
        return None

    def test(self) -> None:
        """Tests the best weights, if the data has a test split with labels."""
        if not has_labelled_test_split(self._data):
            return
        self._load_best_weights()
        with checking_trainer_flags():
            self._trainer.test(self._model, datamodule=self._data, verbose=False)
        self.metrics.update(self._trainer.callback_metrics)

    def finish_checkpoints(self) -> SavedCheckpoints | None:
        """Makes sure that the run's folder has both checkpoints. Returns None if none was saved. For rank 0 only."""
        last_path = self._last_path()
        if last_path is None:
            return None
        if not last_path.exists():
            if not self._resume_from or not os.path.isfile(self._resume_from):
                return None
            # No epoch was left to run.
            last_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self._resume_from, last_path)

        best = self._best_callback()
        if best is not None and best.best_model_score is not None:
            return SavedCheckpoints(last_path, Path(best.best_model_path), {str(best.monitor): best.best_model_score})
        # Where nothing was validated, the last weights are also the best.
        best_path = last_path.with_name(last_path.name.replace("last", "best"))
        shutil.copyfile(last_path, best_path)
        return SavedCheckpoints(last_path, best_path, {})

    def _load_best_weights(self) -> None:
        """Only rank 0 reads the file, since other nodes may not see its disk."""
        weights = None
        best = self._best_callback() if self._trainer.is_global_zero else None
        if best is not None:
            weights = torch.load(best.best_model_path, map_location="cpu", weights_only=True)["state_dict"]
        weights = self._trainer.strategy.broadcast(weights)
        if weights is not None:
            self._model.load_state_dict(weights)

    def _best_callback(self) -> BestCheckpoint | None:
        """The BestCheckpoint callback, if there is one and its file exists."""
        for callback in self._trainer.checkpoint_callbacks:
            if isinstance(callback, BestCheckpoint) and os.path.exists(callback.best_model_path):
                return callback
        return None

    def _last_path(self) -> Path | None:
        for callback in self._trainer.checkpoint_callbacks:
            if isinstance(callback, LastCheckpoint):
                return callback.path
        return None
