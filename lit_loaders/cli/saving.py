"""The checkpoints of `lit-loaders train`: the latest weights, and the best."""

import os
import shutil
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO


class LastCheckpoint(ModelCheckpoint):
    """A callback that writes last.ckpt after every epoch, and when an error or a signal ends the run."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, save_last=True, save_top_k=0, save_on_exception=True)

    @property
    def state_key(self) -> str:
        return super().state_key.replace(type(self).__name__, "ModelCheckpoint")  # as earlier checkpoints have it

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning itself writes the last checkpoint only beside another one of the same callback.
        if not self._should_skip_saving_checkpoint(trainer):
            self._save_last_checkpoint(trainer, self._monitor_candidates(trainer))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict.get("dirpath") == self.dirpath:
            super().load_state_dict(state_dict)

    @property
    def path(self) -> Path:
        return Path(self.last_model_path or f"{self.dirpath}/last.ckpt")


class BestCheckpoint(ModelCheckpoint):
    """A callback that writes best.ckpt. A run that is resumed in another folder takes the earlier best with it."""

    def __init__(self, folder: Path, monitor: str, mode: str) -> None:
        super().__init__(folder, "best", monitor, mode=mode)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        states = checkpoint.get("callbacks", {})
        if (state := states.get(self.state_key)) is None or state["dirpath"] == self.dirpath:
            return
        earlier, path = state["best_model_path"], f"{self.dirpath}/best.ckpt"
        can_copy = trainer.is_global_zero and os.path.isfile(earlier) and not os.path.exists(path)
        if can_copy:
            os.makedirs(str(self.dirpath), exist_ok=True)
            shutil.copyfile(earlier, path)
        states[self.state_key] = self.state_dict()
        if trainer.strategy.broadcast(can_copy):
            moved = {"best_k_models": {path: state["best_model_score"]}, "dirpath": self.dirpath}
            states[self.state_key] = state | moved | {"best_model_path": path, "kth_best_model_path": path}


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
