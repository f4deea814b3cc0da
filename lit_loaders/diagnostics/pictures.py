"""What the pictures share: a font, text that is cut to fit, and a grid of captioned tiles."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from PIL import Image, ImageDraw, ImageFont

from lit_loaders._base.text import printable

_GAP, _LINE, _TITLE = 6, 17, 30
# A caption needs about this width, and a tile that is much larger only makes the captions small.
_LEAST_SIDE, _MOST_SIDE = 160, 512


class Tile(NamedTuple):
    """A picture, the lines of its caption, and the name of its file if that is known."""

    image: Image.Image
    caption: Sequence[str]
    name: str = ""


@functools.cache
def font(size: int = 13) -> Any:
    """Pillow's own font has hardly more than Latin letters, so one of the system's is tried first."""
    for name in ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf"):
        try:
            return ImageFont.truetype(name, size - 1)
        except OSError:
            continue
    return ImageFont.load_default(size)


def fitted(text: str, width: float, keep_end: bool = False) -> str:
    """A text, with dots in place of what does not fit."""
    text = printable(text)
    if font().getlength(text) <= width:
        return text
    shorter = (f"...{text[-n:]}" if keep_end else f"{text[:n]}..." for n in range(min(len(text), 200), 0, -1))
    return next((one for one in shorter if font().getlength(one) <= width), "...")


def draw_grid(tiles: Sequence[Tile], title: str = "") -> Image.Image:
    images = _at_common_scale([tile.image for tile in tiles])
    width = max([_LEAST_SIDE, *(image.width for image in images)])
    height = max((image.height for image in images), default=0)
    lines = max((len(tile.caption) + bool(tile.name) for tile in tiles), default=0)
    columns = math.ceil(math.sqrt(len(tiles))) or 1
    across, down, head = width + _GAP, height + lines * _LINE + 2 * _GAP, _TITLE if title else _GAP
    whole_width = max(columns * across + _GAP, int(font(16).getlength(title)) + 2 * _GAP)
    grid = Image.new("RGB", (whole_width, head + math.ceil(len(tiles) / columns) * down), "white")
    pen = ImageDraw.Draw(grid)
    pen.text((_GAP, _GAP), title, "black", font(16))
    for number, (tile, image) in enumerate(zip(tiles, images, strict=True)):
        left, top = _GAP + number % columns * across, head + number // columns * down
        grid.paste(image, (left, top))
        texts = [(fitted(line, width), "black") for line in tile.caption]
        for row, (text, colour) in enumerate([*texts, (_fitted_path(tile.name, width), "dimgray")]):
            pen.text((left, top + height + 2 + row * _LINE), text, colour, font())
    return grid


def _at_common_scale(images: list[Image.Image]) -> list[Image.Image]:
    """Small images are enlarged by a whole factor, so that their pixels stay visible."""
    side = max((max(image.size) for image in images), default=1)
    scale = _MOST_SIDE / side if side > _MOST_SIDE else math.ceil(_LEAST_SIDE / side)
    method = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BILINEAR
    return [one.resize((math.ceil(one.width * scale), math.ceil(one.height * scale)), method) for one in images]


def _fitted_path(name: str, width: int) -> str:
    """A file's name with its folder, if both fit."""
    with_folder = "/".join(name.split("/")[-2:])
    fits = fitted(with_folder, width) == printable(with_folder)
    return fitted(with_folder if fits else name.rpartition("/")[2], width, keep_end=True)
