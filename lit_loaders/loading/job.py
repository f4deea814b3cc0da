"""Loading some rows of a batch: read, decode, transform. It runs in a worker, or in the caller without one."""

import contextlib
import functools
import os
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lit_loaders.images.depth import doubts
from lit_loaders.images.opening import open_picture
from lit_loaders.images.picture import Array
from lit_loaders.loading import transport
from lit_loaders.loading.items import is_sample, map_images
from lit_loaders.loading.reading import Reader
from lit_loaders.loading.user_code import UserCode
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.messages import NO_ROW, Task
from lit_loaders.sources.arrays import ArraySource
from lit_loaders.sources.base import UNLABELLED, Source
from lit_loaders.sources.datasets import reads_in_batches
from lit_loaders.sources.samples import Samples
from lit_loaders.transforms.crops import EvalCrop, PadCrop
from lit_loaders.transforms.pipeline import Pipeline


class Ticket(NamedTuple):
    """All that decides a batch's contents. `soon` lists samples that a later batch needs."""

    epoch: int
    indices: list[int]
    seeds: list[int]
    batch_seed: int
    soon: list[int]


@dataclass
class Outcome:
    """`values` has a label or a sample for each row, or else the one result of collate_fn."""

    values: Any = field(default_factory=list)
    failures: dict[int, Failure] = field(default_factory=dict)
    doubts: dict[str, int] = field(default_factory=dict)
    reading: float = 0.0
    decoding: float = 0.0
    slowest: tuple[float, int] = (0.0, 0)
    began: float = field(default_factory=time.perf_counter)
    ended: float = 0.0
    process: int = field(default_factory=os.getpid)


