"""The preprocessing that pretrained weights expect."""

from collections.abc import Mapping
from typing import Any

import torch
from torchvision.models import WeightsEnum, get_weight

from lit_loaders.options import DecodeOptions
from lit_loaders.transforms.base import as_size
from lit_loaders.transforms.crops import EvalCrop, TrainCrop


def preprocessing_from(weights: str | WeightsEnum | torch.nn.Module | Mapping[str, Any]) -> dict[str, Any]:
    """The ImageDataModule arguments that prepare images as pretrained weights expect them.

    Args:
        weights: torchvision weights or their name, a timm model, or a timm config.

    Returns:
        `image_size`, `mean`, `std`, `decode`, `train_transform` and `eval_transform`, to be passed with `**`.
    """
    if isinstance(weights, str):
        weights = get_weight(weights)
    if make_preset := getattr(weights, "transforms", None):
        preset = make_preset()
        size, mean, std, channels = as_size("crop_size", preset.crop_size), preset.mean, preset.std, 3
        resize = preset.resize_size[0] if len(preset.resize_size) == 1 else tuple(preset.resize_size)
        crop = EvalCrop(resize=resize, interpolation=getattr(preset.interpolation, "value", preset.interpolation))
    else:
        config: Any = getattr(weights, "pretrained_cfg", weights)
        config = config.to_dict() if hasattr(config, "to_dict") else config
        if not isinstance(config, Mapping) or not {"input_size", "mean", "std"} <= config.keys():
            raise TypeError(
                f"Expected torchvision weights, a timm model, or a config with input_size, mean and std: {weights!r}."
            )
        channels, *sides = config["input_size"]
        size, mean, std = as_size("input_size", sides), config["mean"], config["std"]
        fraction, mode = config.get("crop_pct") or 0.875, config.get("crop_mode") or "center"
        if mode not in ("center", "squash"):
            raise ValueError(f"timm's crop_mode {mode!r} has no fused twin. Pass timm's own transform instead.")
        squashed = (int(size[0] / fraction), int(size[1] / fraction)) if mode == "squash" else None
        crop = EvalCrop(fraction=fraction, resize=squashed, interpolation=config.get("interpolation", "bilinear"))
    return {
        "image_size": size,
        "mean": tuple(mean),
        "std": tuple(std),
        "decode": DecodeOptions(channels=channels),
        "train_transform": TrainCrop(interpolation=crop.interpolation),
        "eval_transform": crop,
    }
