"""Jobs that keep a Dataset as it was when its loader started.

DataLoaders share their workers, which start again whenever another loader joins. By then the user may have changed the
Dataset for that other loader, as with `dataset.transform = eval_transform`. In torch, the first would not see it.
"""

import contextlib
import pickle
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from lit_loaders.pool.messages import Job, Task
from lit_loaders.pool.pickling import pickle_jobs
from lit_loaders.sources.datasets import datasets_within

_MAX_DEPTH = 5
# A longer container holds samples. It is copied, but its members are not looked into.
_MAX_SEARCHED_LENGTH = 64
_MAX_ARRAY_BYTES = 16 << 20
_UNSEARCHED_TYPES = (type, types.ModuleType, types.FunctionType)


class _Contents(NamedTuple):
    """A list, dict, set or array, and a shallow copy of it."""

    container: Any
    copy: Any

    def is_changed(self) -> bool:
        if isinstance(self.container, np.ndarray):
            return bool(self.container.tobytes() != self.copy.tobytes())
        try:
            return bool(self.container != self.copy)
        except Exception:  # members that are not the same object may not be comparable
            return True

    def swap(self) -> None:
        held = self.container.copy()
        _fill(self.container, self.copy)
        _fill(self.copy, held)


class ForkedJob:
    """A job for forked workers. While it runs a task, its Datasets and the objects in them have their old contents."""

    def __init__(self, job: Job, dataset: Any) -> None:
        self._job = job
        datasets = list(datasets_within(dataset))
        # The job keeps these for good, so that what its worker_init_fn assigns is its own too.
        self._attributes = [(member, vars(member).copy()) for member in datasets]
        seen = {id(member) for member in datasets}
        values = [value for _, attributes in self._attributes for value in attributes.values()]
        self._contents = [contents for value in values for contents in _contents_within(value, _MAX_DEPTH, seen)]
        self._changed: list[_Contents] = []

    def find_changes(self) -> None:
        """Runs in the main process before the workers are forked again. There it copies no page of memory."""
        self._changed = [contents for contents in self._contents if contents.is_changed()]

    @property
    def waits_on_reads(self) -> bool:
        return self._job.waits_on_reads

    def start_reads(self, task: Task) -> None:
        self._job.start_reads(task)

    def run(self, task: Task, worker: int, memory: memoryview, enter_row: Callable[[int], None]) -> bytes:
        for member, attributes in self._attributes:
            object.__setattr__(member, "__dict__", attributes)
        with contextlib.ExitStack() as undoing:
            for contents in self._changed:
                contents.swap()
                undoing.callback(contents.swap)
            return self._job.run(task, worker, memory, enter_row)


class PickledJob:
    """A job for workers that are not forked. It is pickled at once, and unpickles as the job itself."""

    def __init__(self, job: Job, start_method: str) -> None:
        self._pickled = pickle_jobs({0: job}, start_method)

    def find_changes(self) -> None:
        """No later change reaches the pickle."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_job, (self._pickled,)


def _unpickle_job(pickled: bytes) -> Job:
    job: Job = pickle.loads(pickled)[0]
    return job


def _contents_within(value: Any, depth_left: int, seen: set[int]) -> Iterator[_Contents]:
    if id(value) in seen or depth_left == 0 or isinstance(value, _UNSEARCHED_TYPES):
        return
    seen.add(id(value))
    if type(value) is np.ndarray:
        # An array that does not own its memory may be shared between processes on purpose.
        if value.flags.owndata and value.flags.writeable and value.nbytes <= _MAX_ARRAY_BYTES:
            yield _Contents(value, value.copy())
        return
    container = value if type(value) in (list, dict, set, tuple) else getattr(value, "__dict__", None)
    if type(container) not in (list, dict, set, tuple):
        return
    assert container is not None
    if not isinstance(container, tuple):
        yield _Contents(container, container.copy())
    if len(container) <= _MAX_SEARCHED_LENGTH:
        for member in container.values() if isinstance(container, dict) else container:
            yield from _contents_within(member, depth_left - 1, seen)


def _fill(container: Any, contents: Any) -> None:
    if isinstance(container, dict | set):
        container.clear()
        container.update(contents)
    else:
        container[... if isinstance(container, np.ndarray) else slice(None)] = contents
