"""A PIL image that collects the calls that the native kernel can carry out, and decodes only when it has to."""

import functools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from PIL import Image, ImageFilter

from lit_loaders.images.lazy import Array, Box
from lit_loaders.images.pillow import to_pil
from lit_loaders.kernel import operations
from lit_loaders.kernel.library import Kernel
from lit_loaders.kernel.operations import Kind, Operation
from lit_loaders.transforms.regions import Region
from lit_loaders.transforms.step_log import current_log

CHANNELS_OF_MODE = {"L": 1, "RGB": 3}
_MODE_OF_CHANNELS = {1: "L", 3: "RGB"}
_RESIZE_FILTERS = {None: "bicubic", Image.Resampling.BICUBIC: "bicubic", Image.Resampling.BILINEAR: "bilinear"}
_SEQUENCE_TYPES = (tuple, list, np.ndarray)
_INTEGER_TYPES = frozenset({int, np.int32, np.int64})
_NUMBER_TYPES = _INTEGER_TYPES | {float, np.float32, np.float64}
_WARP_FILTERS = (Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC)


class _Work(NamedTuple):
    """The way to an image's pixels: a Region, and then operations that give it `shape` (H x W x C)."""

    region: Region
    operations: tuple[Operation, ...]
    shape: tuple[int, int, int]

    @classmethod
    def of(cls, pixels: Array) -> "_Work":
        height, width, channels = pixels.shape
        return cls(Region.of(pixels), (), (height, width, channels))


