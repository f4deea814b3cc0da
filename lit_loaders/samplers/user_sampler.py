"""A user's torch Sampler as an Ordering."""

import contextlib
import copy
import functools
import weakref
from collections.abc import Iterable, Iterator, Sized
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Sampler

from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders._base.generators import GENERATOR_TYPES
from lit_loaders._base.seeding import derive_seed, preserved_globals, seed_globals
from lit_loaders.samplers.orders import Ordering
from lit_loaders.samplers.plan import Indices

# The epoch that a loader last gave each Sampler, or None once the user's own loop has been seen to set it. Several
# loaders may share a Sampler, so none of them can keep this.
_OUR_EPOCHS: weakref.WeakKeyDictionary[Any, int | None] = weakref.WeakKeyDictionary()
_PROBE_EPOCH = 1009


class SamplerOrdering(Ordering):
    """The order that a user's torch Sampler gives for `size` samples, with its generators seeded by (seed, epoch)."""

    is_user_defined = True

    def __init__(self, sampler: Any, size: int) -> None:
        if not isinstance(sampler, Sized):
            raise UsageTypeError(
                f"The sampler {type(sampler).__name__} needs a __len__, which sets the epoch's length."
            )
        self._sampler: Any = sampler
        self._size = size
        self.presharded = _shards_itself(sampler)
        self.in_runs = not self.presharded  # it may put samples side by side on purpose

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SamplerOrdering) and self._sampler is other._sampler

    def __len__(self) -> int:
        return len(self._sampler)

    def describe(self) -> str:
        return f"drawn by {type(self._sampler).__name__}"

    def draw(self, seed: int, epoch: int) -> Indices:
        order = self._draw_from(self._sampler, seed, epoch)
        if self._epoch_attribute and _OUR_EPOCHS.get(self._sampler, 0) is not None:
            self.forget_users_epoch()
        return order

    def predict(self, seed: int, epoch: int) -> Indices:
        return self._draw_from(independent_copy(self._sampler), seed, epoch)

    def epoch_set_by_user(self) -> int | None:
        epoch = self._epoch_attribute and self._epoch_attribute.epoch_of(self._sampler)
        if not isinstance(epoch, int) or epoch == _OUR_EPOCHS.get(self._sampler, 0):
            return None
        # Before the first pass, the number may just be the one that the Sampler was made with.
        if self._sampler in _OUR_EPOCHS:
            _OUR_EPOCHS[self._sampler] = None
        return epoch

    def forget_users_epoch(self) -> None:
        if self._epoch_attribute:
            _OUR_EPOCHS[self._sampler] = self._epoch_attribute.epoch_of(self._sampler) or 0

    @functools.cached_property
    def _epoch_attribute(self) -> "_EpochAttribute | None":
        with contextlib.suppress(Exception), preserved_globals():  # the Sampler may lack set_epoch, or a hash
            _OUR_EPOCHS.get(self._sampler)
            return _EpochAttribute.find(self._sampler)
        return None

    def _draw_from(self, sampler: Any, seed: int, epoch: int) -> Indices:
        with _seeded_generators(sampler, seed, epoch):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
            order = np.asarray(list(sampler))
        self._check_order(order, type(sampler).__name__)
        return order

    def _check_order(self, order: np.ndarray, sampler_name: str) -> None:
        holds_integers = order.dtype.kind in "iu"
        if order.ndim != 1 or len(order) == 0 or not holds_integers:
            raise UsageError(
                f"The sampler {sampler_name} must yield single whole numbers, and at least one. "
                "The loader makes the batches itself, so a batch sampler does not work."
            )
        lowest = order.min()
        highest = order.max()
        if lowest < 0 or highest >= self._size:
            bad_index = lowest if lowest < 0 else highest
            raise UsageError(
                f"The sampler {sampler_name} gave the index {bad_index}, but there are {self._size} training samples."
            )


