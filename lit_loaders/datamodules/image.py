"""The DataModule that users hold, and subclass."""

import copy
import inspect
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from lightning.pytorch import LightningDataModule
from PIL import Image

from lit_loaders.catalog.class_map import ClassMap
from lit_loaders.catalog.kinds import Opener
from lit_loaders.catalog.weighting import class_counts
from lit_loaders.datamodules import checkpoints, trainer_host
from lit_loaders.datamodules.assembly import Assembly, default_transform
from lit_loaders.datamodules.preview import preview_loader
from lit_loaders.datamodules.settings import Settings, plain
from lit_loaders.errors import check_integer, listing
from lit_loaders.loading.crew import global_seed
from lit_loaders.loading.delivery import IMAGENET_MEAN, IMAGENET_STD
from lit_loaders.loading.loader import Loader
from lit_loaders.loading.report import Report
from lit_loaders.loading.skips import Skip
from lit_loaders.loading.state import STATE_VERSION, check_version
from lit_loaders.pool.shipping import Portable
from lit_loaders.sources.samples import Samples
from lit_loaders.splits import SPLITS, check_split

_STAGES = {None: SPLITS, "fit": SPLITS[:2], "validate": ("valid",), "test": ("test",), "predict": ("predict",)}
_WRONG_PACKAGE = (
    "ImageDataModule belongs to the `lightning` package. Write `from lightning.pytorch import Trainer, "
    "LightningModule`, or give a pytorch_lightning Trainer the loaders: trainer.fit(model, data.train_dataloader())."
)


