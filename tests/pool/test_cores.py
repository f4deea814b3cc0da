from lit_loaders.pool import cores


def fake_machine(root, monkeypatch, files):
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: range(64))
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return cores.usable_cores(root)


def test_a_cgroup_v2_quota_of_an_ancestor_limits_the_cores(tmp_path, monkeypatch):
    files = {"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/cpu.max": "max 100000"}
    assert fake_machine(tmp_path, monkeypatch, files) == 64
    assert fake_machine(tmp_path, monkeypatch, {"sys/fs/cgroup/a/cpu.max": "400000 100000"}) == 4


def test_a_cgroup_v1_quota_is_divided_among_the_ranks(tmp_path, monkeypatch):
    folder = "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_"
    files = {
        "proc/self/cgroup": "3:cpu,cpuacct:/docker/x\n",
        f"{folder}quota_us": "400000",
        f"{folder}period_us": "100000",
    }
    usable = fake_machine(tmp_path, monkeypatch, files)
    monkeypatch.setattr(cores, "usable_cores", lambda: usable)
    assert cores.auto_workers(cores.rank_cores(local_ranks=2)) == 2
