"""Seeded JPEGs of every kind that the kernel takes, and plans for them."""

from unittest import mock

import numpy as np
from PIL import Image, ImageDraw, ImageFile

from lit_loaders.kernel.renderer import Resampling
from tests.support.data import encoded


def drawing(dice, height, width):
    """Saturated shapes and thin lines, on which shortcuts with chroma and clamping show."""
    image = Image.new("RGB", (width, height), tuple(255 * dice.integers(2, size=3)))
    pen = ImageDraw.Draw(image)
    for _ in range(40):
        corners = np.sort(dice.integers([width, height], size=(2, 2)), axis=0).ravel().tolist()
        [pen.line, pen.ellipse][dice.integers(2)](corners, fill=tuple(255 * dice.integers(2, size=3)))
    return np.asarray(image)


def content(dice, height, width):
    smooth = np.asarray(Image.fromarray(dice.integers(256, size=(5, 5, 3), dtype=np.uint8)).resize((width, height)))
    noise = dice.integers(256, size=(height, width, 3), dtype=np.uint8)
    grainy = (smooth + dice.normal(0, 12, (height, width, 1))).clip(0, 255).astype(np.uint8)
    half_flat = np.where(np.arange(height)[:, None, None] < height // 2, smooth[0, 0], noise)
    flat = np.broadcast_to(noise[0, 0], noise.shape).copy()
    return [smooth, noise, grainy, half_flat, flat, 255 * (noise > 127).astype(np.uint8), drawing(dice, height, width)][
        dice.integers(7)
    ]


def as_jpeg(pixels, **settings):
    with mock.patch.object(ImageFile, "MAXBLOCK", 1 << 22):  # optimised tables need the whole file in one buffer
        return encoded(Image.fromarray(pixels), **settings)


def random_jpeg(dice, most=160):
    """A file, its height and its width."""
    height, width = int(dice.integers(1, dice.choice([20, most]))), int(dice.integers(5, dice.choice([20, most])))
    pixels, settings = content(dice, height, width), {"optimize": dice.random() < 0.5}
    if dice.random() < 0.2:
        settings["qtables"] = dice.integers(1, dice.choice([4, 255, 600]), size=(dice.integers(1, 4), 64)).tolist()
    else:
        settings["quality"] = int(dice.choice([1, 30, 75, 90, 96, 100]))
    if dice.random() < 0.4:
        settings[dice.choice(["restart_marker_blocks", "restart_marker_rows"])] = int(dice.integers(1, 12))
    if (kind := dice.integers(8)) == 7:
        return with_one_set_of_tables(as_jpeg(pixels, keep_rgb=True, **settings)), height, width
    return as_jpeg(pixels[..., 0] if kind == 6 else pixels, subsampling=int(kind % 3), **settings), height, width


def with_one_set_of_tables(stored_as_rgb):
    """libjpeg gives R, G and B the same tables. Without its Adobe segment and names, they are Y, Cb and Cr."""
    start = stored_as_rgb.index(b"\xff\xee")
    data = bytearray(stored_as_rgb[:start] + stored_as_rgb[start + 16 :])
    frame, scan = data.index(b"\x03R\x11"), data.index(b"\xff\xda\x00\x0c\x03R")
    data[frame + 1 : frame + 8 : 3] = data[scan + 5 : scan + 10 : 2] = b"\x01\x02\x03"
    return bytes(data)


def random_box(dice, height, width):
    top, left = int(dice.integers(height)), int(dice.integers(width))
    box = top, left, int(dice.integers(top, height)) + 1, int(dice.integers(left, width)) + 1
    return box if dice.random() < 0.75 else (0, 0, height, width)


def random_plan(dice, height, width, shrink=1):
    """A plan, and the size of its output."""
    resized = dice.integers(1, 100, size=2)
    offset = dice.integers(resized) * (dice.random() < 0.3)
    plan = Resampling(
        random_box(dice, height, width),
        tuple(resized.tolist()),
        tuple(offset.tolist()),
        str(dice.choice(["bilinear", "bicubic"])),
        bool(dice.integers(2)),
        shrink,
    )
    return plan, tuple((resized - offset).tolist())


def damaged(dice, data):
    """A few bytes changed, removed or repeated, in the header or in the scan."""
    data = bytearray(data)
    for _ in range(dice.integers(1, 4)):
        at = int(dice.integers(2, min(len(data), dice.choice([700, 1 << 30]))))
        data[at : at + dice.choice([1, 1, 1, 0, 9])] = dice.bytes(dice.choice([1, 1, 1, 0, 2]))
    return bytes(data)
