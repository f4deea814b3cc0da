"""A small set of JPEGs that draws itself, so that the first run needs no download."""

import math
import random
import shutil
from pathlib import Path

from filelock import FileLock
from PIL import Image, ImageDraw

# The distance of each corner from the centre, round the outline.
_OUTLINES = {"circle": [1.0] * 40, "square": [1.15] * 4, "star": [1.25, 0.5] * 5, "triangle": [1.25] * 3}
_COUNTS = {"train": 240, "valid": 60, "test": 60}
_SIDE = 96


def _draw(outline: list[float], rng: random.Random) -> Image.Image:
    background, colour = (tuple(rng.randrange(*span) for _ in range(3)) for span in ((0, 90), (130, 256)))
    image = Image.new("RGB", (_SIDE, _SIDE), background)
    x, y, radius, turn = rng.uniform(42, 54), rng.uniform(42, 54), rng.uniform(22, 30), rng.uniform(0, math.tau)
    angles = [turn + math.tau * corner / len(outline) for corner in range(len(outline))]
    corners = [
        (x + radius * far * math.cos(a), y + radius * far * math.sin(a)) for a, far in zip(angles, outline, strict=True)
    ]
    ImageDraw.Draw(image).polygon(corners, colour)
    return image


def draw_shapes(root: Path) -> None:
    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(root.with_name(root.name + ".lock")):
        if root.exists():
            return
        draft, rng = root.with_name(root.name + ".partial"), random.Random(0)
        shutil.rmtree(draft, ignore_errors=True)
        for split, count in _COUNTS.items():
            for shape, outline in _OUTLINES.items():
                (draft / split / shape).mkdir(parents=True)
                for number in range(count):
                    _draw(outline, rng).save(draft / split / shape / f"{number:04}.jpg", quality=90)
        draft.rename(root)
