import os

import pytest

from lit_loaders.pool import cores
from tests.support import Draws, module

pytestmark = pytest.mark.linux

SLURM = {"SLURM_NTASKS": 8, "SLURM_CPUS_PER_TASK": 8}
TORCHRUN = {"LOCAL_WORLD_SIZE": 8}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Makes a machine on which this process has `own` cores and its parent `parents`, and gives the rank's share."""

    def share(ranks, own=64, parents=64, environment=None, files=None):
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(parents if pid else own))
        for name in [name for name in os.environ if name.startswith(("SLURM", "LOCAL_WORLD", "OMPI"))]:
            monkeypatch.delenv(name)
        for name, value in (environment or {}).items():
            monkeypatch.setenv(name, str(value))
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        cores._quota.cache_clear()
        return cores.core_share(ranks, tmp_path)

    return share


@pytest.mark.parametrize(
    ("ranks", "own", "parents", "environment", "expected"),
    [
        pytest.param(8, 64, 64, {}, 8, id="Lightning's own launcher"),
        pytest.param(4, 16, 64, {}, 4, id="taskset on the whole job"),
        pytest.param(8, 64, 64, TORCHRUN, 8, id="torchrun"),
        pytest.param(8, 8, 64, TORCHRUN, 8, id="torchrun, exclusive binding"),
        pytest.param(8, 32, 64, TORCHRUN, 8, id="torchrun, a NUMA node for four ranks"),
        pytest.param(8, 16, 16, TORCHRUN, 2, id="torchrun in a container's cpuset"),
        pytest.param(8, 8, 64, SLURM, 8, id="SLURM"),
        pytest.param(8, 8, 64, SLURM | {"SLURM_CPUS_PER_TASK": 7}, 8, id="SLURM rounds 7 up"),
        pytest.param(8, 16, 128, SLURM, 16, id="SLURM, cores of two threads"),
        pytest.param(2, 16, 128, SLURM | {"SLURM_CPUS_ON_NODE": 32}, 16, id="the same on two ranks"),
        pytest.param(8, 64, 64, SLURM, 8, id="SLURM without binding"),
        pytest.param(8, 32, 64, SLURM | {"SLURM_CPUS_ON_NODE": 64}, 8, id="SLURM binds to sockets"),
        pytest.param(8, 64, 64, TORCHRUN | {"SLURM_NTASKS": 2, "SLURM_CPUS_PER_TASK": 64}, 8, id="torchrun in SLURM"),
    ],
)
def test_cores_are_divided_among_the_ranks_that_share_them(machine, ranks, own, parents, environment, expected):
    assert machine(ranks, own, parents, environment).cores == expected


def test_a_cgroup_v2_quota_of_an_ancestor_limits_the_cores(machine, tmp_path):
    assert machine(1, files={"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/cpu.max": "max 100000"}).cores == 64
    assert machine(1, files={"sys/fs/cgroup/a/cpu.max": "400000 100000"}).cores == 4
    assert cores.usable_cores(tmp_path) == 4


def test_a_cgroup_v1_quota_is_divided_among_all_ranks_even_if_each_is_bound(machine):
    folder = "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_"
    files = {
        "proc/self/cgroup": "3:cpu,cpuacct:/docker/x\n",
        f"{folder}quota_us": "400000",
        f"{folder}period_us": "100000",
    }
    assert machine(2, 32, 64, TORCHRUN, files) == (2, "a quota of 4 core(s) for 2 rank(s)")


def test_the_report_says_how_the_count_was_reached(machine, monkeypatch):
    machine(8, 4, 16, TORCHRUN)
    monkeypatch.setattr(cores, "_quota", lambda _: 64)
    data = module(train=Draws(8), valid=Draws(8), num_workers={"valid": 0})
    list(data.train_dataloader()), list(data.val_dataloader())
    expected = "Workers: train 2 (auto), valid 0. Auto is 2, given 4 core(s) for 2 rank(s)."
    assert expected in str(data.report())
