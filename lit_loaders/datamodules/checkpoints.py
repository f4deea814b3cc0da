"""What a DataModule saves in a checkpoint, and how it is restored."""

import pickle
import warnings
from collections.abc import Mapping
from typing import Any

from lit_loaders.datamodules import lightning, saved_preprocessing
from lit_loaders.datamodules.builder import LoaderBuilder
from lit_loaders.datamodules.snapshot import DataSnapshot
from lit_loaders.errors import listing
from lit_loaders.loading.state import STATE_VERSION, check_version

MARKER = "lit_loaders"
# A state without this key is the first release's, which recognised fewer transforms and no Dataset's own.
_KNOWS_RECIPES = "knows_recipes"


def find_state(checkpoint: Mapping[str, Any]) -> dict[str, Any] | None:
    """Our state in a Lightning checkpoint, which files it under the DataModule's class name."""
    return next((state for state in checkpoint.values() if isinstance(state, dict) and MARKER in state), None)


def is_of_first_release(state: Mapping[str, Any]) -> bool:
    return _KNOWS_RECIPES not in state


def read(given: Any) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """A checkpoint and our state in it. A file is loaded weights-only, so it cannot run code."""
    name = "The checkpoint" if isinstance(given, Mapping) else str(given)
    try:
        checkpoint = given if isinstance(given, Mapping) else lightning.read_checkpoint(given, "cpu", None, True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError) as error:
        raise ValueError(
            f"{name} is not a whole checkpoint, or holds more than tensors and plain values ({type(error).__name__})."
        ) from error
    if not isinstance(checkpoint, Mapping) or (state := find_state(checkpoint)) is None:
        raise ValueError(f"{name} is not a whole checkpoint of a Trainer that had an ImageDataModule.")
    check_version(state)
    return checkpoint, state


def save(builder: LoaderBuilder) -> dict[str, Any]:
    """The state of the data as it was last loaded, even if that has been invalidated since."""
    parts = [part for data in builder.snapshot.catalog.given("train") if isinstance(data, list) for part in data]
    return {
        MARKER: True,
        "version": STATE_VERSION,
        "classes": builder.snapshot.catalog.class_map.names,
        "label_columns": list(parts[0].traits.label_columns) if parts else [],
        "preprocessing": _described(builder.snapshot),
        _KNOWS_RECIPES: True,
        "train": builder.training.state_dict() if builder.training else None,
    }


def restore(
    builder: LoaderBuilder, state: Mapping[str, Any], evaluating: bool, reloading: bool, overrides_hooks: bool
) -> dict[str, Any] | None:
    """Restores the class numbers, and unless `evaluating`, the seed and position.

    If the Trainer is `reloading`, the user's objects and overridden hooks may give other data in each epoch.
    The saved epoch's data is then known only later. Hooks leave the position to Lightning, and otherwise it is
    returned, to be restored once callbacks have restored the user's objects.
    """
    check_version(state)
    snapshot, saved = builder.refresh(), state["classes"]
    sets = filter(None, [snapshot.rules.training, snapshot.rules.of_evaluation()])
    was_unseen = state["preprocessing"]["crop"] == saved_preprocessing.CUSTOM or any(
        one.uses_datasets_transform for one in sets
    )
    if not (is_of_first_release(state) and was_unseen):
        saved_preprocessing.warn_of_changes(state["preprocessing"], _described(snapshot))
    if state["train"]:
        builder.use_fingerprint(state["train"]["fingerprint"])
    resuming = not evaluating and state["train"] and snapshot.catalog.given("train")
    later = resuming and reloading and (overrides_hooks or snapshot.may_change_in_place())
    if later:
        builder.seed.restore(state["train"]["seed"])
    elif resuming:
        restore_position(builder, state["train"], strict=True)
    if saved is not None and not (later and overrides_hooks):
        _restore_classes(snapshot, saved, bool(resuming))
    return state["train"] if later and not overrides_hooks else None


def _restore_classes(snapshot: DataSnapshot, saved: list[str], resuming: bool) -> None:
    now = snapshot.catalog.class_map.names or []
    if saved == now:
        return
    is_free = snapshot.config.classes is None and snapshot.config.select.classes is None
    if is_free and (not resuming or set(saved).issuperset(now)):
        snapshot.use_classes(saved)
        return
    message = f"The checkpoint has the classes {listing(saved)}, and now they are {listing(now)}."
    if resuming and snapshot.config.strict_resume:
        raise ValueError(f"{message} Restore them, or pass strict_resume=False.")
    warnings.warn(f"{message} Labels follow the present list.", stacklevel=4)


def restore_position(builder: LoaderBuilder, saved: Mapping[str, Any], strict: bool) -> None:
    if builder.loaders("train") and builder.training:
        builder.training.restore(saved, strict)


def _described(snapshot: DataSnapshot) -> dict[str, Any]:
    return saved_preprocessing.described(snapshot.rules.of_evaluation())
