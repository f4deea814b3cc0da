"""The data that the user wants a model run on, and how it is opened with the preprocessing of a checkpoint."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from lit_loaders._base.errors import UsageError
from lit_loaders._base.options import DecodeOptions
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.engine.saved_preprocessing import preprocessing_arguments
from lit_loaders.transforms.base import Crop, Size, as_size
from lit_loaders.transforms.crops import EvalCrop


@dataclass(frozen=True)
class DataRequest:
    """The user's data for evaluation or prediction, and the settings for loading it.

    Attributes:
        make_data: Makes a new DataModule. It is given the argument that the data's path becomes: "root" or "predict".
        overridden: The DataModule arguments that the user set, such as "mean" and "decode.channels".
        has_transform_preset: Whether the user chose a preset of transforms, which replaces the checkpoint's.
        split: The split that the user asked for, or None.
        batch_size: The number of images for each device and step.
        workers: The number of workers, or None to fit the cores.
        skip_bad: Whether to carry on past images that cannot be read.
    """

    make_data: Callable[[str], ImageDataModule]
    overridden: frozenset[str]
    has_transform_preset: bool
    split: str | None
    batch_size: int
    workers: int | None
    skip_bad: bool

    def overrides(self, name: str) -> bool:
        """Whether the user set this argument of the DataModule, or a part of it."""
        return any(key == name or key.startswith(f"{name}.") for key in self.overridden)


def open_for_inference(request: DataRequest, data_state: Mapping[str, Any], path_argument: str) -> ImageDataModule:
    """A DataModule with the checkpoint's preprocessing, except where the user overrides that.

    Args:
        request: The user's data and settings.
        data_state: The DataModule's state in the checkpoint.
        path_argument: The argument that the data's path becomes: "root" or "predict".
    """
    data = request.make_data(path_argument)
    user_decode = data.loader_engine.snapshot.config.decode
    arguments = _saved_arguments(request, data, data_state["preprocessing"])
    data.decode = _merge_decode_options(request, arguments.pop("decode"), user_decode)

    arguments["eval_batch_size"] = None
    arguments["batch_size"] = request.batch_size
    arguments["num_workers"] = "auto" if request.workers is None else request.workers
    arguments["on_error"] = "skip" if request.skip_bad else "raise"
    for name, value in arguments.items():
        if not request.overrides(name):
            setattr(data, name, value)

    # Results are gathered by the sample's index, from batches of the form (images, labels, extras).
    data.extras = ["index"]
    data.batch_keys = None
    return data


def _saved_arguments(request: DataRequest, data: ImageDataModule, preprocessing: Mapping[str, Any]) -> dict[str, Any]:
    """The DataModule arguments that repeat the checkpoint's preprocessing, adapted to the user's overrides."""
    user_transform = None
    if request.overrides("eval_transform") or request.has_transform_preset:
        user_transform = data.eval_transform
    reader = data.loader_engine.snapshot.config.decode.reader
    arguments = preprocessing_arguments(preprocessing, user_transform, reader)
    if user_transform is None and request.overrides("image_size"):
        new_size = as_size("image_size", data.image_size)
        arguments["eval_transform"] = _resize_transform(arguments["eval_transform"], arguments["image_size"], new_size)
    if request.overrides("mean") or request.overrides("std"):
        arguments.pop("normalize", None)  # a saved normalize=False would leave them unused
    return arguments


def _merge_decode_options(request: DataRequest, saved: DecodeOptions, user_decode: DecodeOptions) -> DecodeOptions:
    if "decode" in request.overridden:
        return user_decode
    changes = {}
    for field in dataclasses.fields(user_decode):
        if request.overrides(f"decode.{field.name}"):
            changes[field.name] = getattr(user_decode, field.name)
    return dataclasses.replace(saved, **changes)


def _resize_transform(transform: Any, saved_size: Size, new_size: Size) -> Any:
    """Changes a saved transform so that it shows the same part of an image at another size."""
    if new_size == saved_size:
        return transform
    steps = list(transform) if isinstance(transform, list) else [transform]
    if not steps or not isinstance(steps[0], Crop):
        raise UsageError(
            "The checkpoint's transform sets its own size, so data.image_size cannot change it. Give a whole transform "
            "too, as in 'data.eval_transform={_target_:lit_loaders.EvalCrop}'."
        )
    if isinstance(steps[0], EvalCrop):
        steps[0] = steps[0].at_size(saved_size, new_size)
    return steps
