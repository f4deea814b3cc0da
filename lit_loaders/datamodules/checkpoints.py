"""What a DataModule saves in a checkpoint, and how it is restored."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

from lit_loaders.datamodules.builder import LoaderBuilder
from lit_loaders.datamodules.preprocessing import Preprocessing
from lit_loaders.datamodules.snapshot import DataSnapshot
from lit_loaders.errors import listing
from lit_loaders.loading.state import STATE_VERSION, check_version
from lit_loaders.options import DecodeOptions
from lit_loaders.plain import TARGET, from_plain, to_plain
from lit_loaders.transforms.base import Crop
from lit_loaders.transforms.normalization import is_same_normalization
from lit_loaders.transforms.views import Views

MARKER = "lit_loaders"
# A state without this key is the first release's, which recognised fewer transforms and no Dataset's own.
_KNOWS_RECIPES = "knows_recipes"


def find_state(checkpoint: Mapping[str, Any]) -> dict[str, Any] | None:
    """Our state in a Lightning checkpoint, which files it under the DataModule's class name."""
    return next((state for state in checkpoint.values() if isinstance(state, dict) and MARKER in state), None)


def save(builder: LoaderBuilder) -> dict[str, Any]:
    """The state of the data as it was last loaded, even if that has been invalidated since."""
    return {
        MARKER: True,
        "version": STATE_VERSION,
        "classes": builder.snapshot.catalog.class_map.names,
        "preprocessing": _describe_preprocessing(builder.snapshot),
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
    was_unseen = state["preprocessing"]["crop"] == "custom" or any(one.uses_datasets_transform for one in sets)
    if _KNOWS_RECIPES in state or not was_unseen:
        _compare_preprocessing(state["preprocessing"], _describe_preprocessing(snapshot))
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


def preprocessing_arguments(saved: Mapping[str, Any]) -> dict[str, Any]:
    """The ImageDataModule arguments that repeat a saved preprocessing."""
    if saved["crop"] == "custom":
        raise ValueError("The checkpoint was evaluated with a transform of your own. Predict from Python with that.")
    normalization = {"normalize": False} if saved["mean"] is None else {"mean": saved["mean"], "std": saved["std"]}
    return normalization | {
        "image_size": saved["image_size"],
        "eval_transform": _restored_crop(saved["crop"]) if saved["crop"] else False,
        "decode": DecodeOptions(saved["channels"], saved["exif_orientation"], saved["value_range"]),
    }


def _restored_crop(saved: dict[str, Any]) -> Crop | Views:
    crop = from_plain({TARGET: "lit_loaders.EvalCrop"} | saved)
    if not isinstance(crop, Crop | Views):
        raise ValueError(f"The checkpoint has a crop that this release does not know: {saved}. Upgrade lit-loaders.")
    return crop


def _saved_crop(preprocessing: Preprocessing) -> Any:
    pipeline = preprocessing.pipeline
    if pipeline.steps or preprocessing.choice.own_transforms or any(crop.is_users for crop in pipeline.crops):
        return "custom"
    if not pipeline.has_views:
        return pipeline.crop and pipeline.crop.saved()
    return Views(*(dataclasses.replace(view.crop, size=view.size(0)) if view.crop else [] for view in pipeline.views))


def _describe_preprocessing(snapshot: DataSnapshot) -> dict[str, Any]:
    """The evaluation transform in plain values. `crop` is "custom" where it holds the user's own code."""
    preprocessing = snapshot.rules.of_evaluation()
    decode, (mean, std) = preprocessing.pipeline.decode, preprocessing.pixel_format.normalization or (None, None)
    described = {
        "image_size": preprocessing.pipeline.views[0].size(0),
        "crop": _saved_crop(preprocessing),
        "mean": mean,
        "std": std,
        "channels": decode.channels,
        "exif_orientation": bool(decode.exif_orientation),
        "value_range": decode.value_range and [float(value) for value in decode.value_range],
    }
    return dict(to_plain(described | ({"has_reader": True} if decode.reader else {}), list))


def _compare_preprocessing(saved: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    changed = [name for name in saved if saved[name] != now.get(name)]
    if is_same_normalization(*(one["mean"] and (one["mean"], one["std"]) for one in (saved, now))):
        changed = [name for name in changed if name not in ("mean", "std")]
    if changed:
        changes = "; ".join(f"{name} was {saved[name]} and is now {now.get(name)}" for name in changed)
        warnings.warn(f"The preprocessing differs from the checkpoint's: {changes}.", stacklevel=4)
