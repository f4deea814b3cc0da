"""The preprocessing that trained weights expect."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torchvision.models import WeightsEnum, get_weight

from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders._base.options import DecodeOptions
from lit_loaders.datamodules import checkpoints
from lit_loaders.engine.saved_preprocessing import preprocessing_arguments
from lit_loaders.transforms.base import Size, as_size
from lit_loaders.transforms.crops import EvalCrop, TrainCrop
from lit_loaders.transforms.image_processors import read_processor


def preprocessing_from(
    weights: str | os.PathLike[str] | WeightsEnum | torch.nn.Module | Mapping[str, Any] | Callable[..., Any],
    *,
    eval_transform: Any = None,
    reader: Callable[[bytes], Any] | None = None,
) -> dict[str, Any]:
    """The ImageDataModule arguments that prepare images as trained weights expect them.

    Args:
        weights: torchvision weights or their name, a timm model or config, a Hugging Face image processor, or a
            checkpoint that was saved with an ImageDataModule, as its path or as the loaded dict.
        eval_transform: A transform to use instead. A checkpoint needs it again if it was your own code.
        reader: The `reader` for `decode`. A checkpoint needs it again if it had one.

    Returns:
        `image_size`, `mean`, `std`, `decode` and `eval_transform`, to be passed with `**`. There is also a
        `train_transform`, except for a checkpoint. If that had `normalize=False`, this
        takes the place of `mean` and `std`.
    """
    if _is_checkpoint(weights):
        return preprocessing_arguments(checkpoints.read(weights)[1]["preprocessing"], eval_transform, reader)
    given: Any = get_weight(weights) if isinstance(weights, str) else getattr(weights, "image_processor", weights)
    channels = 3
    if isinstance(getattr(given, "data_config", None), Mapping):  # Hugging Face's wrapper of a timm model
        given = given.data_config
    if make_preset := getattr(given, "transforms", None):
        crop, size, (mean, std) = _read_preset(make_preset())
    elif callable(given) and hasattr(given, "preprocess") and hasattr(given, "to_dict"):
        crop, size, (mean, std) = read_processor(given)
    else:
        config = _timm_config(given)
        channels, size = config["input_size"][0], as_size("input_size", config["input_size"][1:])
        crop, mean, std = _timm_crop(config, size), config["mean"], config["std"]
    return {
        "image_size": size,
        "mean": tuple(mean),
        "std": tuple(std),
        "decode": DecodeOptions(channels=channels, reader=reader),
        "train_transform": TrainCrop(interpolation=crop.interpolation),
        "eval_transform": crop if eval_transform is None else eval_transform,
    }


def _is_checkpoint(given: object) -> bool:
    if isinstance(given, str):
        return "/" in given or given.endswith((".ckpt", ".pt", ".pth")) or os.path.isfile(given)
    if isinstance(given, Mapping):
        return "state_dict" in given or checkpoints.find_state(given) is not None
    return isinstance(given, os.PathLike)


def _read_preset(preset: Any) -> tuple[EvalCrop, Size, Any]:
    resize = preset.resize_size[0] if len(preset.resize_size) == 1 else tuple(preset.resize_size)
    crop = EvalCrop(resize=resize, interpolation=getattr(preset.interpolation, "value", preset.interpolation))
    return crop, as_size("crop_size", preset.crop_size), (preset.mean, preset.std)


def _timm_config(given: Any) -> Mapping[str, Any]:
    config = getattr(given, "pretrained_cfg", given)
    config = config.to_dict() if hasattr(config, "to_dict") else config
    if not isinstance(config, Mapping) or not {"input_size", "mean", "std"} <= config.keys():
        raise UsageTypeError(
            "Expected torchvision weights, a timm model, a config with input_size, mean and std, a Hugging Face image "
            f"processor or a checkpoint: {given!r}."
        )
    return config


def _timm_crop(config: Mapping[str, Any], size: Size) -> EvalCrop:
    fraction, mode = config.get("crop_pct") or 0.875, config.get("crop_mode") or "center"
    if mode not in ("center", "squash"):
        raise UsageError(f"timm's crop_mode {mode!r} has no fused twin. Pass timm's own transform instead.")
    squashed = (int(size[0] / fraction), int(size[1] / fraction)) if mode == "squash" else None
    return EvalCrop(fraction=fraction, resize=squashed, interpolation=config.get("interpolation", "bilinear"))
