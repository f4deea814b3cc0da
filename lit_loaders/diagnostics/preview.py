"""A grid of samples as the model gets them, with their labels."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageFont

from lit_loaders.transforms.normalization import Normalization, per_channel

_CAPTION, _GAP, _LEAST_SIDE = 18, 4, 128


def _as_tile(image: torch.Tensor, normalization: Normalization | None) -> Image.Image:
    image = image.detach().cpu()
    if image.is_floating_point():
        mean, std = (torch.tensor(per_channel(values, len(image))) for values in normalization or ((0.0,), (1.0,)))
        image = ((image * std[:, None, None] + mean[:, None, None]) * 255).round().clamp(0, 255).to(torch.uint8)
    return Image.fromarray(image[: 3 if len(image) > 2 else 1].expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy())


def draw_grid(images: list[Image.Image], captions: list[str]) -> Image.Image:
    zoom = math.ceil(_LEAST_SIDE / max(image.width for image in images))
    height, width = max(image.height for image in images) * zoom, max(image.width for image in images) * zoom
    columns = math.ceil(math.sqrt(len(images)))
    across, down = width + _GAP, height + _CAPTION + _GAP
    grid = Image.new("RGB", (columns * across + _GAP, math.ceil(len(images) / columns) * down + _GAP), "white")
    pen, font = ImageDraw.Draw(grid), ImageFont.load_default(13)
    for number, (image, caption) in enumerate(zip(images, captions, strict=True)):
        left, top = _GAP + number % columns * across, _GAP + number // columns * down
        grid.paste(image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST), (left, top))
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
    """A tile for each of the first `count` samples, or for each of their views."""
    tiles, captions, samples = [], [], 0
    for batch in loader:
        pixels, labels, *_ = batch.values() if isinstance(batch, dict) else batch
        views = pixels if isinstance(pixels, list | tuple) else [pixels]
        if not all(isinstance(view, torch.Tensor) and view.ndim in (4, 5) for view in views):
            raise TypeError("A preview needs batches that start with N x C x H x W images and their labels.")
        heads = labels.values() if isinstance(labels, dict) else [labels]
        for row, own in enumerate(list(zip(*heads, strict=True))[: count - samples]):
            images = [image for view in views for image in view[row].reshape(-1, *view.shape[-3:])]
            tiles += [_as_tile(image, normalization) for image in images]
            captions += [" / ".join(caption_of(label, classes) for label in own)] * len(images)
            samples += 1
        if samples == count:
            break
    return draw_grid(tiles, captions)
