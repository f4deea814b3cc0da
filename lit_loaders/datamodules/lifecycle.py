"""What the start and end of a Trainer's call, its reloads and its checkpoints mean for a DataModule's loaders."""

from typing import Any

from lightning.pytorch import Trainer

from lit_loaders._base.splits import SPLITS
from lit_loaders.datamodules import lightning
from lit_loaders.datamodules.checkpoints import find_state
from lit_loaders.engine import checkpoints
from lit_loaders.engine.engine import AnyLoader, Engine
from lit_loaders.loading.state import check_version


class Lifecycle:
    """The state of the present Trainer call: which loaders Lightning has asked for, and which checkpoint it loaded.

    `overrides_hooks` says whether a subclass overrides `source` or `transform`.
    """

    def __init__(self, engine: Engine, overrides_hooks: bool) -> None:
        self.engine = engine
        self._overrides_hooks = overrides_hooks
        self._has_reloaded = False
        self._requested: set[str] = set()
        self._checkpoint: object = None
        self._position: dict[str, Any] | None = None

    def start_call(self, trainer: Trainer) -> None:
        self.end_call()
        if lightning.is_fitting(trainer):
            self._has_reloaded = lightning.reloads(trainer)
        elif self._has_reloaded:
            # Evaluation takes its classes from the training data, and a hook may have none after the last epoch.
            self.engine.keep("train")

    def end_call(self) -> None:
        """Ends the workers, and has the hooks asked again."""
        self.engine.group.environment.end_run()
        self.engine.close()
        self._requested, self._checkpoint, self._position = set(), None, None

    def restore(self, state: dict[str, Any], trainer: Trainer | None) -> None:
        self._checkpoint = getattr(trainer, "ckpt_path", None)
        reloading = lightning.is_fitting(trainer) and lightning.reloads(trainer)
        self._position = checkpoints.restore(
            self.engine, state, lightning.is_evaluating(trainer), reloading, self._overrides_hooks
        )
        if reloading:  # so far, the hooks have answered for epoch 0
            self._requested = set(SPLITS)

    def restore_later(self, state: dict[str, Any], expects_same_pixels: bool) -> None:
        """Takes a state's classes and seed without reading any data. Its position waits for a plain loop."""
        check_version(state)
        self.engine.snapshot.expect_preprocessing(state["preprocessing"] if expects_same_pixels else None)
        if state["classes"]:
            self.engine.snapshot.use_classes(state["classes"])
        if state["train"]:
            self.engine.use_fingerprint(state["train"]["fingerprint"])
        if state["train"] and self.engine.snapshot.config.seed in (None, state["train"]["seed"]):
            self.engine.seed.restore(state["train"]["seed"])
            self._position = state["train"]

    def loaders(self, split: str, trainer: Trainer | None) -> list[AnyLoader]:
        if trainer and lightning.is_running(trainer) and trainer.ckpt_path not in (None, self._checkpoint):
            # Lightning gives a DataModule nothing of a checkpoint that a class of another name saved.
            self._checkpoint = trainer.ckpt_path
            if state := find_state(lightning.checkpoint_of_run(trainer)):
                self.restore(state, trainer)
        if lightning.is_requesting_loader():
            if split in self._requested:
                self.engine.reload(split)
            self._requested.add(split)
        if split == "train" and self._position:
            position, self._position = self._position, None
            # Between the epochs of a run that reloads, the data may rightly have changed.
            strict = lightning.is_fitting(trainer) and 0 < position["step"] < position["steps"]
            checkpoints.restore_position(self.engine, position, strict)
        loaders = self.engine.loaders(split)
        if not lightning.is_evaluating(trainer):
            self.engine.register_all_splits()
        return loaders
