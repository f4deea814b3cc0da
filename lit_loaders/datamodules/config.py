"""The DataModule's arguments, checked and converted to the form in which they are used."""

import dataclasses
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any

from lit_loaders.catalog.holdout import HoldOut
from lit_loaders.checks import flag, function, integer, number, optional, unchecked
from lit_loaders.errors import check_choice, listing
from lit_loaders.loading.config import LoaderConfig
from lit_loaders.options import CacheOptions, DecodeOptions, as_options
from lit_loaders.samplers.orders import Sampling
from lit_loaders.sources.base import Indexable, composed
from lit_loaders.transforms.crops import Size, as_size
from lit_loaders.transforms.mix import Mix
from lit_loaders.transforms.normalization import Normalization, as_normalization
from lit_loaders.transforms.pipeline import as_schedule

_SAMPLINGS = {"shuffle": Sampling(), "sequential": Sampling(shuffle=False), "balanced": Sampling(balanced=True)}


def _classes(name: str, value: Any) -> list[str]:
    if isinstance(value, str | os.PathLike | set | Mapping) or not hasattr(value, "__iter__"):
        raise TypeError(f"{name} must be a list of names, in order, not {value!r}.")
    names = [composed(str(member)) for member in value]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"{name} must list each class once: {listing(names, 20)}.")
    return names


def _sampling(name: str, value: Any) -> Any:
    if isinstance(value, str):
        check_choice(name, value, _SAMPLINGS)
        return _SAMPLINGS[value]
    if isinstance(value, Mapping | Sampling):
        return as_options(Sampling, name, value)
    if not hasattr(value, "__iter__"):
        raise TypeError(f"{name} must be {listing(_SAMPLINGS)}, a Sampling or a torch Sampler, not {value!r}.")
    return value


def _cache(name: str, value: object) -> CacheOptions | None:
    if value is None or value is False:
        return None
    return CacheOptions(value) if isinstance(value, str) else as_options(CacheOptions, name, value)


def _batch_transform(name: str, value: object) -> object:
    return value if callable(value) else as_options(Mix, name, value)


@dataclass(frozen=True, eq=False)
class DataConfig(LoaderConfig):
    """Every setting of a DataModule at one moment. Each field names the function that checks and converts it.

    The data and the transforms have no fields, since they are only ever read through the hooks.
    """

    classes: Annotated[list[str] | None, optional(_classes)]
    batch_size: Annotated[int, integer(1)]
    drop_last: Annotated[bool, flag]
    image_size: Annotated[Size, as_size]
    train_size: Annotated[dict[int, Size] | None, optional(as_schedule)]
    batch_transform: Annotated[Callable[..., Any] | None, optional(_batch_transform)]
    normalize: Annotated[bool, flag]
    mean: Annotated[Any, unchecked]
    std: Annotated[Any, unchecked]
    valid_fraction: Annotated[float, number(0, 0.999)]
    split_seed: Annotated[int, integer(0)]
    fold: Annotated[int | None, optional(integer(0))]
    num_folds: Annotated[int, integer(2)]
    groups: Annotated[str | Indexable | None, unchecked]
    sampling: Annotated[Sampling | Iterable[int], _sampling]
    cache: Annotated[CacheOptions | None, _cache]
    collate_fn: Annotated[Callable[[list[Any]], Any] | None, optional(function)]
    worker_init_fn: Annotated[Callable[[int], None] | None, optional(function)]
    decode: Annotated[DecodeOptions, partial(as_options, DecodeOptions)]
    storage_options: Annotated[Mapping[str, Any] | None, unchecked]
    # Each argument and all that its lists and dicts held, so that changes in place are noticed.
    _given: dict[str, list[object]] = dataclasses.field(repr=False)

    @classmethod
    def check(cls, name: str, value: Any, normalize: bool = False) -> Any:
        """Checks one argument by itself, and converts it. `check_together` does the rest."""
        if name in ("train_transform", "eval_transform") and (isinstance(value, str | Mapping) or value is True):
            raise TypeError(f"{name} must be a crop, a callable on PIL images, or False, not {value!r}.")
        if name in ("mean", "std") and normalize:
            as_normalization(**{"mean": 0, "std": 1, name: value})
        field: Any = cls.__dataclass_fields__.get(name)
        return value if field is None else field.type.__metadata__[0](name, value)

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "DataConfig":
        checked = {name: cls.check(name, value, arguments["normalize"]) for name, value in arguments.items()}
        given = {name: list(_contents(value)) for name, value in arguments.items()}
        return cls(**{name: checked[name] for name in checked.keys() & cls.__dataclass_fields__.keys()}, _given=given)

    def changed(self, arguments: Mapping[str, Any]) -> set[str]:
        """The names of the arguments that are no longer what this was made from."""
        pairs = ((name, list(_contents(value)), self._given.get(name, [None])) for name, value in arguments.items())
        return {name for name, now, then in pairs if len(now) != len(then) or not all(map(operator.is_, now, then))}

    def check_together(self) -> None:
        _ = self.hold_out
        if isinstance(self.batch_transform, Mix) and self.batch_transform.mixes and not self.normalize:
            raise ValueError("Mixup and CutMix need float images, so they cannot go with normalize=False.")

    @property
    def hold_out(self) -> HoldOut:
        return HoldOut(self.valid_fraction, self.split_seed, self.fold, self.num_folds, self.groups)

    @cached_property
    def normalization(self) -> Normalization | None:
        return as_normalization(self.mean, self.std) if self.normalize else None


def _contents(value: object) -> Iterator[object]:
    yield value
    if isinstance(value, dict):
        for key, member in value.items():
            yield from (key, *_contents(member))
    elif isinstance(value, list):
        yield from value
