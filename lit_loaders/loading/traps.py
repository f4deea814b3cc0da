"""Ways of using a loader that work, but are probably not what was meant. Each gets one warning."""

import warnings

from lit_loaders.samplers.planner import Planner

_PEEKS_BEFORE_WARNING = 3


class Traps:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._call_site: object = None
        self._peeks = 0
        self._warned: set[str] = set()

    def pass_went_on(self) -> None:
        self._peeks = 0

    def pass_started_at(self, call_site: object) -> None:
        self._call_site, self._peeks = call_site, self._peeks + 1 if call_site == self._call_site else 1
        if self._peeks >= _PEEKS_BEFORE_WARNING:
            self._warn(
                "next(iter(loader)) in a loop starts a new pass each time, so it does not go through the data. "
                "Write `for batch in loader:`, or make `batches = iter(loader)` once and call `next(batches)`."
            )

    def check_evaluation(self, ranks: int) -> None:
        split, size = self._planner.split, self._planner.size
        if size < ranks:
            self._warn(
                f"The {split} split has {size} sample(s) for {ranks} ranks, so every rank gets them all. "
                f"Means are exact; sums and predictions are repeated {ranks} times."
            )
        elif self._planner.batch_size == 1 and size % ranks:
            self._warn(
                f"With batch_size=1, the {size} {split} samples give the {ranks} ranks unequal step counts. That rules "
                "out collectives within a step: on_step logging with sync_dist, all_gather, and FSDP. Use batch_size=2."
            )

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, stacklevel=5)
