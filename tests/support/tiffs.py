"""TIFFs of every form, each with the 8-bit pixels that it stands for."""

import io
import itertools
from typing import NamedTuple

import numpy as np

HEIGHT, WIDTH = 18, 21
# A type's name, with its number of bits if that is not the whole of it.
TYPES = ("bool", "u1/4", "u1", "i1", "u2/12", "u2", "i2", "u4", "i4", "f2", "f4", "f8")
COLOUR_BANDS = {"minisblack": 1, "miniswhite": 1, "rgb": 3, "palette": 1, "separated": 4}
EXTRAS = ((), ("unassalpha",), ("assocalpha",), ("unspecified",), ("unspecified",) * 2, ("unspecified",) * 5)
COMPRESSIONS = (None, "zlib", "zlib+predictor", "lzw", "packbits", "zstd")


class Form(NamedTuple):
    sample_type: str
    byteorder: str
    is_planar: bool
    compression: str | None
    photometric: str
    extras: tuple
    is_tiled: bool

    @property
    def bands(self):
        return COLOUR_BANDS[self.photometric] + len(self.extras)


FORMS = [
    Form(*choices)
    for choices in itertools.product(TYPES, "<>", (False, True), COMPRESSIONS, COLOUR_BANDS, EXTRAS, (False, True))
]


class Written(NamedTuple):
    """A file, the range of its type, its stored bands on a scale of 0 to 255, and the RGB image that they stand for."""

    data: bytes
    value_range: tuple
    bands: np.ndarray
    rgb: np.ndarray


def write(form, seed=0):
    """A file of this form, or None if there can be none."""
    import tifffile

    name, _, bits = form.sample_type.partition("/")
    dtype = np.dtype(name)
    if dtype.kind in "ui":
        low, high = np.iinfo(dtype).min, 2 ** int(bits) - 1 if bits else np.iinfo(dtype).max
    else:
        low, high = 0, 1
    is_associated = "assocalpha" in form.extras
    has_alpha = is_associated or "unassalpha" in form.extras
    if (has_alpha and dtype.kind in "ib") or (form.photometric == "palette" and (dtype.kind != "u" or high > 65535)):
        return None
    if form.photometric == "palette" and is_associated:
        return None

    random = np.random.default_rng(seed)
    levels = random.random((HEIGHT, WIDTH, form.bands))
    count = COLOUR_BANDS[form.photometric]
    if is_associated:
        levels[:, :, :count] *= levels[:, :, count:]
    values = low + levels * (high - low)
    values = (values if dtype.kind == "f" else values.round()).astype(dtype)
    levels = (values.astype(float) - low) / (high - low)

    compression, _, predictor = (form.compression or "").partition("+")
    options = {"compression": compression or None, "predictor": bool(predictor) or None, "byteorder": form.byteorder}
    options |= {"photometric": form.photometric, "extrasamples": form.extras or None, "metadata": None}
    options |= {"bitspersample": int(bits) if bits else None, "tile": (16, 16) if form.is_tiled else None}
    palette = None
    if form.photometric == "palette":
        palette = options["colormap"] = random.integers(0, 256, (3, high + 1)).astype(np.uint16) * 257
    stored = values[:, :, 0]
    if form.bands > 1:
        stored = np.moveaxis(values, 2, 0) if form.is_planar else values
        options["planarconfig"] = "separate" if form.is_planar else "contig"
    stream = io.BytesIO()
    try:
        tifffile.imwrite(stream, stored, **options)
    except (ValueError, NotImplementedError):
        return None
    data = stream.getvalue()
    if not np.array_equal(tifffile.imread(io.BytesIO(data)), stored):  # it packs some narrow types wrongly
        return None
    if form.is_planar and form.bands == 1:
        data = _with_planar_tag(data, form.byteorder)
    return Written(data, (low, high), levels * 255, _rgb(form, levels, values, palette) * 255)


def _with_planar_tag(data, byteorder):
    """tifffile writes no PlanarConfiguration for one band, where GDAL does. It takes the place of YResolution."""
    order = "little" if byteorder == "<" else "big"

    def entry(tag, kind):
        return tag.to_bytes(2, order) + kind.to_bytes(2, order) + (1).to_bytes(4, order)

    start = data.index(entry(283, 5))
    return data[:start] + entry(284, 3) + (2).to_bytes(2, order) + bytes(2) + data[start + 12 :]


def _rgb(form, levels, values, palette):
    count = COLOUR_BANDS[form.photometric]
    if form.photometric == "minisblack" and form.bands == 3:
        count = 3
    colours = levels[:, :, :count]
    opacity = levels[:, :, count:] if form.extras in (("unassalpha",), ("assocalpha",)) else 1
    if "assocalpha" in form.extras:
        colours = (colours / np.maximum(opacity, 1e-9)).clip(0, 1)
    if form.photometric == "miniswhite":
        colours = 1 - colours
    if form.photometric == "palette":
        colours = palette.T[values[:, :, 0]] / 65535
    if form.photometric == "separated":
        colours = (1 - colours[:, :, :3]) * (1 - colours[:, :, 3:])
    return np.broadcast_to(colours * opacity + 1 - opacity, (HEIGHT, WIDTH, 3))
