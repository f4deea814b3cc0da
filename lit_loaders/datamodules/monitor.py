"""A callback that writes the figures of the loading report to a Trainer's loggers."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from lit_loaders._base.errors import UsageTypeError
from lit_loaders.datamodules.both_packages import Callback
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.diagnostics.report import lost_and_used

# The report's figures that are logged, all in seconds.
_DURATIONS = ("waiting", "waiting_at_boundaries", "delivering", "device_idle", "reading", "decoding", "transforming")


class LoaderMonitor(Callback):
    """A callback that logs the report's figures as `loader/SPLIT/FIGURE`, for the time since its last entry.

    It logs after each training epoch and each evaluation run.

    Args:
        datamodule: The DataModule to watch. By default it is the Trainer's.
    """

    def __init__(self, datamodule: ImageDataModule | None = None) -> None:
        self._datamodule = datamodule
        # Each split's totals at its last entry.
        self._before: dict[str, dict[str, float]] = {}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(trainer, "train")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(trainer, "valid")

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(trainer, "test")

    def _log(self, trainer: Trainer, split: str) -> None:
        datamodule: Any = self._datamodule or getattr(trainer, "datamodule", None)
        if not hasattr(datamodule, "report"):
            raise UsageTypeError(
                "LoaderMonitor needs an ImageDataModule: pass it to the Trainer, or to LoaderMonitor(data)."
            )
        totals = datamodule.report().splits.get(split)
        if totals is None:
            return

        increase = _increase(self._before.get(split, {}), totals)
        self._before[split] = totals
        if trainer.sanity_checking:
            return
        for logger in trainer.loggers:
            logger.log_metrics(_metrics(split, increase), trainer.global_step)


def _increase(earlier_totals: Mapping[str, float], totals: Mapping[str, float]) -> dict[str, float]:
    if earlier_totals.get("batches", 0) >= totals["batches"]:  # new settings have started new totals
        return dict(totals)
    return {name: total - earlier_totals.get(name, 0) for name, total in totals.items()}


def _metrics(split: str, figures: dict[str, float]) -> dict[str, float]:
    metrics = {f"loader/{split}/{name}_seconds": figures[name] for name in _DURATIONS}
    lost, used = lost_and_used(figures)
    elapsed = lost + used
    metrics[f"loader/{split}/waiting_share"] = lost / (elapsed or 1)
    return metrics
