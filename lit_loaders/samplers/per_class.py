"""The order in which every batch holds a few samples of each of a few classes."""

import numpy as np

from lit_loaders._base.errors import UsageError
from lit_loaders._base.seeding import generator
from lit_loaders.samplers.orders import Ordering, Sampling
from lit_loaders.samplers.plan import Indices


class PerClassOrdering(Ordering):
    """A series of batches, each of different classes with `per_class` samples apiece.

    It does not depend on the number of ranks, since these take whole batches in turn. Within an epoch, a class's
    samples are all used before any is used again.

    A batch has one slot for each of its classes. The methods number the classes that occur from 0, without gaps.
    """

    in_runs = True
    classes: Indices

    def __init__(self, classes: Indices, sampling: Sampling, batch_size: int) -> None:
        assert sampling.per_class is not None
        self.classes = classes
        self._per_class = sampling.per_class
        self._is_balanced = sampling.balanced
        _, self._class_sizes = np.unique(classes, return_counts=True)
        self._num_classes = len(self._class_sizes)
        self._num_slots = batch_size // self._per_class
        samples_per_epoch = sampling.samples_per_epoch or len(classes)
        self._num_batches = max(1, samples_per_epoch // batch_size)
        if self._num_slots > self._num_classes:
            raise UsageError(
                f"batch_size={batch_size} with sampling's per_class={self._per_class} needs {self._num_slots} classes "
                f"in each batch, and the training data has {self._num_classes}. Lower batch_size, or raise per_class."
            )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, PerClassOrdering):
            return False
        return self.describe() == other.describe() and np.array_equal(self.classes, other.classes)

    def __len__(self) -> int:
        return self._num_batches * self._num_slots * self._per_class

    def describe(self) -> str:
        method = "balanced" if self._is_balanced else "shuffled"
        return f"{method}, {self._num_batches} batches of {self._num_slots} classes with {self._per_class} samples each"

    def draw(self, seed: int, epoch: int) -> Indices:
        random = generator(seed, "per class", epoch)
        slot_classes = self._draw_batch_classes(random).reshape(-1)

        # All samples, sorted by class, and shuffled within each class.
        samples = random.permutation(len(self.classes))
        samples = samples[np.argsort(self.classes[samples], kind="stable")]
        class_starts = np.cumsum(self._class_sizes) - self._class_sizes

        # Each slot goes on through its class's samples where that class's last slot stopped, and wraps round.
        first_offsets = _count_earlier_occurrences(slot_classes) * self._per_class
        offsets = first_offsets[:, None] + np.arange(self._per_class)
        offsets %= self._class_sizes[slot_classes, None]
        order: Indices = samples[class_starts[slot_classes, None] + offsets].reshape(-1)
        return order

    def _draw_batch_classes(self, random: np.random.RandomState) -> Indices:
        """A table of classes, with a row for each batch and a column for each slot. No row has a class twice.

        The classes, each repeated, fill one column after another, and each column is shuffled. Only a class that
        runs on into the next column could then meet itself, so there it goes to the batches that lack it.
        """
        columns = self._draw_repeated_classes(random).reshape(self._num_slots, self._num_batches)
        shuffled_columns = np.empty_like(columns)
        for slot, column in enumerate(columns):
            batches = random.permutation(self._num_batches)
            if slot > 0:
                continued_class = column[0]
                has_that_class = shuffled_columns[slot - 1, batches] == continued_class
                batches = batches[np.argsort(has_that_class, kind="stable")]
                # The continued class takes the first of these batches. The sort must not bias the other classes.
                continued_count = np.count_nonzero(column == continued_class)
                random.shuffle(batches[continued_count:])
            shuffled_columns[slot, batches] = column
        return shuffled_columns.T

    def _draw_repeated_classes(self, random: np.random.RandomState) -> Indices:
        """The classes in a random order, each repeated once for every slot that it gets in this epoch."""
        total_slots = self._num_batches * self._num_slots
        class_order = random.permutation(self._num_classes)
        # One random offset rounds each class's expected count up or down, and keeps their sum.
        exact_stops = np.cumsum(self._expected_batches()[class_order])
        stops = np.floor(exact_stops + random.random_sample()).astype(np.int64)
        stops[-1] = total_slots
        repeated: Indices = class_order[np.searchsorted(stops, np.arange(total_slots), side="right")]
        return repeated

    def _expected_batches(self) -> np.ndarray:
        """The mean number of batches that each class is in.

        A class can be in each batch only once. If its weight asks for more, the other classes share the excess.
        """
        weights = self._class_sizes.astype(np.float64)
        if self._is_balanced:
            weights = np.ones(self._num_classes)

        in_every_batch = np.zeros(self._num_classes, bool)
        while not in_every_batch.all():
            free_slots = self._num_slots - in_every_batch.sum()
            shares = weights * free_slots * self._num_batches / weights[~in_every_batch].sum()
            overflows = ~in_every_batch & (shares >= self._num_batches)
            if not overflows.any():
                return np.where(in_every_batch, self._num_batches, shares)
            in_every_batch |= overflows
        return np.full(self._num_classes, self._num_batches)


def _count_earlier_occurrences(values: Indices) -> Indices:
    """For each element, the number of equal elements before it. [7, 3, 7, 7] gives [0, 0, 1, 2]."""
    order = np.argsort(values, kind="stable")
    sorted_values = values[order]
    run_starts = np.searchsorted(sorted_values, sorted_values)
    counts = np.empty_like(order)
    counts[order] = np.arange(len(values)) - run_starts
    return counts
