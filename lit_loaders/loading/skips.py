"""What happens to a sample that cannot be loaded."""

import math

from lit_loaders._base.errors import SampleError
from lit_loaders._base.text import printable
from lit_loaders.diagnostics.stats import LoaderStats
from lit_loaders.loading.config import LoaderConfig
from lit_loaders.pool.failures import Failure
from lit_loaders.sources.samples import ConcatSource

_ENOUGH_TO_JUDGE = 200
_MOST_SUBSTITUTES = 100


class SkipPolicy:
    """The rule for bad samples: each is raised, or with on_error="skip" is skipped until too many are bad."""

    def __init__(self, samples: ConcatSource, config: LoaderConfig, stats: LoaderStats) -> None:
        self._split = stats.split
        self._stats = stats
        self._samples = samples
        self._budget = config.skip_budget if config.on_error == "skip" else None
        self._failed = 0
        self._loaded_before = stats.samples
        self._bad: set[int] = set()

    def record(self, index: int, failure: Failure, attempt: int) -> None:
        name = self._samples.name(index)
        if self._budget is None or failure.fatal:
            advice = "" if failure.fatal else "To carry on without such samples, pass on_error='skip'."
            raise failure.error(f"{name} ({self._split} sample {index})", advice)
        self._failed += 1
        self._bad.add(index)
        self._stats.record_skip(index, name, failure.summary)
        # Training draws at random, so its first few hundred samples speak for all.
        loaded = self._stats.samples - self._loaded_before
        tried = loaded + self._failed
        judged = self._split == "train" and tried >= _ENOUGH_TO_JUDGE and loaded < len(self._samples)
        allowed = self._budget * len(self._samples)
        if judged:
            allowed = min(allowed, self._budget * tried + 5 * math.sqrt(self._budget * tried) + 5)
        if len(self._bad) > allowed or attempt >= _MOST_SUBSTITUTES:
            raise SampleError(
                printable(
                    f"{len(self._bad)} of {min(tried, len(self._samples))} {self._split} samples tried so far could "
                    f"not be loaded, which is over skip_budget={self._budget}. The last was {name}: {failure.summary}. "
                    "Run `lit-loaders check` on the data."
                )
            )
