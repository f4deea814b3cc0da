"""What can be learned about a user's Dataset or Source without loading a sample."""

import contextlib
import functools
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from lit_loaders.labels.multi_hot import MultiHot
from lit_loaders.labels.targets import TargetArray, Targets


def is_hugging_face(value: object) -> bool:
    """Whether an object comes from the `datasets` package, which need not be installed."""
    return type(value).__module__.startswith("datasets.")


def targets_of(dataset: Any) -> Targets:
    """The labels that a Dataset or Source exposes, also through Subset and ConcatDataset."""
    if isinstance(dataset, Subset) and not hasattr(dataset, "targets"):
        inner = targets_of(dataset.dataset)
        if not inner.is_known:
            return inner
        return inner.subset(np.asarray(dataset.indices, np.int64))
    if isinstance(dataset, ConcatDataset) and not hasattr(dataset, "targets"):
        return Targets.concatenate([targets_of(member) for member in dataset.datasets])
    values = _target_values(dataset)
    if values is None or len(values) != len(dataset):
        return Targets()
    return Targets(values)


def _target_values(dataset: Any) -> TargetArray | None:
    values: Any
    if type(dataset) is TensorDataset and len(dataset.tensors) == 2 and dataset.tensors[1].dtype == torch.int64:
        values = dataset.tensors[1]
    elif hasattr(type(dataset), "target_values"):  # one of our sources, whose `targets` would be made dense
        values = dataset.target_values
    else:
        values = getattr(dataset, "targets", None)
    if values is None or callable(values):
        return None
    if isinstance(values, MultiHot):
        return values
    try:
        array = values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asanyarray(values)
    except (ValueError, TypeError):  # ragged annotations are no class labels
        return None
    if array.dtype.kind == "O" and all(isinstance(value, str) for value in array.flat):
        array = array.astype(str)
    if array.ndim == 0 or array.dtype.kind == "O":
        return None
    if array.shape[1:] == (1,) and array.dtype.kind in "iu":
        return array[:, 0]
    return array


def classes_of(dataset: Any) -> list[str] | None:
    classes = getattr(dataset, "classes", None)
    if classes is not None and not callable(classes):
        return [str(name[0] if isinstance(name, tuple) else name) for name in classes]
    inner = [classes_of(member) for member in wrapped(dataset)]
    return inner[0] if inner and all(names == inner[0] for names in inner) else None


def wrapped(dataset: Any) -> list[Any]:
    if isinstance(dataset, Subset):
        return [dataset.dataset]
    return list(dataset.datasets) if isinstance(dataset, ConcatDataset) else []


def leaves(dataset: Any) -> list[Any]:
    """The Datasets within any Subsets and ConcatDatasets."""
    return [leaf for member in wrapped(dataset) for leaf in leaves(member)] or [dataset]


def name_in(dataset: Any, index: int) -> str:
    """A sample's file where the dataset keeps a list of them, as ImageFolder does; else its index."""
    if isinstance(dataset, Subset):
        return name_in(dataset.dataset, int(dataset.indices[index]))
    if isinstance(dataset, ConcatDataset):
        member = int(np.searchsorted(dataset.cumulative_sizes, index, side="right"))
        return name_in(dataset.datasets[member], index - (dataset.cumulative_sizes[member - 1] if member else 0))
    with contextlib.suppress(Exception):
        return str(dataset.name(index))
    with contextlib.suppress(Exception):
        if len(dataset.names) == len(dataset):
            return str(dataset.names[index])
    with contextlib.suppress(Exception):
        if isinstance(dataset.samples[index], tuple) and isinstance(dataset.samples[index][0], str):
            return str(dataset.samples[index][0])
    return f"{type(dataset).__name__}[{index}]"


def reads_in_batches(dataset: Any) -> bool:
    # Subset always has the method, and only passes it on.
    if isinstance(dataset, Subset) and type(dataset).__getitems__ is Subset.__getitems__:
        return reads_in_batches(dataset.dataset)
    return bool(getattr(dataset, "__getitems__", None))


def with_set_epoch(dataset: Any) -> Iterator[Any]:
    if callable(getattr(dataset, "set_epoch", None)):
        yield dataset
    else:
        for member in wrapped(dataset):
            yield from with_set_epoch(member)


def with_own_generator(holder: Any, depth: int = 6, seen: set[int] | None = None) -> Iterator[Any]:
    """Transforms with a `set_random_seed` method (Albumentations) that `holder` refers to."""
    seen = set() if seen is None else seen
    if id(holder) in seen or depth < 0 or isinstance(holder, type | types.ModuleType | str | np.ndarray | torch.Tensor):
        return
    seen.add(id(holder))
    if callable(getattr(type(holder), "set_random_seed", None)):
        yield holder
        return
    for member in _members(holder):
        yield from with_own_generator(member, depth - 1, seen)


def _members(holder: Any) -> list[Any]:
    if isinstance(holder, list | tuple | dict):
        members = holder.values() if isinstance(holder, dict) else holder
        return list(members) if len(holder) <= 64 else []
    if isinstance(holder, types.MethodType):
        return [holder.__self__, holder.__func__]
    if isinstance(holder, functools.partial):
        return [holder.func, *holder.args, *holder.keywords.values()]
    if isinstance(holder, types.FunctionType):
        named = [holder.__globals__.get(name) for name in holder.__code__.co_names]
        with contextlib.suppress(ValueError):  # an empty cell
            named += [cell.cell_contents for cell in holder.__closure__ or ()]
        return [*named, *(holder.__defaults__ or ())]
    methods = [getattr(type(holder), name, None) for name in ("__getitem__", "__call__")]
    own_code = not type(holder).__module__.startswith(("torch", "lit_loaders", "builtins", "pandas"))
    return [*getattr(holder, "__dict__", {}).values(), *(methods if own_code else [])]
