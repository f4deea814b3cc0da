"""16-bit, 32-bit and float images as 8 bits."""

import io

import numpy as np
from PIL import Image

from lit_loaders._base.errors import ImageError
from lit_loaders._base.notices import Notice
from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.lazy import Buffer

_OPTION = "Set black and white with decode={'value_range': (low, high)}."
_BITS_PER_SAMPLE, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 262, 339
_PNG_DEPTH_AT = 24


def is_deep(image: Image.Image, data: Buffer) -> bool:
    return (
        image.mode[0] in "IF"
        or _is_deep_colour(image)
        or (image.format == "PNG" and len(data) > 0 and data[_PNG_DEPTH_AT] == 16)
    )


def _is_deep_colour(image: Image.Image) -> bool:
    """Pillow reads a 16-bit colour TIFF or PPM at 8 bits. Call this before it loads."""
    if image.format == "PPM" and image.mode == "RGB":
        settings = getattr(image, "tile", None) and image.tile[0].args  # type: ignore[attr-defined]
        return isinstance(settings, tuple) and settings[-1] > 255
    return image.format == "TIFF" and image.mode in ("RGB", "RGBA") and _tiff_bits(image) == 16


def to_8_bits(image: Image.Image, options: DecodeOptions, data: Buffer, notes: list[Notice]) -> Image.Image:
    """Scales an image to 8 bits. Where its range has to be guessed, a warning is added to `notes`."""
    values, key = _values(image, data), image.info.get("transparency")
    bands = values.shape[2]
    colour = values[:, :, :3] if bands >= 3 else values[:, :, :1]
    kind = "f" if image.mode == "F" else "i" if _is_signed_tiff(image) else "u"
    planes = [_scaled(colour, *options.value_range or _guess_range(colour, kind, _tiff_bits(image), notes))]
    if image.mode.startswith("I;16") and getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0:
        planes[0] = 255 - planes[0]  # white is zero, which Pillow undoes for 8 bits alone
    if bands in (2, 4):
        planes.append((values[:, :, -1:] >> 8).astype(np.uint8))
    elif key is not None:
        planes.append((values != np.asarray(key)).any(axis=2, keepdims=True) * np.uint8(255))
    pixels = np.concatenate(planes, axis=2)
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def array_to_8_bits(values: np.ndarray, options: DecodeOptions, notes: list[Notice]) -> np.ndarray:
    """The same for an array with any number of channels, which are all scaled alike."""
    kind, bits = values.dtype.kind, 8 * values.dtype.itemsize
    if options.value_range or kind == "b":
        return _scaled(values, *options.value_range or (0, 1))
    if kind != "f" and bits > 16 and values.min() >= 0 and values.max() <= 255:  # numpy's default type for integers
        notes.append(
            Notice.warning(
                "value-range-guessed",
                f"An array of {values.dtype} has values from 0 to 255, so they are taken as they are. {_OPTION}",
            )
        )
        return values.astype(np.uint8)
    return _scaled(values, *_guess_range(values, kind, bits, notes))


def _scaled(values: np.ndarray, low: float, high: float) -> np.ndarray:
    scaled: np.ndarray = np.nan_to_num((values.astype(np.float32) - low) * (255 / (high - low)))
    return np.asarray(np.rint(scaled.clip(0, 255)), np.uint8)


def _values(image: Image.Image, data: Buffer) -> np.ndarray:
    """H x W x bands, at full depth."""
    values = np.asarray(image).reshape(image.height, image.width, -1)
    if image.mode[0] in "IF":
        unsigned = image.mode == "I" and getattr(image, "tag_v2", None) is not None and _tiff_bits(image) == 32
        return values.view(np.uint32) if unsigned and not _is_signed_tiff(image) else values
    if image.format != "PNG":
        return values.astype(np.uint16) * 257
    return np.asarray(values.astype(np.uint16) << 8 | _low_bytes(data, values.shape))


def _low_bytes(data: Buffer, shape: tuple[int, ...]) -> np.ndarray:
    """Pillow keeps the high byte of a 16-bit colour PNG. Read as little-endian, the file gives the other."""
    again = Image.open(io.BytesIO(data), formats=["PNG"])
    layout = str(again.tile[0].args)
    if layout == "LA;16B":
        again.tile = [again.tile[0]._replace(args="RGBA")]
        return np.asarray(again)[:, :, [1, 1, 1, 3]]
    again.tile = [again.tile[0]._replace(args=layout.replace(";16B", ";16L"))]
    return np.asarray(again).reshape(shape)


def _tiff_bits(image: Image.Image) -> int:
    return int(getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE, (16,))[0])


def _is_signed_tiff(image: Image.Image) -> bool:
    return bool(getattr(image, "tag_v2", {}).get(_SAMPLE_FORMAT, (1,))[0] == 2)


def _guess_range(values: np.ndarray, kind: str, bits: int, notes: list[Notice]) -> tuple[float, float]:
    """Black and white, for numbers of a numpy `kind`."""
    if kind == "f":
        finite = values[np.isfinite(values)]
        if not finite.size:
            raise ImageError("the float image has no finite value")
        low, high = (0.0, 1.0) if finite.min() >= 0 and finite.max() <= 1 else (finite.min(), finite.max())
        notes.append(
            Notice.warning(
                "value-range-guessed",
                f"Float images have no fixed range, so 0 to 1 is used, or else each image's own. {_OPTION}",
            )
        )
        return float(low), float(high) if high > low else float(low) + 1
    if kind == "i" or values.min() < 0 or int(values.max()) >= 1 << bits:
        bits = bits if kind == "i" else 32
        notes.append(
            Notice.warning(
                "value-range-guessed", f"Signed images are scaled from the whole range of their type. {_OPTION}"
            )
        )
        return -(2.0 ** (bits - 1)), 2.0 ** (bits - 1) - 1
    if 0 < values.max() < 1 << (bits - 4 + 1):
        notes.append(
            Notice.warning(
                "value-range-guessed",
                f"A {bits}-bit image uses little of its range (12-bit data?), so it is almost black. {_OPTION}",
            )
        )
    return 0.0, 2.0**bits - 1
