"""A loader's seed and position, and the checks that a saved state must pass."""

import datetime
import itertools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist

from lit_loaders._base.errors import UsageError
from lit_loaders._base.notices import Notice

STATE_VERSION = 1
_agreements = itertools.count()


class Seed:
    """The seed that all splits of a DataModule share.

    It is the one restored from a checkpoint, else the one given, else rank 0's seed_everything, else 0.
    """

    def __init__(self, given: int | None, default: int | None) -> None:
        self._agreed = given
        self._default = default

    def replaced(self, given: int | None) -> "Seed":
        return Seed(given, self._default)

    def restore(self, saved: int) -> None:
        self._agreed = saved

    def get(self, among_ranks: bool) -> int:
        if self._default is None:
            self._default = global_seed() or 0
        # Asking before the process group exists must not settle the matter.
        if self._agreed is None and among_ranks:
            self._agreed = _seed_of_rank_zero(self._default)
        return self._default if self._agreed is None else self._agreed


@dataclass
class LoaderState:
    """A loader's seed and position.

    A checkpoint saves `epoch`, `step` and `steps`: the latest pass, and how far it has come. `next_start` is the epoch
    and step at which the next pass starts, unless a Trainer says otherwise.
    """

    seed: Seed
    epoch: int = 0
    step: int = 0
    steps: int = 0
    next_start: tuple[int, int] = (0, 0)
    # The state that was loaded last, and whether no pass has started since.
    saved: Mapping[str, Any] | None = None
    resuming: bool = False
    # A hash of the order that a user's Sampler gave for this epoch.
    order_hash: str | None = None

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch or not self.resuming:
            self.epoch, self.step, self.steps, self.resuming = epoch, 0, 0, False
        self.next_start = epoch, self.step

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.seed.restore(saved["seed"])
        self.epoch, self.step, self.steps = saved["epoch"], saved["step"], saved["steps"]
        self.saved, self.resuming = dict(saved), True
        self.next_start = (self.epoch + 1, 0) if 0 < self.steps <= self.step else (self.epoch, self.step)

    def start_next_at(self, epoch: int, step: int) -> None:
        self.next_start = epoch, step

    def record(self, epoch: int, step: int, steps: int) -> None:
        self.epoch, self.step, self.steps, self.resuming = epoch, step, steps, False

    def record_order(self, epoch: int, step: int, order_hash: str) -> None:
        """Warns on resume if a user's Sampler keeps state of its own, which no checkpoint holds."""
        self.order_hash, saved = order_hash, self.saved or {}
        if step and saved.get("epoch") == epoch and saved.get("drawn") not in (None, order_hash):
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
    """Ranks are often seeded differently, yet must share one order. A collective could hang, so this uses the store."""
    store, key = dist.distributed_c10d._get_default_store(), f"lit_loaders/seed/{next(_agreements)}"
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
