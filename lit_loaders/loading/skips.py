"""What happens to a sample that cannot be loaded."""

import math
from typing import NamedTuple

from lit_loaders.errors import SampleError, log, printable
from lit_loaders.pool.failures import Failure
from lit_loaders.sources.samples import Samples

_LOGGED = 20
_ENOUGH_TO_JUDGE = 200
MOST_SUBSTITUTES = 100


class Skip(NamedTuple):
    split: str
    sample: int
    name: str
    reason: str


class Skips:
    """With no `budget` every failure is raised. Otherwise that share of the split may be skipped."""

    def __init__(self, split: str, samples: Samples, budget: float | None) -> None:
        self._split = split
        self._samples = samples
        self._budget = budget
        self._failed = 0
        self.loaded = 0
        self.listed: dict[int, Skip] = {}

    def record(self, index: int, failure: Failure, attempt: int) -> None:
        name = self._samples.name(index)
        if self._budget is None or failure.fatal:
            advice = "" if failure.fatal else "To carry on without such samples, pass on_error='skip'."
            raise failure.error(f"{name} ({self._split} sample {index})", advice)
        self._failed += 1
        if index not in self.listed:
            self.listed[index] = Skip(self._split, index, name, failure.summary)
            fate = "replaced by another sample" if self._split == "train" else "left out of the results"
            if len(self.listed) <= _LOGGED:
                log.warning(printable(f"Skipped {name}: {failure.summary}. In {self._split} it is {fate}."))
            elif len(self.listed).bit_count() == 1 or len(self.listed) == _LOGGED + 1:
                log.warning("Skipped %d %s samples so far; data.skipped lists them.", len(self.listed), self._split)
        # Training draws at random, so its first few hundred samples speak for all.
        tried = self.loaded + self._failed
        judged = self._split == "train" and tried >= _ENOUGH_TO_JUDGE and self.loaded < len(self._samples)
        allowed = self._budget * len(self._samples)
        if judged:
            allowed = min(allowed, self._budget * tried + 5 * math.sqrt(self._budget * tried) + 5)
        too_many = len(self.listed) > allowed
        if too_many or attempt >= MOST_SUBSTITUTES:
            raise SampleError(
                printable(
                    f"{len(self.listed)} of {min(tried, len(self._samples))} {self._split} samples tried so far could "
                    f"not be loaded, which is over skip_budget={self._budget}. The last was {name}: {failure.summary}. "
                    "Run `lit-loaders check` on the data."
                )
            )
