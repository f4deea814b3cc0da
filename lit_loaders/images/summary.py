"""A few measures of an image, by which two images can be compared whatever their sizes."""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.opening import open_image
from lit_loaders.images.pillow import to_pil

_SAMPLED_SIZE = (32, 32)
_AVERAGED_SIZE = (8, 8)


class ImageSummary(NamedTuple):
    """The measures of one image.

    Attributes:
        size: Its width and height.
        colours: The number of different colours in a grid of its pixels.
        is_grey: Whether all of those are grey.
        averages: The whole image and its central square, each reduced to a few pixels.
    """

    size: tuple[int, int]
    colours: int
    is_grey: bool
    averages: np.ndarray

    @classmethod
    def of(cls, data: Any) -> "ImageSummary":
        image = to_pil(open_image(data, DecodeOptions()).whole())
        sampled = image.resize(_SAMPLED_SIZE, Image.Resampling.NEAREST)
        pixels = np.asarray(sampled).reshape(-1, 3)
        return cls(
            size=image.size,
            colours=len(np.unique(pixels, axis=0)),
            is_grey=not np.ptp(pixels, axis=1).any(),
            averages=np.array([image.resize(_AVERAGED_SIZE), ImageOps.fit(image, _AVERAGED_SIZE)], float),
        )

    def difference(self, other: "ImageSummary") -> float:
        """The mean difference in grey levels of the whole images, or of their central squares if that is less."""
        differences = np.abs(self.averages - other.averages)
        return float(differences.mean(axis=(1, 2, 3)).min())
