"""What a DataModule saves in a checkpoint, and how it is restored."""

from collections.abc import Mapping
from typing import Any

from lit_loaders import _compat
from lit_loaders._base.errors import UsageError
from lit_loaders._base.notices import Notice
from lit_loaders._base.text import listing
from lit_loaders.engine import saved_preprocessing
from lit_loaders.engine.engine import Engine
from lit_loaders.engine.snapshot import DataSnapshot
from lit_loaders.loading.state import STATE_VERSION, check_version

MARKER = "lit_loaders"


def save(engine: Engine) -> dict[str, Any]:
    """The state of the data as it was last loaded, even if that has been invalidated since."""
    parts = [part for data in engine.snapshot.catalog.given("train") if isinstance(data, list) for part in data]
    return {
        MARKER: True,
        "version": STATE_VERSION,
        "classes": engine.snapshot.catalog.class_map.names,
        "label_columns": list(parts[0].traits.label_columns) if parts else [],
        "preprocessing": _described(engine.snapshot),
        _compat.SECOND_RELEASE_KEY: True,
        "train": engine.training.state_dict() if engine.training else None,
    }


def restore(
    engine: Engine, state: Mapping[str, Any], evaluating: bool, reloading: bool, overrides_hooks: bool
) -> dict[str, Any] | None:
    """Restores the class numbers, and unless `evaluating`, the seed and position.

    If the Trainer is `reloading`, the user's objects and overridden hooks may give other data in each epoch.
    The saved epoch's data is then known only later. Hooks leave the position to Lightning, and otherwise it is
    returned, to be restored once callbacks have restored the user's objects.
    """
    check_version(state)
    snapshot, saved = engine.refresh(), state["classes"]
    sets = filter(None, [snapshot.rules.training, snapshot.rules.of_evaluation()])
    was_unseen = state["preprocessing"]["crop"] == saved_preprocessing.CUSTOM or any(
        one.uses_datasets_transform for one in sets
    )
    if not (_compat.is_first_release_state(state) and was_unseen):
        saved_preprocessing.warn_of_changes(state["preprocessing"], _described(snapshot))
    if state["train"]:
        engine.use_fingerprint(state["train"]["fingerprint"])
    resuming = not evaluating and state["train"] and snapshot.catalog.given("train")
    later = resuming and reloading and (overrides_hooks or snapshot.may_change_in_place())
    if later:
        engine.seed.restore(state["train"]["seed"])
    elif resuming:
        restore_position(engine, state["train"], strict=True)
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
        raise UsageError(f"{message} Restore them, or pass strict_resume=False.")
    Notice.warning("classes-differ", f"{message} Labels follow the present list.").emit()


def restore_position(engine: Engine, saved: Mapping[str, Any], strict: bool) -> None:
    if engine.loaders("train") and engine.training:
        engine.training.restore(saved, strict)


def _described(snapshot: DataSnapshot) -> dict[str, Any]:
    return saved_preprocessing.described(snapshot.rules.of_evaluation())
