"""Notices for training and evaluation images that differ, and the check of a real training batch for that."""

from typing import Any

import torch

from lit_loaders._base.notices import Notice
from lit_loaders.loading.collate import Unstacked
from lit_loaders.transforms.base import Size
from lit_loaders.transforms.normalization import describe_normalization
from lit_loaders.transforms.output import OutputSpec, describe_size

_Images = Unstacked | torch.Tensor


def mismatch_notice(in_training: str, in_evaluation: str) -> Notice:
    """The notice for a known difference. Each argument is a phrase such as "the size 224"."""
    return Notice.warning(
        "evaluation-differs",
        f"Training images have {in_training}, but evaluation images have {in_evaluation}. Make train_transform and "
        "eval_transform agree with image_size, mean and std, or give a smaller training size as train_size.",
    )


def unknown_output_notice(unknown: str, in_evaluation: str) -> Notice:
    """The notice for a training transform whose "size" or "mean and std" is `unknown`."""
    return Notice.warning(
        "training-output-unknown",
        f"The {unknown} of the training images cannot be seen in their transform or Dataset, so evaluation has "
        f"{in_evaluation}, which may differ. Pass eval_transform, or image_size, mean and std.",
    )


def check_training_batch(batch: Any, evaluation: OutputSpec) -> Notice | None:
    """Compares a batch from `collate_marked` with the evaluation images.

    A function or a Dataset may do anything to its images, so only a real batch shows their size and type. Unless
    `evaluation.is_certain`, its normalisation is a default that is right only if the training images are 8-bit.
    """
    views = _image_views(batch)
    if not views:
        return None
    sizes = [_size_of(view) for view in views]
    size_differs = bool(evaluation.sizes) and set(sizes).isdisjoint(evaluation.sizes)
    if not evaluation.is_certain and _has_own_floats(views[0]):
        notice = unknown_output_notice("mean and std", describe_normalization(evaluation.normalization))
        if size_differs:
            text = f"{notice.text} Their size differs: {describe_size(evaluation.sizes[0])} in evaluation."
            return notice._replace(text=text)
        return notice
    if size_differs:
        return mismatch_notice(f"the size {describe_size(sizes[0])}", f"the size {describe_size(evaluation.sizes[0])}")
    channels = _channels_of(views[0])
    if channels is not None and evaluation.channels not in (None, channels):
        return mismatch_notice(f"{channels} channel(s)", f"{evaluation.channels} channel(s)")
    return None


def _image_views(batch: Any) -> list[_Images]:
    """The image tensors in a batch's first member, which is one tensor or a list of views."""
    if isinstance(batch, dict):
        batch = list(batch.values())
    first = batch
    if isinstance(batch, list | tuple) and batch:
        first = batch[0]
    candidates = first if isinstance(first, list | tuple) else [first]
    return [view for view in candidates if isinstance(view, _Images) and len(view.shape) >= 4]


def _has_own_floats(view: _Images) -> bool:
    """Whether the transform decides the floats, and not the loader's mean and std."""
    return view.dtype.is_floating_point or (isinstance(view, Unstacked) and bool(view.pending))


def _size_of(view: _Images) -> Size:
    if isinstance(view, Unstacked) and view.is_pixels:
        return view.shape[-3], view.shape[-2]
    return view.shape[-2], view.shape[-1]


def _channels_of(view: _Images) -> int | None:
    """The channels of 8-bit images. In any other tensor, the channel axis is not known."""
    if isinstance(view, Unstacked) and view.is_pixels:
        return view.shape[-1]
    return None
