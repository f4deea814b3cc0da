"""Fast, exact PyTorch Lightning DataModules for image classification."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lit_loaders.datamodules.image import ImageDataModule
    from lit_loaders.datamodules.imagenet import ImageNetDataModule
    from lit_loaders.datamodules.monitor import LoaderMonitor
    from lit_loaders.datamodules.small_sets import (
        CIFAR10DataModule,
        CIFAR100DataModule,
        FashionMNISTDataModule,
        MNISTDataModule,
    )
    from lit_loaders.errors import DataError, SampleError
    from lit_loaders.loading.collate import fast_collate
    from lit_loaders.options import CacheOptions, DecodeOptions, PoolOptions, Shard
    from lit_loaders.samplers.distributed import DistributedEpochSampler
    from lit_loaders.samplers.orders import Sampling
    from lit_loaders.sources.archives import ArchiveSource
    from lit_loaders.sources.arrays import ArraySource
    from lit_loaders.sources.base import Source
    from lit_loaders.sources.files import FolderSource
    from lit_loaders.sources.huggingface import HuggingFaceSource, ParquetSource
    from lit_loaders.sources.lmdb import LmdbSource
    from lit_loaders.sources.manifest import ManifestSource
    from lit_loaders.transforms.crops import EvalCrop, PadCrop, TrainCrop
    from lit_loaders.transforms.mix import Mix
    from lit_loaders.transforms.pretrained import preprocessing_from

__version__ = "0.1.0"

__all__ = [
    "ArchiveSource",
    "ArraySource",
    "CIFAR10DataModule",
    "CIFAR100DataModule",
    "CacheOptions",
    "DataError",
    "DecodeOptions",
    "DistributedEpochSampler",
    "EvalCrop",
    "FashionMNISTDataModule",
    "FolderSource",
    "HuggingFaceSource",
    "ImageDataModule",
    "ImageNetDataModule",
    "LmdbSource",
    "LoaderMonitor",
    "MNISTDataModule",
    "ManifestSource",
    "Mix",
    "PadCrop",
    "ParquetSource",
    "PoolOptions",
    "SampleError",
    "Sampling",
    "Shard",
    "Source",
    "TrainCrop",
    "fast_collate",
    "preprocessing_from",
]

# Exports are lazy, so that --help, Hydra's plugin scan and spawned workers import only what they need.
_MODULES = {
    "datamodules.image": ["ImageDataModule"],
    "datamodules.imagenet": ["ImageNetDataModule"],
    "datamodules.monitor": ["LoaderMonitor"],
    "datamodules.small_sets": ["CIFAR10DataModule", "CIFAR100DataModule", "FashionMNISTDataModule", "MNISTDataModule"],
    "errors": ["DataError", "SampleError"],
    "loading.collate": ["fast_collate"],
    "options": ["CacheOptions", "DecodeOptions", "PoolOptions", "Shard"],
    "samplers.distributed": ["DistributedEpochSampler"],
    "samplers.orders": ["Sampling"],
    "sources.archives": ["ArchiveSource"],
    "sources.arrays": ["ArraySource"],
    "sources.base": ["Source"],
    "sources.files": ["FolderSource"],
    "sources.huggingface": ["HuggingFaceSource", "ParquetSource"],
    "sources.lmdb": ["LmdbSource"],
    "sources.manifest": ["ManifestSource"],
    "transforms.crops": ["EvalCrop", "PadCrop", "TrainCrop"],
    "transforms.mix": ["Mix"],
    "transforms.pretrained": ["preprocessing_from"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
