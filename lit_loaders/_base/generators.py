"""The states of the random generators of Python, numpy and torch, as plain values that can be compared and saved."""

import array
import contextlib
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

GENERATOR_TYPES = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
# The modules `random` and `np.random` have the same functions as their generators' classes.
GLOBAL_GENERATORS: Mapping[str, Any] = {"python": random, "numpy": np.random, "torch": torch.default_generator}


def states_of(generators: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _state_of(generator) for name, generator in generators.items()}


def restore_states(generators: Mapping[str, Any], states: Mapping[str, Any]) -> None:
    """Sets each generator that has a state of its name."""
    for name in generators.keys() & states.keys():
        _restore(generators[name], states[name])


def advanced_since(generators: Mapping[str, Any], states: Mapping[str, Any]) -> list[str]:
    """The names of the generators that have been drawn from since they had these states."""
    return [name for name, state in states.items() if _state_of(generators[name]) != state]


@contextlib.contextmanager
def preserved(generators: Mapping[str, Any]) -> Iterator[None]:
    """Restores the generators when the context ends."""
    states = states_of(generators)
    try:
        yield
    finally:
        restore_states(generators, states)


def _state_of(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state().numpy().tobytes().hex()
    if isinstance(generator, np.random.Generator):
        return _plain(generator.bit_generator.state)
    if hasattr(generator, "get_state"):
        return _plain(generator.get_state(legacy=False))
    version, words, next_gaussian = generator.getstate()
    return [version, array.array("I", words).tobytes().hex(), next_gaussian]


def _restore(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = _with_arrays(state)
    elif hasattr(generator, "set_state"):
        generator.set_state(_with_arrays(state))
    else:
        version, words, next_gaussian = state
        generator.setstate((version, tuple(array.array("I", bytes.fromhex(words))), next_gaussian))


def _plain(state: Any) -> Any:
    """A state of numpy's, with a list of the type and the bytes in place of each array."""
    if isinstance(state, dict):
        return {key: _plain(value) for key, value in state.items()}
    if isinstance(state, np.ndarray):
        return [state.dtype.str, state.tobytes().hex()]
    return state


def _with_arrays(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _with_arrays(value) for key, value in state.items()}
    if isinstance(state, list):
        dtype, data = state
        return np.frombuffer(bytearray.fromhex(data), dtype)
    return state
