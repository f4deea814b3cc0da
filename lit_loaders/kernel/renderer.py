"""Collects images for the kernel, and has it render them in one call."""

import struct
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from lit_loaders.kernel.library import Kernel

# kernel.h's Request. Its last two fields are the result.
_REQUEST = struct.Struct("@PP4q18iid")
_RESULT = struct.Struct(f"={_REQUEST.size - 16}xi4xd")
LONGEST_SIDE = 1 << 30

Array = npt.NDArray[np.uint8]


class Resampling(NamedTuple):
    """How an image becomes an output: its `box` is `resized`, cut to the output's size at `offset`, and flipped.

    `box` is (top, left, bottom, right), and the others are (rows, columns). The image may be decoded `shrink` times
    smaller, but positions are always at full scale.
    """

    box: tuple[int, int, int, int]
    resized: tuple[int, int]
    offset: tuple[int, int] = (0, 0)
    interpolation: str = "bilinear"
    flip: bool = False
    shrink: int = 1


class Jpeg(NamedTuple):
    """A JPEG file, with the size of its upright image, and the EXIF orientation to undo.

    One that `is_tiled` comes from a pack, and may be padded on the right.
    """

    data: bytes | bytearray | memoryview
    height: int
    width: int
    orientation: int
    is_tiled: bool = False


class Renderer:
    """A list of requests to the kernel. Their sources and outputs must stay as they are until `run`."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._requests = bytearray()
        self._arrays: list[tuple[Array, Array]] = []  # the kernel has only their addresses

    def add(self, source: Jpeg | Array, plan: Resampling, out: Array) -> None:
        """Asks for `out` to be filled from a JPEG, or from H x W x C pixels that are shrunk as the plan says."""
        rows, columns, channels = out.shape
        described: tuple[int, ...]
        if isinstance(source, Jpeg):
            array = np.frombuffer(source.data, np.uint8)
            described = len(array), 0, 0, 0, source.height, source.width, channels, *source[3:]
        else:
            array, described = source, (0, *source.strides, *source.shape, 0, False)
        fits = array.dtype == out.dtype == np.uint8 and len(described) == 9 and described[6] == channels
        if not (fits and out.flags.carray and array.size):
            raise ValueError("The kernel takes uint8 pixels, and a writable, contiguous output with their channels.")
        (top, left, bottom, right), resized, offset, interpolation, flip, shrink = plan
        axes = top, bottom, resized[0], offset[0], rows, left, right, resized[1], offset[1], columns
        options = shrink, interpolation == "bicubic", bool(flip)
        self._requests += _REQUEST.pack(array.ctypes.data, out.ctypes.data, *described, *options, *axes, 0, 0)
        self._arrays.append((array, out))

    def run(self) -> list[tuple[bool, float]]:
        """Empties the list. Returns, for each request, whether the kernel did it, and the seconds that it took."""
        if self._arrays:
            self._kernel.render(self._requests, len(self._arrays))
        results = list(_RESULT.iter_unpack(self._requests))
        self._requests, self._arrays = bytearray(), []
        return results
