"""The checkpoints of `lit-loaders train`: the latest weights and the best, and the stop once the best stays."""

import math
import os
import shutil
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from lit_loaders import _compat


class LastCheckpoint(ModelCheckpoint):
    """A callback that writes last.ckpt after every epoch, and when an error or a signal ends the run."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, save_last=True, save_top_k=0, save_on_exception=True)

    @property
    def state_key(self) -> str:
        return _compat.with_first_release_state_key(super().state_key, self)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning itself writes the last checkpoint only beside another one of the same callback.
        if not self._should_skip_saving_checkpoint(trainer):
            self._save_last_checkpoint(trainer, self._monitor_candidates(trainer))

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        # In a folder that was moved, Lightning would take the file for another run's, and go on in last-v1.ckpt.
        resumed_from = Path(str(trainer.ckpt_path)).resolve()
        is_own = resumed_from.parent == Path(str(self.dirpath)) and resumed_from.stem.startswith("last")
        self.last_model_path = trainer.strategy.broadcast(str(resumed_from) if is_own else self.last_model_path)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict.get("dirpath") == self.dirpath:
            super().load_state_dict(state_dict)

    @property
    def path(self) -> Path:
        return Path(self.last_model_path or f"{self.dirpath}/last.ckpt")


class BestCheckpoint(ModelCheckpoint):
    """A callback that writes best.ckpt. A run that is resumed in another folder takes the earlier best with it.

    A small validation set often gives the same accuracy twice, and then the lower loss wins.
    """

    def __init__(self, folder: Path, monitor: str, mode: str) -> None:
        super().__init__(folder, "best", monitor, mode=mode)
        self._loss_name, self._best_loss = monitor.replace("val_acc", "val_loss"), math.inf

    def check_monitor_top_k(self, trainer: Trainer, current: torch.Tensor | None = None) -> bool:
        loss = float(trainer.callback_metrics.get(self._loss_name, math.inf))
        is_tie = (
            current is not None and self.best_model_score is not None and float(current) == float(self.best_model_score)
        )
        is_best = super().check_monitor_top_k(trainer, current) or (is_tie and loss < self._best_loss)
        self._best_loss = loss if is_best else self._best_loss
        return is_best

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"best_loss": self._best_loss}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._best_loss = state_dict.get("best_loss", math.inf)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        states = checkpoint.get("callbacks", {})
        if (state := states.get(self.state_key)) is None or state["dirpath"] == self.dirpath:
            return
        path = Path(f"{self.dirpath}/best.ckpt")
        is_kept = trainer.is_global_zero and _take_over(path, state["best_model_path"], trainer.ckpt_path)
        states[self.state_key] = self.state_dict()
        if trainer.strategy.broadcast(is_kept):
            moved = {"best_k_models": {str(path): state["best_model_score"]}, "dirpath": self.dirpath}
            states[self.state_key] = (
                state | moved | dict.fromkeys(["best_model_path", "kth_best_model_path"], str(path))
            )


def _take_over(path: Path, saved_path: str, resumed_from: object) -> bool:
    """Puts the earlier run's best checkpoint at `path`, if it can be found. That run's folder may have moved."""
    places = [Path(str(resumed_from)).with_name(Path(saved_path).name), Path(saved_path)] if saved_path else []
    if (earlier := next(filter(Path.is_file, places), None)) is None:
        return False
    if path.exists():
        return path.samefile(earlier)
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(earlier, path)
    return True


class StopsEarly(EarlyStopping):
    """A callback that stops early. A resumed run has the patience that it is given, and not the saved one."""

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"patience": self.patience})


class AtomicCheckpointIO(TorchCheckpointIO):
    """A writer of checkpoints that replaces the old file in one step, so that a killed job leaves a whole one."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        draft = Path(f"{path}.partial")
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            torch.save(checkpoint, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
