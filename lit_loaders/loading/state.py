"""A loader's seed and position, and the checks that a saved state must pass."""

import datetime
import itertools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch.distributed as dist

from lit_loaders._base.errors import UsageError
from lit_loaders._base.notices import Notice

STATE_VERSION = 1
_agreements = itertools.count()


class Seed:
    """The seed that all splits of a DataModule share.

    It is the first that exists of: the seed of a restored checkpoint, the `seed` argument, the seed that rank 0 gave to
    seed_everything, and 0.
    """

    def __init__(self, given: int | None, default: int | None) -> None:
        self._agreed = given
        self._default = default

    def replaced(self, given: int | None) -> "Seed":
        """A new Seed for another `seed` argument."""
        return Seed(given, self._default)

    def restore(self, saved: int) -> None:
        self._agreed = saved

    def get(self, among_ranks: bool) -> int:
        """The seed. With `among_ranks`, the first call fetches rank 0's, unless a seed was given."""
        if self._default is None:
            self._default = global_seed() or 0
        # A call from before the process group exists leaves the seed open.
        if self._agreed is None and among_ranks:
            self._agreed = _seed_of_rank_zero(self._default)
        if self._agreed is None:
            return self._default
        return self._agreed


class Position(NamedTuple):
    """An epoch, and a step within it."""

    epoch: int
    step: int


_BEGINNING = Position(0, 0)


@dataclass
class LoaderState:
    """A loader's seed and position.

    Attributes:
        seed: The seed, which all loaders of an Engine share.
        epoch: The epoch of the latest pass.
        step: The number of that epoch's steps that are done.
        steps: The number of steps in that epoch.
        next_start: The start of the next pass, unless a Trainer chooses another.
        saved: The state that was last restored.
        resuming: True from `restore` until the next pass starts.
        order_hash: A hash of the order that a user's Sampler gave for this epoch.
    """

    seed: Seed
    epoch: int = 0
    step: int = 0
    steps: int = 0
    next_start: Position = _BEGINNING
    saved: Mapping[str, Any] | None = None
    resuming: bool = False
    order_hash: str | None = None

    def set_epoch(self, epoch: int) -> None:
        """Starts the next pass in this epoch: at a restored step if that is in the same epoch, and else at step 0."""
        if epoch != self.epoch or not self.resuming:
            self.record(epoch, step=0, steps=0)
        self.start_next_at(epoch, self.step)

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.seed.restore(saved["seed"])
        self.record(saved["epoch"], saved["step"], saved["steps"])
        self.saved = dict(saved)
        self.resuming = True
        is_epoch_finished = 0 < self.steps <= self.step
        if is_epoch_finished:
            self.start_next_at(self.epoch + 1, 0)
        else:
            self.start_next_at(self.epoch, self.step)

    def start_next_at(self, epoch: int, step: int) -> None:
        self.next_start = Position(epoch, step)

    def record(self, epoch: int, step: int, steps: int) -> None:
        self.epoch = epoch
        self.step = step
        self.steps = steps
        self.resuming = False

    def record_order(self, epoch: int, step: int, order_hash: str) -> None:
        """Records a Sampler's order. Warns on resume if it has changed, as when the Sampler keeps state of its own."""
        self.order_hash = order_hash
        saved = self.saved or {}
        resumes_within_epoch = step > 0 and saved.get("epoch") == epoch
        if resumes_within_epoch and saved.get("drawn") not in (None, order_hash):
            Notice.warning(
                "sampler-order-differs",
                "Your Sampler gives another order than before the checkpoint, so the rest of this epoch repeats and "
                "misses samples. Let its order depend on set_epoch and the global generators alone.",
            ).emit()


def global_seed() -> int | None:
    """The seed given to Lightning's seed_everything."""
    text = os.environ.get("PL_GLOBAL_SEED", "")
    return int(text) if text.lstrip("-").isdigit() else None


def _seed_of_rank_zero(own: int) -> int:
    """Rank 0's seed, since ranks must share one order. A collective could hang, so this uses the key-value store."""
    store = dist.distributed_c10d._get_default_store()
    key = f"lit_loaders/seed/{next(_agreements)}"
    if dist.get_rank() == 0:
        store.set(key, str(own))
        return own
    try:
        store.wait([key], datetime.timedelta(minutes=5))
    except RuntimeError:
        raise RuntimeError(
            "Rank 0 has not started this loader, so its seed is unknown. Pass seed=... to do without it, and "
            "shard={'rank': 0, 'world_size': 1} for a loader that one rank uses alone."
        ) from None
    return int(store.get(key))


def check_version(state: object) -> None:
    """Raises unless `state` is ours, in a format that this release reads."""
    version = state.get("version") if isinstance(state, Mapping) else None
    if not isinstance(version, int):
        raise UsageError("This state was not saved by lit_loaders.")
    if version > STATE_VERSION:
        raise UsageError(
            f"This state has format version {version}, and only up to {STATE_VERSION} is known. Upgrade lit-loaders."
        )


def check_resumable(saved: Mapping[str, Any], now: Mapping[str, Any], strict: bool) -> None:
    """Raises or warns if `now` differs from `saved`. Between epochs, only changed data is an error."""
    if not saved["epoch"] and not saved["step"]:
        return
    changes = []
    data_changed = saved["fingerprint"] != now["fingerprint"]
    if data_changed:
        changes.append(
            f"The data has changed: the checkpoint has {saved['samples']} samples (fingerprint "
            f"{saved['fingerprint'][:12]}), and now there are {now['samples']} ({now['fingerprint'][:12]}). "
            "Restore the files, labels and hold-out settings."
        )
    if saved["global_batch"] != now["global_batch"]:
        changes.append(
            f"The global batch has changed from {saved['global_batch']} to {now['global_batch']}. "
            f"Keep batch_size x ranks at {saved['global_batch']}."
        )
    if saved["order"] != now["order"] and not data_changed:
        changes.append(f"The sampling has changed from [{saved['order']}] to [{now['order']}]. Restore it.")
    if not changes:
        return
    if strict and (data_changed or 0 < saved["step"] < saved["steps"]):
        raise UsageError(
            f"Cannot resume exactly at epoch {saved['epoch']}, step {saved['step']}. {' '.join(changes)} "
            "Or pass strict_resume=False to carry on; the rest of this epoch may then repeat or miss samples."
        )
    Notice.warning("inexact-resume", f"This run will differ from an unbroken one. {' '.join(changes)}").emit()
