"""Collects images for the kernel, and has it render them in one call."""

import struct
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from lit_loaders.kernel.library import Kernel

# The kernel declines a box or an output with a longer side.
LONGEST_SIDE = 1 << 30

# The layout of kernel.h's Request. `Renderer.add` names its fields.
_REQUEST = struct.Struct("@PP4q18i4fid")
# The same bytes, of which only the last two fields are read: `done`, 4 bytes of padding, and `seconds`.
_RESULT_BYTES = 16
_RESULT = struct.Struct(f"={_REQUEST.size - _RESULT_BYTES}xi4xd")
_NO_WINDOW = (0, 0, 0, 0)

Array = npt.NDArray[np.uint8]


class Resampling(NamedTuple):
    """The steps from an image to an output: a box is resized, cropped to the output's size, and perhaps flipped.

    Attributes:
        box: The (top, left, bottom, right) of the part of the image that is resized.
        resized: The (rows, columns) of the box after the resize.
        offset: The (row, column) in the resized box at which the output starts.
        interpolation: "bilinear" or "bicubic".
        flip: Whether the output is flipped horizontally.
        shrink: The image may be decoded this many times smaller. Positions are always at full scale.
        window: The (top, left, bottom, right) within the box that is resized in its place. The filter still reads the
            pixels around it, as with the `box` of Pillow's resize. Only the kernel takes this.
    """

    box: tuple[int, int, int, int]
    resized: tuple[int, int]
    offset: tuple[int, int] = (0, 0)
    interpolation: str = "bilinear"
    flip: bool = False
    shrink: int = 1
    window: tuple[float, float, float, float] | None = None

    @property
    def resizes(self) -> bool:
        """False if the box keeps its pixels as they are."""
        top, left, bottom, right = self.box
        return self.window is not None or self.resized != (bottom - top, right - left)


class Jpeg(NamedTuple):
    """A JPEG file for the kernel to decode.

    Attributes:
        data: The file's bytes.
        height: The height of the upright image.
        width: The width of the upright image.
        orientation: The EXIF orientation to undo, from 1 to 8.
        is_tiled: Whether it is a pack's tiled JPEG, which may be padded on the right.
    """

    data: bytes | bytearray | memoryview
    height: int
    width: int
    orientation: int
    is_tiled: bool = False


class Renderer:
    """A list of requests to the kernel. Their sources and outputs must not change until `run`."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._requests = bytearray()
        # Each request's source and output are kept alive here, since the kernel has only their addresses.
        self._arrays: list[tuple[Array, Array]] = []

    def add(self, source: Jpeg | Array, plan: Resampling, out: Array) -> None:
        """Adds a request to fill `out` from a JPEG, or from H x W x C pixels that are already shrunk by the plan."""
        rows, columns, channels = out.shape
        source_shape: tuple[int, ...]
        strides: tuple[int, ...]
        if isinstance(source, Jpeg):
            array = np.frombuffer(source.data, np.uint8)
            jpeg_bytes = len(array)
            strides = (0, 0, 0)
            source_shape = (source.height, source.width, channels)
            orientation = source.orientation
            is_tiled = source.is_tiled
        else:
            array = source
            jpeg_bytes = 0
            strides = source.strides
            source_shape = source.shape
            orientation = 0
            is_tiled = False

        are_bytes = array.dtype == out.dtype == np.uint8
        channels_match = len(source_shape) == 3 and source_shape[2] == channels
        if not (are_bytes and channels_match and out.flags.carray and array.size):
            raise ValueError("The kernel takes uint8 pixels, and a writable, contiguous output with their channels.")

        top, left, bottom, right = plan.box
        down_axis = (top, bottom, plan.resized[0], plan.offset[0], rows)
        across_axis = (left, right, plan.resized[1], plan.offset[1], columns)
        self._requests += _REQUEST.pack(
            array.ctypes.data,
            out.ctypes.data,
            jpeg_bytes,
            *strides,
            *source_shape,
            orientation,
            is_tiled,
            plan.shrink,
            plan.interpolation == "bicubic",
            bool(plan.flip),
            *down_axis,
            *across_axis,
            *(plan.window or _NO_WINDOW),
            0,  # done
            0,  # seconds
        )
        self._arrays.append((array, out))

    def run(self) -> list[tuple[bool, float]]:
        """Renders and empties the list. Returns whether the kernel did each request, and in how many seconds."""
        if self._arrays:
            self._kernel.render(self._requests, len(self._arrays))
        results = list(_RESULT.iter_unpack(self._requests))
        self._requests = bytearray()
        self._arrays = []
        return results
