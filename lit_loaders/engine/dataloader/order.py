"""The order of one pass, as a DataLoader's sampler gives it."""

from collections.abc import Iterable, Iterator, Sized
from typing import Any

import xxhash
from torch.utils import data

from lit_loaders._base.generators import GENERATOR_TYPES, GLOBAL_GENERATORS
from lit_loaders._base.seeding import derive_seed
from lit_loaders.loading.worker.dataset_job import Step
from lit_loaders.pool import transport
from lit_loaders.samplers.distributed import DistributedEpochSampler
from lit_loaders.samplers.user_sampler import independent_copy

# Running a copy of one of these has no side effect. A user's class may have any.
_PREDICTABLE_TYPES = (
    data.BatchSampler,
    data.DistributedSampler,
    data.RandomSampler,
    data.SequentialSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
    DistributedEpochSampler,
    list,
    range,
)


class Samplers:
    """The sampler that a DataLoader takes its keys from, and the samplers that it wraps.

    Args:
        outermost: The batch sampler, or the sampler of a DataLoader that makes no batches.
        makes_batches: Whether it is a batch sampler.
    """

    def __init__(self, outermost: Iterable[Any], makes_batches: bool) -> None:
        self.outermost = outermost
        self.makes_batches = makes_batches

    @classmethod
    def of(cls, loader: data.DataLoader[Any]) -> "Samplers":
        if loader.batch_sampler is None:
            return cls(loader.sampler, makes_batches=False)
        return cls(loader.batch_sampler, makes_batches=True)

    @property
    def distributed_sampler(self) -> "data.DistributedSampler[Any] | None":
        return next((sampler for sampler in self._all() if isinstance(sampler, data.DistributedSampler)), None)

    @property
    def rank(self) -> int | None:
        """The rank of a sampler that shards the data. Under model parallelism, that is not the process's rank."""
        sampler = self.distributed_sampler
        return None if sampler is None else sampler.rank

    @property
    def epoch(self) -> int | None:
        """The epoch that `set_epoch` was last given, if a sampler shows it."""
        epochs = (getattr(sampler, "epoch", None) for sampler in self._with_set_epoch())
        return next((epoch for epoch in epochs if isinstance(epoch, int)), None)

    def set_epoch(self, epoch: int) -> None:
        for sampler in self._with_set_epoch():
            sampler.set_epoch(epoch)

    def generators(self) -> dict[str, Any]:
        """The global generators and the samplers' own, by names that are the same in every run."""
        generators = dict(GLOBAL_GENERATORS)
        for depth, sampler in enumerate(self._all()):
            for name, value in getattr(sampler, "__dict__", {}).items():
                if isinstance(value, GENERATOR_TYPES):
                    generators[f"sampler {depth}: {name}"] = value
        return generators

    def copy_for_next_epoch(self) -> "Samplers | None":
        """A copy that will probably give the next pass's order, or None if running a copy may not be safe."""
        if not all(type(sampler) in _PREDICTABLE_TYPES for sampler in self._all()):
            return None
        samplers = Samplers(independent_copy(self.outermost), self.makes_batches)
        if self.epoch is not None:
            samplers.set_epoch(self.epoch + 1)
        return samplers

    def _all(self) -> list[Any]:
        samplers = [self.outermost]
        for sampler in samplers:
            for name in ("batch_sampler", "sampler"):
                wrapped = getattr(sampler, name, None)
                if wrapped is not None and not any(wrapped is known for known in samplers):
                    samplers.append(wrapped)
        return samplers

    def _with_set_epoch(self) -> list[Any]:
        return [sampler for sampler in self._all() if callable(getattr(sampler, "set_epoch", None))]


class Order:
    """The steps of one pass. They are read from the sampler only as far as needed, since it may never end.

    Args:
        samplers: The samplers.
        seed: The seed from which the steps' seeds follow.
        stop: The step at which a Trainer ends the pass, if there is one.

    Attributes:
        step: The number of steps that are done.
        reads: The number of times that the sampler was asked for a batch, including the time that it had none.
    """

    def __init__(self, samplers: Samplers, seed: int, stop: int | None) -> None:
        self.step = 0
        self.reads = 0
        self._keys: Iterator[Any] = iter(samplers.outermost)
        self._makes_batches = samplers.makes_batches
        self._seed = seed
        self._stop = stop
        self._steps_read: dict[int, Step] = {}
        self._has_ended = False
        self._error: Exception | None = None
        self._hash = xxhash.xxh3_64()

    def __getitem__(self, step: int) -> Step:
        """One of the `pending` steps."""
        return self._steps_read[step]

    @property
    def pending(self) -> range:
        """The steps that have been read, and are not done."""
        stop = self.step + len(self._steps_read)
        if self._stop is not None:
            stop = min(stop, self._stop)
        return range(self.step, stop)

    @property
    def is_fully_read(self) -> bool:
        return self._has_ended or (self._stop is not None and self.reads >= self._stop)

    @property
    def digest(self) -> str:
        """A hash of the keys of the steps that are done."""
        return self._hash.hexdigest()

    def read_until(self, reads: int) -> None:
        while self.reads < reads and not self._has_ended:
            self.reads += 1
            try:
                self._steps_read[self.reads - 1] = self._make_step(next(self._keys), self.reads - 1)
            except StopIteration:
                self._has_ended = True
            except Exception as error:  # it is raised after the batches that came before it
                self._has_ended = True
                self._error = error

    def current(self) -> Step | None:
        """The next step to do, or None at the end of the pass."""
        self.read_until(self.step + 1)
        if self.pending:
            return self[self.step]
        error = self._error
        self._error = None
        if error is not None:
            raise error
        return None

    def advance(self) -> None:
        self._hash.update(self._steps_read.pop(self.step).pickled_keys)
        self.step += 1

    def skip_to(self, step: int) -> None:
        while self.step < step and self.current() is not None:
            self.advance()

    def _make_step(self, keys: Any, number: int) -> Step:
        rows = 1
        if self._makes_batches:
            if not isinstance(keys, Sized):
                keys = list(keys)
            rows = max(1, len(keys))
        return Step(transport.dumps(keys), rows, derive_seed(self._seed, number))
