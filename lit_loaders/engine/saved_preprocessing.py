"""The evaluation preprocessing as a checkpoint holds it, and the arguments that repeat it."""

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
from lit_loaders.transforms.normalization import is_same_normalization
from lit_loaders.transforms.pipeline import Pipeline
from lit_loaders.transforms.recipes.recognise import flatten
from lit_loaders.transforms.saved_steps import restored_step, saved_step
from lit_loaders.transforms.views import Views

CUSTOM = "custom"
# The arguments that decide the pixels of evaluation.
PREPROCESSING = ("eval_transform", "image_size", "normalize", "mean", "std", "decode")


class UnsavedCodeError(UsageError):
    """An error for a checkpoint whose preprocessing needs code of the user's, which it cannot hold."""

    @classmethod
    def of(cls, what: str, argument: str, override: str) -> "UnsavedCodeError":
        return cls(
            f"The checkpoint was validated with {what} of your own, which it cannot hold. Pass that again.\n"
            f"  In Python: load_classifier(CHECKPOINT, {argument}=...), or the same in preprocessing_from\n"
            f"  To predict and evaluate: '{override}'"
        )


def described(preprocessing: Preprocessing) -> dict[str, Any]:
    """A preprocessing in plain values.

    `crop` is "custom" for anything but crops. Then `views` has each view's steps, if they are all a library's.
    """
    pipeline, (mean, std) = preprocessing.pipeline, preprocessing.pixel_format.normalization or (None, None)
    decode, own = pipeline.decode, preprocessing.choice.own_transforms
    is_custom = pipeline.steps or own or any(crop.is_users for crop in pipeline.crops)
    facts = {
        "image_size": pipeline.views[0].size(0),
        "crop": CUSTOM if is_custom else _saved_crops(pipeline),
        "mean": mean,
        "std": std,
        "channels": decode.channels,
        "exif_orientation": bool(decode.exif_orientation) and not preprocessing.reads_as_stored,
        "value_range": decode.value_range and [float(value) for value in decode.value_range],
    }
    if is_custom and not own:
        with contextlib.suppress(NotPlainError):
            facts |= {"views": _saved_views(pipeline), "has_views": pipeline.has_views}
    flags = {"has_reader": decode.reader is not None, "has_dataset_code": _has_dataset_code(preprocessing)}
    return dict(to_plain(facts | {name: True for name, flag in flags.items() if flag}, list))


def warn_of_changes(saved: Mapping[str, Any], now: Mapping[str, Any], advice: str = "") -> None:
    changed = [name for name in saved if saved[name] != now.get(name) and name != "has_dataset_code"]
    if is_same_normalization(*(one["mean"] and (one["mean"], one["std"]) for one in (saved, now))):
        changed = [name for name in changed if name not in ("mean", "std")]
    if changed:
        changes = "; ".join(f"{name} was {saved[name]} and is now {now.get(name)}" for name in changed)
        Notice.warning(
            "preprocessing-differs", f"The preprocessing differs from the checkpoint's: {changes}.{advice}"
        ).emit()


def preprocessing_arguments(
    saved: Mapping[str, Any], eval_transform: Any = None, reader: Callable[[bytes], Any] | None = None
) -> dict[str, Any]:
    """The ImageDataModule arguments that repeat a saved preprocessing, with the user's code that it lacks."""
    if saved.get("has_reader") and reader is None:
        raise UnsavedCodeError.of("a reader", "reader", "data.decode.reader={_target_:my_module.read,_partial_:true}")
    if saved.get("has_dataset_code") and eval_transform is None:
        Notice.warning(
            "dataset-code-not-saved",
            "The checkpoint was validated on a Dataset with code of its own, and holds only what came after that. "
            "If the Dataset changes its images, pass the whole transform as eval_transform.",
        ).emit()
    normalization = {"normalize": False} if saved["mean"] is None else {"mean": saved["mean"], "std": saved["std"]}
    return normalization | {
        "image_size": tuple(saved["image_size"]),
        "eval_transform": _restored_transform(saved) if eval_transform is None else eval_transform,
        "decode": DecodeOptions(saved["channels"], saved["exif_orientation"], saved["value_range"], reader=reader),
    }


def _saved_crops(pipeline: Pipeline) -> Any:
    if not pipeline.has_views:
        return pipeline.crop and pipeline.crop.saved()
    return Views(*(dataclasses.replace(view.crop, size=view.size(0)) if view.crop else [] for view in pipeline.views))


def _saved_views(pipeline: Pipeline) -> list[list[dict[str, Any]]]:
    views = []
    for view in pipeline.views:
        crop = view.crop and dataclasses.replace(view.crop, size=view.size(0) if pipeline.has_views else None)
        views.append([saved_step(step) for step in flatten([crop, *view.steps])])
    return views


def _has_dataset_code(preprocessing: Preprocessing) -> bool:
    opaque = [part for part in preprocessing.parts if part.reader_traits.is_opaque]
    kinds = {type(leaf) for part in opaque for leaf in datasets.leaves(part.source)}
    is_unknown = any(is_users_class(kind) and not kind.__module__.startswith("torchvision.") for kind in kinds)
    return is_unknown or any(part.own_transforms for part in opaque)


def _restored_transform(saved: Mapping[str, Any]) -> Any:
    if "views" in saved:
        views = [list(map(restored_step, steps)) for steps in saved["views"]]
        return Views(*views) if saved["has_views"] else views[0]
    if saved["crop"] == CUSTOM:
        raise UnsavedCodeError.of(
            "a transform", "eval_transform", "data.eval_transform={_target_:my_module.make_transform}"
        )
    crop = saved["crop"] and from_plain({TARGET: "lit_loaders.EvalCrop"} | saved["crop"])
    if crop and not isinstance(crop, Crop | Views):
        raise UsageError(f"The checkpoint has a crop that this release does not know: {crop}. Upgrade lit-loaders.")
    return crop or False
