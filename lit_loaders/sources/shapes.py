"""Draws the demo's data set, small JPEGs of coloured shapes, so that the first run needs no download."""

import math
import random
import shutil
from pathlib import Path

from filelock import FileLock
from PIL import Image, ImageDraw

# For each class, the relative distance of each corner from the centre. The corners are at equal angles.
_OUTLINES = {
    "circle": [1.0] * 40,
    "square": [1.15] * 4,
    "star": [1.25, 0.5] * 5,
    "triangle": [1.25] * 3,
}
_IMAGES_PER_CLASS = {"train": 240, "valid": 60, "test": 60}
_IMAGE_SIZE = 96
_JPEG_QUALITY = 90

# The ranges of the random values.
_BACKGROUND_LEVELS = (0, 90)
_SHAPE_LEVELS = (130, 256)
_CENTRE_RANGE = (42, 54)
_RADIUS_RANGE = (22, 30)


def draw_shapes(root: Path) -> None:
    """Writes the data set to `root`, unless that exists. Several processes may call this at once."""
    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(root.with_name(root.name + ".lock")):
        if root.exists():
            return
        # The folder gets its name last, so that an interrupted run leaves no incomplete data set.
        draft = root.with_name(root.name + ".partial")
        shutil.rmtree(draft, ignore_errors=True)
        _write_splits(draft)
        draft.rename(root)


def _write_splits(root: Path) -> None:
    rng = random.Random(0)
    for split, count in _IMAGES_PER_CLASS.items():
        for shape, outline in _OUTLINES.items():
            folder = root / split / shape
            folder.mkdir(parents=True)
            for number in range(count):
                image = _draw_image(outline, rng)
                image.save(folder / f"{number:04}.jpg", quality=_JPEG_QUALITY)


def _draw_image(outline: list[float], rng: random.Random) -> Image.Image:
    background = _random_colour(_BACKGROUND_LEVELS, rng)
    colour = _random_colour(_SHAPE_LEVELS, rng)
    centre_x = rng.uniform(*_CENTRE_RANGE)
    centre_y = rng.uniform(*_CENTRE_RANGE)
    radius = rng.uniform(*_RADIUS_RANGE)
    rotation = rng.uniform(0, math.tau)

    corners = []
    for corner, relative_distance in enumerate(outline):
        angle = rotation + math.tau * corner / len(outline)
        distance = radius * relative_distance
        corners.append((centre_x + distance * math.cos(angle), centre_y + distance * math.sin(angle)))

    image = Image.new("RGB", (_IMAGE_SIZE, _IMAGE_SIZE), background)
    ImageDraw.Draw(image).polygon(corners, colour)
    return image


def _random_colour(levels: tuple[int, int], rng: random.Random) -> tuple[int, ...]:
    return tuple(rng.randrange(*levels) for _ in "RGB")
