"""Fast, exact PyTorch Lightning DataModules for image classification."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from lit_loaders._compat import OldModuleImporter
from lit_loaders.version import __version__ as __version__

if TYPE_CHECKING:
    from lit_loaders._base.errors import DataError as DataError
    from lit_loaders._base.errors import SampleError as SampleError
    from lit_loaders._base.notices import LoaderWarning as LoaderWarning
    from lit_loaders._base.options import CacheOptions as CacheOptions
    from lit_loaders._base.options import DecodeOptions as DecodeOptions
    from lit_loaders._base.options import PoolOptions as PoolOptions
    from lit_loaders._base.options import Shard as Shard
    from lit_loaders.classifier.loading import load_classifier as load_classifier
    from lit_loaders.dataloader import DataLoader as DataLoader
    from lit_loaders.dataloader import accelerated as accelerated
    from lit_loaders.datamodules.image import ImageDataModule as ImageDataModule
    from lit_loaders.datamodules.imagenet import ImageNetDataModule as ImageNetDataModule
    from lit_loaders.datamodules.monitor import LoaderMonitor as LoaderMonitor
    from lit_loaders.datamodules.pretrained import preprocessing_from as preprocessing_from
    from lit_loaders.datamodules.small_sets import CIFAR10DataModule as CIFAR10DataModule
    from lit_loaders.datamodules.small_sets import CIFAR100DataModule as CIFAR100DataModule
    from lit_loaders.datamodules.small_sets import FashionMNISTDataModule as FashionMNISTDataModule
    from lit_loaders.datamodules.small_sets import MNISTDataModule as MNISTDataModule
    from lit_loaders.discovery.sources.archive import ArchiveSource as ArchiveSource
    from lit_loaders.discovery.sources.huggingface import HuggingFaceSource as HuggingFaceSource
    from lit_loaders.discovery.sources.huggingface import ParquetSource as ParquetSource
    from lit_loaders.discovery.sources.lmdb import LmdbSource as LmdbSource
    from lit_loaders.discovery.sources.manifest import ManifestSource as ManifestSource
    from lit_loaders.loading.collate import fast_collate as fast_collate
    from lit_loaders.loading.loader import Loader as Loader
    from lit_loaders.samplers.distributed import DistributedEpochSampler as DistributedEpochSampler
    from lit_loaders.samplers.orders import Sampling as Sampling
    from lit_loaders.sources.arrays import ArraySource as ArraySource
    from lit_loaders.sources.base import Source as Source
    from lit_loaders.sources.files import FolderSource as FolderSource
    from lit_loaders.transforms.crops import EvalCrop as EvalCrop
    from lit_loaders.transforms.crops import PadCrop as PadCrop
    from lit_loaders.transforms.crops import TrainCrop as TrainCrop
    from lit_loaders.transforms.mix import Mix as Mix
    from lit_loaders.transforms.views import Views as Views
    from lit_loaders.transforms.whole_image import WholeImage as WholeImage

# Each export, and its module. They are imported on first use, so that --help and spawned workers start quickly.
_EXPORTS = {
    "load_classifier": "classifier.loading",
    "DataLoader": "dataloader",
    "accelerated": "dataloader",
    "ImageDataModule": "datamodules.image",
    "ImageNetDataModule": "datamodules.imagenet",
    "LoaderMonitor": "datamodules.monitor",
    "CIFAR100DataModule": "datamodules.small_sets",
    "CIFAR10DataModule": "datamodules.small_sets",
    "FashionMNISTDataModule": "datamodules.small_sets",
    "MNISTDataModule": "datamodules.small_sets",
    "LoaderWarning": "_base.notices",
    "DataError": "_base.errors",
    "SampleError": "_base.errors",
    "fast_collate": "loading.collate",
    "Loader": "loading.loader",
    "CacheOptions": "_base.options",
    "DecodeOptions": "_base.options",
    "PoolOptions": "_base.options",
    "Shard": "_base.options",
    "DistributedEpochSampler": "samplers.distributed",
    "Sampling": "samplers.orders",
    "ArchiveSource": "discovery.sources.archive",
    "ArraySource": "sources.arrays",
    "Source": "sources.base",
    "FolderSource": "sources.files",
    "HuggingFaceSource": "discovery.sources.huggingface",
    "ParquetSource": "discovery.sources.huggingface",
    "LmdbSource": "discovery.sources.lmdb",
    "ManifestSource": "discovery.sources.manifest",
    "EvalCrop": "transforms.crops",
    "PadCrop": "transforms.crops",
    "TrainCrop": "transforms.crops",
    "Mix": "transforms.mix",
    "preprocessing_from": "datamodules.pretrained",
    "Views": "transforms.views",
    "WholeImage": "transforms.whole_image",
}
__all__ = sorted(_EXPORTS)

# Old pickles and saved configs name modules that have moved.
sys.meta_path.append(OldModuleImporter())


def _import_export(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_EXPORTS[name]}")
    return getattr(module, name)


if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelt import
    __getattr__ = _import_export


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
