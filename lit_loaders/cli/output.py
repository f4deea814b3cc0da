"""What the commands that run a Trainer print: progress that suits a log, and none of Lightning's needless warnings."""

import contextlib
import logging
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lit_loaders._base.progress import ProgressLines

_NEEDLESS = (
    r".*LeafSpec.* is deprecated",  # between Lightning and torch, and nothing that a user can change
    r"The number of training batches .* is smaller than the logging interval",
    r"Using DistributedSampler with the dataloaders",  # no sample is repeated in evaluation here
    r"Checkpoint directory .* exists and is not empty",  # no file in it is replaced but the run's own
    r"Experiment logs directory .* exists and is not empty",  # earlier metrics have been given another name
    r".*could not find the monitored key",  # a run that max_steps ends before any validation
    r"The predict split has .* so every rank gets them all",  # the commands keep each sample's result once
    r"Grad strides do not match bucket view strides",  # they differ only where a dimension has one element
)


@contextlib.contextmanager
def quiet_lightning() -> Iterator[None]:
    def is_of_use(record: logging.LogRecord) -> bool:
        return not any(text in str(record.msg) for text in ("Tip:", "to estimate number of stepping batches"))

    loggers = [logging.getLogger(f"{name}.utilities.rank_zero") for name in ("lightning.pytorch", "pytorch_lightning")]
    for logger in loggers:  # both packages log to that of the one that was imported last
        logger.addFilter(is_of_use)
    try:
        with warnings.catch_warnings():
            for message in _NEEDLESS:
                warnings.filterwarnings("ignore", message)
            yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_of_use)


def format_metrics(metrics: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={float(value):.4f}" for name, value in sorted(metrics.items()))


class LogProgress(Callback):
    """A callback that takes the progress bar's place in a log: a line for each epoch, and each minute of a long one."""

    def __init__(self) -> None:
        self._lines = ProgressLines()

    def on_train_batch_end(self, trainer: Trainer, model: LightningModule, _: Any, __: Any, batch_idx: int) -> None:
        self._update(trainer, f"Epoch {trainer.current_epoch}, batches", batch_idx, trainer.num_training_batches)

    def on_validation_batch_end(
        self, trainer: Trainer, model: LightningModule, _: Any, __: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if not trainer.sanity_checking:
            self._update(trainer, "Validation batches", batch_idx, trainer.num_val_batches[dataloader_idx])

    def on_test_batch_end(
        self, trainer: Trainer, model: LightningModule, _: Any, __: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._update(trainer, "Test batches", batch_idx, trainer.num_test_batches[dataloader_idx])

    def on_predict_batch_end(
        self, trainer: Trainer, model: LightningModule, _: Any, __: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._update(trainer, "Batches", batch_idx, trainer.num_predict_batches[dataloader_idx])

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        metrics = trainer.callback_metrics  # reading these may reduce them, so every rank does
        if trainer.is_global_zero:
            print(f"Epoch {trainer.current_epoch}: {format_metrics(metrics)}", flush=True)
        self._lines = ProgressLines()

    def _update(self, trainer: Trainer, task: str, batch_idx: int, total: float) -> None:
        if trainer.is_global_zero:
            self._lines.update(task, batch_idx + 1, total)
