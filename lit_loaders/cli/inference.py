"""What `predict` and `evaluate` share: data that is preprocessed as in a checkpoint, and the model's pass over it."""

import argparse
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Callback, LightningModule, Trainer

from lit_loaders._base.checks import check_integer
from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders._base.progress import is_watched
from lit_loaders.cli import opening
from lit_loaders.cli.config import instantiate
from lit_loaders.cli.job import EndsCleanly
from lit_loaders.cli.output import LogProgress
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.engine.saved_preprocessing import preprocessing_arguments
from lit_loaders.loading.environment import is_distributed
from lit_loaders.transforms.base import Crop, Size, as_size
from lit_loaders.transforms.crops import EvalCrop

# From a batch's probabilities and labels to whatever is to be kept of each sample.
Summary = Callable[[torch.Tensor, Any], Iterable[Any]]


def is_given(arguments: argparse.Namespace, name: str) -> bool:
    """Whether an override sets this argument of the DataModule, or a part of it."""
    keys = opening.keys_in([arguments.data, *arguments.overrides])
    return any(f"{key}.".startswith(f"data.{name}.") for key in keys)


def open_data(arguments: argparse.Namespace, state: Mapping[str, Any], role: str) -> ImageDataModule:
    """The data, with the checkpoint's preprocessing wherever no override gives another. Its path becomes `role`."""
    words = [arguments.data, *arguments.overrides]
    data: ImageDataModule = instantiate(opening.data_config(words, role), "data")
    keys, decode = opening.keys_in(words), opening.decode_of(data)
    is_overridden = functools.partial(is_given, arguments)
    transform = data.eval_transform if is_overridden("eval_transform") or "transform" in keys else None
    saved = preprocessing_arguments(state["preprocessing"], transform, decode.reader)
    if transform is None and is_overridden("image_size"):
        saved["eval_transform"] = _at_size(
            saved["eval_transform"], saved["image_size"], as_size("image_size", data.image_size)
        )
    if is_overridden("mean") or is_overridden("std"):
        saved.pop("normalize", None)
    fields = {name: value for name, value in vars(decode).items() if is_overridden(f"decode.{name}")}
    data.decode = decode if "data.decode" in keys else dataclasses.replace(saved["decode"], **fields)
    flags = {
        "eval_batch_size": None,
        "batch_size": arguments.batch_size,
        "num_workers": "auto" if arguments.workers is None else arguments.workers,
        "on_error": "skip" if arguments.skip_bad else "raise",
    }
    for name, value in (saved | flags).items():
        if name != "decode" and not is_overridden(name):
            setattr(data, name, value)
    data.extras, data.batch_keys = ["index"], None
    return data


def _at_size(transform: Any, own: Size, size: Size) -> Any:
    """A saved transform, changed so that it shows the same part of an image at another size."""
    first, *others = transform if isinstance(transform, list) and transform else [transform]
    if size == own:
        return transform
    if not isinstance(first, Crop):
        raise UsageError(
            "The checkpoint's transform sets its own size, so data.image_size cannot change it. Give a whole transform "
            "too, as in 'data.eval_transform={_target_:lit_loaders.EvalCrop}'."
        )
    return [first.at_size(own, size) if isinstance(first, EvalCrop) else first, *others]


class _Collector(Callback):
    """A callback that keeps the summary of each sample, by its index."""

    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        self.found: dict[int, Any] = {}

    def on_predict_batch_end(
        self, trainer: Trainer, model: LightningModule, outputs: Any, batch: Any, _: int, dataloader_idx: int = 0
    ) -> None:
        if not isinstance(batch[-1], dict):
            raise UsageTypeError("The data must give (image, label) pairs.")
        if outputs.isnan().any():
            raise UsageError("The model gives NaN. Its training diverged, or the data's transform makes NaN pixels.")
        self.found.update(zip(batch[-1]["index"].tolist(), self._summary(outputs.cpu(), batch[1]), strict=True))


class Inference:
    """A Trainer that runs a model over one loader on some devices. Each sample counts once."""

    def __init__(self, devices: int, summary: Summary) -> None:
        check_integer("--devices", devices, -1)
        self._collector = _Collector(summary)
        callbacks = [EndsCleanly(False), self._collector, *([] if is_watched() else [LogProgress()])]
        self._trainer = Trainer(
            devices=devices,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=is_watched(),
            callbacks=callbacks,
        )
        self.is_first_rank = self._trainer.is_global_zero

    def run(self, model: LightningModule, loader: Any) -> dict[int, Any]:
        """The summaries of all ranks, by the samples' indices. Those that could not be read are missing."""
        self._trainer.predict(model, loader, return_predictions=False)
        if not is_distributed():
            return self._collector.found
        shares: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(shares, self._collector.found)
        return {index: found for share in shares for index, found in share.items()}
