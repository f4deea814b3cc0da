"""The engine's settings, checked and converted to the form in which they are used."""

import dataclasses
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any

from lit_loaders._base.checks import check_choice, flag, function, integer, mapping, number, optional, texts, unchecked
from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders._base.options import CacheOptions, DecodeOptions, as_options
from lit_loaders._base.text import composed, format_list
from lit_loaders.catalog.holdout import HoldOut
from lit_loaders.catalog.selection import Selection
from lit_loaders.loading.config import LoaderConfig, by_split
from lit_loaders.samplers.orders import Sampling
from lit_loaders.sources.base import Indexable
from lit_loaders.transforms.base import Size, as_size
from lit_loaders.transforms.mix import Mix
from lit_loaders.transforms.normalization import IMAGENET_MEAN, IMAGENET_STD, Normalization, as_normalization
from lit_loaders.transforms.pipeline import as_schedule

DEFAULT_IMAGE_SIZE = 224
# These arguments follow the training transform unless they are given. Otherwise they have these values.
USUAL_VALUES: Mapping[str, Any] = {
    "image_size": DEFAULT_IMAGE_SIZE,
    "mean": IMAGENET_MEAN,
    "std": IMAGENET_STD,
    "channels_last": True,
}
# The other settings that have a default other than None. A test keeps them equal to ImageDataModule's.
_DEFAULTS: Mapping[str, Any] = {
    "batch_size": 64,
    "drop_last": True,
    "num_workers": "auto",
    "persistent_workers": True,
    "pin_memory": True,
    "normalize": True,
    "device": "auto",
    "valid_fraction": 0.1,
    "split_seed": 0,
    "num_folds": 5,
    "sampling": "shuffle",
    "strict_resume": True,
    "on_error": "raise",
    "skip_budget": 0.5,
    "timeout": 120,
}
_SAMPLINGS = {
    "shuffle": Sampling(),
    "sequential": Sampling(shuffle=False),
    "balanced": Sampling(balanced=True),
    "blocks": Sampling(blocks=True),
}


def _classes(name: str, value: Any) -> list[str]:
    if isinstance(value, str | os.PathLike | set | Mapping) or not hasattr(value, "__iter__"):
        raise UsageTypeError(f"{name} must be a list of names, in order, not {value!r}.")
    names = [composed(str(member)) for member in value]
    if not names or len(set(names)) < len(names):
        raise UsageError(f"{name} must list each class once: {format_list(names, 20)}.")
    return names


def _sampling(name: str, value: Any) -> Any:
    if isinstance(value, str):
        check_choice(name, value, _SAMPLINGS)
        return _SAMPLINGS[value]
    if isinstance(value, Mapping | Sampling):
        return as_options(Sampling, name, value)
    if not hasattr(value, "__iter__"):
        raise UsageTypeError(f"{name} must be {format_list(_SAMPLINGS)}, a Sampling or a torch Sampler, not {value!r}.")
    return value


def _groups(name: str, value: object) -> object:
    if not hasattr(value, "__len__"):
        raise UsageTypeError(f"{name} must be a value for each sample, a column name or a pattern, not {value!r}.")
    return value


def _cache(name: str, value: object) -> CacheOptions | None:
    if value is None or value is False:
        return None
    if isinstance(value, str):
        return CacheOptions(value)
    return as_options(CacheOptions, name, value)


def _collate_functions(name: str, value: Any) -> dict[str, Callable[[list[Any]], Any] | None]:
    return by_split(name, value, optional(function))


def _batch_transform(name: str, value: object) -> object:
    if callable(value):
        return value
    return as_options(Mix, name, value)


