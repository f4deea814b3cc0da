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
    """

    in_runs = True
    classes: Indices

    def __init__(self, classes: Indices, sampling: Sampling, batch_size: int) -> None:
        assert sampling.per_class is not None
        self.classes, self._per_class, self._is_balanced = classes, sampling.per_class, sampling.balanced
        self._sizes = np.unique(classes, return_counts=True)[1]
        self._slots = batch_size // self._per_class
        self._batches = max(1, (sampling.samples_per_epoch or len(classes)) // batch_size)
        if self._slots > len(self._sizes):
            raise UsageError(
                f"batch_size={batch_size} with sampling's per_class={self._per_class} needs {self._slots} classes in "
                f"each batch, and the training data has {len(self._sizes)}. Lower the one, or raise the other."
            )

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, PerClassOrdering) and self.describe() == other.describe()
        return is_alike and np.array_equal(self.classes, getattr(other, "classes", ()))

    def __len__(self) -> int:
        return self._batches * self._slots * self._per_class

    def describe(self) -> str:
        kind = "balanced" if self._is_balanced else "shuffled"
        return f"{kind}, {self._batches} batches of {self._slots} classes with {self._per_class} samples each"

    def draw(self, seed: int, epoch: int) -> Indices:
        random = generator(seed, "per class", epoch)
        chosen = self._classes_of_batches(random).reshape(-1)
        members = random.permutation(len(self.classes))
        members = members[np.argsort(self.classes[members], kind="stable")]
        # How many times each class has come up before, which says where in its members to go on.
        by_class = np.argsort(chosen, kind="stable")
        turns = np.empty_like(by_class)
        turns[by_class] = np.arange(len(chosen)) - np.searchsorted(chosen[by_class], chosen[by_class])
        within = (turns[:, None] * self._per_class + np.arange(self._per_class)) % self._sizes[chosen, None]
        order: Indices = members[(np.cumsum(self._sizes) - self._sizes)[chosen, None] + within].reshape(-1)
        return order

    def _classes_of_batches(self, random: np.random.RandomState) -> Indices:
        """A row of different classes for each batch.

        The classes, each repeated, fill one column after another, and each column is shuffled. Only a class that
        runs on into the next column could then meet itself, so there it goes to the rows that lack it.
        """
        classes = random.permutation(len(self._sizes))
        ends = np.floor(np.cumsum(self._appearances()[classes]) + random.random_sample()).astype(np.int64)
        ends[-1] = total = self._batches * self._slots
        columns = classes[np.searchsorted(ends, np.arange(total), side="right")].reshape(self._slots, self._batches)
        table = np.empty_like(columns)
        for slot, column in enumerate(columns):
            rows = random.permutation(self._batches)
            if slot:
                rows = rows[np.argsort(table[slot - 1, rows] == column[0], kind="stable")]
                random.shuffle(rows[np.count_nonzero(column == column[0]) :])
            table[slot, rows] = column
        return table.T

    def _appearances(self) -> np.ndarray:
        """In how many batches each class is, on average. What one has too much for that goes to the others."""
        weights = np.ones(len(self._sizes)) if self._is_balanced else self._sizes.astype(np.float64)
        is_full = np.zeros(len(weights), bool)
        while not is_full.all():
            shares = weights * (self._slots - is_full.sum()) * self._batches / weights[~is_full].sum()
            if not (over := ~is_full & (shares >= self._batches)).any():
                return np.where(is_full, self._batches, shares)
            is_full |= over
        return np.full(len(weights), self._batches)
