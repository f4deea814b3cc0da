"""What a checkpoint records of the preprocessing, in plain values."""

import warnings
from typing import Any

from lit_loaders.datamodules.assembly import Assembly
from lit_loaders.options import DecodeOptions
from lit_loaders.transforms.crops import EvalCrop

MARKER = "lit_loaders"


def _listed(value: Any) -> Any:
    return [_listed(member) for member in value] if isinstance(value, tuple | list) else value


def describe_preprocessing(assembly: Assembly) -> dict[str, Any]:
    """The evaluation path. `crop` is "custom" where it holds the user's own code."""
    pipeline, decode = assembly.pipeline("valid"), assembly.settings.decode
    mean, std = pipeline.statistics or assembly.settings.statistics or (None, None)
    crop: Any = "custom" if pipeline.steps or pipeline.crop is not None else None
    if type(pipeline.crop) is EvalCrop and not pipeline.steps:
        resize, interpolation = _listed(pipeline.crop.resize), pipeline.crop.interpolation
        crop = {"fraction": float(pipeline.crop.fraction), "resize": resize, "interpolation": str(interpolation)}
    return {
        "image_size": _listed(pipeline.sizes[0]),
        "crop": crop,
        "mean": _listed(mean),
        "std": _listed(std),
        "channels": int(decode.channels),
        "exif_orientation": bool(decode.exif_orientation),
        "value_range": None if decode.value_range is None else [float(value) for value in decode.value_range],
    }


def preprocessing_arguments(saved: dict[str, Any]) -> dict[str, Any]:
    """ImageDataModule arguments that repeat a described preprocessing."""
    if saved["crop"] == "custom":
        raise ValueError("The checkpoint was evaluated with a transform of your own. Predict from Python with that.")
    statistics = {"normalize": False} if saved["mean"] is None else {"mean": saved["mean"], "std": saved["std"]}
    return statistics | {
        "image_size": saved["image_size"],
        "eval_transform": EvalCrop(**saved["crop"]) if saved["crop"] else False,
        "decode": DecodeOptions(saved["channels"], saved["exif_orientation"], saved["value_range"]),
    }


def compare_preprocessing(saved: dict[str, Any], assembly: Assembly) -> None:
    now = describe_preprocessing(assembly)
    if changes := [f"{name} was {saved[name]} and is now {now[name]}" for name in saved if saved[name] != now[name]]:
        warnings.warn(f"The preprocessing differs from the checkpoint's: {'; '.join(changes)}.", stacklevel=3)
