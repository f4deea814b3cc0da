"""The stall report's figures in a Lightning logger."""

from lightning.pytorch import LightningModule, Trainer

from lit_loaders._base.errors import UsageTypeError
from lit_loaders.datamodules.both_packages import Callback
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.diagnostics.report import lost_and_used

_SECONDS = ("waiting", "waiting_at_boundaries", "delivering", "device_idle", "reading", "decoding", "transforming")


class LoaderMonitor(Callback):
    """A callback that logs the report's figures as `loader/SPLIT/FIGURE`, for the time since its last entry.

    It logs after each training epoch and each evaluation run.

    Args:
        datamodule: The DataModule to watch. By default it is the Trainer's.
    """

    def __init__(self, datamodule: ImageDataModule | None = None) -> None:
        self._datamodule = datamodule
        self._before: dict[str, dict[str, float]] = {}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(trainer, "train")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(trainer, "valid")

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(trainer, "test")

    def _log(self, trainer: Trainer, split: str) -> None:
        data = self._datamodule or getattr(trainer, "datamodule", None)
        if not hasattr(data, "report"):
            raise UsageTypeError(
                "LoaderMonitor needs an ImageDataModule: pass it to the Trainer, or to LoaderMonitor(data)."
            )
        now = data.report().splits.get(split)  # type: ignore[union-attr]
        if now is None:
            return
        before, self._before[split] = self._before.get(split, {}), now
        before = before if before.get("batches", 0) < now["batches"] else {}  # new settings start new totals
        change = {name: now[name] - before.get(name, 0) for name in now}
        lost, used = lost_and_used(change)
        metrics = {f"{name}_seconds": change[name] for name in _SECONDS}
        metrics["waiting_share"] = lost / ((lost + used) or 1)
        for logger in [] if trainer.sanity_checking else trainer.loggers:
            logger.log_metrics(
                {f"loader/{split}/{name}": value for name, value in metrics.items()}, trainer.global_step
            )
