"""ImageDataModule, the public class. It holds the arguments and the hooks, and an Engine makes its loaders."""

import contextlib
import copy
import html
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, cast

import torch
from PIL import Image
from torch.utils.data import Dataset
from typing_extensions import Self

from lit_loaders import _compat
from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders._base.options import PoolOptions
from lit_loaders._base.serialization import from_plain
from lit_loaders._base.splits import SPLITS, check_split
from lit_loaders.catalog.catalog import Catalog
from lit_loaders.catalog.weighting import class_counts
from lit_loaders.datamodules import ignored, subclass
from lit_loaders.datamodules.argument_types import (
    ArgumentAttributes,
    BatchTransform,
    CacheArgument,
    ChannelValues,
    CollateArgument,
    Data,
    DecodeArgument,
    EvalTransform,
    ImageSize,
    NumWorkers,
    SamplingArgument,
    ShardArgument,
    Transform,
)
from lit_loaders.datamodules.defaults import completes_arguments, defaults_of
from lit_loaders.datamodules.hyperparameters import HyperparametersBase
from lit_loaders.datamodules.lifecycle import Lifecycle
from lit_loaders.diagnostics.pictures import Tile, draw_grid
from lit_loaders.diagnostics.report import Report
from lit_loaders.diagnostics.stats import Skip
from lit_loaders.engine import checkpoints
from lit_loaders.engine.config import DataConfig
from lit_loaders.engine.description import describe
from lit_loaders.engine.engine import Engine
from lit_loaders.engine.previewing import split_tiles
from lit_loaders.engine.saved_preprocessing import PREPROCESSING
from lit_loaders.engine.snapshot import DataSnapshot
from lit_loaders.engine.trainer import TrainerEnvironment
from lit_loaders.engine.trainer_state import is_evaluating, is_running, reloads_dataloaders
from lit_loaders.engine.transform_choice import default_transform
from lit_loaders.loading.gather import gather_rows
from lit_loaders.loading.loader import Loader
from lit_loaders.pool.pickling import CloudPickled
from lit_loaders.sources.base import Indexable
from lit_loaders.sources.samples import ConcatSource

_SPLITS_OF_STAGE = {
    None: SPLITS,
    "fit": ("train", "valid"),
    "validate": ("valid",),
    "test": ("test",),
    "predict": ("predict",),
}
# These may hold lambdas or local functions, which plain pickle refuses.
_ARGUMENTS_WITH_CODE = (
    "train_transform",
    "eval_transform",
    "batch_transform",
    "collate_fn",
    "worker_init_fn",
    "decode",
)
# A preview loads plain batches of all the data, in this process.
_PREVIEW_SETTINGS = {
    "num_workers": 0,
    "device": "cpu",
    "pin_memory": False,
    "shard": (0, 1),
    "cache": None,
    "eval_batch_size": None,
    "extras": None,
    "batch_keys": None,
}


