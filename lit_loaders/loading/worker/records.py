"""The records that go to and come from a batch job."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lit_loaders._base.notices import Notice
from lit_loaders.diagnostics.stats import TaskTimes
from lit_loaders.images.lazy import Array
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.messages import WorkItem

_ROW_INPUTS = np.dtype([("index", np.int64), ("seed", np.uint64), ("upcoming", np.int64)])
_NO_UPCOMING = -1


class BatchSpec(NamedTuple):
    """The inputs that determine a batch, or some of its rows.

    Attributes:
        epoch: The epoch.
        indices: The sample of each row.
        seeds: The seed of each row.
        batch_seed: The seed for code that runs once for the whole batch.
        upcoming: The samples of a later batch, as a hint for the source.
    """

    epoch: int
    indices: list[int]
    seeds: list[int]
    batch_seed: int
    upcoming: list[int]

    @classmethod
    def of(cls, item: WorkItem) -> "BatchSpec":
        """The rows that a work item has inputs for."""
        epoch, batch_seed = pickle.loads(item.payload)
        rows = np.frombuffer(item.row_inputs, _ROW_INPUTS)
        upcoming = rows["upcoming"][rows["upcoming"] != _NO_UPCOMING]
        return cls(epoch, rows["index"].tolist(), rows["seed"].tolist(), batch_seed, upcoming.tolist())

    def to_bytes(self) -> tuple[bytes, bytes]:
        """A work item's `payload` and `row_inputs`."""
        rows = np.empty(len(self.indices), _ROW_INPUTS)
        rows["index"] = self.indices
        rows["seed"] = self.seeds
        upcoming = self.upcoming[: len(rows)]
        rows["upcoming"] = _NO_UPCOMING
        rows["upcoming"][: len(upcoming)] = upcoming
        return pickle.dumps((self.epoch, self.batch_seed)), rows.tobytes()

    def only(self, rows: list[int]) -> "BatchSpec":
        indices = [self.indices[row] for row in rows]
        seeds = [self.seeds[row] for row in rows]
        return self._replace(indices=indices, seeds=seeds, upcoming=[])


@dataclass
class TaskResult(TaskTimes):
    """The result of loading some rows.

    Attributes:
        values: A label or a whole sample for each row, or the result of collate_fn.
        failures: The rows that failed. A failure of the whole task has the row NO_ROW.
        notices: Each notice, with the first sample that caused it.
    """

    values: Any = field(default_factory=list)
    failures: dict[int, Failure] = field(default_factory=dict)
    notices: dict[Notice, int] = field(default_factory=dict)


@dataclass
class RowTask:
    """Some rows of a batch while they are being loaded. Rows are counted from the task's first.

    Attributes:
        spec: The rows to load.
        pixels: The memory for their images, if the job writes those straight into the batch.
        result: The result so far.
        reads_key: The key under which background reads for these rows were started.
        enter_row: Reports the row that is being loaded, so that a crash or a hang can be traced to it.
        caught: The exceptions that count as a row's failure. In the user's own process, Ctrl-C must get through.
        is_retry: True if a worker has crashed on these rows before.
    """

    spec: BatchSpec
    pixels: Array | None
    result: TaskResult
    reads_key: tuple[int, int] = (-1, 0)
    enter_row: Callable[[int], None] = field(default=lambda _: None)
    caught: type[BaseException] = Exception
    is_retry: bool = False
