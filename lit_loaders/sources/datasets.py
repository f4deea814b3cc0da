"""Inspects a user's Dataset or Source without loading a sample: its labels, classes, sample names and hooks."""

import contextlib
import functools
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset

from lit_loaders.labels.multi_hot import MultiHot
from lit_loaders.labels.targets import TargetArray, Targets

# The limits of the search in `find_seedable_transforms`. A longer container is taken to hold samples.
_MAX_SEARCH_DEPTH = 6
_MAX_CONTAINER_LENGTH = 64
_UNSEARCHED_TYPES = (type, types.ModuleType, str, np.ndarray, torch.Tensor)
# The methods of classes from these packages refer to none of the user's transforms.
_LIBRARY_MODULES = ("torch", "lit_loaders", "builtins", "pandas")


def is_hugging_face(value: object) -> bool:
    """Whether an object comes from the `datasets` package, which need not be installed."""
    return type(value).__module__.startswith("datasets.")


def wrapped_datasets(dataset: Any) -> list[Any]:
    """The Datasets directly within a Subset or a ConcatDataset. Any other Dataset has none."""
    if isinstance(dataset, Subset):
        return [dataset.dataset]
    if isinstance(dataset, ConcatDataset):
        return list(dataset.datasets)
    return []


def leaves(dataset: Any) -> list[Any]:
    """The innermost Datasets of any nesting of Subsets and ConcatDatasets. A plain Dataset is its own leaf."""
    members = wrapped_datasets(dataset)
    if not members:
        return [dataset]
    innermost = []
    for member in members:
        innermost += leaves(member)
    return innermost


