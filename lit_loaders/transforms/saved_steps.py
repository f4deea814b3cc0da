"""Converts the steps of torchvision, timm and Albumentations to plain values and back, for checkpoints."""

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

# A checkpoint is loaded weights-only so that it cannot run code. So it may name only the transforms of these modules.
_ALLOWED_MODULES = {
    "torchvision": ("torchvision.transforms", "torchvision.transforms.v2"),
    "timm": ("timm.data.transforms",),
    "albumentations": ("albumentations", "albumentations.pytorch"),
}
# An argument that is an enum member or a dtype is saved as {_CONSTANT_KEY: its name}.
_CONSTANT_KEY = "_constant_"
_CONSTANTS = {str(value): value for value in (*InterpolationMode, torch.uint8, torch.float32)}


def saved_step(step: Any) -> dict[str, Any]:
    """Returns a step's class and arguments. Raises a NotPlainError unless these make the same step again."""
    if isinstance(step, Crop):
        return dict(to_plain(step))
    try:
        saved = _class_and_arguments(step)
        is_reproducible = _class_and_arguments(restored_step(saved)) == saved
    except Exception as error:
        raise NotPlainError(f"This {type(step).__name__} has no plain form.") from error
    if not is_reproducible:
        raise NotPlainError(f"This {type(step).__name__} does not keep its arguments as they were given.")
    return saved


def restored_step(saved: Mapping[str, Any]) -> Any:
    """Makes a step from the result of `saved_step`."""
    crop = from_plain(dict(saved))
    if isinstance(crop, Crop):
        return crop
    step_class = _import_allowed_class(saved[TARGET])
    arguments = {name: _restored_argument(value) for name, value in saved.items() if name != TARGET}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the user saw these when they first made the step
        return step_class(**arguments)


def _import_allowed_class(target: str) -> type:
    module_name, _, class_name = target.rpartition(".")
    library = module_name.partition(".")[0]
    if module_name in _ALLOWED_MODULES.get(library, ()):
        step_class = getattr(importlib.import_module(module_name), class_name, None)
        # A module's names include those that it imports from other libraries.
        if isinstance(step_class, type) and step_class.__module__.startswith(f"{library}."):
            return step_class
    raise UsageError(f"The checkpoint has a step that this release does not know: {target}.")


def _class_and_arguments(step: Any) -> dict[str, Any]:
    """Reads each argument of a step's constructor from the attribute of the same name."""
    step_class = type(step)
    module_name = _exporting_module(step_class)
    saved = {TARGET: f"{module_name}.{step_class.__name__}"}
    for name, parameter in inspect.signature(step_class).parameters.items():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            saved[name] = _saved_argument(getattr(step, name), module_name)
    return saved


def _exporting_module(step_class: type) -> str:
    """The name of the allowed module that exports a class."""
    library = step_class.__module__.partition(".")[0]
    for module_name in _ALLOWED_MODULES.get(library, ()):
        module = importlib.import_module(module_name)
        if getattr(module, step_class.__name__, None) is step_class:
            return module_name
    raise NotPlainError(f"{step_class.__name__} is not a transform of torchvision, timm or Albumentations.")


def _saved_argument(value: Any, module_name: str) -> Any:
    if isinstance(value, InterpolationMode) and module_name.startswith("timm"):
        return value.value  # timm's constructors take the name of a filter
    if isinstance(value, InterpolationMode | torch.dtype):
        return {_CONSTANT_KEY: str(value)}
    return to_plain(value, list)


def _restored_argument(value: Any) -> Any:
    if isinstance(value, dict) and _CONSTANT_KEY in value:
        return _CONSTANTS[value[_CONSTANT_KEY]]
    return value
