"""Finds the runs of neighbouring samples in a split, and fetches each run of a remote file in one request."""

import contextlib
import functools
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from lit_loaders._base import heartbeat
from lit_loaders._base.errors import LoaderError
from lit_loaders.samplers.blocks import Runs
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.storage.scratch import ScratchFolder

# A run whose samples make up less than this share of its bytes, as after `select`, is read sample by sample.
_LEAST_USED_SHARE = 0.5
_POLL_SECONDS = 0.02
_POLLS_FOR_EACH_LOCK = 10


# The order and the workers' job both need a split's runs, which are large.
_known_runs: "weakref.WeakKeyDictionary[ConcatSource, dict[int, Runs]]" = weakref.WeakKeyDictionary()


def runs_of(samples: ConcatSource, run_length: int) -> Runs:
    """The runs of a split. They are the same for a local copy of the data, and in a cache."""
    by_length = _known_runs.setdefault(samples, {})
    if run_length not in by_length:
        by_length[run_length] = _find_runs(samples, run_length)
    return by_length[run_length]


def _find_runs(samples: ConcatSource, run_length: int) -> Runs:
    orders = []
    file_lengths = []
    part_start = 0
    for part in samples.parts:
        places = part.traits.byte_ranges()
        if places is None:
            order = np.arange(len(part))
            file_lengths.append(len(part))
        else:
            rows = slice(None) if part.rows is None else part.rows
            order = np.lexsort((places.starts[rows], places.files[rows]))
            file_lengths += np.bincount(places.files[rows]).tolist()
        orders.append(part_start + order)
        part_start += len(part)
    index_type = np.int32 if len(samples) < 2**31 else np.int64
    return Runs.cut(np.concatenate(orders).astype(index_type), file_lengths, run_length)


class FetchedRun(NamedTuple):
    """A run's temporary file, and the (offset, size) in it of each sample, by the sample's index."""

    path: str
    places: dict[int, tuple[int, int]]

    def read(self, index: int) -> bytes | None:
        """A sample's stored bytes. None if the file has been removed since."""
        offset, size = self.places[index]
        try:
            with open(self.path, "rb", buffering=0) as file:
                file.seek(offset)
                data = file.read(size)
        except OSError:
            return None
        return data if len(data) == size else None


class RunStore:
    """The runs that a rank is reading, as temporary files. Whichever worker first needs a run fetches it for all."""

    def __init__(self, samples: ConcatSource, runs: Runs) -> None:
        self._samples = samples
        self._runs = runs
        self._folder = ScratchFolder()
        self._run_of_sample = np.empty(len(samples), runs.stored_order.dtype)
        self._run_of_sample[runs.stored_order] = np.repeat(np.arange(len(runs)), np.diff(runs.bounds))
        self._cleaned_order: np.ndarray | None = None
        # For each run of that order, the last row that needs it. The next run to finish comes last.
        self._last_rows: list[tuple[int, int]] = []

    def run_of(self, index: int) -> int:
        return int(self._run_of_sample.item(index))

    def fetch(self, epoch: int, run: int) -> FetchedRun | None:
        """Downloads a run, unless a worker has. Returns None if its samples have to be read one by one."""
        indices = self._runs.samples_of(run)
        part, first_row = self._samples.locate(int(indices[0]))
        places = part.reader_traits.byte_ranges()
        assert places is not None
        rows = indices - indices[0] + first_row
        source_indices = rows if part.rows is None else part.rows[rows]
        starts = places.starts[source_indices]
        sizes = places.sizes[source_indices]
        start = int(starts.min())
        size = int((starts + sizes).max()) - start
        if sizes.sum() < size * _LEAST_USED_SHARE:
            return None

        path = self._path(epoch, run)
        file_number = int(places.files[source_indices[0]])
        try:
            _write_once(path, functools.partial(part.reader_traits.download, file_number, start, size))
        except LoaderError:
            raise
        except OSError:  # the samples are then read one by one, which needs no disk, and shows any error of theirs
            return None
        places_in_run = zip((starts - start).tolist(), sizes.tolist(), strict=True)
        return FetchedRun(str(path), dict(zip(indices.tolist(), places_in_run, strict=True)))

    def remove_finished(self, epoch: int, order: np.ndarray, rows_done: int) -> None:
        """Deletes the runs that an epoch's `order` needs no more after `rows_done` rows, and those of past epochs."""
        if self._cleaned_order is not order:
            self._cleaned_order = order
            runs, rows_from_end = np.unique(self._run_of_sample[order[::-1]], return_index=True)
            self._last_rows = sorted(zip((len(order) - 1 - rows_from_end).tolist(), runs.tolist(), strict=True))[::-1]
            for path in self._folder.path.glob("*-*"):
                if int(path.name.partition("-")[0]) not in (epoch, epoch + 1):
                    _remove(path)
        while self._last_rows and self._last_rows[-1][0] < rows_done:
            _, run = self._last_rows.pop()
            _remove(self._path(epoch, run))
            _remove(self._path(epoch, run).with_suffix(".lock"))

    def _path(self, epoch: int, run: int) -> Path:
        return self._folder.path / f"{epoch}-{run}"


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):  # it was never fetched, or Windows has it open
        path.unlink()


def _write_once(path: Path, write: Callable[[IO[bytes]], None]) -> None:
    """Writes a file, or waits for the worker that is writing it. If that one is killed, its lock becomes free."""
    lock = FileLock(path.with_suffix(".lock"), timeout=0)
    while not path.exists():
        try:
            with lock:
                if not path.exists():
                    draft = path.with_suffix(".partial")
                    with draft.open("wb") as file:
                        write(file)
                    draft.replace(path)
        except Timeout:
            heartbeat.beat()  # the other worker's download has time limits, so this is no hang
            for _ in range(_POLLS_FOR_EACH_LOCK):  # looking for the file costs far less than trying the lock
                if not path.exists():
                    time.sleep(_POLL_SECONDS)