class ImageDataModule(HyperparametersBase, ArgumentAttributes):
    """A LightningDataModule of images and labels, whose splits share one pool of workers on each rank.

    A subclass overrides `source` and `transform`, and may give an argument its default as a class attribute. Each
    argument is also an attribute: a new value is checked at once, and is used by the loaders that are asked for
    afterwards. Options objects can also be given as mappings.

    For `image_size`, `mean`, `std` and `channels_last`, None means "not given", and the attribute then holds the usual
    value. Any other value is explicit, even the usual one.

    Each `fit`, `validate`, `test` and `predict`, each reload, and the first use after `close` asks the hooks again, and
    gives the workers your objects as they are then. Workers end when the Trainer's call ends.

    Args:
        root: A download, as a folder or an archive, of splits, class folders or label files. Or one source that marks
            its splits. `describe` says how it was read.
        train: The training data: a path, a URL, a Source, a Dataset, a DataFrame, arrays, or a list to concatenate.
        valid: The validation data, as for `train`. A mapping from names to data gives several sets.
        test: The test data, as for `valid`.
        predict: The data to predict, as for `valid`.
        classes: The class names, in the order of their numbers. By default they are the training data's.
        batch_size: The number of samples in a batch, on each device.
        eval_batch_size: The same for valid, test and predict. By default it is `batch_size`.
        drop_last: Whether training drops a last partial batch, unless it is the only one. Evaluation never does.
        image_size: The size of the delivered images, as one side or (height, width). If it is not given, evaluation
            has the size that the training transform sets, or else 224.
        train_size: The size in training, or a mapping from the first epoch of each size. By default `image_size`.
        num_workers: The number of workers, "auto" to fit the cores, or a mapping by split. 0 loads in this process.
        persistent_workers: False ends the workers after each pass.
        pin_memory: Whether batches are pinned, once CUDA is in use.
        train_transform: A crop, Views, a callable on PIL images, a list of steps, or False for none. By default it is
            a torchvision Dataset's own, or else TrainCrop().
        eval_transform: The same for valid, test and predict. By default EvalCrop().
        batch_transform: A Mix, or a function of (images, labels), that is applied to training batches on the device.
        normalize: False delivers uint8 images.
        mean: The mean of each channel, on a scale of 0 to 1. If it is not given, evaluation has the mean that the
            training transform normalises by, or else ImageNet's. Images that are not RGB use the average of that.
        std: The standard deviation of each channel, on the same scale and by the same rule.
        channels_last: False delivers contiguous images, for models that call `.view`. If it is not given, images are
            channels-last, unless your own transform would have made contiguous floats.
        extras: The names of values for a dict that becomes the batch's third member: "index", "name", and columns of a
            manifest or a Hugging Face dataset. Numbers are float32, with NaN for an empty cell, unless that would
            round a whole number. Text is a list.
        batch_keys: The keys of the images and the labels. With these, a batch is one dict, which also holds the extras.
        select: A mapping that keeps some `classes` in every split, numbered from 0, and of each class a `fraction` of
            the training samples, or at most `per_class`.
        device: The device that batches are delivered to. "auto" is the running Trainer's, and otherwise the CPU. It is
            also the CPU where `on_before_batch_transfer` or `transfer_batch_to_device` is overridden.
        valid_fraction: The share of the training data that is held out, where there is no validation data.
        split_seed: The seed of the hold-out, the folds and `select`.
        fold: Holds out this fold, counted from 0, instead of `valid_fraction`. A manifest's fold column is used.
        num_folds: The number of folds.
        groups: A value for each training sample, the name of a column, or a regular expression that finds one in a
            sample's name. Samples with the same value stay on one side of the hold-out.
        sampling: "shuffle", "sequential", "balanced", "blocks" for remote data, a Sampling, or a torch Sampler.
        seed: The seed of the order and the augmentation. By default it is seed_everything's, or else 0.
        strict_resume: False lets a checkpoint resume on changed data, with a warning.
        on_error: "raise", or "skip" to go on without samples that cannot be loaded.
        skip_budget: The share of a split that may be skipped before that is an error.
        timeout: The seconds without progress after which a worker is replaced, or None for never.
        cache: "disk", "raw", "stream" or CacheOptions, to store the images in a form that loads faster.
        collate_fn: As in a DataLoader, for every split, or a mapping by split. It gets a Dataset's own items, or a
            Source's (uint8 C x H x W, label).
        worker_init_fn: As in a DataLoader. It runs once for each worker and split.
        decode: The DecodeOptions: channels, EXIF orientation, the range of deep images, a size limit and a reader.
        pool: The PoolOptions: how workers start, and how far they load ahead.
        shard: This process's Shard, or (rank, world_size). By default it is the Trainer's or torch.distributed's.
        storage_options: Options for fsspec, such as credentials. They are never saved or logged.
    """

    # The splits whose loaders have been asked for, whatever a subclass's code seemed to do.
    _used_splits: frozenset[str] = frozenset()

    @completes_arguments
    def __init__(
        self,
        root: Data = None,
        *,
        train: Data = None,
        valid: Data = None,
        test: Data = None,
        predict: Data = None,
        classes: Sequence[Any] | None = None,
        batch_size: int = 64,
        eval_batch_size: int | None = None,
        drop_last: bool = True,
        image_size: ImageSize | None = None,
        train_size: ImageSize | Mapping[int, ImageSize] | None = None,
        num_workers: NumWorkers = "auto",
        persistent_workers: bool = True,
        pin_memory: bool = True,
        train_transform: Transform = None,
        eval_transform: EvalTransform = None,
        batch_transform: BatchTransform = None,
        normalize: bool = True,
        mean: ChannelValues | None = None,
        std: ChannelValues | None = None,
        channels_last: bool | None = None,
        extras: Sequence[str] | None = None,
        batch_keys: Sequence[str] | None = None,
        select: Mapping[str, Any] | None = None,
        device: int | str | torch.device | None = "auto",
        valid_fraction: float = 0.1,
        split_seed: int = 0,
        fold: int | None = None,
        num_folds: int = 5,
        groups: Sequence[Any] | str | Indexable | None = None,
        sampling: SamplingArgument = "shuffle",
        seed: int | None = None,
        strict_resume: bool = True,
        on_error: str = "raise",
        skip_budget: float = 0.5,
        timeout: float | None = 120,
        cache: CacheArgument = None,
        collate_fn: CollateArgument = None,
        worker_init_fn: Callable[[int], None] | None = None,
        decode: DecodeArgument = None,
        pool: PoolOptions | Mapping[str, Any] | None = None,
        shard: ShardArgument = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        arguments = {name: from_plain(value) for name, value in locals().items() if name in _ARGUMENTS}
        for name, usual_value in self._usual_values.items():
            if arguments[name] is None:
                arguments[name] = usual_value
        super().__init__(arguments)
        self._store_directly(arguments)

        self._start_engine()
        config = self.loader_engine.snapshot.config
        config.check_together()
        if not config.hold_out.is_fold_in_range and not self._has_fold_column():
            config.hold_out.check_fold()

    @classmethod
    def from_datasets(  # type: ignore[override]
        cls,
        train_dataset: Dataset[Any] | None = None,
        val_dataset: Dataset[Any] | Iterable[Dataset[Any]] | None = None,
        test_dataset: Dataset[Any] | Iterable[Dataset[Any]] | None = None,
        predict_dataset: Dataset[Any] | Iterable[Dataset[Any]] | None = None,
        batch_size: int = 1,
        num_workers: int = 0,
        **datamodule_kwargs: Any,
    ) -> Self:
        """Makes a DataModule of Datasets. As in Lightning's own method, no sample is held out or dropped by default.

        Args:
            train_dataset: The training Dataset.
            val_dataset: The validation Dataset, or a list or mapping of several, which get a loader each.
            test_dataset: The same for testing.
            predict_dataset: The same for prediction.
            batch_size: The number of samples in a batch, on each device.
            num_workers: The number of workers.
            **datamodule_kwargs: Any other arguments of the class.
        """
        settings = {
            "train": _named_if_several(train_dataset),
            "valid": _named_if_several(val_dataset),
            "test": _named_if_several(test_dataset),
            "predict": _named_if_several(predict_dataset),
            "batch_size": batch_size,
            "num_workers": num_workers,
            "drop_last": False,
            "valid_fraction": 0,
        }
        if isinstance(settings["train"], Mapping):
            raise UsageTypeError("There can be one training Dataset only. To join several, pass a ConcatDataset.")

        # A subclass's constructor may not take a setting, so those that it does not name are assigned afterwards.
        parameters = inspect.signature(cls.__init__).parameters
        to_pass = {}
        to_assign = {}
        for name, value in settings.items():
            if value is None or name in datamodule_kwargs:
                continue
            if name in parameters:
                to_pass[name] = value
            else:
                to_assign[name] = value

        datamodule = cls(**to_pass, **datamodule_kwargs)
        for name, value in to_assign.items():
            setattr(datamodule, name, value)
        return datamodule

    def source(self, split: str) -> Data:
        """The hook that gives a split's data, in any form that `train` takes, or None where there is none.

        Args:
            split: "train", "valid", "test" or "predict".
        """
        check_split(split)
        argument: Data = self._data_argument(split)
        if argument is not None or self.root is None:
            return argument
        snapshot = self.loader_engine.snapshot
        has_reader = snapshot.config.decode.reader is not None
        data_in_root: Data = snapshot.store.in_root(self.root, split, snapshot.config.classes, has_reader)
        return data_in_root

    def transform(self, split: str) -> Transform:
        """The hook that gives a split's transform, in any form that `train_transform` takes.

        Args:
            split: "train", "valid", "test" or "predict".
        """
        check_split(split)
        argument = self._transform_argument(split)
        if argument is None:
            return default_transform(split)
        return argument

    def prepare_data(self) -> None:
        """Builds the cache of train and valid, if there is to be one. Lightning waits for this without a time limit."""
        if not self.cache or is_evaluating(self.trainer):
            return
        for split in _SPLITS_OF_STAGE["fit"]:
            self._fresh_snapshot().jobs(split)  # making a job builds its cache
        if self._overrides("setup"):  # it may yet change the results of the hooks
            self._configured_engine().invalidate(*SPLITS)

    def setup(self, stage: str | None = None) -> None:
        """Opens the data, so that faults in it show early. Calling this yourself is optional.

        Args:
            stage: "fit", "validate", "test" or "predict", or None for all.
        """
        if stage not in (None, "fit") and is_running(self.trainer):
            return  # a checkpoint that is loaded after this hook may yet bring other class numbers

        snapshot = self._fresh_snapshot()
        jobs = []
        for split in _SPLITS_OF_STAGE[stage]:
            jobs += snapshot.jobs(split)
        if not jobs and not any(snapshot.catalog.given_sets(split) for split in SPLITS):
            raise UsageError("There is no data. Pass root=FOLDER or train=..., or override source(split).")

    def train_dataloader(self) -> Loader:
        """The training Loader, or a stock DataLoader for an IterableDataset."""
        return cast(Loader, self._loaders("train"))

    def val_dataloader(self) -> Loader | list[Loader]:
        """The validation Loader, or a list where there are several sets or none."""
        return self._loaders("valid", required=is_evaluating(self.trainer))

    def test_dataloader(self) -> Loader | list[Loader]:
        """The test Loader, or a list where there are several sets."""
        return self._loaders("test")

    def predict_dataloader(self) -> Loader | list[Loader]:
        """The prediction Loader, or a list where there are several sets."""
        return self._loaders("predict")

    def loader(self, split: str, augment: bool = True) -> Loader | list[Loader]:
        """A split's Loader, or a list where there are several sets.

        Args:
            split: "train", "valid", "test" or "predict".
            augment: False gives the training samples as validation gets its own: in order, each once, and with the
                evaluation transform. That suits features and kNN probes.
        """
        check_split(split)
        if augment or split != "train":
            return self._loaders(split)
        return self._engine_for_loader(None).unaugmented_loader()

    def gather(self, tensor: torch.Tensor) -> torch.Tensor:
        """The rows of a tensor from all ranks, each sample once. Unlike `all_gather`, it allows batches of uneven size.

        Every rank must call it. The rows of a whole evaluation pass come back in the order of `sample_names`.

        Args:
            tensor: A row for each of this rank's samples, in one batch or in a whole pass.
        """
        return gather_rows(tensor, self.loader_engine.group.latest_shard)

    def teardown(self, stage: str | None = None) -> None:
        """Ends the workers. Lightning calls this as each of its calls ends.

        Args:
            stage: The call that has ended. It makes no difference.
        """
        self._lifecycle.end_call()

    def on_exception(self, exception: BaseException) -> None:
        """Ends the workers. Lightning calls this instead of `teardown` after an error.

        Args:
            exception: The error. It makes no difference.
        """
        self._lifecycle.end_call()
        self.teardown()  # a subclass's teardown may have more to release

    def close(self) -> None:
        """Ends the workers. The next use asks the hooks again, and starts new workers."""
        self.loader_engine.close()
        self.loader_engine.refresh()

    @property
    def loader_engine(self) -> Engine:
        """The Engine that makes this DataModule's loaders. The commands use it; it is not public."""
        return self._lifecycle.engine

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of their numbers."""
        config = self.loader_engine.snapshot.config
        if config.classes and not config.select.classes:
            return list(config.classes)
        names = self._catalog().class_map.names
        if names is None:
            raise UsageError("The data's classes are unknown. Pass classes=[...], or give the Dataset `targets`.")
        return list(names)

    @classes.setter
    def classes(self, names: Sequence[Any] | None) -> None:
        self._store_directly({"classes": names})

    @property
    def num_classes(self) -> int:
        """The number of classes. A number that you assign is compared with the data as a loader is made."""
        stated: int | None = vars(self).get("num_classes")
        if stated is None:
            return len(self.classes)
        return stated

    @num_classes.setter
    def num_classes(self, count: int) -> None:
        self._store_directly({"num_classes": count})

    @property
    def target_classes(self) -> dict[str, list[str] | None]:
        """The class names of each target column, where there are several. A column of floats has None."""
        return dict(self._catalog().class_map.heads or {})

    @property
    def skipped(self) -> list[Skip]:
        """The samples that this rank has skipped, each as (split, sample, name, reason)."""
        skips: list[Skip] = []
        for stats in self.loader_engine.stats.values():
            skips.extend(stats.skipped.values())
        return skips

    def class_counts(self, split: str = "train") -> torch.Tensor:
        """The number of samples in each class. No image is read.

        Args:
            split: "train", "valid", "test" or "predict".
        """
        sets = _map_style_sets(self._catalog(), split)
        counts_per_set = [class_counts(samples, self.num_classes, "Counting") for samples in sets]
        return torch.from_numpy(sum(counts_per_set))

    def class_weights(self) -> torch.Tensor:
        """A `weight` for cross-entropy, with which each class of the training data adds the same to the loss."""
        counts = self.class_counts().double()
        weights = counts.sum() / (counts * counts.count_nonzero())
        return torch.where(counts > 0, weights, 0).float()

    def sample_names(self, split: str) -> list[str]:
        """The file or key of each sample, as of the latest pass.

        The indices in `loader.last_indices`, and those that a prediction writer gets, point into this list.

        Args:
            split: "train", "valid", "test" or "predict".
        """
        names: list[str] = []
        for samples in _map_style_sets(self.loader_engine.snapshot.catalog, split):
            names.extend(samples.name(index) for index in range(len(samples)))
        return names

    def describe(self) -> str:
        """A summary of how the data was read: each split's images, labels and transform, and every guess.

        It says which steps are native, and why a crop is not fused. To find out, a worker runs each transform on a
        generated image. No sample is read, except the first item of a Dataset with a `__getitem__` of its own. A
        notebook shows this text for the DataModule.
        """
        return describe(self._fresh_snapshot())

    def report(self) -> Report:
        """A Report of where this rank's loading time went, and of what to try."""
        return self.loader_engine.report()

    def preview(self, split: str = "train", count: int = 16, samples: Sequence[int | str] | None = None) -> Image.Image:
        """A grid of transformed samples with their labels and files. A notebook shows it, and `.save(path)` writes it.

        Args:
            split: "train", "valid", "test" or "predict".
            count: The number of samples, from the start of the first epoch.
            samples: The samples to show instead, as indices into `sample_names(split)` or as files' names, with as
                many of their folders as it takes. A file that only another split has is shown as in that split.
        """
        tiles = []
        for tiles_of_sample in preview_tiles(self, split, count, samples):
            tiles += tiles_of_sample
        return draw_grid(tiles)

    def preprocess(self, image: Any) -> Any:
        """Prepares one image on the CPU, exactly as validation does. It works without the data, and from any thread.

        Args:
            image: A path or URL, a file's bytes, an open file, a PIL image or uint8 pixels.

        Returns:
            A C x H x W tensor. With `Views`, it is a list of these.
        """
        return self._fresh_snapshot().preprocessor(image)

    def state_dict(self) -> dict[str, Any]:
        """The classes, the preprocessing and the training position, as plain values. Lightning saves these."""
        return checkpoints.save(self.loader_engine) | self._state_for_checkpoint()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores the class numbers, and for training the seed and position. Lightning calls this on resume.

        Args:
            state_dict: A result of `state_dict`.
        """
        self._configured_engine()
        self._lifecycle.restore(state_dict, self.trainer)

    if not TYPE_CHECKING:  # a type checker that saw this method would accept any misspelt attribute

        def __setattr__(self, name, value):
            self._assign(name, value)

    def __iter__(self) -> NoReturn:
        raise RuntimeError("Iterate over data.train_dataloader(), not the DataModule.")

    def __str__(self) -> str:
        catalog = self._catalog()
        details = []
        for split in SPLITS:
            for dataset in catalog.sets(split):
                size = f"{len(dataset)} samples" if isinstance(dataset, ConcatSource) else "a stream"
                details.append(f"{split}: {size}")
        if catalog.class_map.names:
            details.append(f"{len(catalog.class_map.names)} classes")
        details.append(f"batch_size={self.batch_size}")
        return f"{type(self).__name__}({', '.join(details)})"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.describe())

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.describe())}</pre>"

    def __copy__(self) -> Self:
        """A DataModule with the same arguments and opened sources, and with loaders of its own."""
        engine = self.loader_engine
        duplicate = object.__new__(type(self))
        duplicate._store_directly(self.__dict__)
        duplicate._start_engine(
            seed=copy.copy(engine.seed),
            saved=engine.snapshot.saved,
            store=engine.snapshot.store,
            notifier=engine.notifier,
        )
        return duplicate

    def __getstate__(self) -> dict[str, Any]:
        state = dict(self.__dict__)
        # The engine is made again from these two.
        state["_lifecycle"] = (self.loader_engine.seed, self.loader_engine.snapshot.saved)
        for name in _ARGUMENTS_WITH_CODE:
            state[name] = CloudPickled(state[name])
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = _compat.upgrade_datamodule_state(state)
        # The pickle lacks any argument that was added after its release.
        defaults = {**defaults_of(ImageDataModule.__init__), **self._usual_values}
        defaults["_given"] = frozenset(_ARGUMENTS) - {"drop_last"}
        self._store_directly(defaults | state)
        seed, from_checkpoint = state["_lifecycle"]
        self._start_engine(seed=seed, saved=from_checkpoint)

    def _stored(self, name: str) -> Any:
        """An argument as it was given. Reading the attribute would run a property, such as `classes`."""
        return self.__dict__[name]

    def _data_argument(self, split: str) -> Any:
        """A split's data, for a hook of ours."""
        self._lifecycle.arguments_read.add(split)
        return self._stored(split)

    def _transform_argument(self, split: str) -> Transform:
        """A split's transform, for a hook of ours."""
        name = "train_transform" if split == "train" else "eval_transform"
        self._lifecycle.arguments_read.add(name)
        transform: Transform = getattr(self, name)
        return transform

    def _store_directly(self, attributes: Mapping[str, Any]) -> None:
        """Sets attributes without the checks of `__setattr__`, and without running any property's setter."""
        self.__dict__.update(attributes)

    def _assign(self, name: str, value: Any) -> None:
        """Sets an attribute, and informs the engine of a new argument or of the start of a Trainer's call."""
        if name in ("source", "transform") and not inspect.ismethod(value):
            raise UsageTypeError(
                f"{name} is a method of ImageDataModule. Override it, or set train or train_transform."
            )
        if name in _ARGUMENTS:
            value = from_plain(value)

        has_engine = "_lifecycle" in self.__dict__
        if not has_engine:
            super().__setattr__(name, value)
        elif name in _ARGUMENTS:
            self._assign_argument(name, value)
            self._store_directly({"_given": self._given | {name}})
            self._configure_if_valid()
        else:
            super().__setattr__(name, value)
            if name == "_defaulted":
                self._configure_if_valid()
            elif name == "trainer" and value is not None:
                self._lifecycle.start_call(value)  # Lightning assigns this as each call starts

    def _assign_argument(self, name: str, value: Any) -> None:
        if value is None and name in self._usual_values:
            super().__setattr__(name, self._usual_values[name])
            if name not in self._defaulted:
                self._store_directly({"_defaulted": self._defaulted | {name}})
            return

        if value is not None:  # None may hold the place of a value that setup() finds
            DataConfig.check(name, value, self._stored("normalize"))
        super().__setattr__(name, value)
        if name in self._defaulted:
            self._store_directly({"_defaulted": self._defaulted - {name}})

    def _configure_if_valid(self) -> None:
        # The next assignment may mend the settings. If none does, the error is raised when a loader is made.
        with contextlib.suppress(ValueError, TypeError):
            self._configured_engine()

    def _start_engine(self, **copied_state: Any) -> None:
        engine = Engine(self, self._engine_settings(), TrainerEnvironment(self), **copied_state)
        overrides_hooks = self._overrides("source") or self._overrides("transform")
        self._lifecycle = Lifecycle(engine, overrides_hooks)

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(ImageDataModule, method)

    def _has_fold_column(self) -> bool:
        with contextlib.suppress(Exception):  # a subclass's hook may not be ready to answer
            train = self._catalog().whole_train
            return train is not None and train.parts[0].traits.folds is not None
        return False

    def _arguments(self) -> dict[str, Any]:
        return {name: self._stored(name) for name in _ARGUMENTS}

    def _engine_settings(self) -> dict[str, Any]:
        chosen = frozenset() if _compat.is_whole_config(self._given) else self._given
        return self._arguments() | {
            "defaulted": self._defaulted,
            "is_drop_last_given": "drop_last" in chosen,
            "is_fraction_given": "valid_fraction" in chosen,
            "uses_valid_loader": "valid" in self._used_splits
            or subclass.uses_our_loader(self, "val_dataloader", "valid"),
            "uses_train_loader": "train" in self._used_splits
            or subclass.uses_our_loader(self, "train_dataloader", "train"),
        }

    def _restore_later(self, state: dict[str, Any], overridden: Iterable[str]) -> None:
        expects_same_pixels = set(PREPROCESSING).isdisjoint(overridden)
        self._lifecycle.restore_later(state, expects_same_pixels)

    def _configured_engine(self) -> Engine:
        """The engine, with the present arguments. This also notices changes within their lists and dicts."""
        self.loader_engine.configure(self._engine_settings())
        return self.loader_engine

    def _fresh_snapshot(self) -> DataSnapshot:
        return self._configured_engine().refresh()

    def _catalog(self) -> Catalog:
        if reloads_dataloaders(self.trainer):
            # After such a run, a refresh would ask hooks that depend on the epoch for one past the last.
            return self.loader_engine.snapshot.catalog
        return self.loader_engine.refresh().catalog

    def _engine_for_loader(self, split: str | None) -> Engine:
        """The engine, when a split's own loader or another is asked for. It warns of what loaders would ignore."""
        self._store_directly({"batch_size": self.batch_size})  # a subclass may have made it a property
        has_trained_on_all = not self._engine_settings()["uses_valid_loader"] and "train" in self._used_splits
        if split is not None:
            self._store_directly({"_used_splits": self._used_splits | {split}})
        engine = self._configured_engine()
        for notice in ignored.in_subclass(self, self._arguments(), self._own_values()):
            engine.notifier.show(notice)
        if split == "valid" and has_trained_on_all and engine.refresh().catalog.holds_out:
            engine.notifier.show(ignored.LATE_HOLD_OUT)
        return engine

    def _loaders(self, split: str, required: bool = True) -> Loader | list[Loader]:
        """The loader of a split that has one set, or else a list of its loaders."""
        notifier = self._engine_for_loader(split).notifier
        # An IterableDataset gets a stock DataLoader. The types leave that out, or every user would have to narrow them.
        loaders = cast(list[Loader], self._lifecycle.loaders(split, self.trainer))
        for notice in ignored.overruled_by_hooks(self, self._arguments(), split, self._lifecycle.arguments_read):
            notifier.show(notice)
        for notice in ignored.stated_classes(self, self.loader_engine.snapshot.catalog.class_map.names):
            notifier.show(notice)
        if required and not loaders:
            raise UsageError(f"There is no {split} split. Pass {split}=..., or put a {split} folder in root.")
        if len(loaders) == 1:
            return loaders[0]
        return loaders


_ARGUMENTS = tuple(inspect.signature(ImageDataModule).parameters)


def preview_tiles(
    data: ImageDataModule, split: str, count: int, samples: Sequence[int | str] | None
) -> list[list[Tile]]:
    """The tiles of a preview: a list for each sample, with a tile for each view. It is not public."""
    check_split(split)
    if samples is not None and (isinstance(samples, str) or len(samples) == 0):
        raise UsageError(f"samples must be a list of indices or names, not {samples!r}.")

    # Sampling with `per_class` needs the batch size as it is.
    per_class = getattr(data.loader_engine.snapshot.config.sampling, "per_class", None)
    batch_size = data.batch_size if per_class else count

    duplicate = copy.copy(data)  # with loaders of its own, so that no epoch is used up
    duplicate._store_directly({**_PREVIEW_SETTINGS, "batch_size": batch_size, "trainer": None})
    duplicate._loaders(split)
    return split_tiles(duplicate.loader_engine, split, count, samples)


def _named_if_several(datasets: Any) -> Any:
    """Turns a list of Datasets into a mapping, which keeps them apart. A DataModule would concatenate the list."""
    if isinstance(datasets, list | tuple) and all(isinstance(member, Dataset) for member in datasets):
        return {str(number): member for number, member in enumerate(datasets)}
    return datasets


def _map_style_sets(catalog: Catalog, split: str) -> list[ConcatSource]:
    """The samples of each of a split's sets. Raises if the split is missing, or has an IterableDataset."""
    check_split(split)
    sets = catalog.sets(split)
    if not sets or len(catalog.samples(split)) < len(sets):
        raise UsageError(f"There is no {split} split with random access.")
    return catalog.samples(split)