class ImageDataModule(LightningDataModule):
    """Images and labels for fit, validate, test and predict, from one pool of workers per rank.

    docs/api.md describes each argument. Each is also an attribute: setting one takes effect when a loader is next
    asked for. A subclass overrides `source` and `transform`.
    """

    def __init__(
        self,
        root: Any = None,
        *,
        train: Any = None,
        valid: Any = None,
        test: Any = None,
        predict: Any = None,
        classes: Sequence[Any] | None = None,
        batch_size: int = 64,
        drop_last: bool = True,
        image_size: int | Sequence[int] = 224,
        train_size: Any = None,
        num_workers: int | str | Mapping[str, int | str] = "auto",
        persistent_workers: bool = True,
        pin_memory: bool = True,
        train_transform: Any = None,
        eval_transform: Any = None,
        batch_transform: Any = None,
        normalize: bool = True,
        mean: float | Sequence[float] = IMAGENET_MEAN,
        std: float | Sequence[float] = IMAGENET_STD,
        device: Any = "auto",
        valid_fraction: float = 0.1,
        split_seed: int = 0,
        fold: int | None = None,
        num_folds: int = 5,
        groups: Any = None,
        sampling: Any = "shuffle",
        seed: int | None = None,
        strict_resume: bool = True,
        on_error: str = "raise",
        skip_budget: float = 0.5,
        timeout: float | None = 120,
        cache: Any = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        worker_init_fn: Callable[[int], None] | None = None,
        decode: Any = None,
        pool: Any = None,
        shard: Any = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        arguments = {name: plain(value) for name, value in locals().items() if name in _ARGUMENTS}
        self._assembly: Assembly | None = None
        self._retired: list[Loader] = []
        self._handed_out: weakref.WeakSet[Loader] = weakref.WeakSet()
        self._assembled_in_epoch = 0
        self._opener: Opener | None = None
        self._saved_classes: list[str] | None = None
        self._checkpoint_seen: Any = None
        self._default_seed = global_seed()
        super().__init__()
        Settings.parse(arguments, None)
        self._given_classes = arguments.pop("classes")
        vars(self).update(arguments)

    def source(self, split: str) -> Any:
        """The split's data: a path, a URL, a Source, a Dataset or a list of these. None where there is none."""
        check_split(split)
        given = vars(self)[split]
        return given if given is not None or self.root is None else self._open().in_root(self.root, split)

    def transform(self, split: str) -> Any:
        """The split's transform: a crop, a callable on PIL images, or False for none."""
        check_split(split)
        given = self.train_transform if split == "train" else self.eval_transform
        return default_transform(split) if given is None else given

    def prepare_data(self) -> None:
        # Lightning waits here without a time limit, which a long pack build needs.
        if self.cache and not trainer_host.is_evaluating(self.trainer):
            for split in _STAGES["fit"]:
                self._assemble().prepare(split)

    def setup(self, stage: str | None = None) -> None:
        # Outside fit, a checkpoint that is loaded after this hook may yet bring other class numbers.
        if stage in (None, "fit") or not trainer_host.is_running(self.trainer):
            assembly = self._assemble()
            found = [assembly.prepare(split) for split in _STAGES[stage]]
            if not any(found) and not any(map(assembly.catalog.given, SPLITS)):
                raise ValueError("There is no data. Pass root=FOLDER or train=..., or override source(split).")

    def train_dataloader(self) -> Any:
        return self._loaders("train")

    def val_dataloader(self) -> Any:
        return self._loaders("valid", required=trainer_host.is_evaluating(self.trainer))

    def test_dataloader(self) -> Any:
        return self._loaders("test")

    def predict_dataloader(self) -> Any:
        return self._loaders("predict")

    def teardown(self, stage: str | None = None) -> None:
        trainer_host.restore_strategy(self.trainer)
        self._checkpoint_seen = None
        for loader in self._assembly.existing_loaders() if self._assembly else ():
            loader.rest()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown()
        self.close()

    def close(self) -> None:
        """Ends the workers. They start again if a loader is used."""
        for loader in self._handed_out:  # those of earlier settings may still be in use
            loader.close()
        if self._assembly:
            self._assembly.close()

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of their numbers."""
        names = self._assemble().settings.classes or self._assemble().catalog.class_map.names
        if names is None:
            raise ValueError("The data does not tell its classes. Pass classes=[...], or give the Dataset `targets`.")
        return list(names)

    @classes.setter
    def classes(self, names: Sequence[Any] | None) -> None:
        self._given_classes = plain(names)
        self._retire()

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    @property
    def target_classes(self) -> dict[str, list[str] | None]:
        """With several target columns, the class names of each; None for a column of floats."""
        return dict(self._assemble().catalog.class_map.heads or {})

    @property
    def skipped(self) -> list[Skip]:
        """The samples that this rank has skipped: (split, sample, name, reason)."""
        return self._assembly.skipped() if self._assembly else []

    def class_counts(self, split: str = "train") -> torch.Tensor:
        return torch.from_numpy(sum(class_counts(data, self.num_classes, "Counting") for data in self._samples(split)))

    def class_weights(self) -> torch.Tensor:
        """For cross-entropy's `weight`: with these, each class in the training set adds the same to the loss."""
        counts = self.class_counts().double()
        return torch.where(counts > 0, counts.sum() / (counts * counts.count_nonzero()), 0).float()

    def sample_names(self, split: str) -> list[str]:
        """Each sample's file or key, by the indices that `loader.last_indices` and prediction writers get."""
        return [data.name(index) for data in self._samples(split) for index in range(len(data))]

    def report(self) -> Report:
        """Where this rank's loading time went, and what to try."""
        return self._assemble().report()

    def preview(self, split: str = "train", count: int = 16) -> Image.Image:
        """A grid of transformed, labelled samples. A notebook shows it; `.save(path)` writes it."""
        check_split(split)
        twin = copy.copy(self)  # with its own loaders, so that no epoch is used up
        vars(twin).update(num_workers=0, batch_size=count, device="cpu", cache=None, shard=(0, 1), trainer=None)
        loaders, assembly = twin._loaders(split), twin._assemble()
        statistics = assembly.pipeline(split).statistics or assembly.settings.statistics
        first = loaders[0] if isinstance(loaders, list) else loaders
        return preview_loader(first, count, assembly.catalog.class_map.names, statistics)

    def state_dict(self) -> dict[str, Any]:
        assembly = self._assemble()
        train = assembly.existing_loaders("train") or self._retired
        return {
            checkpoints.MARKER: True,
            "version": STATE_VERSION,
            "classes": assembly.catalog.class_map.names,
            "preprocessing": checkpoints.describe_preprocessing(assembly),
            "train": train[0].state_dict() if train else None,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_version(state_dict)
        self._checkpoint_seen = getattr(self.trainer, "ckpt_path", None)
        saved, assembly = state_dict["classes"], self._assemble()
        checkpoints.compare_preprocessing(state_dict["preprocessing"], assembly)
        resuming = (
            not trainer_host.is_evaluating(self.trainer) and state_dict["train"] and assembly.catalog.given("train")
        )
        if resuming and self._reloads():
            # The saved epoch's data is only known once the Trainer is in it. Lightning gives the loader its state then.
            assembly.crew.seed = self._default_seed = state_dict["train"]["seed"]
            return
        if resuming and isinstance(loader := self._loaders("train"), Loader):
            loader.load_state_dict(state_dict["train"])
        if saved is None or saved == assembly.catalog.class_map.names:
            return
        if self._given_classes is None and (not resuming or set(saved).issuperset(self.classes)):
            self._saved_classes = saved
            self._retire()
            if resuming:
                self._loaders("train").load_state_dict(state_dict["train"])
            return
        message = f"The checkpoint has the classes {listing(saved)}, and now they are {listing(self.classes)}."
        if resuming and self.strict_resume:
            raise ValueError(f"{message} Restore them, or pass strict_resume=False.")
        warnings.warn(f"{message} Labels follow the present list.", stacklevel=2)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "trainer" and type(getattr(value, "fit_loop", None)).__module__.startswith("pytorch_lightning"):
            raise TypeError(_WRONG_PACKAGE)
        if name in ("source", "transform") and not inspect.ismethod(value):
            raise TypeError(f"{name} is a method of ImageDataModule. Override it, or set train or train_transform.")
        changes = name in _ARGUMENTS and name != "batch_size" and vars(self).get(name, value) is not value
        super().__setattr__(name, plain(value) if name in _ARGUMENTS else value)
        if changes:
            self._retire()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # the arguments are attributes

    def __iter__(self) -> NoReturn:
        raise RuntimeError(
            f"Iterate over data.train_dataloader(), not the DataModule. If a Trainer did this: {_WRONG_PACKAGE}"
        )

    def __str__(self) -> str:
        sets = [(split, data) for split in SPLITS for data in self._assemble().catalog.sets(split)]
        sizes = [
            f"{split}: {f'{len(data)} samples' if isinstance(data, Samples) else 'a stream'}" for split, data in sets
        ]
        names = self._assemble().catalog.class_map.names
        facts = [*sizes, *([f"{len(names)} classes"] if names else []), f"batch_size={self.batch_size}"]
        return f"{type(self).__name__}({', '.join(facts)})"

    def __copy__(self) -> "ImageDataModule":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _assembly=None, _retired=[], _handed_out=weakref.WeakSet())
        return twin

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = vars(self) | {"_assembly": None, "_retired": [], "_handed_out": None, "_opener": None}
        return state | {name: Portable(state[name]) for name in _ARGUMENTS if name.endswith(("_fn", "_transform"))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _handed_out=weakref.WeakSet())

    def _open(self) -> Opener:
        if self._opener is None:
            self._opener = Opener(self.storage_options)
        return self._opener

    def _assemble(self) -> Assembly:
        if self._assembly is None:
            given = {name: self._given_classes if name == "classes" else vars(self)[name] for name in _ARGUMENTS}
            settings = Settings.parse(given, self._default_seed)
            owner = "classes=[...]" if settings.classes else "the checkpoint"
            fixed = ClassMap(names, owner) if (names := settings.classes or self._saved_classes) else None
            hooks = _weakly(self.source), _weakly(self.transform)
            self._assembly = Assembly(settings, *hooks, self._open(), trainer_host.TrainerHost(self), fixed)
            self._assembled_in_epoch = getattr(self.trainer, "current_epoch", 0)
        return self._assembly

    def _retire(self) -> None:
        if vars(self).get("_assembly") and self._assembly:
            self._retired = self._assembly.existing_loaders("train") or self._retired
            self._assembly.close()
        self._assembly = self._opener = None

    def _reloads(self) -> bool:
        """A subclass's hooks may answer differently by epoch, and reloading is how Lightning asks again."""
        hooked = any(
            getattr(type(self), hook) is not getattr(ImageDataModule, hook) for hook in ("source", "transform")
        )
        reloading = getattr(self.trainer, "reload_dataloaders_every_n_epochs", 0)
        return bool(hooked and reloading and trainer_host.is_fitting(self.trainer))

    def _loaders(self, split: str, required: bool = True) -> Any:
        check_integer("batch_size", self.batch_size, 1)
        trainer: Any = self.trainer if trainer_host.is_running(self.trainer) else None
        if trainer and trainer.ckpt_path and trainer.ckpt_path != self._checkpoint_seen:
            self._checkpoint_seen = trainer.ckpt_path
            if state := trainer_host.state_under_another_name(trainer, checkpoints.MARKER):
                self.load_state_dict(state)
        if split == "train" and self._reloads() and trainer.current_epoch != self._assembled_in_epoch:
            self._retire()
        loaders = self._assemble().loaders(split, int(self.batch_size))
        if required and not loaders:
            raise ValueError(f"There is no {split} split. Pass {split}=..., or put a {split} folder in root.")
        for loader in loaders:
            if isinstance(loader, Loader):
                self._handed_out.add(loader.hand_out())
                if split == "train" and self._retired:
                    loader.follow(self._retired.pop())
        return loaders[0] if len(loaders) == 1 else loaders

    def _samples(self, split: str) -> list[Samples]:
        check_split(split)
        sets = self._assemble().catalog.sets(split)
        if not sets or not all(isinstance(data, Samples) for data in sets):
            raise ValueError(f"There is no {split} split with random access.")
        return sets


_ARGUMENTS = frozenset(inspect.signature(ImageDataModule.__init__).parameters) - {"self"}


def _weakly(method: Callable[[str], Any]) -> Callable[[str], Any]:
    """No reference cycle, so that dropping the DataModule and its loaders ends the workers at once."""
    reference = weakref.WeakMethod(method)
    return lambda split: reference()(split)  # type: ignore[misc]
