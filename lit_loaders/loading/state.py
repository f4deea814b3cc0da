"""What is saved for an exact resume, and what must still hold when it is loaded."""

import warnings
from collections.abc import Mapping
from typing import Any

STATE_VERSION = 1


def check_version(state: Any) -> None:
    version = state.get("version") if isinstance(state, Mapping) else None
    if not isinstance(version, int):
        raise ValueError("This state was not saved by lit_loaders.")
    if version > STATE_VERSION:
        raise ValueError(
            f"This state has format version {version}, and only up to {STATE_VERSION} is known. Upgrade lit-loaders."
        )


def check_resumable(saved: Mapping[str, Any], now: Mapping[str, Any], strict: bool) -> None:
    """Between epochs, other batches or another order lose nothing, so they only get a warning."""
    if not saved["epoch"] and not saved["step"]:
        return
    changes = []
    data_changed = saved["fingerprint"] != now["fingerprint"]
    if data_changed:
        changes.append(
            f"The data has changed: the checkpoint has {saved['samples']} samples (fingerprint "
            f"{saved['fingerprint'][:12]}), and now there are {now['samples']} ({now['fingerprint'][:12]}). "
            "Restore the files, labels and hold-out settings."
        )
    if saved["global_batch"] != now["global_batch"]:
        changes.append(
            f"The global batch has changed from {saved['global_batch']} to {now['global_batch']}. "
            f"Keep batch_size x ranks at {saved['global_batch']}."
        )
    if saved["order"] != now["order"] and not data_changed:
        changes.append(f"The sampling has changed from [{saved['order']}] to [{now['order']}]. Restore it.")
    if not changes:
        return
    if strict and (data_changed or 0 < saved["step"] < saved["steps"]):
        raise ValueError(
            f"Cannot resume exactly at epoch {saved['epoch']}, step {saved['step']}. {' '.join(changes)} "
            "Or pass strict_resume=False to carry on; the rest of this epoch may then repeat or miss samples."
        )
    warnings.warn(f"This run will differ from an unbroken one. {' '.join(changes)}", stacklevel=1)
