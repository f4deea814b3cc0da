"""Small typed groups of settings. Each can also be given as a mapping, which is how Hydra passes it."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from lit_loaders._base.checks import check_choice, check_integer, check_range
from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders._base.serialization import savable
from lit_loaders._base.text import suggestion

T = TypeVar("T")


@savable
@dataclass(frozen=True)
class PoolOptions:
    """How workers are started, and how far each split is loaded ahead.

    Args:
        start_method: "fork", "forkserver" or "spawn". By default it is fork on Linux, and spawn elsewhere.
        look_ahead: How many batches of a split are loaded ahead. By default 8, or enough to use every worker.
        look_ahead_bytes: The most memory that those batches may take, for each split.
    """

    start_method: str | None = None
    look_ahead: int | None = None
    look_ahead_bytes: int = 1 << 30

    def __post_init__(self) -> None:
        if self.start_method is not None:
            check_choice("start_method", self.start_method, ["fork", "forkserver", "spawn"])
        if self.look_ahead is not None:
            check_integer("look_ahead", self.look_ahead, 0)
        check_integer("look_ahead_bytes", self.look_ahead_bytes, 0)


@savable
@dataclass(frozen=True)
class Shard:
    """This process's rank among the processes that share the data.

    Args:
        rank: The number of this process, counted from 0.
        world_size: The number of processes.
    """

    rank: int = 0
    world_size: int = 1

    def __post_init__(self) -> None:
        check_integer("rank", self.rank, 0)
        check_integer("world_size", self.world_size, self.rank + 1)
        # They may be numpy's integers, which a weights-only checkpoint cannot hold.
        object.__setattr__(self, "rank", int(self.rank))
        object.__setattr__(self, "world_size", int(self.world_size))


@savable
@dataclass(frozen=True)
class DecodeOptions:
    """How image files become 8-bit pixels.

    Args:
        channels: 3 for RGB, 1 for grey, or any other number to keep that many bands as they are.
        exif_orientation: Whether images are turned upright by their EXIF tag.
        value_range: The values of black and white in 16-bit and float images, such as (0, 4095).
        max_pixels: An image that claims more pixels than this is refused before it is decoded.
        reader: A function from a file's bytes to its pixels, as an array or a PIL image, for formats such as DICOM.
    """

    channels: int = 3
    exif_orientation: bool = True
    value_range: tuple[float, float] | None = None
    max_pixels: int = 150_000_000
    # The repr is part of cache keys, where a function's address would be new in every run.
    reader: Callable[[bytes], Any] | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_integer("channels", self.channels, 1)
        if self.reader is not None and not callable(self.reader):
            raise UsageTypeError(f"reader must be a function from bytes to pixels, not {self.reader!r}.")
        check_integer("max_pixels", self.max_pixels, 1)
        if self.value_range is not None:
            object.__setattr__(self, "value_range", _checked_value_range(self.value_range))


def _checked_value_range(value_range: object) -> tuple[float, float]:
    if isinstance(value_range, list | tuple) and len(value_range) == 2:
        black, white = value_range
        if black < white:
            return black, white
    raise UsageError(f"value_range must be (black, white) with black < white, not {value_range!r}.")


@savable
@dataclass(frozen=True)
class CacheOptions:
    """The form in which the cache stores the images.

    Args:
        mode: "disk" stores JPEGs that decode faster. "raw" stores decoded pixels, in about five times the space.
            "stream" keeps remote images as they are first read, so that training starts at once.
        max_side: Images whose longer side is above this are shrunk to it.
        quality: Encodes every image as a JPEG of this quality, from 1 to 100.
        key: A name for the present contents of a Dataset, which cannot be inspected. Change it when they change.
        max_bytes: For "stream", the most bytes to keep. By default only the disk's free space limits them.
    """

    mode: str = "disk"
    max_side: int | None = None
    quality: int | None = None
    key: str | None = None
    max_bytes: int | None = dataclasses.field(default=None, repr=False)  # the repr is part of each pack's key

    def __post_init__(self) -> None:
        check_choice("cache", self.mode, ["disk", "raw", "stream"])
        if self.mode == "stream" and (self.max_side, self.quality, self.key) != (None, None, None):
            raise UsageError("cache='stream' keeps images as they are, so it takes no max_side, quality or key.")
        if self.max_bytes is not None:
            check_range("max_bytes", self.max_bytes, 1, math.inf)
            if self.mode != "stream":
                raise UsageError(f"max_bytes goes with cache='stream' alone, since {self.mode!r} stores every image.")
        if self.max_side is not None:
            check_integer("max_side", self.max_side, 1)
        if self.quality is not None:
            check_integer("quality", self.quality, 1)
            check_range("quality", self.quality, 1, 100)
            if self.mode == "raw":
                raise UsageError("quality applies to JPEG, and raw packs store pixels. Leave one of them out.")


def as_options(options_class: type[T], name: str, value: object) -> T:
    """Converts the argument `name` to an options dataclass. None gives the defaults, and a mapping gives fields."""
    if isinstance(value, options_class):
        return value
    if value is None:
        return options_class()
    if not isinstance(value, Mapping):
        raise UsageTypeError(f"{name} must be a {options_class.__name__} or a mapping of its fields, not {value!r}.")
    field_names = [field.name for field in dataclasses.fields(options_class)]  # type: ignore[arg-type]
    for key in value:
        if key not in field_names:
            raise UsageError(f"{name} has no setting {key!r}. {suggestion(key, field_names)}")
    return options_class(**value)
