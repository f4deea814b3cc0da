"""The output of the commands that run a Trainer: progress that suits a log, without Lightning's needless warnings."""

import contextlib
import logging
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lit_loaders._base.progress import ProgressLines, is_interactive
from lit_loaders.classifier.reporting import Reporting
from lit_loaders.cli.failures import print_rank_failure

# Lightning and torch give their messages no codes, so these are matched by their text.
_NEEDLESS_WARNINGS = (
    r".*LeafSpec.* is deprecated",  # between Lightning and torch, and nothing that a user can change
    r"The number of training batches .* is smaller than the logging interval",
    r"Using DistributedSampler with the dataloaders",  # no sample is repeated in evaluation here
    r"Checkpoint directory .* exists and is not empty",  # no file in it is replaced but the run's own
    r"Experiment logs directory .* exists and is not empty",  # earlier metrics have been given another name
    r".*could not find the monitored key",  # a run that max_steps ends before any validation
    r"Grad strides do not match bucket view strides",  # they differ only where a dimension has one element
)
_NEEDLESS_LOG_TEXTS = ("Tip:", "to estimate number of stepping batches")
# Both of Lightning's packages write to the logger of the one that was imported last.
_LIGHTNING_LOGGERS = ("lightning.pytorch.utilities.rank_zero", "pytorch_lightning.utilities.rank_zero")


@contextlib.contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hides the warnings and log lines of Lightning and torch that do not apply to these commands."""
    loggers = [logging.getLogger(name) for name in _LIGHTNING_LOGGERS]
    for logger in loggers:
        logger.addFilter(_is_useful)
    try:
        with warnings.catch_warnings():
            for pattern in _NEEDLESS_WARNINGS:
                warnings.filterwarnings("ignore", pattern)
            yield
    finally:
        for logger in loggers:
            logger.removeFilter(_is_useful)


def _is_useful(record: logging.LogRecord) -> bool:
    return not any(text in str(record.msg) for text in _NEEDLESS_LOG_TEXTS)


def console_reporting() -> Reporting:
    """Shows a run with Lightning's progress bar on a terminal, and with plain lines in a log."""
    progress = None if is_interactive() else LogProgress()
    return Reporting(progress, show_failure=print_rank_failure)


def format_metrics(metrics: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={float(value):.4f}" for name, value in sorted(metrics.items()))


class LogProgress(Callback):
    """A callback that replaces the progress bar in a log. It prints a line for each epoch, and one each minute."""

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
        metrics = trainer.callback_metrics  # reading these may reduce them across the ranks, so every rank does
        if trainer.is_global_zero:
            print(f"Epoch {trainer.current_epoch}: {format_metrics(metrics)}", flush=True)
        self._lines = ProgressLines()

    def _update(self, trainer: Trainer, task: str, batch_idx: int, total: float) -> None:
        if trainer.is_global_zero:
            self._lines.update(task, batch_idx + 1, total)
