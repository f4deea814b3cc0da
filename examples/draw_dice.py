"""python examples/draw_dice.py FOLDER

Draws the tutorial's data: pictures of dice, laid out like a competition's download. Some labels are wrong on purpose.
"""

import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

# Each face's pips, on a grid of 3 x 3 that is numbered row by row.
FACES = {"one": "4", "two": "08", "three": "048", "four": "0268", "five": "02468", "six": "023568"}
WRONG_LABELS = 0.1


def draw_die(face, rng):
    die = Image.new("RGBA", (160, 160))
    pen = ImageDraw.Draw(die)
    pen.rounded_rectangle((0, 0, 159, 159), 24, tuple(rng.randrange(170, 256) for _ in range(3)))
    for row, column in (divmod(int(pip), 3) for pip in FACES[face]):
        pen.circle((36 + 44 * column, 36 + 44 * row), 15, "black")
    side = rng.randrange(90, 125)
    die = die.resize((side, side)).rotate(rng.uniform(0, 360), Image.Resampling.BICUBIC, expand=True)
    table = Image.frombytes("RGB", (4, 4), rng.randbytes(48)).point(lambda value: value // 2).resize((256, 256))
    table.paste(die, tuple(128 - length // 2 + rng.randrange(-12, 13) for length in die.size), die)
    return table


def draw_download(folder, sizes):
    rng = random.Random(0)
    for split, size in sizes.items():
        (folder / f"{split}_images").mkdir(parents=True)
        rows = ["image_id,label" if split == "train" else "image_id"]
        for number in range(size):
            name, face = f"{split}_{number:04}", rng.choice(list(FACES))
            draw_die(face, rng).save(folder / f"{split}_images" / f"{name}.jpg", quality=90)
            label = rng.choice(list(FACES)) if rng.random() < WRONG_LABELS else face
            rows.append(f"{name},{label}" if split == "train" else name)
        (folder / f"{split}.csv").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    draw_download(Path(sys.argv[1]), {"train": 1200, "test": 50})
