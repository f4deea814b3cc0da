"""What the loaders of one DataModule share: the pool, the seed, and their place in the job."""

import contextlib
import dataclasses
import datetime
import itertools
import os
import threading
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import torch
import torch.distributed as dist

from lit_loaders.loading.host import Host, Place, is_distributed
from lit_loaders.options import PoolOptions, Shard
from lit_loaders.pool.cores import auto_workers, rank_cores
from lit_loaders.pool.pool import Pool, Request

_agreements = itertools.count()


def global_seed() -> int | None:
    """The seed given to Lightning's seed_everything."""
    text = os.environ.get("PL_GLOBAL_SEED", "")
    return int(text) if text.lstrip("-").isdigit() else None


@dataclasses.dataclass(frozen=True)
class Terms:
    """The user's say. None leaves a matter to the host, and a worker count to the cores."""

    workers: Mapping[str, int | None]
    persistent: bool
    pool: PoolOptions
    timeout: float | None
    seed: int | None
    default_seed: int | None
    shard: Shard | None
    device: torch.device | None


class Member(Protocol):
    """A loader, as the crew sees it."""

    open: bool

    def upcoming(self) -> tuple[Sequence[Request], Sequence[Request]]: ...

    def is_running(self) -> bool: ...


class Crew:
    def __init__(self, terms: Terms, host: Host) -> None:
        self.terms = terms
        self.host = host
        self.pool = Pool(terms.pool.start_method, terms.timeout)
        # Wanted batches refer back to the pool, so it would never see its own end.
        weakref.finalize(self, self.pool.stop).atexit = False
        self.busy = 0
        self.delivered_at = 0.0
        self._lock = threading.RLock()
        self.members: weakref.WeakSet[Member] = weakref.WeakSet()
        self.seed = terms.seed
        self._own_seed: int | None = None
        self.place = Place(Shard(), 1, torch.device("cpu"))
        self._cores: dict[int, int] = {}
        self._warned = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Crew, (self.terms, self.host), {"seed": self.seed, "_own_seed": self._own_seed}

    @contextlib.contextmanager
    def occupied(self) -> Iterator[None]:
        with self._lock:
            self.busy += 1
            try:
                yield
            finally:
                self.busy -= 1

    def find_place(self) -> Place:
        place, terms = self.host.place(), self.terms
        return dataclasses.replace(place, shard=terms.shard or place.shard, device=terms.device or place.device)

    def cores(self) -> int:
        if self.place.local_ranks not in self._cores:
            self._cores[self.place.local_ranks] = rank_cores(self.place.local_ranks)
        return self._cores[self.place.local_ranks]

    def workers(self, split: str) -> int:
        count = self.terms.workers[split]
        return auto_workers(self.cores()) if count is None else count

    def settle_in(self) -> None:
        """Runs as a pass starts."""
        self.place = self.find_place()
        self.agreed_seed()
        most = max(count or 0 for count in self.terms.workers.values())
        if most > self.cores() and not self._warned:
            self._warned = True
            warnings.warn(
                f"{most} workers were asked for, but this rank has {self.cores()} core(s) "
                f"({self.place.local_ranks} rank(s) share this machine). That helps only if loading waits on "
                "storage; num_workers='auto' fits the cores.",
                stacklevel=1,
            )

    def agreed_seed(self) -> int:
        if self.seed is not None:
            return self.seed
        if self._own_seed is None:
            self._own_seed = (global_seed() if self.terms.default_seed is None else self.terms.default_seed) or 0
        # A peek before the process group exists must not settle the matter.
        if is_distributed() and self.terms.shard is None and self.find_place().shard.world_size > 1:
            self.seed = _seed_of_rank_zero(self._own_seed)
        return self._own_seed if self.seed is None else self.seed

    def wish(self, active: Member | None = None, demand: Request | None = None) -> None:
        """Demand first; then the running pass, the other splits, and the running split's next pass."""
        now, later = active.upcoming() if active else ([], [])
        others = [member.upcoming() for member in self.members if member is not active and member.open]
        between = [request for half in (0, 1) for requests in others for request in requests[half]]
        self.pool.want([*([demand] if demand else []), *now, *between, *later])

    def rest(self) -> None:
        """Stops the pool if no loader has a claim on it, and otherwise drops what is no longer wanted."""
        with self.occupied():
            if any(member.open and (self.terms.persistent or member.is_running()) for member in self.members):
                self.wish()
            else:
                self.pool.stop()


def _seed_of_rank_zero(own: int) -> int:
    """Ranks are often seeded apart, yet must cut one order. A collective could hang, so this uses the store."""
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