@contextlib.contextmanager
def _seeded_generators(sampler: Any, seed: int, epoch: int) -> Iterator[None]:
    """Seeds the global generators, and the sampler's torch Generator if it has one. All are restored afterwards."""
    generator = getattr(sampler, "generator", None)
    with preserved_globals(), contextlib.ExitStack() as stack:
        seed_globals(derive_seed(seed, "sampler", epoch))
        if isinstance(generator, torch.Generator):
            stack.callback(generator.set_state, generator.get_state())
            generator.manual_seed(derive_seed(seed, "sampler's generator", epoch))
        yield


def _attributes(sampler: Any) -> dict[str, Any]:
    """An object's instance attributes. An object without a `__dict__`, such as a list of indices, has none."""
    return getattr(sampler, "__dict__", {})


class _EpochAttribute(NamedTuple):
    """The whole number in a Sampler that its `set_epoch` sets to `first + epoch * step`. `path` is its dotted name."""

    path: str
    first: int
    step: int

    @classmethod
    def find(cls, sampler: Any) -> "_EpochAttribute | None":
        """Finds it by calling `set_epoch` on copies."""
        numbers = []
        for epoch in (0, 1, _PROBE_EPOCH):
            duplicate = independent_copy(sampler)
            duplicate.set_epoch(epoch)
            numbers.append(_whole_numbers_in(duplicate))
        for path, first in numbers[0].items():
            step = numbers[1].get(path, first) - first
            if step and numbers[2].get(path) == first + _PROBE_EPOCH * step:
                return cls(path, first, step)
        return None

    def epoch_of(self, sampler: Any) -> int | None:
        value = _whole_numbers_in(sampler).get(self.path)
        if value is None:
            return None
        epoch, remainder = divmod(value - self.first, self.step)
        return epoch if epoch >= 0 and not remainder else None


def _whole_numbers_in(sampler: Any) -> dict[str, int]:
    """The attributes of a sampler and of those that it wraps which are whole numbers, by their dotted names."""
    numbers = {}
    for name, value in _attributes(sampler).items():
        if isinstance(value, int | np.integer):
            numbers[name] = int(value)
        elif isinstance(value, Sampler):
            numbers |= {f"{name}.{path}": number for path, number in _whole_numbers_in(value).items()}
    return numbers


def _shards_itself(sampler: Any) -> bool:
    """Whether a sampler, or one that it wraps, has a rank and several replicas, as a DistributedSampler does."""
    attributes = {name.lstrip("_"): value for name, value in _attributes(sampler).items()}
    num_replicas = attributes.get("num_replicas") or attributes.get("world_size")
    if "rank" in attributes and isinstance(num_replicas, int):
        return num_replicas > 1
    wrapped_samplers = [value for value in attributes.values() if isinstance(value, Sampler)]
    return any(_shards_itself(wrapped) for wrapped in wrapped_samplers)


def independent_copy(sampler: Any) -> Any:
    """A copy that can be run ahead without advancing the sampler, and that shares its dataset."""
    duplicate = copy.copy(sampler)
    for name, value in _attributes(sampler).items():
        if isinstance(value, Sampler):
            duplicate.__dict__[name] = independent_copy(value)
        elif isinstance(value, GENERATOR_TYPES):
            duplicate.__dict__[name] = copy.deepcopy(value)
        elif isinstance(value, list | dict | set | np.ndarray):
            duplicate.__dict__[name] = _copy_container(value)
    return duplicate


def _copy_container(container: Any) -> Any:
    """A copy of a container, and of the lists and arrays in it, since samplers shuffle these in place."""
    duplicate = copy.copy(container)
    entries: Iterable[tuple[Any, Any]]
    if isinstance(container, dict):
        entries = container.items()
    elif isinstance(container, list):
        entries = enumerate(container)
    else:
        return duplicate
    for key, member in entries:
        if isinstance(member, list | np.ndarray):
            duplicate[key] = member.copy()
    return duplicate
