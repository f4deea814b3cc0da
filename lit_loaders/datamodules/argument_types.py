"""The types of ImageDataModule's arguments, as attributes and as the `**settings` of a subclass.

A type checker cannot derive either from the constructor's signature. tests/test_types.py keeps the three equal.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

import torch
from torch.utils.data import Dataset, Sampler
from typing_extensions import TypedDict

from lit_loaders._base.options import CacheOptions, DecodeOptions, PoolOptions, Shard
from lit_loaders.samplers.orders import Sampling
from lit_loaders.sources.base import Indexable, Source
from lit_loaders.transforms.base import Crop, Step
from lit_loaders.transforms.crops import EvalCrop, PadCrop, TrainCrop
from lit_loaders.transforms.mix import Mix
from lit_loaders.transforms.whole_image import WholeImage

T = TypeVar("T")
ConstructorT = TypeVar("ConstructorT", bound=Callable[..., None])

# LightningCLI tries the members of a union in turn, so their order matters. It misreads os.PathLike in a
# union, and torch's classes with a subscript.
Data = Source | Dataset | Sequence[Any] | Mapping[str, Any] | str | Path | Indexable | None  # type: ignore[type-arg]
EvalTransform = EvalCrop | PadCrop | WholeImage | Crop | Literal[False] | Sequence[Any] | Step | None
Transform = TrainCrop | EvalTransform
BatchTransform = Mix | Step | Mapping[str, float] | None
ImageSize = int | Sequence[int]
ChannelValues = float | Sequence[float]
NumWorkers = int | str | Mapping[str, int | str]
SamplingArgument = Sampling | Sampler | Mapping[str, Any] | str | Iterable[int]  # type: ignore[type-arg]
CacheArgument = CacheOptions | Literal[False] | Mapping[str, Any] | str | None
Collate = Callable[[list[Any]], Any]
CollateArgument = Collate | Mapping[str, Collate | None] | None
DecodeArgument = DecodeOptions | Mapping[str, Any] | None
ShardArgument = Shard | Sequence[int] | Mapping[str, int] | None


class Resettable(Protocol[T]):
    """The type of an attribute that always holds a T. Assigning None resets it to its usual value."""

    def __get__(self, instance: object, owner: type | None = None) -> T: ...

    def __set__(self, instance: object, value: T | None) -> None: ...


class ArgumentAttributes:
    """Declares each argument of ImageDataModule as an attribute, apart from `classes`, which is a property."""

    root: Data
    train: Data
    valid: Data
    test: Data
    predict: Data
    batch_size: int
    eval_batch_size: int | None
    drop_last: bool
    image_size: Resettable[ImageSize]
    train_size: ImageSize | Mapping[int, ImageSize] | None
    num_workers: NumWorkers
    persistent_workers: bool
    pin_memory: bool
    train_transform: Transform
    eval_transform: EvalTransform
    batch_transform: BatchTransform
    normalize: bool
    mean: Resettable[ChannelValues]
    std: Resettable[ChannelValues]
    channels_last: Resettable[bool]
    extras: Sequence[str] | None
    batch_keys: Sequence[str] | None
    select: Mapping[str, Any] | None
    device: int | str | torch.device | None
    valid_fraction: float
    split_seed: int
    fold: int | None
    num_folds: int
    groups: Sequence[Any] | str | Indexable | None
    sampling: SamplingArgument
    seed: int | None
    strict_resume: bool
    on_error: str
    skip_budget: float
    timeout: float | None
    cache: CacheArgument
    collate_fn: CollateArgument
    worker_init_fn: Callable[[int], None] | None
    decode: DecodeArgument
    pool: PoolOptions | Mapping[str, Any] | None
    shard: ShardArgument
    storage_options: Mapping[str, Any] | None


class SettingsExceptDecode(TypedDict, total=False):
    """The `**settings` of a subclass that has a default of its own for `decode`."""

    train: Data
    valid: Data
    test: Data
    predict: Data
    classes: Sequence[Any] | None
    batch_size: int
    eval_batch_size: int | None
    drop_last: bool
    image_size: ImageSize | None
    train_size: ImageSize | Mapping[int, ImageSize] | None
    num_workers: NumWorkers
    persistent_workers: bool
    pin_memory: bool
    train_transform: Transform
    eval_transform: EvalTransform
    batch_transform: BatchTransform
    normalize: bool
    mean: ChannelValues | None
    std: ChannelValues | None
    channels_last: bool | None
    extras: Sequence[str] | None
    batch_keys: Sequence[str] | None
    select: Mapping[str, Any] | None
    device: int | str | torch.device | None
    valid_fraction: float
    split_seed: int
    fold: int | None
    num_folds: int
    groups: Sequence[Any] | str | Indexable | None
    sampling: SamplingArgument
    seed: int | None
    strict_resume: bool
    on_error: str
    skip_budget: float
    timeout: float | None
    cache: CacheArgument
    collate_fn: CollateArgument
    worker_init_fn: Callable[[int], None] | None
    pool: PoolOptions | Mapping[str, Any] | None
    shard: ShardArgument
    storage_options: Mapping[str, Any] | None


class Settings(SettingsExceptDecode, total=False):
    """The keyword-only arguments of ImageDataModule, which a subclass passes on as `**settings`."""

    decode: DecodeArgument


def forwards_settings(constructor: ConstructorT) -> ConstructorT:
    """Leaves the annotation of a constructor's `**settings` to type checkers, and hides it from LightningCLI.

    LightningCLI would take its options from the TypedDict, which has neither defaults nor help. Without one, it
    follows `**settings` into the base class's constructor.
    """
    constructor.__annotations__["settings"] = Any
    return constructor
