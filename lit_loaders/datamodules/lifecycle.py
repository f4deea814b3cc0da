"""What the start and end of a Trainer's call, its reloads and its checkpoints mean for a DataModule's loaders."""

from typing import Any

from lightning.pytorch import Trainer

from lit_loaders.datamodules import checkpoints, lightning
from lit_loaders.datamodules.builder import AnyLoader, LoaderBuilder
from lit_loaders.loading.state import check_version
from lit_loaders.splits import SPLITS


class Lifecycle:
    """The state of the present Trainer call: which loaders Lightning has asked for, and which checkpoint it loaded.

    `overrides_hooks` says whether a subclass overrides `source` or `transform`.
    """

    def __init__(self, builder: LoaderBuilder, overrides_hooks: bool) -> None:
        self.builder = builder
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
            self.builder.keep("train")

    def end_call(self) -> None:
        """Ends the workers, and has the hooks asked again."""
        self.builder.group.environment.end_run()
        self.builder.close()
        self._requested, self._checkpoint, self._position = set(), None, None

    def restore(self, state: dict[str, Any], trainer: Trainer | None) -> None:
        self._checkpoint = getattr(trainer, "ckpt_path", None)
        reloading = lightning.is_fitting(trainer) and lightning.reloads(trainer)
        self._position = checkpoints.restore(
            self.builder, state, lightning.is_evaluating(trainer), reloading, self._overrides_hooks
        )
        if reloading:  # so far, the hooks have answered for epoch 0
            self._requested = set(SPLITS)

    def restore_later(self, state: dict[str, Any], expects_same_pixels: bool) -> None:
        """Takes a state's classes and seed without reading any data. Its position waits for a plain loop."""
        check_version(state)
        self.builder.snapshot.expect_preprocessing(state["preprocessing"] if expects_same_pixels else None)
        if state["classes"]:
            self.builder.snapshot.use_classes(state["classes"])
        if state["train"]:
            self.builder.use_fingerprint(state["train"]["fingerprint"])
        if state["train"] and self.builder.snapshot.config.seed in (None, state["train"]["seed"]):
            self.builder.seed.restore(state["train"]["seed"])
            self._position = state["train"]

    def loaders(self, split: str, trainer: Trainer | None) -> list[AnyLoader]:
        if trainer and lightning.is_running(trainer) and trainer.ckpt_path not in (None, self._checkpoint):
            # Lightning gives a DataModule nothing of a checkpoint that a class of another name saved.
            self._checkpoint = trainer.ckpt_path
            if state := checkpoints.find_state(lightning.checkpoint_of_run(trainer)):
                self.restore(state, trainer)
        if lightning.is_requesting_loader():
            if split in self._requested:
                self.builder.reload(split)
            self._requested.add(split)
        if split == "train" and self._position:
            position, self._position = self._position, None
            # Between the epochs of a run that reloads, the data may rightly have changed.
            strict = lightning.is_fitting(trainer) and 0 < position["step"] < position["steps"]
            checkpoints.restore_position(self.builder, position, strict)
        loaders = self.builder.loaders(split)
        if not lightning.is_evaluating(trainer):
            self.builder.register_all_splits()
        return loaders
