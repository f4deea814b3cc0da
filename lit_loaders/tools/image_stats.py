"""Decodes and measures single images, and adds the measurements up."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xxhash

from lit_loaders._base.errors import ImageError
from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.lazy import Buffer
from lit_loaders.images.opening import open_image
from lit_loaders.images.pillow import opened, to_pil
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.tools.findings import SideRange

_LEVELS = 256
_DECIMALS = 4


class ImageStats(NamedTuple):
    """The measurements of one decoded image.

    Attributes:
        mode: The file's format and mode, such as "JPEG RGB".
        width: The width in pixels.
        height: The height in pixels.
        digest: A hash of the file's bytes, or of the pixels where there is no file.
        moments: Two rows: the mean of each channel, and the mean of its square.
        warning: The first warning from decoding, or "".
    """

    mode: str
    width: int
    height: int
    digest: bytes
    moments: np.ndarray
    warning: str


@dataclass(frozen=True)
class ImageMeasurer:
    """A picklable function from a sample's index to its ImageStats."""

    samples: ConcatSource
    decode: DecodeOptions

    def __call__(self, index: int) -> ImageStats:
        image = self.samples[index][0]
        lazy = open_image(image, self.decode)
        pixels = lazy.decode_and_verify()
        contents = image if isinstance(image, Buffer) else pixels.tobytes()
        warning = lazy.notices[0].text if lazy.notices else ""
        return ImageStats(
            mode=self._mode_of(image, pixels),
            width=lazy.width,
            height=lazy.height,
            digest=xxhash.xxh3_128_digest(contents),
            moments=_channel_moments(pixels, lazy.width * lazy.height),
            warning=warning,
        )

    def _mode_of(self, image: Any, pixels: np.ndarray) -> str:
        if not isinstance(image, Buffer):
            return "pixels"
        if self.decode.reader:
            return "reader"
        try:
            with opened(image, self.decode) as header:
                return f"{header.format} {header.mode}"
        except ImageError:  # it was decoded, but not by Pillow
            return f"array of {pixels.shape[2]} channels"


def _channel_moments(pixels: np.ndarray, pixel_count: int) -> np.ndarray:
    """The mean of each channel and of its square, on a scale of 0 to 1, from Pillow's histograms."""
    channels = pixels.shape[2]
    # Pillow takes grey and RGB images whole, and others one band at a time.
    planes = [pixels] if channels in (1, 3) else np.split(pixels, channels, axis=2)
    histogram: list[int] = []
    for plane in planes:
        histogram += to_pil(plane).histogram()
    shares = np.reshape(histogram, (-1, _LEVELS)) / pixel_count
    levels = np.arange(_LEVELS) / (_LEVELS - 1)
    return np.stack([shares @ levels, shares @ levels**2])


class ImageTotals:
    """The running totals of the ImageStats of a data set.

    Attributes:
        modes: The number of images of each mode.
        first_with_warning: The index of the first image that gave each warning.
        duplicates: The indices of each group of identical images, under the first of them.
    """

    def __init__(self, channels: int) -> None:
        self.modes: Counter[str] = Counter()
        self.first_with_warning: dict[str, int] = {}
        self.duplicates: dict[int, list[int]] = {}
        self._first_with_digest: dict[bytes, int] = {}
        self._sizes: list[tuple[int, int]] = []
        self._moment_sums = np.zeros((2, channels))
        self._moment_count = 0

    def add(self, index: int, stats: ImageStats, *, in_mean_and_std: bool) -> None:
        self.modes[stats.mode] += 1
        self._sizes.append((stats.width, stats.height))
        if stats.warning:
            self.first_with_warning.setdefault(stats.warning, index)
        first_index = self._first_with_digest.setdefault(stats.digest, index)
        if first_index != index:
            self.duplicates.setdefault(first_index, [first_index]).append(index)
        if in_mean_and_std:
            self._moment_sums = self._moment_sums + stats.moments
            self._moment_count += 1

    def size_ranges(self) -> dict[str, SideRange]:
        sizes = self._sizes or [(0, 0)]
        percentiles = np.percentile(sizes, [0, 50, 100], axis=0).astype(int)
        widths, heights = percentiles.T.tolist()
        return {"width": SideRange(*widths), "height": SideRange(*heights)}

    def mean_and_std(self) -> tuple[list[float], list[float]]:
        """The mean and the standard deviation of each channel. Each image has the same weight."""
        mean, mean_square = self._moment_sums / max(self._moment_count, 1)
        std = np.sqrt(np.maximum(mean_square - mean**2, 0))
        return mean.round(_DECIMALS).tolist(), std.round(_DECIMALS).tolist()
