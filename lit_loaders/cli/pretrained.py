"""Reads from the config whether the data should take the preprocessing of pretrained weights."""

from omegaconf import DictConfig

from lit_loaders.classifier.training.pretrained import adopt_pretrained_preprocessing
from lit_loaders.datamodules.image import ImageDataModule


def follow_weights(data: ImageDataModule, config: DictConfig) -> None:
    """If the model is pretrained, gives `data` its weights' preprocessing wherever the config chooses no other."""
    if not config.model.get("pretrained"):
        return
    train_transform = config.data.get("train_transform")
    sets_interpolation = isinstance(train_transform, DictConfig) and "interpolation" in train_transform
    adopt_pretrained_preprocessing(
        data, str(config.model.get("name")), resume_from=config.ckpt_path, keep_interpolation=sets_interpolation
    )
