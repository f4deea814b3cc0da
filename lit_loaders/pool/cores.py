"""How many cores this process may really use."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_MOST_AUTO_WORKERS = 32


class CoreShare(NamedTuple):
    """The cores that one rank may use, and a phrase that says how they were counted."""

    cores: int
    reason: str


def usable_cores(root: Path = Path("/")) -> int:
    return max(1, int(min(_bound_cores(0), _quota(root))))


def core_share(local_ranks: int, root: Path = Path("/")) -> CoreShare:
    """This rank's cores, divided among the ranks that may run on them too. A CPU quota is shared by all ranks."""
    own, quota = _bound_cores(0), _quota(root)
    # Ranks that are each bound to a part of the job's cores spread evenly over them.
    sharing = min(local_ranks, max(1, round(local_ranks * own / _job_cores(own, local_ranks))))
    if quota / local_ranks < own // sharing:
        return CoreShare(max(1, int(quota / local_ranks)), f"a quota of {quota:g} core(s) for {local_ranks} rank(s)")
    return CoreShare(max(1, own // sharing), f"{own} core(s) for {sharing} rank(s)")


def auto_workers(cores: int) -> int:
    """The worker count for "auto". It leaves a core to the trainer once there are more than four."""
    return cores if cores <= 4 else min(cores - 1, _MOST_AUTO_WORKERS)


def _bound_cores(pid: int) -> int:
    return len(os.sched_getaffinity(pid)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _job_cores(own: int, local_ranks: int) -> int:
    """The cores of all the ranks on this machine together."""
    if _number("SLURM_NTASKS") > 1 and "LOCAL_WORLD_SIZE" not in os.environ:
        per_task = _number("SLURM_CPUS_PER_TASK")
        # Where SLURM counts whole cores, a task gets both threads of each.
        threads = 2 if own == 2 * per_task and local_ranks > 2 else 1
        return _number("SLURM_CPUS_ON_NODE") or per_task * threads * local_ranks or own
    # A launcher keeps all the job's cores when it binds its ranks. A shell has cores that the job was denied.
    if any(name in os.environ for name in ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")):
        with contextlib.suppress(OSError):
            return max(own, _bound_cores(os.getppid()))
    return own


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdigit() else 0


@functools.cache
def _quota(root: Path) -> float:
    """Every pass asks for this as it starts, and reading the files would delay its first batch."""
    return min(_quotas(root), default=math.inf)


def _quotas(root: Path) -> Iterator[float]:
    """The CPU quotas, in cores, of this process's cgroups (v1 and v2) and their ancestors."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    mount = root / "sys/fs/cgroup"
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        relative = Path(group.lstrip("/"))
        for base in {mount / controllers, mount / "cpu"} if controllers else {mount}:
            for folder in (relative, *relative.parents):
                files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
                with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                    quota, period = map(int, " ".join((base / folder / name).read_text() for name in files).split())
                    if quota > 0:
                        yield quota / period
