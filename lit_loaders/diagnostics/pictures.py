"""Helpers for drawing: a font, text that is cut to fit, and a grid of captioned tiles."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from PIL import Image, ImageDraw, ImageFont

from lit_loaders._base.text import printable

TITLE_FONT_SIZE = 16
_TEXT_FONT_SIZE = 13
_SYSTEM_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf")
_MAX_FITTED_CHARACTERS = 200

# Lengths in pixels.
_GAP = 6
_CAPTION_GAP = 2
_LINE_HEIGHT = 17
_TITLE_HEIGHT = 30
# A caption needs about the minimum width. Beside a tile that is larger than the maximum, it would look too small.
_MIN_TILE_SIDE = 160
_MAX_TILE_SIDE = 512


class Tile(NamedTuple):
    """A picture, the lines of its caption, and the name of its file if that is known."""

    image: Image.Image
    caption: Sequence[str]
    name: str = ""


@functools.cache
def font(size: int = _TEXT_FONT_SIZE) -> Any:
    """A font of the system's, or else Pillow's own, which has hardly more than Latin letters."""
    for name in _SYSTEM_FONTS:
        try:
            return ImageFont.truetype(name, size - 1)
        except OSError:
            continue
    return ImageFont.load_default(size)


def fitted(text: str, width: float, keep_end: bool = False) -> str:
    """Shortens a text to `width` pixels. Dots replace its end, or its start with `keep_end`."""
    text = printable(text)
    if font().getlength(text) <= width:
        return text
    for length in range(min(len(text), _MAX_FITTED_CHARACTERS), 0, -1):
        shortened = f"...{text[-length:]}" if keep_end else f"{text[:length]}..."
        if font().getlength(shortened) <= width:
            return shortened
    return "..."


def draw_grid(tiles: Sequence[Tile], title: str = "") -> Image.Image:
    """Draws tiles row by row in a roughly square grid, each with its caption and its file's name below it."""
    images = _at_common_scale([tile.image for tile in tiles])
    tile_width = max([_MIN_TILE_SIDE, *(image.width for image in images)])
    image_height = max((image.height for image in images), default=0)
    text_lines = max(map(_count_text_lines, tiles), default=0)
    column_width = tile_width + _GAP
    row_height = image_height + text_lines * _LINE_HEIGHT + 2 * _GAP

    num_columns = max(1, math.ceil(math.sqrt(len(tiles))))
    num_rows = math.ceil(len(tiles) / num_columns)
    title_width = int(font(TITLE_FONT_SIZE).getlength(title))
    title_height = _TITLE_HEIGHT if title else _GAP
    width = max(num_columns * column_width + _GAP, title_width + 2 * _GAP)
    height = title_height + num_rows * row_height

    grid = Image.new("RGB", (width, height), "white")
    pen = ImageDraw.Draw(grid)
    pen.text((_GAP, _GAP), title, "black", font(TITLE_FONT_SIZE))
    for position, (tile, image) in enumerate(zip(tiles, images, strict=True)):
        row, column = divmod(position, num_columns)
        left = _GAP + column * column_width
        top = title_height + row * row_height
        grid.paste(image, (left, top))
        _draw_text_lines(pen, tile, left, top + image_height + _CAPTION_GAP, tile_width)
    return grid


def _count_text_lines(tile: Tile) -> int:
    if tile.name:
        return len(tile.caption) + 1
    return len(tile.caption)


def _draw_text_lines(pen: ImageDraw.ImageDraw, tile: Tile, left: int, top: int, width: int) -> None:
    for line in tile.caption:
        pen.text((left, top), fitted(line, width), "black", font())
        top += _LINE_HEIGHT
    pen.text((left, top), _fitted_path(tile.name, width), "dimgray", font())


def _at_common_scale(images: list[Image.Image]) -> list[Image.Image]:
    """Scales all images by one factor. Small ones are enlarged by a whole factor, so that their pixels stay visible."""
    longest_side = max((max(image.size) for image in images), default=1)
    if longest_side > _MAX_TILE_SIDE:
        scale = _MAX_TILE_SIDE / longest_side
        method = Image.Resampling.BILINEAR
    else:
        scale = math.ceil(_MIN_TILE_SIDE / longest_side)
        method = Image.Resampling.NEAREST
    scaled = []
    for image in images:
        size = (math.ceil(image.width * scale), math.ceil(image.height * scale))
        scaled.append(image.resize(size, method))
    return scaled


def _fitted_path(path: str, width: int) -> str:
    """A file's name with its folder if both fit, and otherwise as much of the name's end as fits."""
    components = path.split("/")
    with_folder = printable("/".join(components[-2:]))
    if font().getlength(with_folder) <= width:
        return with_folder
    return fitted(components[-1], width, keep_end=True)
