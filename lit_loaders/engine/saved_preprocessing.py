"""Converts the evaluation preprocessing to the plain values that a checkpoint holds, and those back to arguments."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from lit_loaders._base.errors import UsageError
from lit_loaders._base.notices import Notice
from lit_loaders._base.options import DecodeOptions
from lit_loaders._base.serialization import TARGET, NotPlainError, from_plain, is_users_class, to_plain
from lit_loaders.engine.preprocessing import Preprocessing
from lit_loaders.sources import datasets
from lit_loaders.transforms.base import Crop
from lit_loaders.transforms.normalization import Normalization, is_same_normalization
from lit_loaders.transforms.pipeline import Pipeline
from lit_loaders.transforms.recipes.flatten import flatten
from lit_loaders.transforms.saved_steps import restored_step, saved_step
from lit_loaders.transforms.views import Views

# The saved "crop" of a transform that has other steps than our crops.
CUSTOM = "custom"
# The arguments that decide the pixels of evaluation.
PREPROCESSING = ("eval_transform", "image_size", "normalize", "mean", "std", "decode")


class UnsavedCodeError(UsageError):
    """An error for a checkpoint whose preprocessing needs the user's code, which a checkpoint cannot hold."""

    @classmethod
    def of(cls, code: str, argument: str, override: str) -> "UnsavedCodeError":
        return cls(
            f"The checkpoint was validated with {code} of your own, which it cannot hold. Pass that again.\n"
            f"  In Python: load_classifier(CHECKPOINT, {argument}=...), or the same in preprocessing_from\n"
            f"  To predict and evaluate: '{override}'"
        )


def to_state(preprocessing: Preprocessing) -> dict[str, Any]:
    """A Preprocessing as plain values.

    For a transform with other steps than crops, "crop" is CUSTOM. If all of its steps come from torchvision, timm or
    Albumentations, "views" then lists the steps of each view.
    """
    pipeline = preprocessing.pipeline
    decode = pipeline.decode
    dataset_transforms = preprocessing.selected.dataset_transforms
    is_custom = pipeline.steps or dataset_transforms or any(crop.is_user_defined for crop in pipeline.crops)
    crop = CUSTOM if is_custom else _saved_crops(pipeline)
    mean, std = preprocessing.uint8_normalization or (None, None)
    value_range = None
    if decode.value_range:
        value_range = [float(value) for value in decode.value_range]
    state = {
        "image_size": pipeline.views[0].size(0),
        "crop": crop,
        "mean": mean,
        "std": std,
        "channels": decode.channels,
        "exif_orientation": bool(decode.exif_orientation) and not preprocessing.ignores_exif,
        "value_range": value_range,
    }
    if is_custom and not dataset_transforms:
        with contextlib.suppress(NotPlainError):
            state["views"] = _saved_views(pipeline)
            state["has_views"] = pipeline.has_views
    if decode.max_pixels != DecodeOptions.max_pixels:
        state["max_pixels"] = int(decode.max_pixels)
    if decode.reader is not None:
        state["has_reader"] = True
    if _has_dataset_code(preprocessing):
        state["has_dataset_code"] = True
    return dict(to_plain(state, list))


def warn_of_changes(saved: Mapping[str, Any], present: Mapping[str, Any], advice: str = "") -> None:
    """Warns if two results of `to_state` give different pixels."""
    ignored = {"has_dataset_code", "max_pixels"}
    if is_same_normalization(_normalization_in(saved), _normalization_in(present)):
        ignored |= {"mean", "std"}
    changes = []
    for name, value in saved.items():
        if name not in ignored and value != present.get(name):
            changes.append(f"{name} was {value} and is now {present.get(name)}")
    if changes:
        text = f"The preprocessing differs from the checkpoint's: {'; '.join(changes)}.{advice}"
        Notice.warning("preprocessing-differs", text).emit()


def preprocessing_arguments(
    saved: Mapping[str, Any], eval_transform: Any = None, reader: Callable[[bytes], Any] | None = None
) -> dict[str, Any]:
    """The ImageDataModule arguments that repeat a saved preprocessing. The user supplies any code that it lacks."""
    if saved.get("has_reader") and reader is None:
        raise UnsavedCodeError.of("a reader", "reader", "data.decode.reader={_target_:my_module.read,_partial_:true}")
    if saved.get("has_dataset_code") and eval_transform is None:
        text = (
            "The checkpoint was validated on a Dataset with code of its own, and holds only the steps after that code. "
            "If the Dataset changes its images, pass the whole transform as eval_transform."
        )
        Notice.warning("dataset-code-not-saved", text).emit()
    if eval_transform is None:
        eval_transform = _restored_transform(saved)
    arguments: dict[str, Any] = {"mean": saved["mean"], "std": saved["std"]}
    if saved["mean"] is None:
        arguments = {"normalize": False}
    max_pixels = saved.get("max_pixels", DecodeOptions.max_pixels)
    return arguments | {
        "image_size": tuple(saved["image_size"]),
        "eval_transform": eval_transform,
        "decode": DecodeOptions(saved["channels"], saved["exif_orientation"], saved["value_range"], max_pixels, reader),
    }


def _normalization_in(state: Mapping[str, Any]) -> Normalization | None:
    if not state["mean"]:
        return None
    return state["mean"], state["std"]


def _saved_crops(pipeline: Pipeline) -> Any:
    """The crop of a pipeline without other steps, or the Views of its crops."""
    if not pipeline.has_views:
        return None if pipeline.crop is None else pipeline.crop.saved()
    crops: list[Any] = []
    for view in pipeline.views:
        if view.crop is None:
            crops.append([])
        else:
            crops.append(dataclasses.replace(view.crop, size=view.size(0)))
    return Views(*crops)


def _saved_views(pipeline: Pipeline) -> list[list[dict[str, Any]]]:
    views = []
    for view in pipeline.views:
        steps = list(view.steps)
        if view.crop is not None:
            # A single view takes its size from "image_size".
            size = view.size(0) if pipeline.has_views else None
            steps.insert(0, dataclasses.replace(view.crop, size=size))
        views.append([saved_step(step) for step in flatten(steps)])
    return views


def _has_dataset_code(preprocessing: Preprocessing) -> bool:
    """Whether a Dataset's own `__getitem__` may change the images before our transform gets them."""
    for part in preprocessing.parts:
        if not part.reader_traits.is_opaque:
            continue
        if part.dataset_transforms:
            return True
        for dataset in datasets.leaves(part.source):
            if is_users_class(type(dataset)) and not type(dataset).__module__.startswith("torchvision."):
                return True
    return False


def _restored_transform(saved: Mapping[str, Any]) -> Any:
    if "views" in saved:
        views = [list(map(restored_step, steps)) for steps in saved["views"]]
        return Views(*views) if saved["has_views"] else views[0]
    if saved["crop"] == CUSTOM:
        override = "data.eval_transform={_target_:my_module.make_transform}"
        raise UnsavedCodeError.of("a transform", "eval_transform", override)
    if not saved["crop"]:
        return False
    # An EvalCrop is saved without its class name.
    crop = from_plain({TARGET: "lit_loaders.EvalCrop"} | saved["crop"])
    if not isinstance(crop, Crop | Views):
        raise UsageError(f"The checkpoint has a crop that this release does not know: {crop}. Upgrade lit-loaders.")
    return crop
