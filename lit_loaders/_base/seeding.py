"""Seeds that depend on a position alone, and the seeding of the global generators that user code draws on."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import numpy.typing as npt
import torch

Seeds = npt.NDArray[np.uint64]


def derive(*parts: int | str) -> int:
    """A 64-bit seed that is the same in every process and release. A caller's labels must therefore never change."""
    text = "/".join(str(part) for part in parts)
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def seeds_at(base: int, positions: npt.ArrayLike) -> Seeds:
    """The values of the SplitMix64 stream `base` at `positions`."""
    mixed = (np.asarray(positions, np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(base)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def generator(*parts: int | str) -> np.random.RandomState:
    # numpy freezes RandomState's streams but not Generator's, and a resume must survive an upgrade.
    return np.random.RandomState(np.random.PCG64(derive(*parts)))


def seed_globals(seed: int) -> None:
    # numpy and torch run the same algorithm on 32 bits, so each takes its own half.
    random.seed(seed)
    np.random.seed(seed >> 32)
    torch.default_generator.manual_seed(seed & 0xFFFFFFFF)


@contextmanager
def preserved_globals() -> Iterator[None]:
    """Leaves the global generators as they were found."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