@dataclass(frozen=True, eq=False)
class DataConfig(LoaderConfig):
    """The settings of an Engine at one moment. They mean the same as ImageDataModule's arguments.

    Each field is annotated with the function that checks and converts its argument. The data and the transforms have
    no fields, since they come from the hooks.
    """

    classes: Annotated[list[str] | None, optional(_classes)]
    batch_size: Annotated[int, integer(1)]
    eval_batch_size: Annotated[int | None, optional(integer(1))]
    drop_last: Annotated[bool, flag]
    image_size: Annotated[Size, as_size]
    train_size: Annotated[dict[int, Size] | None, optional(as_schedule)]
    batch_transform: Annotated[Callable[..., Any] | None, optional(_batch_transform)]
    normalize: Annotated[bool, flag]
    mean: Annotated[Any, unchecked]
    std: Annotated[Any, unchecked]
    channels_last: Annotated[bool, flag]
    extras: Annotated[tuple[str, ...] | None, optional(texts)]
    select: Annotated[Selection, partial(as_options, Selection)]
    valid_fraction: Annotated[float, number(0, 0.999)]
    split_seed: Annotated[int, integer(0)]
    fold: Annotated[int | None, optional(integer(0))]
    num_folds: Annotated[int, integer(2)]
    groups: Annotated[str | Indexable | None, optional(_groups)]
    sampling: Annotated[Sampling | Iterable[int], _sampling]
    cache: Annotated[CacheOptions | None, _cache]
    collate_fn: Annotated[dict[str, Callable[[list[Any]], Any] | None], _collate_functions]
    worker_init_fn: Annotated[Callable[[int], None] | None, optional(function)]
    decode: Annotated[DecodeOptions, partial(as_options, DecodeOptions)]
    storage_options: Annotated[Mapping[str, Any] | None, optional(mapping)]
    # The names in USUAL_VALUES that the user did not give.
    defaulted: Annotated[frozenset[str], unchecked]
    # An IterableDataset keeps its last batch unless the user has asked otherwise, since it may have no other.
    is_drop_last_given: Annotated[bool, flag]
    # True if the user has asked for a hold-out, even with the default fraction.
    is_fraction_given: Annotated[bool, flag]
    # False if a subclass has a loader of its own in the place of this one.
    uses_train_loader: Annotated[bool, flag]
    uses_valid_loader: Annotated[bool, flag]
    # Each argument and the members of its lists and dicts, so that `changed` notices changes in place.
    _given: dict[str, list[object]] = dataclasses.field(repr=False)

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "DataConfig":
        """The config for some arguments. Those that are left out have their defaults."""
        fields = [field.name for field in dataclasses.fields(cls) if field.name != "_given"]
        values: dict[str, Any] = dict.fromkeys(fields) | {**_DEFAULTS, **USUAL_VALUES}
        values["defaulted"] = frozenset(USUAL_VALUES.keys() - arguments.keys())
        values |= {"is_drop_last_given": "drop_last" in arguments, "is_fraction_given": "valid_fraction" in arguments}
        values |= {"uses_train_loader": True, "uses_valid_loader": True}
        values.update(arguments)
        checked = {name: cls.check(name, value, values["normalize"]) for name, value in values.items()}
        given = {name: list(_with_members(value)) for name, value in arguments.items()}
        return cls(**{name: checked[name] for name in fields}, _given=given)

    @classmethod
    def check(cls, name: str, value: Any, normalize: bool = False) -> Any:
        """Checks and converts one argument. `check_together` checks the rules that involve several."""
        if name in ("train_transform", "eval_transform") and (isinstance(value, str | Mapping) or value is True):
            raise UsageTypeError(f"{name} must be a crop, a callable on PIL images, or False, not {value!r}.")
        if name == "mean" and normalize:
            as_normalization(mean=value, std=1)
        if name == "std" and normalize:
            as_normalization(mean=0, std=value)
        field: Any = cls.__dataclass_fields__.get(name)
        if field is None:
            return value
        convert = field.type.__metadata__[0]
        return convert(name, value)

    def changed(self, arguments: Mapping[str, Any]) -> set[str]:
        """The names of the arguments that are other objects than this config was made from, or hold other objects."""
        names = set()
        for name, value in arguments.items():
            now = list(_with_members(value))
            before = self._given.get(name, [None])
            if len(now) != len(before) or not all(map(operator.is_, now, before)):
                names.add(name)
        return names

    def check_together(self) -> None:
        """Raises if two settings contradict each other."""
        if isinstance(self.batch_transform, Mix) and self.batch_transform.mixes and not self.normalize:
            raise UsageError("Mixup and CutMix need float images, so they cannot go with normalize=False.")
        for name in ("extras", "batch_keys"):
            if any(self.collate_fn.values()) and getattr(self, name):
                raise UsageError(f"{name} cannot go with collate_fn, which makes the whole batch itself.")
        shared_keys = set(self.extras or ()) & set(self.batch_keys or ())
        if shared_keys:
            raise UsageError(f"extras and batch_keys both have {format_list(shared_keys)}, and they share one dict.")
        if isinstance(self.sampling, Sampling):
            per_class = self.sampling.per_class
            if per_class and self.batch_size % per_class:
                raise UsageError(
                    f"batch_size={self.batch_size} must be a multiple of sampling's per_class={per_class}."
                )
        elif not self.select.is_empty:
            raise UsageError("select cannot go with your own Sampler in sampling, whose indices are into all the data.")

    def batch_size_of(self, split: str) -> int:
        if split == "train" or self.eval_batch_size is None:
            return self.batch_size
        return self.eval_batch_size

    @property
    def has_user_sampler(self) -> bool:
        return not isinstance(self.sampling, Sampling)

    @property
    def hold_out(self) -> HoldOut:
        is_asked_for = (
            self.fold is not None or self.is_fraction_given or self.valid_fraction != _DEFAULTS["valid_fraction"]
        )
        is_wanted = self.uses_valid_loader or is_asked_for
        return HoldOut(self.valid_fraction, self.split_seed, self.fold, self.num_folds, self.groups, is_wanted)

    @cached_property
    def normalization(self) -> Normalization | None:
        if not self.normalize:
            return None
        return as_normalization(self.mean, self.std)


def _with_members(value: object) -> Iterator[object]:
    """The value, and then the members of a list, or the keys and members of a dict at any depth."""
    yield value
    if isinstance(value, dict):
        for key, member in value.items():
            yield key
            yield from _with_members(member)
    elif isinstance(value, list):
        yield from value