class BatchJob:
    """A `direct` job writes pixels straight into the batch. A `whole` one takes a batch as one task."""

    def __init__(
        self,
        samples: Samples,
        pipeline: Pipeline,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        worker_init_fn: Callable[[int], None] | None = None,
    ) -> None:
        self.samples = samples
        self.pipeline = pipeline
        self.collate_fn = collate_fn
        self.user_code = UserCode(samples, [*pipeline.steps, *filter(None, [collate_fn])], worker_init_fn)
        self.reader = Reader(samples)
        readers = [part.reader for part in samples.parts]
        plain = collate_fn is None and not pipeline.steps and all(isinstance(reader, Source) for reader in readers)
        self._array = self._gatherable() if plain else None
        self.direct = plain and (pipeline.crop is not None or self._array is not None)
        in_batches = any(map(reads_in_batches, readers))
        self.whole = collate_fn is not None or in_batches or self._array is not None
        self._reads_many = any(part.read_many for part in samples.parts)
        # As in torch, whatever __getitems__ returns is for collate_fn to make sense of.
        self._hands_through = collate_fn is not None and in_batches and len(readers) == 1
        self.takes_hints = any(getattr(reader, "takes_hints", False) for reader in readers)
        self._worker = 0, 0

    @property
    def waits_on_reads(self) -> bool:
        return self.reader.overlaps

    def pixel_shape(self, epoch: int) -> tuple[int, ...]:
        if self.pipeline.crop is not None:
            return self.pipeline.crop_shape(epoch)
        return () if self._array is None else (*self._array.images.shape[1:3], self.pipeline.decode.channels)

    def start(self, worker: int, workers: int) -> None:
        self._worker = worker, workers

    def anticipate(self, task: Task) -> None:
        if (self.takes_hints or self.reader.overlaps) and not task.retry:
            self.announce(pickle.loads(task.order.payload), range(task.start, task.stop), (task.order.id, task.start))

    def announce(self, ticket: Ticket, rows: range, key: tuple[int, int]) -> None:
        indices = ticket.indices[rows.start : rows.stop]
        if self.takes_hints:
            self.samples.will_need(indices + ticket.soon[rows.start : rows.stop])
        elif not self._reads_many:
            self.reader.start(key, indices, ticket.epoch)

    def run(self, task: Task, memory: memoryview, enter_row: Callable[[int], None]) -> bytes:
        ticket, rows = pickle.loads(task.order.payload), range(task.start, task.stop)
        try:
            self.user_code.enter_worker(*self._worker, ticket.batch_seed)
            if task.retry and self._reads_many:
                self._probe(ticket, rows, enter_row)
            shape = len(rows), *self.pixel_shape(ticket.epoch)
            pixels = np.frombuffer(memory, np.uint8).reshape(shape) if self.direct else None
            outcome = self.load(ticket, rows, pixels, enter_row, (task.order.id, task.start), BaseException)
            if not self.direct:
                outcome.values = transport.pack(outcome.values, memory)
        except BaseException as error:
            outcome = Outcome(None, {NO_ROW: Failure.of(error, fatal=True)})
        return pickle.dumps(outcome, pickle.HIGHEST_PROTOCOL)

    def load(
        self,
        ticket: Ticket,
        rows: range,
        pixels: Array | None,
        enter_row: Callable[[int], None],
        key: tuple[int, int],
        caught: type[BaseException] = Exception,
    ) -> Outcome:
        outcome = Outcome()
        if self._array is not None and pixels is not None:
            self._gather(self._array, ticket, pixels, outcome)
        elif self._hands_through:
            self._hand_through(ticket, outcome)
        else:
            self._load_rows(ticket, rows, pixels, enter_row, key, caught, outcome)
        if self.collate_fn and not outcome.failures:
            enter_row(NO_ROW)
            self.user_code.seed(ticket.batch_seed)
            try:
                outcome.values = self.collate_fn(outcome.values)
            except caught as error:
                outcome.failures[NO_ROW] = Failure.of(error, fatal=True)
        outcome.ended = time.perf_counter()
        return outcome

    def _load_rows(
        self,
        ticket: Ticket,
        rows: range,
        pixels: Array | None,
        enter_row: Callable[[int], None],
        key: tuple[int, int],
        caught: type[BaseException],
        outcome: Outcome,
    ) -> None:
        self.user_code.set_epoch(ticket.epoch)
        futures, items = self.reader.claim(key), self._read_many(ticket, rows)
        mark = time.perf_counter()
        outcome.reading += mark - outcome.began
        for place, row in enumerate(rows):
            enter_row(row)
            index, seed, value = ticket.indices[row], ticket.seeds[row], None
            try:
                if self.user_code.present:
                    self.user_code.seed(seed)
                item = futures[place].result() if futures else items[place] if place in items else self._read(index)
                outcome.reading += time.perf_counter() - mark
                value = self._transform(
                    item, index, seed, ticket.epoch, None if pixels is None else pixels[place], outcome
                )
            except caught as error:
                outcome.failures[row] = Failure.of(error)
            outcome.values.append(value)
            while doubts:
                outcome.doubts.setdefault(doubts.pop(), index)
            previous, mark = mark, time.perf_counter()
            outcome.slowest = max(outcome.slowest, (mark - previous, index))

    def _read(self, index: int) -> Any:
        items = self.samples.read_many([index]) if self._reads_many else None
        return items[0] if items else self.reader.read(index)

    def _read_many(self, ticket: Ticket, rows: range) -> dict[int, Any]:
        if self._reads_many:
            self.user_code.seed(ticket.batch_seed ^ 1)
            with contextlib.suppress(Exception):  # reading one by one then finds the sample at fault
                return self.samples.read_many(ticket.indices[rows.start : rows.stop])
        return {}

    def _hand_through(self, ticket: Ticket, outcome: Outcome) -> None:
        (part,) = self.samples.parts
        self.user_code.set_epoch(ticket.epoch)
        self.user_code.seed(ticket.batch_seed ^ 1)
        try:
            outcome.values = part.read_many(list(map(part.reader_index, ticket.indices)))
        except Exception as error:
            failure = Failure.of(error)
            outcome.failures = self._probe(ticket, range(len(ticket.indices)), lambda _: None) or {NO_ROW: failure}
        outcome.reading = time.perf_counter() - outcome.began

    def _probe(self, ticket: Ticket, rows: range, enter_row: Callable[[int], None]) -> dict[int, Failure]:
        """Reads each sample alone, so that a crash or an error within a read of many has one suspect."""
        failures = {}
        for row in rows:
            enter_row(row)
            part, place = self.samples.locate(ticket.indices[row])
            try:
                if part.read_many:
                    part.read_many([part.reader_index(place)])
            except Exception as error:
                failures[row] = Failure.of(error)
        enter_row(NO_ROW)
        return failures

    def _transform(self, item: Any, index: int, seed: int, epoch: int, slot: Array | None, outcome: Outcome) -> Any:
        transform = functools.partial(self._transform_image, seed, epoch, slot, outcome)
        part = self.samples.locate(index)[0]
        if not isinstance(part.reader, Source) and (part.opaque or not is_sample(item)):
            return item if self.collate_fn else map_images(item, transform)
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise TypeError(f"a Source must return (image, label), not this {type(item).__name__}")
        image, label = transform(item[0]), UNLABELLED if item[1] is None else item[1]
        return (image, label) if slot is None else label

    def _transform_image(self, seed: int, epoch: int, slot: Array | None, outcome: Outcome, image: Any) -> Any:
        picture = open_picture(image, self.pipeline.decode)
        if slot is None or self.pipeline.crop is None:
            value = self.pipeline.apply(picture, seed, epoch)
        else:
            value = self.pipeline.crop.render(picture, seed, slot)
        outcome.decoding += picture.seconds
        return value

    def _gatherable(self) -> ArraySource | None:
        """The source, if a batch of it can be made with no Python per sample."""
        (part, *others), crop = self.samples.parts, self.pipeline.crop
        if others or type(part.reader) is not ArraySource:
            return None
        size = part.reader.images.shape[1:3]
        fits = crop is None or (
            set(self.pipeline.sizes.values()) == {size}
            and (type(crop) is PadCrop or (type(crop) is EvalCrop and crop.resized(size[0], size[1], size) == size))
        )
        channels_fit = part.reader.images.shape[3] in (1, self.pipeline.decode.channels)
        return part.reader if fits and channels_fit else None

    def _gather(self, source: ArraySource, ticket: Ticket, pixels: Array, outcome: Outcome) -> None:
        indices, rows, targets = np.array(ticket.indices), self.samples.parts[0].rows, self.samples.targets
        images = source.images[indices if rows is None else rows[indices]]
        images = np.broadcast_to(images, pixels.shape)
        if isinstance(self.pipeline.crop, PadCrop):
            self.pipeline.crop.render_batch(images, np.array(ticket.seeds, np.uint64), pixels)
        else:
            pixels[:] = images
        labels = np.full(len(indices), UNLABELLED) if targets is None else np.asarray(targets[indices])
        outcome.values = labels.tolist() if labels.dtype.kind in "iu" else list(labels)
