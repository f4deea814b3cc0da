"""Turns a batch, exactly as the model gets it, into tiles with labels and file names."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image

from lit_loaders._base.errors import UsageTypeError
from lit_loaders.diagnostics.pictures import Tile
from lit_loaders.transforms.normalization import Normalization, per_channel

_NO_NORMALIZATION: Normalization = ((0.0,), (1.0,))
_MAX_CLASSES_IN_CAPTION = 3


def tiles_of_batch(
    batch: Any, names: Sequence[str], classes: list[str] | None, normalization: Normalization | None
) -> list[list[Tile]]:
    """The tiles of each sample, with one tile for each of its views.

    Args:
        batch: A sequence or a dict that starts with the images and the labels. The images are one tensor, or a list
            of tensors for several views. The labels are a dict if there are several heads.
        names: The name of each sample. They are not shown unless there is one for every sample.
        classes: The class names, if they are known.
        normalization: The mean and std that were applied to float images.
    """
    if isinstance(batch, dict):
        batch = batch.values()
    pixels, labels, *_ = batch
    views = pixels if isinstance(pixels, list | tuple) else [pixels]
    if not all(isinstance(view, torch.Tensor) and view.ndim in (4, 5) for view in views):
        raise UsageTypeError("A preview needs batches that start with N x C x H x W images and their labels.")
    labels_by_head = labels.values() if isinstance(labels, dict) else [labels]

    tiles = []
    for row, sample_labels in enumerate(zip(*labels_by_head, strict=True)):
        caption = " / ".join(_caption_of(label, classes) for label in sample_labels)
        name = names[row] if len(names) == len(views[0]) else ""
        images = _images_of_sample(views, row)
        tiles.append([Tile(_to_pil(image, normalization), [caption], name) for image in images])
    return tiles


def _images_of_sample(views: Sequence[torch.Tensor], row: int) -> list[torch.Tensor]:
    """The C x H x W images of one sample. A view with five dimensions holds several for each sample."""
    images: list[torch.Tensor] = []
    for view in views:
        image_shape = view.shape[-3:]
        images.extend(view[row].reshape(-1, *image_shape))
    return images


def _to_pil(image: torch.Tensor, normalization: Normalization | None) -> Image.Image:
    """A C x H x W tensor as an RGB image, of its first three channels, or of its first one if it has fewer."""
    image = image.detach().cpu()
    if image.is_floating_point():
        image = _denormalize(image, normalization or _NO_NORMALIZATION)
    shown_channels = 3 if len(image) >= 3 else 1
    rgb = image[:shown_channels].expand(3, -1, -1)
    return Image.fromarray(rgb.permute(1, 2, 0).contiguous().numpy())


def _denormalize(image: torch.Tensor, normalization: Normalization) -> torch.Tensor:
    """The uint8 pixels from which a float image was normalised."""
    means, stds = normalization
    mean = torch.tensor(per_channel(means, len(image)))[:, None, None]
    std = torch.tensor(per_channel(stds, len(image)))[:, None, None]
    levels = (image * std + mean) * 255
    return levels.round().clamp(0, 255).to(torch.uint8)


def _caption_of(label: Any, classes: list[str] | None) -> str:
    label = torch.as_tensor(label).cpu()
    if label.ndim > 0:
        return _caption_of_vector(label, classes)
    if label.is_floating_point():
        return f"{label.item():.4g}"
    index = int(label)
    if index < 0:
        return "(no label)"
    if classes and index < len(classes):
        return classes[index]
    return str(index)


def _caption_of_vector(weights: torch.Tensor, classes: list[str] | None) -> str:
    """The strongest classes of a multi-label or mixed target, each with its weight unless that is 1."""
    strongest = weights.argsort(descending=True)[:_MAX_CLASSES_IN_CAPTION].tolist()
    present = [index for index in strongest if weights[index] > 0]
    captions = []
    for index in present:
        caption = classes[index] if classes else str(index)
        if weights[index] != 1:
            caption += f" {weights[index]:.2f}"
        captions.append(caption)
    return ", ".join(captions) or "(none)"
