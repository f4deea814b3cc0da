"""Reads a Lightning checkpoint, and finds the DataModule's state in it."""

import pickle
from collections.abc import Mapping
from typing import Any

from lit_loaders._base.errors import UsageError
from lit_loaders.datamodules import lightning
from lit_loaders.engine.checkpoints import MARKER
from lit_loaders.loading.state import check_version

# torch.load raises any of these for a damaged file, or for one that cannot be loaded weights-only.
_LOAD_ERRORS = (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError)


def find_state(checkpoint: Mapping[str, Any]) -> dict[str, Any] | None:
    """The state of an ImageDataModule in a checkpoint. Its key is the name of the class, which may be any subclass."""
    for state in checkpoint.values():
        if isinstance(state, dict) and MARKER in state:
            return state
    return None


def read(path_or_checkpoint: Any) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """A checkpoint and the DataModule's state in it. A file is loaded weights-only, so it cannot run code."""
    if isinstance(path_or_checkpoint, Mapping):
        name = "The checkpoint"
        checkpoint = path_or_checkpoint
    else:
        name = str(path_or_checkpoint)
        checkpoint = _load_weights_only(path_or_checkpoint)

    state = find_state(checkpoint) if isinstance(checkpoint, Mapping) else None
    if state is None:
        raise UsageError(f"{name} is not a whole checkpoint of a Trainer that had an ImageDataModule.")
    check_version(state)
    return checkpoint, state


def _load_weights_only(path: Any) -> Mapping[str, Any]:
    try:
        return lightning.read_checkpoint(path, map_location="cpu", weights_only=True)
    except _LOAD_ERRORS as error:
        raise UsageError(
            f"{path} is not a whole checkpoint, or holds more than tensors and plain values ({type(error).__name__})."
        ) from error
