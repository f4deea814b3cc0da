"""Seeds that depend on a position alone, and the seeding of the global generators that user code draws on."""

import hashlib
import random
from collections.abc import Container, Iterator
from contextlib import contextmanager

import numpy as np
import numpy.typing as npt
import torch

Seeds = npt.NDArray[np.uint64]

# The constants of the SplitMix64 generator.
_SPLITMIX_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_SPLITMIX_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SPLITMIX_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)


def derive_seed(*parts: int | str) -> int:
    """Hashes some numbers and labels into a 64-bit seed.

    It must be the same in every process and release, so a caller's labels must never change.
    """
    text = "/".join(str(part) for part in parts)
    digest = hashlib.blake2b(text.encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def seeds_at(base: int, positions: npt.ArrayLike) -> Seeds:
    """The outputs at `positions` of the SplitMix64 generator that is seeded with `base`."""
    step_counts = np.asarray(positions, np.uint64) + np.uint64(1)
    mixed = step_counts * _SPLITMIX_INCREMENT + np.uint64(base)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * _SPLITMIX_FIRST_MULTIPLIER
    mixed = (mixed ^ (mixed >> np.uint64(27))) * _SPLITMIX_SECOND_MULTIPLIER
    return mixed ^ (mixed >> np.uint64(31))


def generator(*parts: int | str) -> np.random.RandomState:
    """A numpy random generator that is seeded with `derive_seed(*parts)`."""
    # numpy freezes RandomState's streams but not Generator's, and a resume must survive an upgrade.
    return np.random.RandomState(np.random.PCG64(derive_seed(*parts)))


def seed_globals(seed: int, names: Container[str] = ("python", "numpy", "torch")) -> None:
    """Seeds the global generators of Python, numpy and torch's CPU from one 64-bit seed, or only the named ones."""
    if "python" in names:
        random.seed(seed)
    # numpy and torch run the same algorithm on 32 bits, so each takes a different half.
    if "numpy" in names:
        np.random.seed(seed >> 32)
    if "torch" in names:
        torch.default_generator.manual_seed(seed & 0xFFFFFFFF)


@contextmanager
def preserved_globals() -> Iterator[None]:
    """Restores the global generators of Python, numpy and torch's CPU when the context ends."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    torch_state = torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)
