"""The steps of a transform, taken out of the lists and Composes that hold them."""

import dataclasses
from typing import Any

import torch

from lit_loaders import _compat
from lit_loaders.transforms.base import Crop
from lit_loaders.transforms.recipes.adapters import ADAPTERS, library_of


def flatten(transform: Any) -> list[Any]:
    """Returns the steps of a transform as one list, taken out of any lists, Composes and crops' `then`."""
    if transform is None:
        return []
    if isinstance(transform, Crop):
        bare_crop = dataclasses.replace(transform, then=None)
        return [bare_crop, *flatten(transform.later_steps)]
    members = _members(transform)
    if members is None:
        return [transform]
    steps = []
    for member in members:
        steps.extend(flatten(member))
    return steps


def _members(transform: Any) -> list[Any] | None:
    """The steps in a list, a Compose or an object that only calls another transform. None for a single step."""
    if isinstance(transform, list | tuple) or type(transform) is torch.nn.Sequential:
        return list(transform)
    adapter = ADAPTERS.get(library_of(transform))
    if adapter is not None:
        members: list[Any] | None = adapter.members(transform)
        return members
    attribute = _compat.delegate_name(transform)
    if attribute is None:
        return None
    delegate = getattr(transform, attribute)
    if library_of(delegate) in ("torchvision", "torch", "lit_loaders"):
        return [delegate]
    return None
