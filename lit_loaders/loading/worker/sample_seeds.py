"""Seeds the random generators that the user's code draws from, so that a sample depends on its seed alone."""

import math
import random
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from lit_loaders._base.generators import GLOBAL_GENERATORS, advanced_since, states_of
from lit_loaders._base.seeding import derive_seed, seed_globals
from lit_loaders.sources.datasets import find_seedable_transforms

# Seeding every generator adds a few percent to a sample that takes this long.
_SLOW_SAMPLE_SECONDS = 0.0005


class OwnGenerators:
    """The transforms within `holders` that have a generator of their own, as those of Albumentations do.

    With `keeps_equal_seeds`, transforms that were given one `seed` keep making the same draws, as an image and
    its mask need.
    """

    def __init__(self, holders: Sequence[Any], keeps_equal_seeds: bool = False) -> None:
        self._keeps_equal_seeds = keeps_equal_seeds
        seen: set[int] = set()
        self.transforms: list[Any] = []
        for holder in holders:
            self.transforms += find_seedable_transforms(holder, seen=seen)

    def seed(self, seed: int) -> None:
        if not self.transforms:
            return
        # Setting a state takes a tenth of the time of making a generator.
        numpy_generator, python_generator = self._generators
        state = numpy_generator.bit_generator.state
        numpy_generator.bit_generator.state = {**state, "state": {"state": seed, "inc": 1}, "has_uint32": 0}
        python_generator.seed(derive_seed(seed, "own generators"))
        for number, transform in enumerate(self.transforms):
            given_seed = getattr(transform, "seed", None) if self._keeps_equal_seeds else None
            if isinstance(given_seed, int) and hasattr(transform, "set_random_state"):
                own_seed = derive_seed(seed, given_seed)
                transform.set_random_state(np.random.default_rng(own_seed), random.Random(own_seed))
            # Albumentations' set_random_seed gives all steps of a Compose one seed, so they are applied all or none.
            elif hasattr(transform, "set_random_state"):
                transform.set_random_state(numpy_generator, python_generator)
            else:
                transform.set_random_seed(derive_seed(seed, number) >> 33)

    @cached_property
    def _generators(self) -> tuple[np.random.Generator, random.Random]:
        return np.random.Generator(np.random.PCG64(0)), random.Random()


class SampleSeeder:
    """Loads samples as if every generator were seeded before each of them.

    That would take longer than a cheap Dataset's `__getitem__`. So a global generator is seeded only once a sample has
    drawn from it, and samples that may have drawn from it unseeded are loaded again. That is left out for slow samples,
    and unless `may_load_twice`.
    """

    def __init__(self, holders: Sequence[Any], may_load_twice: bool) -> None:
        self._own_generators = OwnGenerators(holders, keeps_equal_seeds=True)
        self._used: list[str] = [] if may_load_twice else list(GLOBAL_GENERATORS)
        self._fastest_seconds = math.inf

    def seed_all(self, seed: int) -> None:
        seed_globals(seed)
        self._own_generators.seed(seed)

    def load(self, seeds: Sequence[int], load_row: Callable[[int], Any]) -> list[Any]:
        """The result of `load_row` for the position of each seed."""
        if not seeds:
            return []
        # The first sample has every generator seeded. It usually shows which of them the others need.
        self.seed_all(seeds[0])
        states = self._unused_states()
        start_time = time.perf_counter()
        first = load_row(0)
        self._fastest_seconds = min(self._fastest_seconds, time.perf_counter() - start_time)
        self._add_used(states)
        if self._fastest_seconds > _SLOW_SAMPLE_SECONDS:
            return [first, *self._load_after_first(seeds, load_row, list(GLOBAL_GENERATORS))]
        while True:
            states = self._unused_states()
            others = self._load_after_first(seeds, load_row, self._used)
            if not self._add_used(states):
                return [first, *others]

    def _load_after_first(self, seeds: Sequence[int], load_row: Callable[[int], Any], names: list[str]) -> list[Any]:
        rows = range(1, len(seeds))
        if not names and not self._own_generators.transforms:
            return [load_row(row) for row in rows]
        samples = []
        for row in rows:
            seed_globals(seeds[row], names)
            self._own_generators.seed(seeds[row])
            samples.append(load_row(row))
        return samples

    def _unused_states(self) -> dict[str, Any]:
        return states_of({name: generator for name, generator in GLOBAL_GENERATORS.items() if name not in self._used})

    def _add_used(self, states: dict[str, Any]) -> bool:
        """Records the generators that have left these states. Returns whether there are any."""
        names = advanced_since(GLOBAL_GENERATORS, states)
        self._used += names
        return bool(names)
