"""ImageDataModule: the arguments and hooks that users see."""

import contextlib
import copy
import html
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import torch
from PIL import Image
from torch.utils.data import Dataset, Sampler
from typing_extensions import Self

from lit_loaders import _compat
from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders._base.notices import Notifier
from lit_loaders._base.options import CacheOptions, DecodeOptions, PoolOptions, Shard
from lit_loaders._base.serialization import from_plain
from lit_loaders._base.splits import SPLITS, check_split
from lit_loaders.catalog.catalog import Catalog
from lit_loaders.catalog.store import SourceStore
from lit_loaders.catalog.weighting import class_counts
from lit_loaders.datamodules import lightning
from lit_loaders.datamodules.defaults import defaults_of, notes_defaults
from lit_loaders.datamodules.hyperparameters import HyperparametersBase
from lit_loaders.datamodules.lifecycle import Lifecycle
from lit_loaders.diagnostics.pictures import Tile, draw_grid
from lit_loaders.diagnostics.report import Report
from lit_loaders.diagnostics.stats import Skip
from lit_loaders.engine import checkpoints
from lit_loaders.engine.config import DataConfig
from lit_loaders.engine.description import describe
from lit_loaders.engine.engine import AnyLoader, Engine
from lit_loaders.engine.previewing import split_tiles
from lit_loaders.engine.saved_preprocessing import PREPROCESSING
from lit_loaders.engine.snapshot import DataSnapshot, FromCheckpoint
from lit_loaders.engine.transform_choice import default_transform
from lit_loaders.loading.state import Seed, global_seed
from lit_loaders.pool.pickling import CloudPickled
from lit_loaders.samplers.orders import Sampling
from lit_loaders.sources.base import Indexable, Source
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.transforms.base import Crop, Step
from lit_loaders.transforms.crops import EvalCrop, PadCrop, TrainCrop
from lit_loaders.transforms.mix import Mix
from lit_loaders.transforms.normalization import IMAGENET_MEAN, IMAGENET_STD
from lit_loaders.transforms.whole_image import WholeImage

# LightningCLI tries the members of a union in turn, so their order matters. It misreads os.PathLike in a
# union, and torch's classes with a subscript.
Data = Source | Dataset | Sequence[Any] | Mapping[str, Any] | str | Path | Indexable | None  # type: ignore[type-arg]
EvalTransform = EvalCrop | PadCrop | WholeImage | Crop | Literal[False] | Sequence[Any] | Step | None
Transform = TrainCrop | EvalTransform
Loaders = AnyLoader | list[AnyLoader]

_STAGES = {None: SPLITS, "fit": SPLITS[:2], "validate": ("valid",), "test": ("test",), "predict": ("predict",)}
_PREVIEW_SETTINGS = {"num_workers": 0, "device": "cpu", "pin_memory": False, "shard": (0, 1)}
_PREVIEW_SETTINGS |= dict.fromkeys(["cache", "eval_batch_size", "extras", "batch_keys"])


