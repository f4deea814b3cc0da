"""Gives a DataModule the preprocessing that the reference model's pretrained weights expect."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torchvision

from lit_loaders import _compat
from lit_loaders._base.notices import Notice
from lit_loaders.classifier.module import TIMM_PREFIX, import_timm
from lit_loaders.datamodules import checkpoints
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.datamodules.pretrained import preprocessing_from
from lit_loaders.engine.config import DEFAULT_IMAGE_SIZE
from lit_loaders.engine.transform_choice import default_transform
from lit_loaders.tools.library_errors import UserSettings
from lit_loaders.transforms.crops import EvalCrop, TrainCrop
from lit_loaders.transforms.pipeline import recipes_of


def adopt_pretrained_preprocessing(
    data: ImageDataModule, model_name: str, *, resume_from: str | None, keep_interpolation: bool
) -> None:
    """Sets each preprocessing argument that neither the user, the data set nor a recipe has chosen.

    Args:
        data: The DataModule to change.
        model_name: The name of a torchvision model, or "timm/NAME". Nothing changes if it has no known weights.
        resume_from: The checkpoint that the run resumes from, if any.
        keep_interpolation: Whether the user chose the interpolation of the training crop.
    """
    weights = _default_weights(model_name)
    if weights is None or _is_first_release_checkpoint(resume_from):
        return
    try:
        expected = preprocessing_from(weights)
    except ValueError as error:
        Notice.warning("weights-preprocessing-unused", f"The weights' preprocessing is not used: {error}").emit()
        return

    for name in sorted(_unchosen_arguments(data, expected) & expected.keys()):
        setattr(data, name, expected[name])

    eval_crop: EvalCrop = expected["eval_transform"]
    if data.transform("valid") is default_transform("valid"):
        image_size = data.loader_engine.snapshot.config.image_size
        data.eval_transform = eval_crop.at_size(expected["image_size"], image_size)

    train_transform = data.transform("train")
    if type(train_transform) is TrainCrop and not keep_interpolation:
        data.train_transform = dataclasses.replace(train_transform, interpolation=eval_crop.interpolation)


def _unchosen_arguments(data: ImageDataModule, expected: Mapping[str, Any]) -> set[str]:
    """The names of the arguments that the weights may decide."""
    config = data.loader_engine.snapshot.config
    recipe = recipes_of(data.transform("train"))[0]
    names = set(config.defaulted)
    transforms_set_size = recipe.size or config.train_size or getattr(data.eval_transform, "resize", None)
    # A data set's own size, as CIFAR has, counts as a choice. Its own mean and std do not.
    if transforms_set_size or data.image_size != DEFAULT_IMAGE_SIZE:
        names -= {"image_size"}
    if recipe.makes_floats or config.decode.channels != expected["decode"].channels:
        names -= {"mean", "std"}
    return names


def _is_first_release_checkpoint(path: str | None) -> bool:
    """The first release ignored the weights' preprocessing, so a run of it has to resume without that."""
    if not path:
        return False
    try:
        _, data_state = checkpoints.read(path)
    except (ValueError, OSError):  # the Trainer reports an unreadable checkpoint
        return False
    return _compat.is_first_release_state(data_state)


def _default_weights(model_name: str) -> Any:
    """torchvision's default weights or timm's pretrained config, or None for an unknown model."""
    if model_name.startswith(TIMM_PREFIX):
        timm = import_timm(model_name)
        with UserSettings(f"model.name={model_name}"):
            return timm.get_pretrained_cfg(model_name.removeprefix(TIMM_PREFIX))
    if model_name in torchvision.models.list_models():
        return torchvision.models.get_model_weights(model_name).DEFAULT
    return None
