"""What can be learned about a user's Dataset or Source without loading a sample."""

import contextlib
import functools
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from lit_loaders.sources.targets import MultiHot, Targets, concatenate


def is_hugging_face(value: object) -> bool:
    """Whether an object comes from the `datasets` package, which need not be installed."""
    return type(value).__module__.startswith("datasets.")


def targets_of(dataset: Any) -> Targets | None:
    if isinstance(dataset, Subset) and not hasattr(dataset, "targets"):
        inner = targets_of(dataset.dataset)
        return None if inner is None else inner[np.asarray(dataset.indices, np.int64)]
    if isinstance(dataset, ConcatDataset) and not hasattr(dataset, "targets"):
        pieces = [targets for targets in map(targets_of, dataset.datasets) if targets is not None]
        alike = len(pieces) == len(dataset.datasets) and len({piece.shape[1:] for piece in pieces}) == 1
        return concatenate(pieces) if alike else None
    values = getattr(dataset, "stored_targets" if hasattr(type(dataset), "stored_targets") else "targets", None)
    if isinstance(values, MultiHot):
        return values if len(values) == len(dataset) else None
    if type(dataset) is TensorDataset and len(dataset.tensors) == 2 and dataset.tensors[1].dtype == torch.int64:
        values = dataset.tensors[1]
    if values is None or callable(values):
        return None
    with contextlib.suppress(ValueError, TypeError):  # ragged annotations are no class labels
        targets = values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asanyarray(values)
        if targets.dtype.kind == "O" and all(isinstance(value, str) for value in targets.flat):
            targets = targets.astype(str)
        if targets.ndim and targets.dtype.kind != "O" and len(targets) == len(dataset):
            return targets[:, 0] if targets.shape[1:] == (1,) and targets.dtype.kind in "iu" else targets
    return None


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
