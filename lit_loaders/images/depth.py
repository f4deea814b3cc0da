"""Scales deep images, which have 16-bit, 32-bit or float values, to 8 bits."""

from typing import Any

import numpy as np
from PIL import ExifTags, Image

from lit_loaders._base.errors import ImageError
from lit_loaders._base.notices import Notice
from lit_loaders._base.options import DecodeOptions
from lit_loaders.images import png
from lit_loaders.images.lazy import Buffer

# The values that become black and white.
ValueRange = tuple[float, float]

# Values of the TIFF tags PhotometricInterpretation and SampleFormat.
_WHITE_IS_ZERO = 0
_UNSIGNED_SAMPLES = 1
_SIGNED_SAMPLES = 2
# Multiplying by this maps 0 to 255 onto 0 to 65535.
_8_TO_16_BITS = 257
# An image that leaves this many of its highest bits unused looks almost black.
_UNUSED_BITS_OF_DARK_IMAGE = 3


def has_deep_mode(image: Image.Image) -> bool:
    """Whether a PIL image has one of the modes I, I;16 and F, which hold one band of more than 8 bits."""
    return image.mode[0] in "IF"


def is_deep(image: Image.Image, data: Buffer) -> bool:
    """Whether an image has more than 8 bits for each value. `data` is its file, or is empty if there is none.

    Pillow gives 16-bit colour files an 8-bit mode. Call this before `image.load()`, which discards their true depth.
    """
    if has_deep_mode(image):
        return True
    if image.format == "PNG":
        return len(data) > 0 and png.is_16_bit(image)
    if image.format == "TIFF":
        return image.mode in ("RGB", "RGBA") and _bits_per_sample(image) == 16
    if image.format == "PPM":
        return image.mode == "RGB" and _is_deep_ppm(image)
    return False


def _is_deep_ppm(image: Image.Image) -> bool:
    tiles = getattr(image, "tile", None)
    if not tiles:
        return False
    # Unless the file's largest value is 255, that value is the last argument of Pillow's decoder.
    decoder_arguments = tiles[0].args
    return isinstance(decoder_arguments, tuple) and decoder_arguments[-1] > 255


