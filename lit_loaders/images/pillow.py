"""Decodes files with Pillow, and converts any PIL image to upright 8-bit pixels."""

import functools
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from lit_loaders._base.errors import ImageError, import_extra
from lit_loaders._base.notices import Notice
from lit_loaders._base.options import DecodeOptions
from lit_loaders.images import png
from lit_loaders.images.depth import is_deep, to_8_bits
from lit_loaders.images.lazy import Array, Buffer, DecodedImage, check_size

# The operation that turns an image upright, for each EXIF orientation but 1, which is upright already.
_CORRECTION_OF_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# The two quarter turns undo each other. Every other correction undoes itself.
_INVERSE_ORIENTATION = {6: 8, 8: 6}
_MODE_OF_CHANNELS = {1: "L", 3: "RGB"}
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")


class UnknownFormatError(ImageError):
    """An error for bytes that Pillow does not recognise as an image."""


def decode_with_pillow(data: Buffer, options: DecodeOptions) -> DecodedImage:
    with opened(data, options) as image:
        return from_pil(image, options, data)


def decode_stored_jpeg(data: Buffer, options: DecodeOptions, shrink: int) -> Array:
    """Decodes a JPEG that simplejpeg declined, `shrink` times smaller. The pixels are not turned upright."""
    mode = "RGB" if options.channels == 3 else "L"
    with opened(data, options) as image:
        return _to_array(image.convert(mode).reduce(shrink))


@contextmanager
def opened(data: Buffer, options: DecodeOptions) -> Iterator[ImageFile.ImageFile]:
    """Opens a file with Pillow, under the limits of `options`. A failure within the block becomes an ImageError."""
    if len(data) == 0:
        raise ImageError("the file is empty")
    if _is_heic(data):
        import_extra("pillow_heif", "heic", "Reading HEIC").register_heif_opener()
    if data[: len(png.START)] == png.START:
        data = png.without_large_metadata(data)
    try:
        with _pillow_settings(options.max_pixels):
            image = Image.open(io.BytesIO(data), formats=_safe_formats(len(Image.OPEN)))
            check_size(image.height, image.width, options)
            if image.format == "PNG" and not png.has_end_chunk(data):
                raise ImageError("the PNG is cut off: it has no end chunk")
            yield image
    except UnidentifiedImageError:
        raise UnknownFormatError(f"it is not an image in a known format; it starts with {bytes(data[:16])!r}") from None
    except Image.DecompressionBombError:
        raise ImageError(
            f"the image claims far more than the limit of {options.max_pixels:,} pixels. "
            "If that is real, raise decode={'max_pixels': ...}"
        ) from None
    except (ImageError, MemoryError, Warning):
        raise
    except Exception as error:
        raise ImageError(f"the image is damaged ({error})") from None


def _is_heic(data: Buffer) -> bool:
    """Whether a file is HEIC. AVIF, which Pillow reads by itself, has the same container and shares some brands."""
    if data[4:8] != b"ftyp":
        return False
    main_brand = bytes(data[8:12])
    all_brands = bytes(data[8:40])
    return main_brand in _HEIC_BRANDS and b"avif" not in all_brands


@contextmanager
def _pillow_settings(max_pixels: int) -> Iterator[None]:
    """Overrides Pillow's global limits, which the user's program may have changed, and hides its warnings."""
    previous_max_pixels = Image.MAX_IMAGE_PIXELS
    previous_load_truncated = ImageFile.LOAD_TRUNCATED_IMAGES
    # Pillow refuses an image only at twice its limit. That still guards formats that grow after their header.
    Image.MAX_IMAGE_PIXELS = max_pixels
    ImageFile.LOAD_TRUNCATED_IMAGES = False
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = previous_max_pixels
        ImageFile.LOAD_TRUNCATED_IMAGES = previous_load_truncated


@functools.cache
def _safe_formats(_plugin_count: int) -> list[str]:
    """All of Pillow's formats but EPS, which would start Ghostscript on a file that only claims to be a photo.

    The argument is the key of the cache, so that a plugin that is registered later is included.
    """
    Image.init()
    return [name for name in Image.ID if name != "EPS"]


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation of an image. It is 1, for upright, if the tag is missing or invalid."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # broken metadata is no reason to refuse good pixels
        return 1
    if isinstance(orientation, int) and orientation in _CORRECTION_OF_ORIENTATION:
        return orientation
    return 1


def from_pil(image: Image.Image, options: DecodeOptions, data: Buffer = b"") -> DecodedImage:
    """Converts a PIL image to upright 8-bit pixels on a white background. `data` is its file, if it has one."""
    if image.format == "TIFF" and not options.exif_orientation and data:
        image = _load_tiff_as_stored(image)
    needs_scaling = is_deep(image, data)
    image.load()
    orientation = orientation_of(image) if options.exif_orientation else 1

    notices: list[Notice] = []
    if needs_scaling:
        image = to_8_bits(image, options, data, notices)
    if image.mode == "LAB":
        image = _lab_to_rgb(image)
    image = _convert_channels(image, options.channels)
    if orientation != 1:
        image = image.transpose(_CORRECTION_OF_ORIENTATION[orientation])
    return DecodedImage(_to_array(image), notices, was_scaled=needs_scaling)


def _load_tiff_as_stored(image: Image.Image) -> Image.Image:
    """Loads a TIFF and turns it back, because Pillow turns a TIFF upright as it loads it."""
    orientation = orientation_of(image)
    image.load()
    # Pillow removes the tag once it has applied it.
    was_turned = orientation != 1 and orientation_of(image) == 1
    if not was_turned:
        return image
    inverse = _INVERSE_ORIENTATION.get(orientation, orientation)
    return image.transpose(_CORRECTION_OF_ORIENTATION[inverse])


def _lab_to_rgb(image: Image.Image) -> Image.Image:
    from PIL import ImageCms

    lab_profile = ImageCms.createProfile("LAB")
    srgb_profile = ImageCms.createProfile("sRGB")
    converted = ImageCms.profileToProfile(image, lab_profile, srgb_profile, outputMode="RGB")
    assert converted is not None
    return converted


def _convert_channels(image: Image.Image, channels: int) -> Image.Image:
    """Converts an image to grey or RGB. For any other number of channels, the image must have that many already."""
    mode = _MODE_OF_CHANNELS.get(channels)
    if mode is None:
        bands = len(image.getbands())
        if bands != channels:
            raise ImageError(f"the image has {bands} channel(s), and decode has channels={channels}")
        return image
    if image.has_transparency_data:
        image = _composite_on_white(image)
    if image.mode != mode:
        image = image.convert(mode)
    return image


def _composite_on_white(image: Image.Image) -> Image.Image:
    if image.mode == "La":  # Pillow cannot convert premultiplied grey straight to RGBA
        image = image.convert("LA")
    canvas = Image.new("RGBA", image.size, "white")
    canvas.alpha_composite(image.convert("RGBA"))
    return canvas


def _to_array(image: Image.Image) -> Array:
    return np.asarray(image).reshape(image.height, image.width, -1)


def to_pil(pixels: Array) -> Image.Image:
    """Converts H x W x C pixels to a PIL image."""
    pixels = np.ascontiguousarray(pixels)
    if pixels.shape[2] == 1:
        # Without the copy, a grey image would share the array's memory.
        return Image.fromarray(pixels[:, :, 0].copy())
    return Image.fromarray(pixels)
