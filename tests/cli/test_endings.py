"""A job ends cleanly: on an error in one rank, and on a signal to all its processes."""

import os
import random
import signal
import time
from pathlib import Path

import psutil
import pytest
import torch

from tests.support import (
    LOOPBACK,
    SOAK,
    is_alive,
    python,
    python_ranks,
    signalled_job,
    start_python,
    start_ranks,
    wait_until,
)

pytestmark = [pytest.mark.slow, pytest.mark.timeout(200)]
SMALL = ["data.batch_size=3", "trainer.enable_progress_bar=false", "trainer.accelerator=cpu"]


@pytest.mark.soak
@pytest.mark.parametrize(("ranks", "bad_file"), [(2, "ant/00.jpg"), (3, "ant/04.jpg")][: 2 if SOAK else 1])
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
def train(pets):
    """Runs the train command in a folder, and gives each rank's exit status.

    The signal `number` goes to the whole job. The whole part of `moment` counts the model's calls, and its fraction is
    a time within that call or just after.
    """
    started = []

    def run(folder, ranks, *overrides, number=None, moment=-1, environment=None):
        settings = ["data.image_size=8", "data.num_workers=4", "data.valid_fraction=0.25", "trainer.max_epochs=4"]
        words = [f"data.root={pets}", f"hydra.run.dir={folder}", f"trainer.devices={ranks}", *SMALL, *settings]
        command = [signalled_job.__file__, moment, *words, *overrides]
        Path("reached").unlink(missing_ok=True)
        jobs = start_ranks(ranks, *command) if ranks > 1 else [start_python(*command, env=environment)]
        started.extend(jobs)
        if number:
            assert wait_until(Path("reached").exists, 60, interval=0.001)
            time.sleep(moment % 1 * 1.5 * signalled_job.CALL_SECONDS)
            os.killpg(jobs[0].pid, number)
        for job in jobs:
            print(*job.communicate(60))
        return [job.returncode for job in jobs]

    yield run
    for job in started:
        job.kill()


def final_state(folder):
    checkpoint = torch.load(f"{folder}/checkpoints/last.ckpt")
    return checkpoint["global_step"], {name: value.tolist() for name, value in checkpoint["state_dict"].items()}


@pytest.mark.soak
@pytest.mark.parametrize(("ranks", "moments"), [(1, 14), (2, 6)] if SOAK else [(1, 2), (2, 1)])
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


@pytest.mark.soak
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


def test_steps_make_no_collective_until_one_rank_gets_a_signal_and_then_all_stop_at_one_step():
    Path("job.py").write_text("""
import os, signal, time, torch
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lit_loaders.classifier.endings import EndsCleanly
from tests.support import *

class Model(Recorder):
    def training_step(self, *arguments):
        if self.global_step == 5 and self.global_rank == 1:
            os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.01)
        return super().training_step(*arguments)

class Counting(EndsCleanly):
    def _signals_on_any_rank(self, trainer):
        collectives.append(trainer.global_step)
        return super()._signals_on_any_rank(trainer)

def without_arguments(self):  # as in later releases of Lightning
    SystemExit.__init__(self, 143)

SIGTERMException.__init__ = without_arguments
collectives = []
fitter = trainer(devices=2, strategy="ddp", callbacks=[Counting(print, can_interrupt_validation=True)])
try:
    fitter.fit(Model(), datamodule=module(train=Draws(4000)))
except SIGTERMException as exception:
    assert exception.code == 143
    steps = [None, None]
    torch.distributed.all_gather_object(steps, fitter.global_step)
    assert collectives == [steps[0]] == [steps[1]]
    print("stopped" * (5 < steps[0] < 400))
""")
    assert "stopped" in python_ranks(2, "job.py")
