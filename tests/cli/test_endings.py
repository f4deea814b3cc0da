"""A job ends cleanly: on an error in one rank, and on a signal to all its processes."""

import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

from tests.support import LOOPBACK, PROJECT, import_path, is_alive, python, start_python, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(200)]
SMALL = ["data.batch_size=3", "trainer.enable_progress_bar=false", "trainer.accelerator=cpu"]
SOAK = bool(os.environ.get("LIT_LOADERS_SOAK"))


@pytest.mark.parametrize(("ranks", "bad_file"), [(2, "ant/00.jpg"), (3, "ant/04.jpg")])
def test_a_bad_file_on_one_rank_ends_all_of_them_with_its_name(pets, ranks, bad_file):
    os.truncate(pets / bad_file, 700)
    settings = ["data.sampling=sequential", "data.valid_fraction=0", "data.image_size=32", "data.num_workers=1"]
    words = [f"data.root={pets}", "model.name=shufflenet_v2_x0_5", f"trainer.devices={ranks}", *SMALL, *settings]
    job = start_python("-m", "lit_loaders", "train", *words, env=LOOPBACK)
    try:
        for line in job.stderr:
            if bad_file in line:
                break
        assert line.startswith(f"lit-loaders: rank {ranks - 2}: Could not load")
        assert job.wait(15) != 0
        assert wait_until(lambda: not in_group(job.pid), 15)
    finally:
        for process in in_group(job.pid):
            process.kill()


def in_group(group):
    def is_member(process):
        try:
            return os.getpgid(process.pid) == group and is_alive(process)
        except ProcessLookupError:
            return False

    return list(filter(is_member, psutil.process_iter()))


def test_a_bad_file_ends_a_users_own_trainer_that_saves_on_exceptions(pets, tmp_path):
    os.truncate(pets / "ant/09.jpg", 700)
    (tmp_path / "job.py").write_text(f"""
from tests.support import *
fitter = saving("saved", {{"devices": 2, "strategy": "ddp"}}, save_on_exception=True)
fitter.fit(Recorder(), datamodule=module({str(pets)!r}, sampling="sequential"))
""")
    result = python(tmp_path / "job.py", env=LOOPBACK, check=False, timeout=100)
    assert result.returncode != 0
    assert "ant/09.jpg" in result.stderr


@pytest.fixture
def train(pets, tmp_path):
    """Runs the train command in a folder, and gives each rank's exit status."""
    with (tmp_path / "log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, PROJECT / "tests/support/signalled_job.py"],
            env=os.environ | LOOPBACK | import_path(PROJECT),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        )

    def run(folder, ranks, *overrides, number=None, moment=0, environment=None):
        settings = ["data.image_size=8", "data.num_workers=4", "data.valid_fraction=0.25", "trainer.max_epochs=4"]
        words = [f"data.root={pets}", f"hydra.run.dir={folder}", *SMALL, *settings, *overrides]
        print(json.dumps([words, ranks, number, moment, environment or {}]), file=server.stdin, flush=True)
        return json.loads(server.stdout.readline())

    yield run
    for process in (*psutil.Process(server.pid).children(recursive=True), server):
        process.kill()
    server.communicate()
    print((tmp_path / "log").read_text()[-5000:])


def final_state(folder):
    checkpoint = torch.load(f"{folder}/checkpoints/last.ckpt")
    return checkpoint["global_step"], {name: value.tolist() for name, value in checkpoint["state_dict"].items()}


@pytest.mark.parametrize(("ranks", "moments"), [(1, 14), (2, 6)] if SOAK else [(1, 4), (2, 3)])
def test_after_sigterm_to_the_job_at_any_moment_the_resumed_run_equals_an_unbroken_one(train, ranks, moments):
    assert train("whole", ranks) == [0] * ranks
    rng, stopped_at = random.Random(ranks), set()
    for run in range(moments):
        moment = (run + rng.random()) / moments * 28 / ranks  # the first two or three of four epochs
        assert train(f"cut{run}", ranks, number=signal.SIGTERM, moment=moment) == [128 + signal.SIGTERM] * ranks
        stopped_at.add(final_state(f"cut{run}")[0])
        assert train(f"rest{run}", ranks, f"ckpt_path=cut{run}/checkpoints/last.ckpt") == [0] * ranks
        assert final_state(f"rest{run}") == final_state("whole"), moment
    assert len(stopped_at) > moments // 2


def test_after_slurms_requeue_signal_the_resumed_run_equals_an_unbroken_one(train, tmp_path):
    (tmp_path / "scontrol").write_text("#!/bin/sh\nkill -TERM $PPID\n")  # SLURM ends a job that it requeues
    (tmp_path / "scontrol").chmod(0o755)
    slurm = {"SLURM_NTASKS": "1", "SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "job", "SLURM_NODEID": "0"}
    slurm |= {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    train("whole", 1)
    for moment in (6, 10, 19) if SOAK else (10,):
        train(f"job{moment}", 1, number=signal.SIGUSR1, moment=moment + 0.4, environment=slurm)
        assert 0 < torch.load(f"job{moment}/hpc_ckpt_1.ckpt")["global_step"] < final_state("whole")[0]
        Path(f"job{moment}/checkpoints/last.ckpt").unlink()
        assert train(f"job{moment}", 1, environment=slurm) == [0]
        assert final_state(f"job{moment}") == final_state("whole")
