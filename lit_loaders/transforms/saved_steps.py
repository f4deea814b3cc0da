"""The steps of torchvision, timm and Albumentations as plain values, so that a checkpoint can hold a recipe."""

import importlib
import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torchvision.transforms import InterpolationMode

from lit_loaders._base.errors import UsageError
from lit_loaders._base.serialization import TARGET, NotPlainError, from_plain, to_plain
from lit_loaders.transforms.base import Crop

# A checkpoint loads weights-only so that it cannot run code. So it may name the transforms of these modules alone.
_MODULES = {
    "torchvision": ("torchvision.transforms", "torchvision.transforms.v2"),
    "timm": ("timm.data.transforms",),
    "albumentations": ("albumentations", "albumentations.pytorch"),
}
_CONSTANTS = {str(value): value for value in (*InterpolationMode, torch.uint8, torch.float32)}
_CONSTANT = "_constant_"


def saved_step(step: Any) -> dict[str, Any]:
    """A step's class and its arguments. It raises a NotPlainError unless those are sure to make the same step again."""
    if isinstance(step, Crop):
        return dict(to_plain(step))
    try:
        saved = _described(step)
        if _described(restored_step(saved)) == saved:
            return saved
    except Exception as error:
        raise NotPlainError(f"This {type(step).__name__} has no plain form.") from error
    raise NotPlainError(f"This {type(step).__name__} does not keep its arguments as they were given.")


def restored_step(saved: Mapping[str, Any]) -> Any:
    if isinstance(crop := from_plain(dict(saved)), Crop):
        return crop
    module, _, name = saved[TARGET].rpartition(".")
    library = module.partition(".")[0]
    kind = getattr(importlib.import_module(module), name, None) if module in _MODULES.get(library, ()) else None
    if not (isinstance(kind, type) and kind.__module__.startswith(f"{library}.")):
        raise UsageError(f"The checkpoint has a step that this release does not know: {saved[TARGET]}.")
    arguments = {
        name: _CONSTANTS[value[_CONSTANT]] if isinstance(value, dict) and _CONSTANT in value else value
        for name, value in saved.items()
        if name != TARGET
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the user has seen these when they made the step
        return kind(**arguments)


def _described(step: Any) -> dict[str, Any]:
    kind = type(step)
    modules = map(importlib.import_module, _MODULES[kind.__module__.partition(".")[0]])
    module = next(module for module in modules if getattr(module, kind.__name__, None) is kind)
    saved = {TARGET: f"{module.__name__}.{kind.__name__}"}
    for name, parameter in inspect.signature(kind).parameters.items():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            value = getattr(step, name)
            if isinstance(value, InterpolationMode) and module.__name__.startswith("timm"):  # it takes their names
                value = value.value
            is_constant = isinstance(value, InterpolationMode | torch.dtype)
            saved[name] = to_plain({_CONSTANT: str(value)} if is_constant else value, list)
    return saved
