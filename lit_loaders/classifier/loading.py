"""Loads the reference model from its checkpoint, ready to serve."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from lit_loaders._base.errors import UsageError
from lit_loaders.classifier.module import Classifier
from lit_loaders.datamodules import checkpoints
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.engine.saved_preprocessing import UnsavedCodeError, preprocessing_arguments


def load_classifier(
    checkpoint: str | os.PathLike[str], *, eval_transform: Any = None, reader: Callable[[bytes], Any] | None = None
) -> Classifier:
    """Loads the model of a `lit-loaders train` checkpoint, on the CPU and in eval mode. It needs no training data.

    Args:
        checkpoint: The checkpoint's path or URL.
        eval_transform: A transform to use instead of the saved one. It is needed if that was your own code.
        reader: The `reader` that `decode` had in training, if there was one.

    Returns:
        A LightningModule that maps a batch of images to a logit for each class. Its `classes` are the class names, and
        its `preprocess(image)` equals `ImageDataModule.preprocess` as that was in training.
    """
    model, data_state = read_classifier(checkpoint)
    try:
        arguments = preprocessing_arguments(data_state["preprocessing"], eval_transform, reader)
        data = ImageDataModule(**arguments)
        model.preprocess = data.loader_engine.snapshot.preprocessor
    except UnsavedCodeError as error:
        model.preprocess = _MissingPreprocessing(str(error))
    return model


def read_classifier(path: str | os.PathLike[str]) -> tuple[Classifier, Mapping[str, Any]]:
    """Reads a checkpoint. Returns the model, which has no `preprocess` yet, and the DataModule's saved state."""
    checkpoint, data_state = checkpoints.read(path)
    try:
        hparams = checkpoint["hyper_parameters"]
        # The checkpoint has all the weights, so none are downloaded.
        model = Classifier(**{**hparams, "pretrained": False})
        model.load_state_dict(checkpoint["state_dict"])
    except (RuntimeError, KeyError, TypeError) as error:
        raise UsageError(
            f"{path} does not hold the model of `lit-loaders train` ({type(error).__name__}). "
            "For a model of your own, load it yourself, and get its preprocessing with preprocessing_from(CHECKPOINT)."
        ) from error
    # torchvision's GoogLeNet and Inception rescale their input if they are made with weights, and only then.
    if hparams["pretrained"] and hasattr(model.network, "transform_input"):
        model.network.transform_input = True
    model.classes = list(data_state["classes"])
    return model.eval(), data_state


class _MissingPreprocessing:
    """A stand-in for a preprocessing that cannot be restored. It raises only when called, so the model loads."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __call__(self, image: Any) -> NoReturn:
        raise UnsavedCodeError(self._message)
