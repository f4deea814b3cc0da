"""The callbacks that save the last and the best checkpoint and that stop early, and the plugin that writes the files.

The callbacks' class names are keys in users' checkpoints, so they must not change.
"""

import math
import os
import pickle
import shutil
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from lit_loaders import _compat
from lit_loaders._base.errors import UsageError


class LastCheckpoint(ModelCheckpoint):
    """A callback that writes last.ckpt after every epoch, and when an error or a signal ends the run."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, save_last=True, save_top_k=0, save_on_exception=True)

    @property
    def state_key(self) -> str:
        return _compat.with_first_release_state_key(super().state_key, self)

    @property
    def path(self) -> Path:
        """The path of the last checkpoint, whether or not it has been written yet."""
        return Path(self.last_model_path or f"{self.dirpath}/last.ckpt")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning itself writes the last checkpoint only beside another one of the same callback.
        if not self._should_skip_saving_checkpoint(trainer):
            self._save_last_checkpoint(trainer, self._monitor_candidates(trainer))

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        # In a folder that was moved, Lightning would take the file for another run's, and go on in last-v1.ckpt.
        resumed_from = Path(str(trainer.ckpt_path)).resolve()
        is_in_this_folder = resumed_from.parent == Path(str(self.dirpath))
        if is_in_this_folder and resumed_from.stem.startswith("last"):
            self.last_model_path = str(resumed_from)
        self.last_model_path = trainer.strategy.broadcast(self.last_model_path)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Ignores the state of a run in another folder, whose paths do not apply here."""
        if state_dict.get("dirpath") == self.dirpath:
            super().load_state_dict(state_dict)


class BestCheckpoint(ModelCheckpoint):
    """A callback that writes best.ckpt. A run that is resumed in another folder takes the earlier best with it.

    A small validation set often gives the same accuracy twice, and then the lower loss wins.
    """

    def __init__(self, folder: Path, monitor: str, mode: str) -> None:
        super().__init__(folder, filename="best", monitor=monitor, mode=mode)
        self._loss_name = monitor.replace("val_acc", "val_loss")
        self._best_loss = math.inf

    def check_monitor_top_k(self, trainer: Trainer, current: torch.Tensor | None = None) -> bool:
        """Whether the current weights are the best so far."""
        loss = float(trainer.callback_metrics.get(self._loss_name, math.inf))
        wins_tie = self._equals_best_score(current) and loss < self._best_loss
        is_best = super().check_monitor_top_k(trainer, current) or wins_tie
        if is_best:
            self._best_loss = loss
        return is_best

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"best_loss": self._best_loss}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._best_loss = state_dict.get("best_loss", math.inf)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Moves the saved state of a run in another folder to this one, before Lightning loads it."""
        callback_states = checkpoint.get("callbacks", {})
        saved_state = callback_states.get(self.state_key)
        if saved_state is None or saved_state["dirpath"] == self.dirpath:
            return
        best_path = Path(f"{self.dirpath}/best.ckpt")
        has_earlier_best = False
        if trainer.is_global_zero:
            has_earlier_best = _copy_earlier_best(saved_state["best_model_path"], str(trainer.ckpt_path), best_path)
        if not trainer.strategy.broadcast(has_earlier_best):
            callback_states[self.state_key] = self.state_dict()  # the search for the best starts afresh
            return
        callback_states[self.state_key] = saved_state | {
            "dirpath": self.dirpath,
            "best_model_path": str(best_path),
            "kth_best_model_path": str(best_path),
            "best_k_models": {str(best_path): saved_state["best_model_score"]},
        }

    def _equals_best_score(self, score: torch.Tensor | None) -> bool:
        if score is None or self.best_model_score is None:
            return False
        return float(score) == float(self.best_model_score)


def _copy_earlier_best(saved_path: str, resumed_from: str, destination: Path) -> bool:
    """Copies an earlier run's best checkpoint, but over no other file. Returns whether it is now at `destination`."""
    earlier_best = _find_earlier_best(saved_path, resumed_from)
    if earlier_best is None:
        return False
    if destination.exists():
        return destination.samefile(earlier_best)
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(earlier_best, destination)
    return True


def _find_earlier_best(saved_path: str, resumed_from: str) -> Path | None:
    """Looks beside the resumed checkpoint first, since the earlier run's folder may have moved."""
    if not saved_path:
        return None
    beside_resumed = Path(resumed_from).with_name(Path(saved_path).name)
    for candidate in (beside_resumed, Path(saved_path)):
        if candidate.is_file():
            return candidate
    return None


class StopsEarly(EarlyStopping):
    """A callback that stops early. A resumed run has the patience that it is given, and not the saved one."""

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"patience": self.patience})


class AtomicCheckpointIO(TorchCheckpointIO):
    """A CheckpointIO that replaces the old file in one step, so that a killed job leaves a whole checkpoint."""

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

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Reads a checkpoint to resume from, and raises a UsageError for a file that is none."""
        refusal = f"{path} is not a whole checkpoint of a Trainer. Give ckpt_path the last.ckpt of an earlier run."
        try:
            checkpoint = super().load_checkpoint(path, *args, **kwargs)
        except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError) as error:
            raise UsageError(f"{refusal} ({type(error).__name__})") from error
        if not isinstance(checkpoint, dict) or "state_dict" not in checkpoint:
            raise UsageError(refusal)
        return checkpoint
