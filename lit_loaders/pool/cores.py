"""How many cores this process may really use."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

_MOST_AUTO_WORKERS = 32


def usable_cores(root: Path = Path("/")) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min([cores, *_quotas(root)])))


def rank_cores(local_ranks: int) -> int:
    """One rank's share of the machine."""
    cores = usable_cores()
    per_task = os.environ.get("SLURM_CPUS_PER_TASK", "")
    bound_by_slurm = per_task.isdigit() and cores <= int(per_task) and "LOCAL_WORLD_SIZE" not in os.environ
    if bound_by_slurm and os.environ.get("SLURM_NTASKS", "1") != "1":
        return cores
    return max(1, cores // local_ranks)


def auto_workers(cores: int) -> int:
    """The worker count for "auto". It leaves a core to the trainer once there are more than four."""
    return cores if cores <= 4 else min(cores - 1, _MOST_AUTO_WORKERS)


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