class ImageDataModule(HyperparametersBase):
    """A LightningDataModule of images and labels, whose splits share one pool of workers on each rank.

    A subclass overrides `source` and `transform`. Each argument is also an attribute: a new value is checked at once,
    and is used by the loaders that are asked for afterwards. Options objects can also be given as mappings.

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
        image_size: The size of the delivered images, as one side or (height, width). Unless it is given,
            evaluation has the size that the training transform sets.
        train_size: The size in training, or a mapping from the first epoch of each size. By default `image_size`.
        num_workers: The number of workers, "auto" to fit the cores, or a mapping by split. 0 loads in this process.
        persistent_workers: False ends the workers after each pass.
        pin_memory: Whether batches are pinned, once CUDA is in use.
        train_transform: A crop, Views, a callable on PIL images, a list of steps, or False for none. By default it is
            a torchvision Dataset's own, or else TrainCrop().
        eval_transform: The same for valid, test and predict. By default EvalCrop().
        batch_transform: A Mix, or a function of (images, labels), that is applied to training batches on the device.
        normalize: False delivers uint8 images.
        mean: The mean of each channel, on a scale of 0 to 1. Other images than RGB use the average of the default.
            Unless it is given, evaluation has the mean that the training transform normalises by.
        std: The standard deviation of each channel, on the same scale and by the same rule.
        channels_last: False delivers contiguous images, for models that call `.view`.
        extras: The names of values for a dict that becomes the batch's third member: "index", "name", and columns of a
            manifest or a Hugging Face dataset. Numbers are float32, with NaN for an empty cell. Text is a list.
        batch_keys: The keys of the images and the labels. With these, a batch is one dict, which also holds the extras.
        select: A mapping that keeps some `classes` in every split, numbered from 0, and of each class a `fraction` of
            the training samples, or at most `per_class`.
        device: The device that batches are delivered to. "auto" is the running Trainer's, and otherwise the CPU. It is
            also the CPU where `on_before_batch_transfer` or `transfer_batch_to_device` is overridden.
        valid_fraction: The share of the training data that is held out, where there is no validation data.
        split_seed: The seed of the hold-out, the folds and `select`.
        fold: Holds out this fold, counted from 0, instead of `valid_fraction`. A manifest's fold column is obeyed.
        num_folds: The number of folds.
        groups: A value for each training sample, the name of a column, or a regular expression that finds one in a
            sample's name. Samples with the same value stay on one side of the hold-out.
        sampling: "shuffle", "sequential", "balanced", a Sampling, or a torch Sampler.
        seed: The seed of the order and the augmentation. By default it is seed_everything's, or else 0.
        strict_resume: False lets a checkpoint resume on changed data, with a warning.
        on_error: "raise", or "skip" to go on without samples that cannot be loaded.
        skip_budget: The share of a split that may be skipped before that is an error.
        timeout: The seconds without progress after which a worker is replaced, or None for never.
        cache: "disk", "raw" or CacheOptions, to store the images in a form that loads faster.
        collate_fn: As in a DataLoader. It gets a Dataset's own items, or a Source's (uint8 C x H x W, label).
        worker_init_fn: As in a DataLoader. It runs once for each worker and split.
        decode: The DecodeOptions: channels, EXIF orientation, the range of deep images, a size limit and a reader.
        pool: The PoolOptions: how workers start, and how far they load ahead.
        shard: This process's Shard, or (rank, world_size). By default it is the Trainer's or torch.distributed's.
        storage_options: Options for fsspec, such as credentials. They are never saved or logged.
    """

    @notes_defaults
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
        image_size: int | Sequence[int] = 224,
        train_size: int | Sequence[int] | Mapping[int, int | Sequence[int]] | None = None,
        num_workers: int | str | Mapping[str, int | str] = "auto",
        persistent_workers: bool = True,
        pin_memory: bool = True,
        train_transform: Transform = None,
        eval_transform: EvalTransform = None,
        batch_transform: Mix | Step | Mapping[str, float] | None = None,
        normalize: bool = True,
        mean: float | Sequence[float] = IMAGENET_MEAN,
        std: float | Sequence[float] = IMAGENET_STD,
        channels_last: bool = True,
        extras: Sequence[str] | None = None,
        batch_keys: Sequence[str] | None = None,
        select: Mapping[str, Any] | None = None,
        device: int | str | torch.device | None = "auto",
        valid_fraction: float = 0.1,
        split_seed: int = 0,
        fold: int | None = None,
        num_folds: int = 5,
        groups: Sequence[Any] | str | Indexable | None = None,
        sampling: Sampling | Sampler | Mapping[str, Any] | str | Iterable[int] = "shuffle",  # type: ignore[type-arg]
        seed: int | None = None,
        strict_resume: bool = True,
        on_error: str = "raise",
        skip_budget: float = 0.5,
        timeout: float | None = 120,
        cache: CacheOptions | Literal[False] | Mapping[str, Any] | str | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        worker_init_fn: Callable[[int], None] | None = None,
        decode: DecodeOptions | Mapping[str, Any] | None = None,
        pool: PoolOptions | Mapping[str, Any] | None = None,
        shard: Shard | Sequence[int] | Mapping[str, int] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        arguments = {name: from_plain(value) for name, value in locals().items() if name in _ARGUMENTS}
        super().__init__(arguments)
        vars(self).update(arguments)
        self._start(
            Seed(None, global_seed()).replaced(seed),
            SourceStore(arguments["storage_options"]),
            Notifier(),
            FromCheckpoint(),
        )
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
        given: dict[str, Any] = dict(
            zip(SPLITS, (train_dataset, val_dataset, test_dataset, predict_dataset), strict=True)
        )
        for split, sets in given.items():
            if isinstance(sets, list | tuple) and all(isinstance(member, Dataset) for member in sets):
                given[split] = {str(number): member for number, member in enumerate(sets)}
        if isinstance(given["train"], Mapping):
            raise UsageTypeError("There can be one training Dataset only. To join several, pass a ConcatDataset.")
        given |= {"batch_size": batch_size, "num_workers": num_workers, "drop_last": False, "valid_fraction": 0}
        given = {name: value for name, value in given.items() if value is not None and name not in datamodule_kwargs}
        taken = {name: given.pop(name) for name in inspect.signature(cls.__init__).parameters if name in given}
        data = cls(**taken, **datamodule_kwargs)
        for name, value in given.items():
            setattr(data, name, value)
        return data

    def source(self, split: str) -> Data:
        """The hook that gives a split's data, in any form that `train` takes, or None where there is none.

        Args:
            split: "train", "valid", "test" or "predict".
        """
        check_split(split)
        given: Data = vars(self)[split]
        if given is not None or self.root is None:
            return given
        snapshot = self.loader_engine.snapshot
        has_reader = snapshot.config.decode.reader is not None
        found: Data = snapshot.store.in_root(self.root, split, snapshot.config.classes, has_reader)
        return found

    def transform(self, split: str) -> Transform:
        """The hook that gives a split's transform, in any form that `train_transform` takes.

        Args:
            split: "train", "valid", "test" or "predict".
        """
        check_split(split)
        given: Transform = self.train_transform if split == "train" else self.eval_transform
        return default_transform(split) if given is None else given

    def prepare_data(self) -> None:
        """Builds the cache of train and valid, if there is to be one. Lightning waits for this without a time limit."""
        if self.cache and not lightning.is_evaluating(self.trainer):
            for split in _STAGES["fit"]:
                self._configured_engine().refresh().jobs(split)
            if type(self).setup is not ImageDataModule.setup:  # that may yet change what the hooks return
                self._configured_engine().invalidate(*SPLITS)

    def setup(self, stage: str | None = None) -> None:
        """Opens the data, so that faults in it show early. Calling this yourself is optional.

        Args:
            stage: "fit", "validate", "test" or "predict", or None for all.
        """
        # Outside fit, a checkpoint that is loaded after this hook may yet bring other class numbers.
        if stage in (None, "fit") or not lightning.is_running(self.trainer):
            snapshot = self._configured_engine().refresh()
            found = [snapshot.jobs(split) for split in _STAGES[stage]]
            if not any(found) and not any(map(snapshot.catalog.given, SPLITS)):
                raise UsageError("There is no data. Pass root=FOLDER or train=..., or override source(split).")

    def train_dataloader(self) -> Any:
        """The training Loader, or a stock DataLoader for an IterableDataset."""
        return self._loaders("train")

    def val_dataloader(self) -> Any:
        """The validation Loader, or a list where there are several sets or none."""
        return self._loaders("valid", required=lightning.is_evaluating(self.trainer))

    def test_dataloader(self) -> Any:
        """The test Loader, or a list where there are several sets."""
        return self._loaders("test")

    def predict_dataloader(self) -> Any:
        """The prediction Loader, or a list where there are several sets."""
        return self._loaders("predict")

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
        self.teardown()  # a subclass's may have more to release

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
        names = (None if config.select.classes else config.classes) or self._catalog().class_map.names
        if names is None:
            raise UsageError("The data does not tell its classes. Pass classes=[...], or give the Dataset `targets`.")
        return list(names)

    @classes.setter
    def classes(self, names: Sequence[Any] | None) -> None:
        vars(self)["classes"] = names

    @property
    def num_classes(self) -> int:
        """The number of classes."""
        return len(self.classes)

    @property
    def target_classes(self) -> dict[str, list[str] | None]:
        """The class names of each target column, where there are several. A column of floats has None."""
        return dict(self._catalog().class_map.heads or {})

    @property
    def skipped(self) -> list[Skip]:
        """The samples that this rank has skipped, each as (split, sample, name, reason)."""
        return [skip for stats in self.loader_engine.stats.values() for skip in stats.skipped.values()]

    def class_counts(self, split: str = "train") -> torch.Tensor:
        """The number of samples in each class. No image is read.

        Args:
            split: "train", "valid", "test" or "predict".
        """
        sets = _samples(self._catalog(), split)
        return torch.from_numpy(sum(class_counts(data, self.num_classes, "Counting") for data in sets))

    def class_weights(self) -> torch.Tensor:
        """A `weight` for cross-entropy, with which each class of the training data adds the same to the loss."""
        counts = self.class_counts().double()
        return torch.where(counts > 0, counts.sum() / (counts * counts.count_nonzero()), 0).float()

    def sample_names(self, split: str) -> list[str]:
        """Each sample's file or key, by the indices of the latest pass: `loader.last_indices` and prediction writers'.

        Args:
            split: "train", "valid", "test" or "predict".
        """
        sets = _samples(self.loader_engine.snapshot.catalog, split)
        return [data.name(index) for data in sets for index in range(len(data))]

    def describe(self) -> str:
        """A text that says what was understood: each split's images, labels and transform, and every guess.

        Where a crop is not fused, it says why, and what to change. No image is read. A notebook shows this text for the
        DataModule.
        """
        return describe(self._configured_engine().refresh())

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
        return draw_grid([tile for views in preview_tiles(self, split, count, samples) for tile in views])

    def preprocess(self, image: Any) -> Any:
        """One image as a validation batch on the CPU would hold it. It works without the data, and from any thread.

        Args:
            image: A path or URL, a file's bytes, an open file, a PIL image or uint8 pixels.

        Returns:
            A C x H x W tensor. With `Views`, it is a list of these.
        """
        return self._configured_engine().refresh().preprocessor(image)

    def state_dict(self) -> dict[str, Any]:
        """The classes, the preprocessing and the training position, as plain values. Lightning saves these."""
        return checkpoints.save(self.loader_engine) | self._state_for_checkpoint()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores the class numbers, and for training the seed and position. Lightning calls this on resume.

        Args:
            state_dict: What `state_dict` returned.
        """
        self._configured_engine()
        self._lifecycle.restore(state_dict, self.trainer)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("source", "transform") and not inspect.ismethod(value):
            raise UsageTypeError(
                f"{name} is a method of ImageDataModule. Override it, or set train or train_transform."
            )
        is_argument, is_ready = name in _ARGUMENTS, "_lifecycle" in vars(self)
        value = from_plain(value) if is_argument else value
        if is_argument and is_ready and value is not None:  # None may hold the place of a value that setup() finds
            DataConfig.check(name, value, vars(self)["normalize"])
        super().__setattr__(name, value)
        if name in self._defaulted and is_ready:
            vars(self)["_defaulted"] = self._defaulted - {name}
        if (is_argument or name == "_defaulted") and is_ready:
            with contextlib.suppress(
                ValueError, TypeError
            ):  # if it still holds when a loader is made, it is raised then
                self._configured_engine()
        elif name == "trainer" and value is not None and is_ready:
            self._lifecycle.start_call(value)  # Lightning assigns this as each call starts

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # the arguments are attributes

    def __iter__(self) -> NoReturn:
        raise RuntimeError("Iterate over data.train_dataloader(), not the DataModule.")

    def __str__(self) -> str:
        catalog = self._catalog()
        facts = [
            f"{split}: {f'{len(data)} samples' if isinstance(data, ConcatSource) else 'a stream'}"
            for split in SPLITS
            for data in catalog.sets(split)
        ]
        facts += [f"{len(catalog.class_map.names)} classes"] if catalog.class_map.names else []
        return f"{type(self).__name__}({', '.join(facts)}, batch_size={self.batch_size})".replace("(, ", "(")

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.describe())

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.describe())}</pre>"

    def __copy__(self) -> Self:
        other, engine = object.__new__(type(self)), self.loader_engine
        vars(other).update(vars(self))
        other._start(copy.copy(engine.seed), engine.snapshot.store, engine.notifier, engine.snapshot.saved)
        return other

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_lifecycle": (self.loader_engine.seed, self.loader_engine.snapshot.saved)}
        return state | {
            name: CloudPickled(state[name]) for name in _ARGUMENTS if name.endswith(("_fn", "_transform", "decode"))
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = _compat.upgrade_datamodule_state(state)
        vars(self).update(defaults_of(ImageDataModule.__init__) | state)  # arguments may have been added since
        seed, saved = state["_lifecycle"]
        self._start(seed, SourceStore(self.storage_options), Notifier(), saved)

    def _start(self, seed: Seed, store: SourceStore, notifier: Notifier, saved: FromCheckpoint) -> None:
        snapshot = DataSnapshot(self, DataConfig.of(self._settings()), store, notifier, saved)
        overrides_hooks = (
            type(self).source is not ImageDataModule.source or type(self).transform is not ImageDataModule.transform
        )
        self._lifecycle = Lifecycle(Engine(self, snapshot, lightning.TrainerEnvironment(self), seed), overrides_hooks)

    def _has_fold_column(self) -> bool:
        with contextlib.suppress(Exception):  # a subclass's hook may not be ready to answer
            train = self._catalog().whole_train
            return train is not None and train.parts[0].traits.folds is not None
        return False

    def _arguments(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in _ARGUMENTS}

    def _settings(self) -> dict[str, Any]:
        return self._arguments() | {"defaulted": self._defaulted}

    def _restore_later(self, state: dict[str, Any], overridden: Iterable[str]) -> None:
        self._lifecycle.restore_later(state, expects_same_pixels=set(PREPROCESSING).isdisjoint(overridden))

    def _configured_engine(self) -> Engine:
        """The engine, once it has seen any changes that were made within the arguments' lists and dicts."""
        self.loader_engine.configure(self._settings())
        return self.loader_engine

    def _catalog(self) -> Catalog:
        # After a run that reloads, hooks that go by the epoch would be asked for one past the last.
        engine = self.loader_engine
        return (engine.snapshot if lightning.reloads(self.trainer) else engine.refresh()).catalog

    def _loaders(self, split: str, required: bool = True) -> Loaders:
        vars(self)["batch_size"] = self.batch_size  # a subclass may have made it a property
        self._configured_engine()
        loaders = self._lifecycle.loaders(split, self.trainer)
        if required and not loaders:
            raise UsageError(f"There is no {split} split. Pass {split}=..., or put a {split} folder in root.")
        return loaders[0] if len(loaders) == 1 else loaders


_ARGUMENTS = tuple(inspect.signature(ImageDataModule.__init__).parameters)[1:]


def preview_tiles(
    data: ImageDataModule, split: str, count: int, samples: Sequence[int | str] | None
) -> list[list[Tile]]:
    """The tiles of each sample of a preview. It is not public."""
    check_split(split)
    if samples is not None and (isinstance(samples, str) or not len(samples)):
        raise UsageError(f"samples must be a list of indices or names, not {samples!r}.")
    other = copy.copy(data)  # with loaders of its own, so that no epoch is used up
    vars(other).update(_PREVIEW_SETTINGS, batch_size=count, trainer=None)
    if getattr(data.loader_engine.snapshot.config.sampling, "per_class", None):  # that needs the batch size as it is
        vars(other)["batch_size"] = data.batch_size
    other._loaders(split)
    return split_tiles(other.loader_engine, split, count, samples)


def _samples(catalog: Catalog, split: str) -> list[ConcatSource]:
    check_split(split)
    if not catalog.sets(split) or len(catalog.samples(split)) < len(catalog.sets(split)):
        raise UsageError(f"There is no {split} split with random access.")
    return catalog.samples(split)
