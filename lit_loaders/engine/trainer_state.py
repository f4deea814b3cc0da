"""Questions about a Trainer that its public attributes answer. A DataModule's `trainer` may be None."""

from typing import Any


def is_running(trainer: Any) -> bool:
    """Whether the Trainer is within `fit`, `validate`, `test` or `predict`."""
    state = getattr(trainer, "state", None)
    return getattr(state, "status", None) == "running"


def is_fitting(trainer: Any) -> bool:
    """Whether the Trainer is within `fit`, which includes its validation."""
    return trainer is not None and is_running(trainer) and trainer.state.fn == "fit"


def is_evaluating(trainer: Any) -> bool:
    """Whether the Trainer is within `validate`, `test` or `predict`."""
    return is_running(trainer) and not is_fitting(trainer)


def has_trained(trainer: Any) -> bool:
    """Whether the Trainer is running, and has taken an optimizer step in this call or an earlier one."""
    return trainer is not None and is_running(trainer) and trainer.global_step > 0


def reloads_dataloaders(trainer: Any) -> bool:
    """Whether the Trainer asks for its loaders again between epochs."""
    return bool(getattr(trainer, "reload_dataloaders_every_n_epochs", 0))
