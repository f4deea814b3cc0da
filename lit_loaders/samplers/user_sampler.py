"""A user's torch Sampler as an ordering."""

import copy
import random
from collections.abc import Sized
from typing import Any

import numpy as np
import torch
from torch.utils.data import Sampler

from lit_loaders._base.errors import UsageError, UsageTypeError
from lit_loaders._base.seeding import derive, preserved_globals, seed_globals
from lit_loaders.samplers.orders import Ordering
from lit_loaders.samplers.plan import Indices

_STATEFUL = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)


class SamplerOrdering(Ordering):
    """The order that a user's torch Sampler gives, drawn under generators that are seeded by (seed, epoch)."""

    is_users = True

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
        return self._draw_from(self._sampler, seed, epoch)

    def predict(self, seed: int, epoch: int) -> Indices:
        return self._draw_from(_independent_copy(self._sampler), seed, epoch)

    def _draw_from(self, sampler: Any, seed: int, epoch: int) -> Indices:
        own = getattr(sampler, "generator", None)
        own = own if isinstance(own, torch.Generator) else torch.Generator()
        own_state = own.get_state()
        with preserved_globals():
            seed_globals(derive(seed, "sampler", epoch))
            own.manual_seed(derive(seed, "sampler's generator", epoch))
            try:
                if hasattr(sampler, "set_epoch"):
                    sampler.set_epoch(epoch)
                order = np.asarray(list(sampler))
            finally:
                own.set_state(own_state)
        name = type(sampler).__name__
        if order.ndim != 1 or not len(order) or order.dtype.kind not in "iu":
            raise UsageError(f"The sampler {name} must yield single whole numbers, at least one; batches are cut here.")
        if order.min() < 0 or order.max() >= self._size:
            worst = order.min() if order.min() < 0 else order.max()
            raise UsageError(f"The sampler {name} gave the index {worst}, but there are {self._size} training samples.")
        return order


def _shards_itself(sampler: Any) -> bool:
    facts = {name.lstrip("_"): value for name, value in getattr(sampler, "__dict__", {}).items()}
    replicas = facts.get("num_replicas") or facts.get("world_size")
    if "rank" in facts and isinstance(replicas, int):
        return replicas > 1
    return any(_shards_itself(value) for value in facts.values() if isinstance(value, Sampler))


def _independent_copy(sampler: Any) -> Any:
    """A copy that can be run ahead without advancing the sampler, and that shares its dataset."""
    duplicate = copy.copy(sampler)
    for name, value in getattr(sampler, "__dict__", {}).items():
        if isinstance(value, Sampler):
            vars(duplicate)[name] = _independent_copy(value)
        elif isinstance(value, _STATEFUL):
            vars(duplicate)[name] = copy.deepcopy(value)
        elif isinstance(value, list | dict | set | np.ndarray):
            vars(duplicate)[name] = _copied_containers(value)
    return duplicate


def _copied_containers(value: Any) -> Any:
    """A copy of a container and of the lists in it. Samplers shuffle these in place."""
    duplicate = copy.copy(value)
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(member, list | np.ndarray):
                duplicate[key] = member.copy()
    return duplicate
