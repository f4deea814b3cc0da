"""Reads a Lightning checkpoint, and finds the DataModule's state in it."""

import pickle
from collections.abc import Mapping
from typing import Any

from lit_loaders._base.errors import UsageError
from lit_loaders.datamodules import lightning
from lit_loaders.engine.checkpoints import MARKER
from lit_loaders.loading.state import check_version


def find_state(checkpoint: Mapping[str, Any]) -> dict[str, Any] | None:
    """Our state in a Lightning checkpoint, which files it under the DataModule's class name."""
    return next((state for state in checkpoint.values() if isinstance(state, dict) and MARKER in state), None)


def read(given: Any) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """A checkpoint and our state in it. A file is loaded weights-only, so it cannot run code."""
    name = "The checkpoint" if isinstance(given, Mapping) else str(given)
    try:
        checkpoint = given if isinstance(given, Mapping) else lightning.read_checkpoint(given, "cpu", None, True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError) as error:
        raise UsageError(
            f"{name} is not a whole checkpoint, or holds more than tensors and plain values ({type(error).__name__})."
        ) from error
    if not isinstance(checkpoint, Mapping) or (state := find_state(checkpoint)) is None:
        raise UsageError(f"{name} is not a whole checkpoint of a Trainer that had an ImageDataModule.")
    check_version(state)
    return checkpoint, state
