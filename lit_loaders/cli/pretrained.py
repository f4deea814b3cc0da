"""Gives the data the preprocessing that the reference model's pretrained weights expect."""

import contextlib
import dataclasses
from typing import Any

import torchvision
from omegaconf import DictConfig

from lit_loaders import _compat
from lit_loaders._base.errors import import_extra
from lit_loaders._base.notices import Notice
from lit_loaders.datamodules.checkpoints import read
from lit_loaders.datamodules.defaults import defaults_of
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.datamodules.pretrained import preprocessing_from
from lit_loaders.engine.transform_choice import default_transform
from lit_loaders.transforms.crops import EvalCrop, TrainCrop
from lit_loaders.transforms.pipeline import recipes_of


def follow_weights(data: ImageDataModule, config: DictConfig) -> None:
    """Sets each preprocessing argument that neither the data's config, an override nor a recipe has set."""
    if not config.model.get("pretrained") or (weights := _weights_of(str(config.model.get("name")))) is None:
        return
    if _resumes_first_release(config):  # that gave the weights no say
        return
    try:
        wanted = preprocessing_from(weights)
    except ValueError as error:
        Notice.warning("weights-preprocessing-unused", f"The weights' preprocessing is not used: {error}").emit()
        return
    settings, recipe = data.loader_engine.snapshot.config, recipes_of(data.transform("train"))[0]
    free = set(settings.defaulted)
    # A size of the data's own, as CIFAR has, is a choice, though its statistics are not.
    has_sizes = recipe.size or settings.train_size or getattr(data.eval_transform, "resize", None)
    if has_sizes or data.image_size != defaults_of(ImageDataModule.__init__)["image_size"]:
        free -= {"image_size"}
    if recipe.makes_floats or settings.decode.channels != wanted["decode"].channels:
        free -= {"mean", "std"}
    for name in sorted(free & wanted.keys()):
        setattr(data, name, wanted[name])
    crop: EvalCrop = wanted["eval_transform"]
    if data.transform("valid") is default_transform("valid"):
        data.eval_transform = crop.at_size(wanted["image_size"], data.loader_engine.snapshot.config.image_size)
    training = data.transform("train")
    if type(training) is TrainCrop and "interpolation" not in (config.data.get("train_transform") or {}):
        data.train_transform = dataclasses.replace(training, interpolation=crop.interpolation)


def _resumes_first_release(config: DictConfig) -> bool:
    with contextlib.suppress(ValueError, OSError):  # the Trainer will say what is wrong with it
        return bool(config.ckpt_path) and _compat.is_first_release_state(read(config.ckpt_path)[1])
    return False


def _weights_of(name: str) -> Any:
    if name.startswith("timm/"):
        return import_extra("timm", "timm", f"The model {name}").get_pretrained_cfg(name.removeprefix("timm/"))
    return torchvision.models.get_model_weights(name).DEFAULT if name in torchvision.models.list_models() else None