def datasets_within(dataset: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """A Dataset and those that its attributes hold, at any depth, as far as they have a `__dict__`."""
    if seen is None:
        seen = set()
    if id(dataset) in seen or not isinstance(getattr(dataset, "__dict__", None), dict):
        return
    seen.add(id(dataset))
    yield dataset
    for value in vars(dataset).values():
        members = value if isinstance(value, list | tuple) else [value]
        if members and isinstance(members[0], Dataset):
            for member in members:
                yield from datasets_within(member, seen)


def targets_of(dataset: Any) -> Targets:
    """The labels that a Dataset or Source exposes, also through Subset and ConcatDataset."""
    if isinstance(dataset, Subset) and not hasattr(dataset, "targets"):
        all_targets = targets_of(dataset.dataset)
        if not all_targets.is_known:
            return all_targets
        return all_targets.subset(np.asarray(dataset.indices, np.int64))
    if isinstance(dataset, ConcatDataset) and not hasattr(dataset, "targets"):
        return Targets.concatenate([targets_of(member) for member in dataset.datasets])
    values = _as_target_array(_label_attribute(dataset))
    if values is None or len(values) != len(dataset):
        return Targets()
    return Targets(values)


def _label_attribute(dataset: Any) -> Any:
    """The attribute in which a Dataset keeps its labels, in whatever form. None if it has no such attribute."""
    if type(dataset) is TensorDataset and len(dataset.tensors) == 2:
        _, labels = dataset.tensors
        if labels.dtype == torch.int64:
            return labels
    if hasattr(type(dataset), "target_values"):  # a built-in source, whose `targets` would be made dense
        return dataset.target_values
    return getattr(dataset, "targets", None)


def _as_target_array(labels: Any) -> TargetArray | None:
    """A user's labels as an array with a row for each sample. None if they have no such form."""
    if labels is None or callable(labels):
        return None
    if isinstance(labels, MultiHot):
        return labels
    try:
        if isinstance(labels, torch.Tensor):
            labels = labels.detach().cpu().numpy()
        array: np.ndarray = np.asanyarray(labels)
    except (ValueError, TypeError):  # ragged annotations are no class labels
        return None
    if array.ndim == 0:
        return None
    if array.dtype.kind == "O":
        if all(isinstance(value, str) for value in array.flat):
            return array.astype(str)
        return None
    is_column_of_integers = array.shape[1:] == (1,) and array.dtype.kind in "iu"
    if is_column_of_integers:
        return array[:, 0]
    return array


def sample_name(dataset: Any, index: int) -> str:
    """A sample's name in messages: its file if the Dataset lists those, as ImageFolder does, and else its index."""
    if isinstance(dataset, Subset):
        return sample_name(dataset.dataset, int(dataset.indices[index]))
    if isinstance(dataset, ConcatDataset):
        member = int(np.searchsorted(dataset.cumulative_sizes, index, side="right"))
        member_start = dataset.cumulative_sizes[member - 1] if member else 0
        return sample_name(dataset.datasets[member], index - member_start)
    # A user's Dataset may lack these attributes, or use them for something else.
    with contextlib.suppress(Exception):
        return str(dataset.name(index))
    with contextlib.suppress(Exception):
        if len(dataset.names) == len(dataset):
            return str(dataset.names[index])
    with contextlib.suppress(Exception):
        sample = dataset.samples[index]
        if isinstance(sample, tuple) and isinstance(sample[0], str):
            return str(sample[0])
    return f"{type(dataset).__name__}[{index}]"


def reads_in_batches(dataset: Any) -> bool:
    """Whether a Dataset implements `__getitems__`."""
    # Subset always has the method, and only passes the call on.
    if isinstance(dataset, Subset) and type(dataset).__getitems__ is Subset.__getitems__:
        return reads_in_batches(dataset.dataset)
    return bool(getattr(dataset, "__getitems__", None))


def with_set_epoch(dataset: Any) -> Iterator[Any]:
    """Yields the outermost Datasets that have a `set_epoch` method, looking through Subsets and ConcatDatasets."""
    if callable(getattr(dataset, "set_epoch", None)):
        yield dataset
        return
    for member in wrapped_datasets(dataset):
        yield from with_set_epoch(member)


def find_seedable_transforms(holder: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """Yields the transforms with a `set_random_seed` method that `holder` refers to, directly or not.

    Albumentations' transforms have that method, and a generator that the global seeds do not reach. `seen` has the
    ids of objects to pass over, and gains those that are visited.
    """
    if seen is None:
        seen = set()
    return _search_for_generators(holder, _MAX_SEARCH_DEPTH, seen)


def _search_for_generators(holder: Any, depth_left: int, seen: set[int]) -> Iterator[Any]:
    if id(holder) in seen or depth_left < 0 or isinstance(holder, _UNSEARCHED_TYPES):
        return
    seen.add(id(holder))
    if callable(getattr(type(holder), "set_random_seed", None)):
        yield holder
        return
    for referent in _referents(holder):
        yield from _search_for_generators(referent, depth_left - 1, seen)


def _referents(holder: Any) -> list[Any]:
    """The objects that a container, a callable or an instance refers to."""
    if isinstance(holder, list | tuple | dict):
        if len(holder) > _MAX_CONTAINER_LENGTH:
            return []
        if isinstance(holder, dict):
            return list(holder.values())
        return list(holder)
    if isinstance(holder, types.MethodType):
        return [holder.__self__, holder.__func__]
    if isinstance(holder, functools.partial):
        return [holder.func, *holder.args, *holder.keywords.values()]
    if isinstance(holder, types.FunctionType):
        return _function_referents(holder)
    referents = list(getattr(holder, "__dict__", {}).values())
    if not type(holder).__module__.startswith(_LIBRARY_MODULES):
        # These methods may use a transform that is a global variable.
        referents += [getattr(type(holder), name, None) for name in ("__getitem__", "__call__")]
    return referents


def _function_referents(function: types.FunctionType) -> list[Any]:
    """The values of the globals that a function names, of its closure, and of its default arguments."""
    referents = [function.__globals__.get(name) for name in function.__code__.co_names]
    if function.__closure__:
        with contextlib.suppress(ValueError):  # an empty cell
            referents += [cell.cell_contents for cell in function.__closure__]
    if function.__defaults__:
        referents += function.__defaults__
    return referents