class EqualToBase(type):
    """A metaclass whose classes equal their base class, so that tables by class find them, such as v2's `fill`."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__base__

    def __hash__(cls) -> int:
        return hash(cls.__base__)


class DeferredImage(Image.Image, metaclass=EqualToBase):
    """A PIL image whose pixels are computed on first use, as those of an image from `Image.open` are.

    The methods here return another DeferredImage at once. Every other method of Pillow reads `im`, which computes the
    pixels. From then on Pillow owns them and may change them in place, and the methods here start from a copy.
    """

    _kernel: Kernel
    # It is valid only while Pillow has no pixels, and `_im` is None.
    _work: _Work

    @classmethod
    def of_region(cls, kernel: Kernel, region: Region, channels: int) -> "DeferredImage":
        """The image of a grey or RGB Region."""
        return cls._of_work(kernel, _Work(region, (), (*region.size, channels)))

    @classmethod
    def sharing(cls, kernel: Kernel, image: Image.Image) -> "DeferredImage":
        """An image with the same pixel memory and attributes as a plain one."""
        deferred = cls.__new__(cls)
        vars(deferred).update(vars(image))
        deferred._kernel = kernel
        return deferred

    @classmethod
    def _of_work(cls, kernel: Kernel, work: _Work) -> "DeferredImage":
        height, width, channels = work.shape
        image = cls()
        image._kernel = kernel
        image._work = work
        image._mode = _MODE_OF_CHANNELS[channels]
        image._size = (width, height)
        return image

    @property
    def is_native(self) -> bool:
        """Whether the kernel can work on this image. A change in place, such as `putalpha`, may end that."""
        width, height = self._size
        return self._mode in CHANNELS_OF_MODE and operations.fits(height, width)

    def pixels(self) -> Array:
        """The H x W x C pixels of a native image, which the caller must not change."""
        work = self._current_work()
        start_time = time.perf_counter()
        pixels = work.region.pixels()
        if work.operations:
            pixels = operations.apply(self._kernel, pixels, work.operations, work.shape)
            self._work = _Work.of(pixels)
        current_log().exclude(time.perf_counter() - start_time)
        return pixels

    def followed_by(self, operation: Operation, shape: tuple[int, int, int] | None = None) -> "DeferredImage":
        """A native image after one more operation, which may give it another H x W x C shape."""
        work = self._current_work()
        return self._derived(_Work(work.region, (*work.operations, operation), shape or work.shape))

    def as_plain_image(self) -> Image.Image:
        """An instance of Pillow's own class, with the same pixel memory and attributes."""
        self._compute()
        image = Image.Image()
        vars(image).update(vars(self))
        del vars(image)["_kernel"]
        return image

    # Pillow's own members

    @property
    def im(self) -> Any:
        current_log().leave_kernel()
        self._compute()
        return super().im

    @im.setter
    def im(self, im: Any) -> None:
        self._im = im
        vars(self).pop("_work", None)

    def load(self) -> Any:
        self._compute()
        return super().load()

    def _new(self, im: Any) -> Image.Image:
        return self.sharing(self._kernel, super()._new(im))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DeferredImage):
            other = other.as_plain_image()
        return self.as_plain_image() == other

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Image.Image, (), self.__getstate__()

    def tobytes(self, encoder_name: str = "raw", *args: Any) -> bytes:
        if not self._is_deferred or encoder_name != "raw" or args:
            return super().tobytes(encoder_name, *args)
        current_log().leave_kernel()
        return self.pixels().tobytes()

    def copy(self) -> Image.Image:
        if not self._is_deferred:
            return super().copy()
        return self._derived(self._work)

    __copy__ = copy

    def convert(self, mode: str | None = None, matrix: Any = None, *args: Any, **kwargs: Any) -> Image.Image:
        if not self.is_native or mode not in CHANNELS_OF_MODE or matrix or "transparency" in self.info:
            return super().convert(mode, matrix, *args, **kwargs)
        if mode == self.mode:
            return self.copy()
        operation = operations.TO_GREY if mode == "L" else operations.TO_RGB
        return self.followed_by(operation, (self.height, self.width, CHANNELS_OF_MODE[mode]))

    def crop(self, box: Any = None) -> Image.Image:
        if self._is_deferred and _are_numbers(box, 4):
            left, top, right, bottom = map(round, box)
            if 0 <= left < right <= self.width and 0 <= top < bottom <= self.height:
                return self._of(self._region().cropped(Box(top, left, bottom, right)))
        return super().crop(box)

    def resize(self, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None) -> Image.Image:
        is_whole = box is None or (_are_numbers(box, 4) and tuple(box) == (0, 0, *self.size))
        has_filter = resample in list(_RESIZE_FILTERS)
        if not (self.is_native and has_filter and _is_size(size) and (is_whole or self._holds(box))):
            return super().resize(size, resample, box, reducing_gap)
        width, height = map(int, size)
        left, top, right, bottom = (0, 0, *self.size) if is_whole else map(float, box)
        # With a reducing_gap, Pillow first averages blocks of pixels, if they would be two or more across.
        reduction = max((right - left) / width, (bottom - top) / height)
        if reducing_gap is not None and (reducing_gap < 1 or reduction >= 2 * reducing_gap):
            return super().resize(size, resample, box, reducing_gap)
        if is_whole and (width, height) == self.size:
            return self.copy()
        window = None if is_whole else (top, left, bottom, right)
        return self._of(self._region().resized((height, width), _RESIZE_FILTERS[resample], window))

    def transpose(self, method: Any) -> Image.Image:
        if not self._is_deferred:
            return super().transpose(method)
        if method == Image.Transpose.FLIP_LEFT_RIGHT:
            if self._work.operations:
                return self.followed_by(operations.MIRROR)
            return self._of(self._work.region.mirrored())
        if method == Image.Transpose.FLIP_TOP_BOTTOM:
            return self._derived(_Work.of(self.pixels()[::-1]))
        turn = _turn(method, *self.size)
        if turn is None:
            return super().transpose(method)
        size, matrix = turn
        return self.transform(size, Image.Transform.AFFINE, matrix)

    def transform(
        self,
        size: Any,
        method: Any,
        data: Any = None,
        resample: Any = Image.Resampling.NEAREST,
        fill: int = 1,
        fillcolor: Any = None,
    ) -> Image.Image:
        is_affine = method == Image.Transform.AFFINE and _are_numbers(data, 6)
        has_plain_fill = fillcolor is None or isinstance(fillcolor, int | str | tuple)
        if not (self.is_native and is_affine and _is_size(size) and resample in _WARP_FILTERS and has_plain_fill):
            return super().transform(size, method, data, resample, fill, fillcolor)
        width, height = map(int, size)
        operation = operations.warp(data, height, width, resample, _colour_bytes(self.mode, fillcolor or 0))
        return self.followed_by(operation, (height, width, CHANNELS_OF_MODE[self.mode]))

    def filter(self, filter: Any) -> Image.Image:
        operation = _filter_operation(filter) if self.is_native else None
        if operation is None:
            return super().filter(filter)
        return self.followed_by(operation)

    def point(self, lut: Any, mode: str | None = None) -> Image.Image:
        if not self.is_native or mode not in (None, self.mode) or isinstance(lut, Image.ImagePointHandler):
            return super().point(lut, mode)
        channels = CHANNELS_OF_MODE[self.mode]
        if callable(lut):
            lut = [lut(value) for value in range(256)] * channels
        if len(lut) != 256 * channels:
            return super().point(lut, mode)
        return self.followed_by(operations.look_up(_table_bytes(lut)))

    def histogram(self, mask: Image.Image | None = None, extrema: Any = None) -> list[int]:
        if not self._is_deferred or mask is not None:
            return super().histogram(mask, extrema)
        return operations.histogram(self._kernel, self.pixels())

    # Helpers

    @property
    def _is_deferred(self) -> bool:
        return self._im is None and self.is_native

    def _compute(self) -> None:
        """Gives Pillow the pixels, if it has none yet."""
        if self._im is None:
            image = to_pil(self.pixels())
            # A grey image maps its array's memory, which Pillow would not let anybody change.
            self.im = image.im.copy() if image.readonly else image.im

    def _current_work(self) -> _Work:
        if self._im is None:
            return self._work
        pixels = np.asarray(self.as_plain_image())
        return _Work.of(pixels.reshape(self.height, self.width, -1))

    def _region(self) -> Region:
        """This image as a Region. Any operations are carried out first, since they come before the next crop."""
        work = self._current_work()
        if work.operations:
            return Region.of(self.pixels())
        return work.region

    def _of(self, region: Region) -> "DeferredImage":
        return self._derived(_Work(region, (), (*region.size, CHANNELS_OF_MODE[self.mode])))

    def _derived(self, work: _Work) -> "DeferredImage":
        image = self._of_work(self._kernel, work)
        image.info = self.info.copy()
        return image

    def _holds(self, box: Any) -> bool:
        """Whether Pillow's (left, top, right, bottom) lies within the image, and is at least a pixel across."""
        if not _are_numbers(box, 4):
            return False
        left, top, right, bottom = box
        return bool(0 <= left <= right - 1 <= self.width - 1 and 0 <= top <= bottom - 1 <= self.height - 1)


