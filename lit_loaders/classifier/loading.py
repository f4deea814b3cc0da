"""The reference model from its checkpoint, ready to serve."""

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
    """The model of a checkpoint of `lit-loaders train`, on the CPU and in eval mode. It needs no training data.

    Args:
        checkpoint: The checkpoint's path or URL.
        eval_transform: A transform to use instead of the saved one. It is needed if that was your own code.
        reader: The `reader` that `decode` had in training, if there was one.

    Returns:
        A LightningModule from a batch of images to a logit for each class. Its `classes` are their names, and its
        `preprocess(image)` does what `ImageDataModule.preprocess` did in training.
    """
    model, state = read_classifier(checkpoint)
    try:
        arguments = preprocessing_arguments(state["preprocessing"], eval_transform, reader)
        data = ImageDataModule(**arguments)
        model.preprocess = data.loader_engine.snapshot.preprocessor
    except UnsavedCodeError as error:
        model.preprocess = _Refusal(str(error))
    return model


def read_classifier(path: str | os.PathLike[str]) -> tuple[Classifier, Mapping[str, Any]]:
    """The model without its preprocessing, and the DataModule's state."""
    checkpoint, state = checkpoints.read(path)
    try:
        settings = checkpoint["hyper_parameters"]
        model = Classifier(**{**settings, "pretrained": False})
        model.load_state_dict(checkpoint["state_dict"])
    except (RuntimeError, KeyError, TypeError) as error:
        raise UsageError(
            f"{path} does not hold the model of `lit-loaders train` ({type(error).__name__}). "
            "For a model of your own, load it yourself, and get its preprocessing with preprocessing_from(CHECKPOINT)."
        ) from error
    # torchvision's GoogLeNet and Inception rescale their input if they are made with weights, and only then.
    if settings["pretrained"] and hasattr(model.network, "transform_input"):
        model.network.transform_input = True
    model.classes = list(state["classes"])
    return model.eval(), state


class _Refusal:
    """A stand-in for a preprocessing that cannot be restored, so that the weights alone can still be used."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __call__(self, image: Any) -> NoReturn:
        raise UnsavedCodeError(self._message)
