"""The tags that say how a TIFF stores its pixels, and the forms of them that Pillow reads rightly."""

import enum
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL.ExifTags import Base as Tag


class Photometric(enum.IntEnum):
    """The meanings of a TIFF's colour bands that can be decoded."""

    WHITE_IS_ZERO = 0
    BLACK_IS_ZERO = 1
    RGB = 2
    PALETTE = 3
    CMYK = 5
    YCBCR = 6
    CIELAB = 8


# Values of ExtraSamples. Associated alpha has been multiplied into the colours.
ASSOCIATED_ALPHA = 1
UNASSOCIATED_ALPHA = 2
# Values of SampleFormat.
_UNSIGNED = 1
_SIGNED = 2
# Values of Compression.
_UNCOMPRESSED = 1
JPEG_COMPRESSIONS = (6, 7)
# LZMA and Zstandard, which some builds of Pillow lack.
OPTIONAL_COMPRESSIONS = (34925, 50000)
# The others are CCITT, LZW, Deflate and PackBits.
_PILLOWS_COMPRESSIONS = {_UNCOMPRESSED, *JPEG_COMPRESSIONS, *OPTIONAL_COMPRESSIONS, 2, 3, 4, 32771, 5, 8, 32946, 32773}
_SEPARATE_PLANES = 2
# The colour bands and one more. Pillow drops any others, or refuses the file.
_MOST_BANDS: dict[int, int] = {Photometric.RGB: 4, Photometric.YCBCR: 4, Photometric.CIELAB: 4, Photometric.CMYK: 5}
# With these words in the description, tifffile, ImageJ and OME mark the pages as the bands of one image.
_STACK_DESCRIPTION = re.compile(r'"shape": \[\d+, \d+, \d+|channels=|SizeC="[^1]')


class TiffForm(NamedTuple):
    """The tags of a TIFF's first page.

    Attributes:
        height: The number of stored rows.
        width: The number of stored columns.
        bands: The number of values for each pixel.
        bits: The bits of each value.
        sample_format: Whether the values are unsigned, signed or floats.
        photometric: The meaning of the colour bands.
        extras: The meaning of each band after those.
        compression: The compression.
        is_planar: Whether the bands are said to be stored one after another.
        is_subsampled: Whether YCbCr would have fewer values for colour than for brightness.
        has_reversed_bits: Whether each byte starts with its lowest bit.
        is_big_endian: The byte order.
        has_8_bit_palette: Whether a palette's colours end at 255, where they should at 65535.
        is_stack: Whether the description says that the pages form one array.
    """

    height: int
    width: int
    bands: int
    bits: int
    sample_format: int
    photometric: int
    extras: tuple[int, ...]
    compression: int
    is_planar: bool
    is_subsampled: bool
    has_reversed_bits: bool
    is_big_endian: bool
    has_8_bit_palette: bool
    is_stack: bool

    @classmethod
    def of(cls, tag_value: Callable[[int, Any], Any], is_big_endian: bool) -> "TiffForm":
        """Reads the tags through a function of a tag's number and its default."""

        def numbers(tag: Tag, default: Any) -> tuple[int, ...]:
            return tuple(np.ravel(tag_value(tag.value, default)).astype(int).tolist())

        def number(tag: Tag, default: int) -> int:
            return max(numbers(tag, default))

        return cls(
            height=number(Tag.ImageLength, 0),
            width=number(Tag.ImageWidth, 0),
            bands=number(Tag.SamplesPerPixel, 1),
            bits=number(Tag.BitsPerSample, 1),
            sample_format=number(Tag.SampleFormat, _UNSIGNED),
            photometric=number(Tag.PhotometricInterpretation, Photometric.WHITE_IS_ZERO),
            extras=numbers(Tag.ExtraSamples, ()),
            compression=number(Tag.Compression, _UNCOMPRESSED),
            is_planar=number(Tag.PlanarConfiguration, 1) == _SEPARATE_PLANES,
            is_subsampled=number(Tag.YCbCrSubSampling, 2) > 1,
            has_reversed_bits=number(Tag.FillOrder, 1) > 1,
            is_big_endian=is_big_endian,
            has_8_bit_palette=0 < number(Tag.ColorMap, 0) <= 255,
            is_stack=bool(_STACK_DESCRIPTION.search(str(tag_value(Tag.ImageDescription.value, "")))),
        )

    @property
    def alpha_band(self) -> int | None:
        first_extra = self.bands - len(self.extras)
        alphas = (band for band, extra in enumerate(self.extras, first_extra) if extra)
        return next(alphas, None)

    def are_pages_bands(self, pages: int, channels: int) -> bool:
        """Whether a grey or RGB image takes all pages of the file, and not just the first."""
        if not self.is_stack:
            return False
        # tifffile stores an H x W x C array as H pages of W x C, and one such page is no picture at all.
        pages_are_rows = self.width < min(self.height, pages)
        return pages_are_rows or (self.bands == 1 and pages == channels == 3)

    def suits_pillow(self, channels: int) -> bool:
        """Whether Pillow, if it opens this form at all, gives its true values. The tests sweep these forms."""
        if self.compression not in _PILLOWS_COMPRESSIONS or self.has_8_bit_palette:
            return False
        if self.bands > _MOST_BANDS.get(self.photometric, 2):
            return False
        if channels not in (1, 3):
            has_four_plain_bands = self.bands == 4 and self.bits == 8 and self.extras in ((), (UNASSOCIATED_ALPHA,))
            if channels != 4 or not has_four_plain_bands:
                return False
        return self._are_values_right() and self._is_layout_right()

    def _are_values_right(self) -> bool:
        if self.bits <= 8:
            return self.sample_format != _SIGNED
        if self.sample_format == _UNSIGNED:
            return ASSOCIATED_ALPHA not in self.extras
        # libtiff puts decompressed values into the processor's byte order, and Pillow then swaps these once more.
        is_swapped_twice = self.is_big_endian and self.compression != _UNCOMPRESSED
        return not is_swapped_twice and self.photometric != Photometric.WHITE_IS_ZERO

    def _is_layout_right(self) -> bool:
        is_compressed = self.compression != _UNCOMPRESSED
        if self.photometric == Photometric.YCBCR and self.is_subsampled and self.bands > 1 and not is_compressed:
            return False
        if not self.is_planar:
            return True
        if self.bands == 2:
            return False
        if is_compressed:
            return True
        # Pillow's own reader of planes forgets all about a band but its name.
        if self.photometric == Photometric.WHITE_IS_ZERO or self.has_reversed_bits or ASSOCIATED_ALPHA in self.extras:
            return False
        is_native_word = self.bits == 32 and not self.is_big_endian
        return self.bits in (1, 8) or is_native_word
