"""Every other format through Pillow, and any PIL image as upright 8-bit RGB or grey."""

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

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")
_PNG_END = b"IEND\xaeB`\x82"


class UnknownFormatError(ImageError):
    """An error for bytes that Pillow does not take for an image."""


def decode_with_pillow(data: Buffer, options: DecodeOptions) -> DecodedImage:
    with opened(data, options) as image:
        return from_pil(image, options, data)


def decode_stored_jpeg(data: Buffer, options: DecodeOptions, shrink: int) -> Array:
    """The pixels of a JPEG that libjpeg-turbo declined, `shrink` times smaller and not turned upright."""
    with opened(data, options) as image:
        return _as_array(image.convert("RGB" if options.channels == 3 else "L").reduce(shrink))


@contextmanager
def opened(data: Buffer, options: DecodeOptions) -> Iterator[ImageFile.ImageFile]:
    """Opens by content, under our limits and not Pillow's global ones. Any failure inside is an ImageError."""
    if not len(data):
        raise ImageError("the file is empty")
    if data[4:8] == b"ftyp" and bytes(data[8:12]) in _HEIC_BRANDS and b"avif" not in bytes(data[8:40]):
        import_extra("pillow_heif", "heic", "Reading HEIC").register_heif_opener()
    data = png.without_large_metadata(data) if data[:8] == png.START else data
    before = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    # Pillow refuses at twice its limit. That still guards formats that grow after their header.
    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = options.max_pixels, False
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")
            image = Image.open(io.BytesIO(data), formats=_safe_formats(len(Image.OPEN)))
            check_size(image.height, image.width, options)
            if image.format == "PNG" and _PNG_END not in bytes(data[-64:]) and _PNG_END not in bytes(data):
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
    finally:
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = before


@functools.cache
def _safe_formats(_registered: int) -> list[str]:
    """EPS would start Ghostscript on a file that only claims to be a photo."""
    Image.init()
    return [name for name in Image.ID if name != "EPS"]


def orientation_of(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # broken metadata is no reason to refuse good pixels
        return 1
    return value if isinstance(value, int) and value in _UPRIGHT else 1


def from_pil(image: Image.Image, options: DecodeOptions, data: Buffer = b"") -> DecodedImage:
    """A PIL image made upright and 8 bits deep, and composited on white. `data` is its file, if it has one."""
    notes: list[Notice] = []
    if image.format == "TIFF" and not options.exif_orientation and data:
        image = _load_tiff_as_stored(image)
    deep = is_deep(image, data)
    image.load()
    orientation = orientation_of(image) if options.exif_orientation else 1
    if deep:
        image = to_8_bits(image, options, data, notes)
    if image.mode == "LAB":
        image = _lab_to_rgb(image)
    if options.channels not in (1, 3):
        if (bands := len(image.getbands())) != options.channels:
            raise ImageError(f"the image has {bands} channel(s), and decode has channels={options.channels}")
    elif image.has_transparency_data:
        canvas = Image.new("RGBA", image.size, "white")
        canvas.alpha_composite((image.convert("LA") if image.mode == "La" else image).convert("RGBA"))
        image = canvas
    mode = {1: "L", 3: "RGB"}.get(options.channels, image.mode)
    if image.mode != mode:
        image = image.convert(mode)
    return DecodedImage(_as_array(image.transpose(_UPRIGHT[orientation]) if orientation != 1 else image), notes)


def _load_tiff_as_stored(image: Image.Image) -> Image.Image:
    """Pillow turns a TIFF upright as it loads, so that is undone."""
    orientation = orientation_of(image)
    image.load()
    if orientation == 1 or orientation_of(image) != 1:
        return image
    return image.transpose(_UPRIGHT[{6: 8, 8: 6}.get(orientation, orientation)])


def _lab_to_rgb(image: Image.Image) -> Image.Image:
    from PIL import ImageCms

    converted = ImageCms.profileToProfile(
        image,
        ImageCms.createProfile("LAB"),
        ImageCms.createProfile("sRGB"),
        outputMode="RGB",
    )
    assert converted is not None
    return converted


def _as_array(image: Image.Image) -> Array:
    return np.asarray(image).reshape(image.height, image.width, -1)


def to_pil(pixels: Array) -> Image.Image:
    pixels = np.ascontiguousarray(pixels)
    return Image.fromarray(pixels[:, :, 0].copy() if pixels.shape[2] == 1 else pixels)
