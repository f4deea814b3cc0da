"""Runs a model over one loader on any number of ranks, and gathers one record for each sample."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Callback, LightningModule, Trainer

from lit_loaders._base.checks import check_integer
from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders.classifier.endings import EndsCleanly
from lit_loaders.classifier.reporting import Reporting
from lit_loaders.loading.environment import is_distributed
from lit_loaders.tools.library_errors import UserSettings

# A function from a batch's probabilities and labels to a record for each of its samples.
Summarize = Callable[[torch.Tensor, Any], Iterable[Any]]


class Inference:
    """A Trainer that runs a model over one loader. Each sample counts once, even if several ranks load it.

    Attributes:
        is_first_rank: Whether this process is rank 0.
    """

    def __init__(self, devices: int, summarize: Summarize, reporting: Reporting) -> None:
        check_integer("--devices", devices, -1)
        self._collector = _RecordCollector(summarize)
        callbacks = [EndsCleanly(reporting.show_failure, can_interrupt_validation=False), self._collector]
        if reporting.progress is not None:
            callbacks.append(reporting.progress)
        with UserSettings(f"--devices {devices}"):
            self._trainer = Trainer(
                devices=devices,
                logger=False,
                enable_checkpointing=False,
                enable_progress_bar=reporting.progress is None,
                callbacks=callbacks,
            )
        self.is_first_rank = self._trainer.is_global_zero

    def run(self, model: LightningModule, loader: Any) -> dict[int, Any]:
        """Returns the records of all ranks, by sample index. A sample that could not be read has none."""
        self._trainer.predict(model, loader, return_predictions=False)
        if not is_distributed():
            return self._collector.records
        records_of_ranks: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(records_of_ranks, self._collector.records)
        records: dict[int, Any] = {}
        for rank_records in records_of_ranks:
            records.update(rank_records)
        return records


class _RecordCollector(Callback):
    """A callback that keeps this rank's record of each sample. The batches must have "index" among their extras."""

    def __init__(self, summarize: Summarize) -> None:
        self.records: dict[int, Any] = {}
        self._summarize = summarize

    def on_predict_batch_end(
        self, trainer: Trainer, model: LightningModule, outputs: Any, batch: Any, _: int, dataloader_idx: int = 0
    ) -> None:
        extras = batch[-1]
        if not isinstance(extras, dict):
            raise UsageTypeError("The data must give (image, label) pairs.")
        if outputs.isnan().any():
            raise UsageError("The model gives NaN. Its training diverged, or the data's transform makes NaN pixels.")
        labels = batch[1]
        batch_records = self._summarize(outputs.cpu(), labels)
        self.records.update(zip(extras["index"].tolist(), batch_records, strict=True))
