"""Starts, reloads, restores and stops a DataModule's loaders in step with the Trainer."""

from typing import Any

from lightning.pytorch import Trainer

from lit_loaders._base.splits import SPLITS
from lit_loaders.datamodules import lightning
from lit_loaders.datamodules.checkpoints import find_state
from lit_loaders.engine import checkpoints
from lit_loaders.engine.engine import AnyLoader, Engine
from lit_loaders.engine.trainer_state import is_evaluating, is_fitting, is_running, reloads_dataloaders
from lit_loaders.loading.state import check_version


class Lifecycle:
    """Drives an Engine through a Trainer's calls. A call is one `fit`, `validate`, `test` or `predict`.

    Args:
        engine: The DataModule's Engine.
        overrides_hooks: Whether a subclass overrides `source` or `transform`.

    Attributes:
        arguments_read: The arguments that our own `source` and `transform` have been asked for.
    """

    def __init__(self, engine: Engine, overrides_hooks: bool) -> None:
        self.engine = engine
        self.arguments_read: set[str] = set()
        self._overrides_hooks = overrides_hooks
        self._last_fit_reloaded = False
        # The splits whose loaders Lightning has asked for in this call. A second request is a reload.
        self._requested_splits: set[str] = set()
        self._restored_ckpt_path: object = None
        # A checkpoint's training position, until the training loader is next asked for.
        self._pending_position: dict[str, Any] | None = None

    def start_call(self, trainer: Trainer) -> None:
        self.end_call()
        if is_fitting(trainer):
            self._last_fit_reloaded = reloads_dataloaders(trainer)
        elif self._last_fit_reloaded:
            # Evaluation takes its classes from the training data, and a hook may have none after the last epoch.
            self.engine.keep("train")

    def end_call(self) -> None:
        """Ends the workers. The next use of the engine asks the hooks again."""
        self.engine.group.environment.end_run()
        self.engine.close()
        self._requested_splits = set()
        self._restored_ckpt_path = None
        self._pending_position = None

    def restore(self, state: dict[str, Any], trainer: Trainer | None) -> None:
        """Restores a DataModule's state, and compares it with the data."""
        self._restored_ckpt_path = getattr(trainer, "ckpt_path", None)
        evaluating = is_evaluating(trainer)
        reloading = is_fitting(trainer) and reloads_dataloaders(trainer)
        self._pending_position = checkpoints.restore(self.engine, state, evaluating, reloading, self._overrides_hooks)
        if reloading:
            # So far the hooks have answered for epoch 0, so even the first request has to reload.
            self._requested_splits = set(SPLITS)

    def restore_later(self, state: dict[str, Any], expects_same_pixels: bool) -> None:
        """Restores a state's classes and seed without reading any data. Its position waits for a plain loop."""
        check_version(state)
        snapshot = self.engine.snapshot
        expected_preprocessing = state["preprocessing"] if expects_same_pixels else None
        snapshot.expect_preprocessing(expected_preprocessing)
        if state["classes"]:
            snapshot.use_classes(state["classes"])

        position = state["train"]
        if not position:
            return
        self.engine.use_fingerprint(position["fingerprint"])
        if snapshot.config.seed in (None, position["seed"]):
            self.engine.seed.restore(position["seed"])
            self._pending_position = position

    def loaders(self, split: str, trainer: Trainer | None) -> list[AnyLoader]:
        """The loaders of a split, for one of the *_dataloader hooks."""
        if trainer and is_running(trainer):
            self._restore_missed_checkpoint(trainer)
        if lightning.is_requesting_loader():
            if split in self._requested_splits:
                self.engine.reload(split)
            self._requested_splits.add(split)
        if split == "train":
            self._restore_pending_position(trainer)

        loaders = self.engine.loaders(split)
        if not is_evaluating(trainer):
            self.engine.register_all_splits()
        return loaders

    def _restore_missed_checkpoint(self, trainer: Trainer) -> None:
        """Restores the state that a DataModule class of another name saved, which Lightning does not pass on."""
        if trainer.ckpt_path in (None, self._restored_ckpt_path):
            return
        self._restored_ckpt_path = trainer.ckpt_path
        state = find_state(lightning.checkpoint_of_run(trainer))
        if state:
            self.restore(state, trainer)

    def _restore_pending_position(self, trainer: Trainer | None) -> None:
        position = self._pending_position
        if not position:
            return
        self._pending_position = None
        # Between the epochs of a run that reloads, the data may rightly have changed.
        resumes_mid_epoch = is_fitting(trainer) and 0 < position["step"] < position["steps"]
        checkpoints.restore_position(self.engine, position, strict=resumes_mid_epoch)