def to_8_bits(image: Image.Image, options: DecodeOptions, data: Buffer, notices: list[Notice]) -> Image.Image:
    """Scales a deep PIL image to 8 bits. If its range has to be guessed, a warning is added to `notices`."""
    values = _full_depth_values(image, data)
    colour_bands = 3 if values.shape[2] >= 3 else 1
    colour = values[:, :, :colour_bands]
    value_range = options.value_range
    if not value_range:
        value_range = _guess_range(colour, _dtype_kind(image), _bits_per_sample(image), notices)
    pixels = scale(colour, value_range)

    # Pillow inverts such a TIFF by itself only if it has 8 bits.
    if image.mode.startswith("I;16") and _tiff_tag(image, ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        pixels = 255 - pixels

    alpha = _alpha_plane(image, values)
    if alpha is not None:
        pixels = np.concatenate([pixels, alpha], axis=2)
    if pixels.shape[2] == 1:
        return Image.fromarray(pixels[:, :, 0])
    return Image.fromarray(pixels)


def range_of_array(values: np.ndarray, options: DecodeOptions, notices: list[Notice], bits: int) -> ValueRange:
    """Black and white for an array whose values have this many bits. A guess adds a warning to `notices`."""
    dtype_kind = values.dtype.kind
    if options.value_range and values.dtype != np.uint8:
        return options.value_range
    if dtype_kind == "b":
        return 0, 1
    if values.dtype == np.uint8:
        return 0, 2**bits - 1

    # numpy's default integer type is this wide, so 8-bit pixels are often saved in it.
    is_wide_integer = dtype_kind != "f" and bits > 16
    if is_wide_integer and values.min() >= 0 and values.max() <= 255:
        reason = f"An array of {values.dtype} has values from 0 to 255, so they are taken as they are."
        notices.append(_range_notice(reason))
        return 0, 255
    return _guess_range(values, dtype_kind, bits, notices)


def scale(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Maps a range of values onto 0 to 255. Values outside it are clipped, and NaN becomes 0."""
    black, white = value_range
    exact_type = np.result_type(values.dtype, np.float32)  # float64 for wide integers
    scaled = (values.astype(exact_type) - black) * (255 / (white - black))
    scaled = np.nan_to_num(scaled)
    return np.asarray(np.rint(scaled.clip(0, 255)), np.uint8)


def _full_depth_values(image: Image.Image, data: Buffer) -> np.ndarray:
    """Returns the H x W x C values of a deep image, on the scale on which its file stores them."""
    values = np.asarray(image).reshape(image.height, image.width, -1)
    if has_deep_mode(image):
        # Pillow's mode I is signed, even for a TIFF that is not.
        if image.mode == "I" and _bits_per_sample(image) == 32 and not _is_signed_tiff(image):
            return values.view(np.uint32)
        return values
    if image.format == "PNG":
        return png.add_low_bytes(values, data)
    # Of a 16-bit colour TIFF or PPM, Pillow gives only 8 bits.
    return values.astype(np.uint16) * _8_TO_16_BITS


def _alpha_plane(image: Image.Image, values: np.ndarray) -> np.ndarray | None:
    """Returns H x W x 1 opacities from an alpha band or a transparent colour, or None if the image has neither."""
    if values.shape[2] in (2, 4):
        return np.asarray(values[:, :, -1:] >> 8, np.uint8)
    transparent_colour = image.info.get("transparency")
    if transparent_colour is None:
        return None
    is_opaque = (values != np.asarray(transparent_colour)).any(axis=2, keepdims=True)
    return np.asarray(is_opaque * np.uint8(255))


def _tiff_tag(image: Image.Image, tag: ExifTags.Base, default: Any = None) -> Any:
    """Returns a tag as Pillow has read it, or `default` if the image lacks the tag or is no TIFF."""
    return getattr(image, "tag_v2", {}).get(tag.value, default)


def _bits_per_sample(image: Image.Image) -> int:
    """The depth of a TIFF. Any other deep image is taken to have 16 bits."""
    bits_of_bands = _tiff_tag(image, ExifTags.Base.BitsPerSample, default=(16,))
    return int(bits_of_bands[0])


def _is_signed_tiff(image: Image.Image) -> bool:
    formats_of_bands = _tiff_tag(image, ExifTags.Base.SampleFormat, default=(_UNSIGNED_SAMPLES,))
    return bool(formats_of_bands[0] == _SIGNED_SAMPLES)


def _dtype_kind(image: Image.Image) -> str:
    """numpy's code for the type of the values in an image's file: float, signed or unsigned."""
    if image.mode == "F":
        return "f"
    if _is_signed_tiff(image):
        return "i"
    return "u"


def _guess_range(values: np.ndarray, dtype_kind: str, bits: int, notices: list[Notice]) -> ValueRange:
    """Chooses black and white for an image, and adds a warning to `notices` if the choice is doubtful."""
    if dtype_kind == "f":
        return _guess_float_range(values, notices)
    if dtype_kind == "i":
        return _signed_range(bits, notices)
    if values.min() < 0 or int(values.max()) >= 1 << bits:
        # The values do not fit the assumed type, so they are those of Pillow's mode I.
        return _signed_range(32, notices)
    if 0 < values.max() < 1 << (bits - _UNUSED_BITS_OF_DARK_IMAGE):
        reason = f"A {bits}-bit image uses little of its range (12-bit data?), so it is almost black."
        notices.append(_range_notice(reason))
    return 0.0, 2.0**bits - 1


def _guess_float_range(values: np.ndarray, notices: list[Notice]) -> ValueRange:
    finite = values[np.isfinite(values)]
    if not finite.size:
        raise ImageError("the float image has no finite value")
    notices.append(_range_notice("Float images have no fixed range, so 0 to 1 is used, or else each image's own."))
    lowest = float(finite.min())
    highest = float(finite.max())
    if lowest >= 0 and highest <= 1:
        return 0.0, 1.0
    if highest > lowest:
        return lowest, highest
    return lowest, lowest + 1


def _signed_range(bits: int, notices: list[Notice]) -> ValueRange:
    notices.append(_range_notice("Signed images are scaled from the whole range of their type."))
    half_range = 2.0 ** (bits - 1)
    return -half_range, half_range - 1


def _range_notice(reason: str) -> Notice:
    advice = "Set black and white with decode={'value_range': (low, high)}."
    return Notice.warning("value-range-guessed", f"{reason} {advice}")
