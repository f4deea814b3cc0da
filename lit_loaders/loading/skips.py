"""The policy for samples that cannot be loaded."""

import math

from lit_loaders._base.errors import SampleError
from lit_loaders._base.text import printable
from lit_loaders.diagnostics.stats import LoaderStats
from lit_loaders.loading.config import LoaderConfig
from lit_loaders.pool.failures import Failure
from lit_loaders.sources.samples import ConcatSource

_ENOUGH_TO_JUDGE = 200
_MAX_SUBSTITUTES = 100


class SkipPolicy:
    """Raises the error of a bad sample, or with on_error="skip" skips it until too many are bad."""

    def __init__(self, samples: ConcatSource, config: LoaderConfig, stats: LoaderStats) -> None:
        self._split = stats.split
        self._stats = stats
        self._samples = samples
        self._skips = config.on_error == "skip"
        self._budget = config.skip_budget
        self._failed_loads = 0
        self._loaded_before = stats.samples
        self._bad_indices: set[int] = set()

    def record(self, index: int, failure: Failure, attempt: int) -> None:
        """Records a bad sample, or raises. `attempt` counts how often its batch has had bad samples."""
        name = self._samples.name(index)
        subject = f"{name} ({self._split} sample {index})"
        if failure.fatal:
            raise failure.to_exception(subject)
        if not self._skips:
            raise failure.to_exception(subject, "To carry on without such samples, pass on_error='skip'.")
        self._failed_loads += 1
        self._bad_indices.add(index)
        self._stats.record_skip(index, name, failure.summary)

        loaded = self._stats.samples - self._loaded_before
        tried = loaded + self._failed_loads
        if len(self._bad_indices) > self._most_bad_samples(loaded, tried) or attempt >= _MAX_SUBSTITUTES:
            message = (
                f"{len(self._bad_indices)} of {min(tried, len(self._samples))} {self._split} samples tried so far "
                f"could not be loaded, which is over skip_budget={self._budget}. The last was {name}: "
                f"{failure.summary}. Run `lit-loaders check` on the data."
            )
            raise SampleError(printable(message))

    def _most_bad_samples(self, loaded: int, tried: int) -> float:
        of_whole_split = self._budget * len(self._samples)
        is_in_first_epoch = self._stats.is_training and loaded < len(self._samples)
        if not is_in_first_epoch or tried < _ENOUGH_TO_JUDGE:
            return of_whole_split
        # Training draws at random, so its first few hundred samples stand for all. The margin is 5 standard deviations.
        expected = self._budget * tried
        return min(of_whole_split, expected + 5 * math.sqrt(expected) + 5)
