"""The samples of a batch as the model gets them, as tiles with their labels and names."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image

from lit_loaders._base.errors import UsageTypeError
from lit_loaders.diagnostics.pictures import Tile
from lit_loaders.transforms.normalization import Normalization, per_channel


def _as_image(image: torch.Tensor, normalization: Normalization | None) -> Image.Image:
    image = image.detach().cpu()
    if image.is_floating_point():
        mean, std = (torch.tensor(per_channel(values, len(image))) for values in normalization or ((0.0,), (1.0,)))
        image = ((image * std[:, None, None] + mean[:, None, None]) * 255).round().clamp(0, 255).to(torch.uint8)
    return Image.fromarray(image[: 3 if len(image) > 2 else 1].expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy())


def caption_of(label: Any, classes: list[str] | None) -> str:
    values = torch.as_tensor(label).cpu()
    if values.ndim:
        strongest = [number for number in values.argsort(descending=True)[:3].tolist() if values[number] > 0]
        names = [classes[number] if classes else str(number) for number in strongest]
        shares = ["" if values[number] == 1 else f" {values[number]:.2f}" for number in strongest]
        return ", ".join(name + share for name, share in zip(names, shares, strict=True)) or "(none)"
    if values.is_floating_point():
        return f"{values.item():.4g}"
    return (
        "(no label)" if values < 0 else classes[int(values)] if classes and values < len(classes) else str(int(values))
    )


def tiles_of_batch(
    batch: Any, names: Sequence[str], classes: list[str] | None, normalization: Normalization | None
) -> list[list[Tile]]:
    """The tiles of each sample, with one for each of its views. `names` may be empty."""
    pixels, labels, *_ = batch.values() if isinstance(batch, dict) else batch
    views = pixels if isinstance(pixels, list | tuple) else [pixels]
    if not all(isinstance(view, torch.Tensor) and view.ndim in (4, 5) for view in views):
        raise UsageTypeError("A preview needs batches that start with N x C x H x W images and their labels.")
    heads, tiles = labels.values() if isinstance(labels, dict) else [labels], []
    for row, own in enumerate(zip(*heads, strict=True)):
        caption = " / ".join(caption_of(label, classes) for label in own)
        name = names[row] if len(names) == len(views[0]) else ""
        images = [image for view in views for image in view[row].reshape(-1, *view.shape[-3:])]
        tiles.append([Tile(_as_image(image, normalization), [caption], name) for image in images])
    return tiles
