"""Saves an Engine's state for a checkpoint, and restores it."""

from collections.abc import Mapping
from typing import Any

from lit_loaders import _compat
from lit_loaders._base.errors import UsageError
from lit_loaders._base.notices import Notice
from lit_loaders._base.text import format_list
from lit_loaders.engine import saved_preprocessing
from lit_loaders.engine.engine import Engine
from lit_loaders.engine.snapshot import DataSnapshot
from lit_loaders.loading.state import STATE_VERSION, check_version

# The key by which our state is found among the other entries of a checkpoint.
MARKER = "lit_loaders"


def save(engine: Engine) -> dict[str, Any]:
    """The state of the data as it was last loaded, even if it has been invalidated since."""
    snapshot = engine.snapshot
    label_columns: list[str] = []
    for parts in snapshot.catalog.given_sets("train"):
        if isinstance(parts, list):
            label_columns = list(parts[0].traits.label_columns)
    position = engine.training.state_dict() if engine.training else None
    return {
        MARKER: True,
        "version": STATE_VERSION,
        "classes": snapshot.catalog.class_map.names,
        "label_columns": label_columns,
        "preprocessing": saved_preprocessing.to_state(snapshot.rules.of_evaluation()),
        _compat.SECOND_RELEASE_KEY: True,
        "train": position,
    }


def restore(
    engine: Engine, state: Mapping[str, Any], evaluating: bool, reloading: bool, overrides_hooks: bool
) -> dict[str, Any] | None:
    """Restores the class numbers and, for training, the seed and the position.

    Args:
        engine: The Engine to restore.
        state: The result of `save`.
        evaluating: True if the checkpoint is loaded only to evaluate or predict.
        reloading: True if the Trainer reloads its loaders between epochs, so that each epoch may have other data.
        overrides_hooks: True if the user overrides `source` or `transform`.

    Returns:
        A position that the caller must pass to `restore_position` later, once callbacks have restored the user's
        objects. It is None if nothing is left to do.
    """
    check_version(state)
    snapshot = engine.refresh()
    _compare_preprocessing(snapshot, state)
    position: dict[str, Any] | None = state["train"]
    if position:
        engine.use_fingerprint(position["fingerprint"])

    resuming = False
    is_data_pending = False
    if position and not evaluating and snapshot.catalog.given_sets("train"):
        resuming = True
        # So far, such data is that of epoch 0, and not of the saved epoch.
        is_data_pending = reloading and (overrides_hooks or snapshot.may_change_in_place())
        if is_data_pending:
            engine.seed.restore(position["seed"])
        else:
            restore_position(engine, position, strict=True)

    if is_data_pending and overrides_hooks:
        # The hooks may return other classes in the saved epoch, and Lightning's counters give the position.
        return None
    if state["classes"] is not None:
        _restore_classes(snapshot, state["classes"], resuming)
    return position if is_data_pending else None


def restore_position(engine: Engine, saved: Mapping[str, Any], strict: bool) -> None:
    """Moves the training loader to a saved position. With `strict`, changed data is an error."""
    if engine.loaders("train") and engine.training:
        engine.training.restore(saved, strict)


def _compare_preprocessing(snapshot: DataSnapshot, state: Mapping[str, Any]) -> None:
    saved = state["preprocessing"]
    training = snapshot.rules.training
    evaluation = snapshot.rules.of_evaluation()
    uses_dataset_transform = evaluation.uses_dataset_transform or bool(training and training.uses_dataset_transform)
    is_custom = saved["crop"] == saved_preprocessing.CUSTOM
    # That release did not record what such transforms do, so every comparison would show a change.
    if _compat.is_first_release_state(state) and (is_custom or uses_dataset_transform):
        return
    saved_preprocessing.warn_of_changes(saved, saved_preprocessing.to_state(evaluation))


def _restore_classes(snapshot: DataSnapshot, saved: list[str], resuming: bool) -> None:
    present = snapshot.catalog.class_map.names or []
    if saved == present:
        return
    user_chose_classes = snapshot.config.classes is not None or snapshot.config.select.classes is not None
    trains_on_new_class = resuming and not set(saved).issuperset(present)
    if not user_chose_classes and not trains_on_new_class:
        snapshot.use_classes(saved)
        return
    message = f"The checkpoint has the classes {format_list(saved)}, and now they are {format_list(present)}."
    if resuming and snapshot.config.strict_resume:
        raise UsageError(f"{message} Restore them, or pass strict_resume=False.")
    Notice.warning("classes-differ", f"{message} Labels follow the present list.").emit()