def is_native(value: Any) -> TypeGuard[DeferredImage]:
    """Whether a value is an image on which the kernel can work."""
    return isinstance(value, DeferredImage) and value.is_native


def _are_numbers(values: Any, count: int) -> bool:
    if not isinstance(values, _SEQUENCE_TYPES) or len(values) != count:
        return False
    return _NUMBER_TYPES.issuperset(map(type, values))


def _is_size(size: Any) -> bool:
    """Whether a value is a (width, height) that the kernel can make."""
    are_integers = _are_numbers(size, 2) and _INTEGER_TYPES.issuperset(map(type, size))
    return are_integers and operations.fits(int(size[1]), int(size[0]))


def _turn(method: Any, width: int, height: int) -> tuple[tuple[int, int], tuple[int, ...]] | None:
    """The output size and the affine matrix of a transpose that rotates."""
    match method:
        case Image.Transpose.ROTATE_90:
            return (height, width), (0, -1, width, 1, 0, 0)
        case Image.Transpose.ROTATE_180:
            return (width, height), (-1, 0, width, 0, -1, height)
        case Image.Transpose.ROTATE_270:
            return (height, width), (0, 1, 0, -1, 0, height)
    return None


@functools.lru_cache(maxsize=64)
def _colour_bytes(mode: str, colour: Any) -> bytes:
    return Image.new(mode, (1, 1), colour).tobytes()


def _table_bytes(table: Sequence[float]) -> bytes:
    """A lookup table's values, rounded and clipped as by Pillow."""
    try:
        return bytes(list(table))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return bytes(np.rint(np.array(table, float)).clip(0, 255).astype(np.uint8))


def _filter_operation(image_filter: Any) -> Operation | None:
    """The kernel's form of one of Pillow's filters, or of its class. None if it has none."""
    if image_filter is ImageFilter.GaussianBlur or image_filter is ImageFilter.SMOOTH:
        image_filter = image_filter()
    filter_class = type(image_filter)
    if filter_class is ImageFilter.SMOOTH:
        return operations.enhance(Kind.SHARPNESS, 0)
    if filter_class not in (ImageFilter.GaussianBlur, ImageFilter.BoxBlur):
        return None
    radii = image_filter.radius
    if isinstance(radii, int | float):
        radii = (radii, radii)
    if not _are_numbers(radii, 2):
        return None
    if filter_class is ImageFilter.BoxBlur:
        return operations.box_blur(*radii)
    return operations.pillow_gaussian_blur(*radii)
