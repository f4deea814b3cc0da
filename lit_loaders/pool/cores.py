"""The number of cores that this process may use, given its CPU affinity, its cgroup's quota and the other ranks."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_MAX_AUTO_WORKERS = 32
# With this many cores or fewer, none is left to the main process.
_FEW_CORES = 4
# torchrun and mpirun set these.
_LAUNCHER_VARIABLES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")
_THIS_PROCESS = 0
# The files that together hold a cgroup's quota and then its period.
_CGROUP_V1_FILES = ("cpu.cfs_quota_us", "cpu.cfs_period_us")
_CGROUP_V2_FILES = ("cpu.max",)


class CoreShare(NamedTuple):
    """The number of cores that one rank may use, and a phrase that says how they were counted."""

    cores: int
    reason: str


def usable_cores(root: Path = Path("/")) -> int:
    """The number of cores for a process that shares them with no other rank. /proc and /sys are read under `root`."""
    cores = min(_bound_cores(_THIS_PROCESS), _quota(root))
    return max(1, int(cores))


def core_share(local_ranks: int, root: Path = Path("/")) -> CoreShare:
    """This rank's cores, divided among the ranks that may run on them too. A CPU quota is shared by all ranks."""
    bound_cores = _bound_cores(_THIS_PROCESS)
    sharing_ranks = _ranks_sharing(bound_cores, local_ranks)
    cores_per_rank = bound_cores // sharing_ranks

    quota = _quota(root)
    quota_per_rank = quota / local_ranks
    if quota_per_rank < cores_per_rank:
        return CoreShare(max(1, int(quota_per_rank)), f"a quota of {quota:g} core(s) for {local_ranks} rank(s)")
    return CoreShare(max(1, cores_per_rank), f"{bound_cores} core(s) for {sharing_ranks} rank(s)")


def auto_workers(cores: int) -> int:
    """The worker count for "auto". It leaves a core to the main process once there are more than four."""
    if cores <= _FEW_CORES:
        return cores
    return min(cores - 1, _MAX_AUTO_WORKERS)


def _bound_cores(pid: int) -> int:
    """The number of cores in a process's CPU affinity."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(pid))
    return os.cpu_count() or 1


def _ranks_sharing(bound_cores: int, local_ranks: int) -> int:
    """The number of ranks that run on this rank's cores, itself included."""
    # Ranks that are each bound to a part of the job's cores spread evenly over them.
    ranks = round(local_ranks * bound_cores / _job_cores(bound_cores, local_ranks))
    return min(local_ranks, max(1, ranks))


def _job_cores(bound_cores: int, local_ranks: int) -> int:
    """The number of cores of all the ranks on this machine together."""
    ranks_are_slurm_tasks = _integer_variable("SLURM_NTASKS") > 1 and "LOCAL_WORLD_SIZE" not in os.environ
    if ranks_are_slurm_tasks:
        return _slurm_job_cores(bound_cores, local_ranks)
    # A launcher keeps all the job's cores when it binds its ranks. Any other parent, such as a shell, may have cores
    # that the job was denied.
    if any(name in os.environ for name in _LAUNCHER_VARIABLES):
        with contextlib.suppress(OSError):
            return max(bound_cores, _bound_cores(os.getppid()))
    return bound_cores


def _slurm_job_cores(bound_cores: int, local_ranks: int) -> int:
    cores_on_node = _integer_variable("SLURM_CPUS_ON_NODE")
    if cores_on_node:
        return cores_on_node
    cores_per_task = _integer_variable("SLURM_CPUS_PER_TASK")
    if not cores_per_task:
        return bound_cores
    # Where SLURM counts whole cores, a task gets both threads of each.
    if bound_cores == 2 * cores_per_task and local_ranks > 2:
        cores_per_task *= 2
    return cores_per_task * local_ranks


def _integer_variable(name: str) -> int:
    """The value of an environment variable, or 0 if it is not a whole number."""
    text = os.environ.get(name, "")
    return int(text) if text.isdigit() else 0


@functools.cache
def _quota(root: Path) -> float:
    """The lowest CPU quota that applies to this process, in cores, or infinity.

    It is cached because every pass asks for it as it starts, and reading the files would delay the first batch.
    """
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return math.inf
    lowest = math.inf
    for membership in memberships:
        for files in _quota_files(root / "sys/fs/cgroup", membership):
            lowest = min(lowest, _read_quota(files))
    return lowest


def _quota_files(mount: Path, membership: str) -> Iterator[list[Path]]:
    """For a line of /proc/self/cgroup, yields the quota files of that cgroup and of each of its ancestors."""
    _, controllers, group = membership.split(":", 2)
    names: tuple[str, ...]
    if not controllers:
        hierarchies = {mount}
        names = _CGROUP_V2_FILES
    elif "cpu" in controllers.split(","):
        hierarchies = {mount / controllers, mount / "cpu"}
        names = _CGROUP_V1_FILES
    else:
        return
    group_folder = Path(group.lstrip("/"))
    for hierarchy in hierarchies:
        for folder in (group_folder, *group_folder.parents):
            yield [hierarchy / folder / name for name in names]


def _read_quota(files: list[Path]) -> float:
    """One cgroup's CPU quota in cores, or infinity if it has none."""
    try:
        text = " ".join(file.read_text() for file in files)
        quota, period = map(int, text.split())
    except (OSError, ValueError):  # no such file, or "max"
        return math.inf
    if quota <= 0:
        return math.inf
    return quota / period
