"""A grid of samples as the model gets them, with their labels."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageFont

from lit_loaders.transforms.normalization import Normalization, per_channel

_CAPTION, _GAP, _LEAST_SIDE = 18, 4, 128


def draw_grid(images: torch.Tensor, captions: list[str], normalization: Normalization | None) -> Image.Image:
    images = images.detach().cpu()
    if images.is_floating_point():
        mean, std = (torch.tensor(per_channel(values, images.shape[1])) for values in normalization or ((0.0,), (1.0,)))
        images = ((images * std[:, None, None] + mean[:, None, None]) * 255).round().clamp(0, 255).to(torch.uint8)
    zoom = math.ceil(_LEAST_SIDE / images.shape[3])
    height, width = images.shape[2] * zoom, images.shape[3] * zoom
    columns = math.ceil(math.sqrt(len(images)))
    across, down = width + _GAP, height + _CAPTION + _GAP
    grid = Image.new("RGB", (columns * across + _GAP, math.ceil(len(images) / columns) * down + _GAP), "white")
    pen, font = ImageDraw.Draw(grid), ImageFont.load_default(13)
    for number, (image, caption) in enumerate(zip(images, captions, strict=True)):
        left, top = _GAP + number % columns * across, _GAP + number // columns * down
        tile = Image.fromarray(image[:3].expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy())
        grid.paste(tile.resize((width, height), Image.Resampling.NEAREST), (left, top))
        while len(caption) > 3 and pen.textlength(caption, font) > width:
            caption = caption.removesuffix("...")[:-1] + "..."
        pen.text((left, top + height + 1), caption, "black", font)
    return grid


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


def preview_loader(
    loader: Iterable[Any], count: int, classes: list[str] | None, normalization: Normalization | None
) -> Image.Image:
    images, captions = [], []
    for batch in loader:
        pixels, labels, *_ = batch.values() if isinstance(batch, dict) else batch
        if not isinstance(pixels, torch.Tensor) or pixels.ndim != 4:
            raise TypeError("A preview needs batches that start with N x C x H x W images and their labels.")
        images.append(pixels)
        heads = labels.values() if isinstance(labels, dict) else [labels]
        captions += [" / ".join(caption_of(label, classes) for label in row) for row in zip(*heads, strict=True)]
        if len(captions) >= count:
            break
    return draw_grid(torch.cat(images)[:count], captions[:count], normalization)
