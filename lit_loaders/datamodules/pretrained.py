"""Reads the preprocessing that trained weights expect, from torchvision, timm, Hugging Face or a checkpoint."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torchvision.models import WeightsEnum, get_weight

from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders._base.options import DecodeOptions
from lit_loaders.datamodules import checkpoints
from lit_loaders.engine.saved_preprocessing import preprocessing_arguments
from lit_loaders.transforms.base import Size, as_size
from lit_loaders.transforms.crops import EvalCrop, TrainCrop
from lit_loaders.transforms.image_processors import read_processor

_CHECKPOINT_SUFFIXES = (".ckpt", ".pt", ".pth")
_TIMM_REQUIRED_KEYS = frozenset({"input_size", "mean", "std"})
_TIMM_DEFAULT_CROP_PCT = 0.875


class _ModelInput(NamedTuple):
    """The evaluation crop, the size, the normalisation and the number of channels that a model was trained for."""

    crop: EvalCrop
    size: Size
    mean: Sequence[float]
    std: Sequence[float]
    channels: int = 3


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
        `train_transform`, except for a checkpoint. A checkpoint that was trained with `normalize=False` gives that
        argument in place of `mean` and `std`.
    """
    if _is_checkpoint(weights):
        _, state = checkpoints.read(weights)
        return preprocessing_arguments(state["preprocessing"], eval_transform, reader)

    model_input = _read_model_input(weights)
    if eval_transform is None:
        eval_transform = model_input.crop
    return {
        "image_size": model_input.size,
        "mean": tuple(model_input.mean),
        "std": tuple(model_input.std),
        "decode": DecodeOptions(channels=model_input.channels, reader=reader),
        "train_transform": TrainCrop(interpolation=model_input.crop.interpolation),
        "eval_transform": eval_transform,
    }


def _is_checkpoint(weights: object) -> bool:
    if isinstance(weights, str):
        return "/" in weights or weights.endswith(_CHECKPOINT_SUFFIXES) or os.path.isfile(weights)
    if isinstance(weights, Mapping):
        return "state_dict" in weights or checkpoints.find_state(weights) is not None
    return isinstance(weights, os.PathLike)


def _read_model_input(weights: Any) -> _ModelInput:
    if isinstance(weights, str):
        weights = get_weight(weights)
    elif hasattr(weights, "image_processor"):  # a Hugging Face processor of both images and text
        weights = weights.image_processor
    if isinstance(getattr(weights, "data_config", None), Mapping):  # Hugging Face's wrapper of a timm model
        weights = weights.data_config

    if getattr(weights, "transforms", None):
        return _read_torchvision_preset(weights.transforms())
    if _is_image_processor(weights):
        crop, size, (mean, std) = read_processor(weights)
        return _ModelInput(crop, size, mean, std)
    return _read_timm_config(_timm_config_of(weights))


def _is_image_processor(weights: object) -> bool:
    return callable(weights) and hasattr(weights, "preprocess") and hasattr(weights, "to_dict")


def _read_torchvision_preset(preset: Any) -> _ModelInput:
    resize: Any = tuple(preset.resize_size)
    if len(resize) == 1:  # the length of the shorter side
        resize = resize[0]
    interpolation = getattr(preset.interpolation, "value", preset.interpolation)
    crop = EvalCrop(resize=resize, interpolation=interpolation)
    return _ModelInput(crop, as_size("crop_size", preset.crop_size), preset.mean, preset.std)


def _timm_config_of(weights: Any) -> Mapping[str, Any]:
    config = getattr(weights, "pretrained_cfg", weights)
    if hasattr(config, "to_dict"):
        config = config.to_dict()
    if not isinstance(config, Mapping) or not config.keys() >= _TIMM_REQUIRED_KEYS:
        raise UsageTypeError(
            "Expected torchvision weights, a timm model, a config with input_size, mean and std, a Hugging Face image "
            f"processor or a checkpoint: {weights!r}."
        )
    return config


def _read_timm_config(config: Mapping[str, Any]) -> _ModelInput:
    channels = config["input_size"][0]
    size = as_size("input_size", config["input_size"][1:])
    return _ModelInput(_timm_crop(config, size), size, config["mean"], config["std"], channels)


def _timm_crop(config: Mapping[str, Any], size: Size) -> EvalCrop:
    fraction = config.get("crop_pct") or _TIMM_DEFAULT_CROP_PCT
    mode = config.get("crop_mode") or "center"
    interpolation = config.get("interpolation", "bilinear")
    if mode == "center":
        return EvalCrop(fraction=fraction, interpolation=interpolation)
    if mode == "squash":
        height, width = size
        resize = (int(height / fraction), int(width / fraction))
        return EvalCrop(fraction=fraction, resize=resize, interpolation=interpolation)
    raise UsageError(f"EvalCrop cannot reproduce timm's crop_mode {mode!r}. Pass timm's own transform instead.")
