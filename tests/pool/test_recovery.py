import ctypes
import errno
import multiprocessing
import os
import signal
import sys
import time

import psutil
import pytest
import torch

from lit_loaders import SampleError, fast_collate
from tests.support import (
    SOAK,
    Draws,
    Hooked,
    evaluated,
    is_alive,
    joined,
    module,
    python,
    same,
    start_python,
    supervisor_of,
    wait_until,
    workers_of,
)

if sys.platform != "linux":
    pytest.skip("needs Linux's signals", allow_module_level=True)

FAULTS = {
    "SIGKILL": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "SIGSEGV": lambda: ctypes.string_at(0),
    "exited with code 3": lambda: os._exit(3),
    "no progress": lambda: [ctypes.PyDLL(None).sleep(1000) for _ in range(9)],  # in native code, holding the GIL
}


def faulty(fault, marker=None):
    def planted_fault(index):
        if index == 5 and not (marker and marker.exists()):
            marker and marker.touch()
            FAULTS[fault]()

    return Hooked(16, planted_fault)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.slow
def test_a_failed_worker_is_replaced_and_the_batches_are_unchanged(fault, tmp_path, caplog):
    data = module(train=faulty(fault, tmp_path / "once"), num_workers=2, timeout=1)
    assert same(joined(data.train_dataloader()), joined(module(train=Draws(16)).train_dataloader()))
    assert all(part in caplog.text for part in (fault, "Hooked[5]", "train split", "rank 0"))
    assert "planted_fault" in caplog.text or fault not in ("SIGSEGV", "no progress")
    assert wait_until(lambda: len(workers_of(data)) == 2)


@pytest.mark.parametrize("fault", ["SIGSEGV", "no progress"])
@pytest.mark.slow
def test_a_sample_that_keeps_failing_is_a_bad_sample(fault):
    with pytest.raises(SampleError, match=r"(?s)Hooked\[5\].*3 times.*planted_fault"):
        evaluated(faulty(fault), num_workers=2, timeout=0.5)
    assert evaluated(faulty(fault), num_workers=2, timeout=0.5, on_error="skip")[1].tolist() == [
        *range(5),
        *range(6, 16),
    ]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.slow
def test_a_dead_or_stuck_supervisor_is_replaced(number, caplog):
    data = module(train=Draws(200), num_workers=2, timeout=1)
    batches = iter(data.train_dataloader())
    first, old = next(batches), [supervisor_of(data), *workers_of(data)]
    old[0].send_signal(number)
    assert same([first, *batches], list(module(train=Draws(200)).train_dataloader()))
    assert "supervisor" in caplog.text
    assert wait_until(lambda: not any(map(is_alive, old)), 5)


@pytest.mark.slow
def test_a_paused_trainer_and_a_slow_batch_are_no_hang(caplog):
    batches = iter(
        module(
            train=Hooked(16, lambda _: time.sleep(0.15)), batch_size=8, num_workers=1, timeout=1, pool={"look_ahead": 0}
        ).train_dataloader()
    )
    next(batches)
    time.sleep(1.5)
    assert len(list(batches)) == 1
    assert not caplog.records


def test_a_failing_worker_init_fn_is_raised_even_when_skipping():
    with pytest.raises(KeyError, match="no such setting"):
        evaluated(Draws(4), num_workers=1, on_error="skip", worker_init_fn=lambda _: {}["no such setting"])


@pytest.fixture
def damaged(pets):
    for name in ("ant/00", "ant/01", "ant/02", "ant/03", "cat/05"):
        os.truncate(pets / f"{name}.jpg", 700)
    return pets


@pytest.mark.parametrize("workers", [0, 2])
def test_a_bad_file_is_named_with_the_workers_traceback(damaged, workers):
    with pytest.raises(SampleError, match=r"(?s)ant/00\.jpg.*cut off.*on_error='skip'.*Traceback"):
        evaluated(damaged, num_workers=workers)


@pytest.mark.parametrize(
    "settings", [{}, {"collate_fn": fast_collate}, {"eval_transform": lambda image: image.resize((4, 4))}]
)
def test_evaluation_leaves_bad_samples_out_and_says_so(damaged, caplog, settings):
    data = module(valid=damaged, on_error="skip", num_workers=2, **settings)
    batches = list(data.val_dataloader())
    assert [skip.sample for skip in data.skipped] == [0, 1, 2, 3, 29]
    assert "left out" in caplog.text
    assert all(len(labels) for _, labels in batches)
    for skip in data.skipped:
        os.remove(skip.name)
    assert same(joined(batches), evaluated(damaged, **settings))


@pytest.mark.parametrize("settings", [{}, {"collate_fn": fast_collate}])
def test_training_substitutes_the_same_sample_everywhere_with_its_own_label(damaged, settings):
    loader = module(damaged, on_error="skip", num_workers=2, **settings).train_dataloader()
    batches = [(*batch, torch.tensor(loader.last_indices)) for batch in loader]
    images, labels, indices = joined(batches)
    assert len(labels) == 36
    assert same(labels, indices // 12)
    assert not {0, 1, 2, 3, 29} & set(indices.tolist())
    half = module(damaged, on_error="skip", batch_size=2, shard=(1, 2), **settings).train_dataloader()
    assert same(joined(half)[0], images[1::2])


def test_a_budget_stops_a_run_on_mostly_broken_data(pets):
    for path in sorted(pets.glob("*/*"))[:25]:
        path.write_bytes(b"")
    with pytest.raises(SampleError, match="skip_budget"):
        list(module(pets, on_error="skip", num_workers=1).train_dataloader())


@pytest.mark.slow
def test_native_thread_pools_that_ran_in_the_parent_do_not_freeze_workers():
    script = """
import cv2, numpy as np, torch
from tests.support import *
def heavy(_):
    cv2.GaussianBlur(np.zeros((900, 900, 3), np.uint8), (5, 5), 1), np.ones((300, 300)) @ np.ones((300, 300))
    torch.ones(1 << 20).exp().sum()
    return cv2.getNumThreads(), torch.get_num_threads()
def in_worker(index):
    assert heavy(index) == (1, 1)
cv2.setNumThreads(2), torch.set_num_threads(2), heavy(0)
assert len(evaluated(Hooked(8, in_worker), num_workers=2)[1]) == 8 and heavy(0) == (2, 2)
"""
    assert python("-c", script, env={"OMP_NUM_THREADS": "2"}, fresh=True).returncode == 0


@pytest.mark.slow
@pytest.mark.soak
def test_every_start_method_with_a_lambda_a_class_of_the_script_and_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text("""
import random, sys, psutil
from PIL import Image
from torch.utils.data import Dataset
from tests.support import *
class Own(Dataset):
    def __len__(self): return 8
    def __getitem__(self, index): return Image.new("RGB", (9, 9), (index, 0, 0)), random.random()
shrink = lambda image: image.resize((3, 3))
runs = [evaluated(Own(), eval_transform=shrink, num_workers=1, pool={"start_method": method})
        for method in sys.argv[1:]]
print(all(same(runs[0], run) for run in runs[1:]), len(psutil.Process().children()))
""")
    # Under spawn, the supervisor and the worker each import torch. tests/sources has a test of it too.
    result = python(tmp_path / "script.py", "fork", "forkserver", *(["spawn"] if SOAK else []))
    assert result.stdout == "True 0\n"
    assert result.stderr == ""


def test_batches_take_no_room_in_dev_shm():
    def collate(items):
        assert not torch.utils.data.default_collate(items)[0].is_shared()
        return fast_collate(items)

    data = module(train=Draws(8), num_workers=1, collate_fn=collate)
    list(data.train_dataloader())
    for process in (supervisor_of(data), *workers_of(data)):
        paths = [mapping.path for mapping in process.memory_maps()]
        assert any("memfd:lit_loaders" in path for path in paths)
        assert not any(path.startswith("/dev/shm") and "/sem." not in path for path in paths)


def test_a_system_without_memfd_or_poll_has_a_path(pets, monkeypatch):
    monkeypatch.delattr(os, "memfd_create")
    monkeypatch.delattr("select.poll")
    assert same(evaluated(pets, num_workers=2), evaluated(pets))


JOB = """
import signal, sys, time, warnings
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
from tests.support import *
from lightning.pytorch.callbacks import ModelCheckpoint
warnings.simplefilter("ignore")
ending = sys.argv[1]
data = module(train=Hooked(4000, lambda _: time.sleep(0.2 if ending == "suspend" else 0.01)), num_workers=2, timeout=1)
if ending.startswith("fit"):
    class Announcing(Recorder):
        def on_train_batch_end(self, *_):
            self.global_step == 1 and print("running", flush=True)
    saver = ModelCheckpoint(".", "saved", save_on_exception=True)
    trainer(enable_checkpointing=True, callbacks=[saver]).fit(Announcing(), datamodule=data)
batches = iter(data.train_dataloader())
next(batches)
print("running", flush=True)
time.sleep(0.5)
if ending == "exception":
    raise SystemExit("planned")
for _ in zip(range({"normal": 1, "suspend": 4}.get(ending, 999)), batches):
    pass
"""


@pytest.mark.parametrize(
    ("ending", "number", "group"),
    [
        ("normal", None, False),
        ("exception", None, False),
        ("loop", signal.SIGKILL, False),
        ("loop", signal.SIGTERM, False),
        ("fit", signal.SIGINT, True),
        ("fit", signal.SIGTERM, True),
        ("suspend", signal.SIGSTOP, True),
    ],
)
@pytest.mark.slow
def test_nothing_is_left_and_nothing_is_said_after_any_end(ending, number, group):
    job = start_python("-c", JOB, ending)
    try:
        assert job.stdout.readline() == "running\n", job.stderr.read()
        children = psutil.Process(job.pid).children(recursive=True)
        if number:
            (os.killpg if group else os.kill)(job.pid, number)
        if ending == "suspend":
            time.sleep(2.5)
            os.killpg(job.pid, signal.SIGCONT)
        job.wait(30)
        assert len(children) == 3
        assert wait_until(lambda: not any(map(is_alive, children)), 5)
    finally:
        job.kill()
    errors = job.stderr.read()
    assert "Traceback" not in errors
    assert "worker" not in errors
    assert os.path.exists("saved.ckpt") if ending == "fit" else errors in ("", "planned\n")


@pytest.mark.slow
def test_sigterms_to_the_whole_job_never_count_against_a_sample(caplog):
    data = module(valid=Hooked(16, lambda _: time.sleep(0.3)), batch_size=8, num_workers=8)
    batches = iter(data.val_dataloader())
    next(batches)
    for _ in range(4):
        assert wait_until(lambda: len(workers_of(data)) == 8)
        time.sleep(0.05)
        ended = workers_of(data)
        for process in (*ended, supervisor_of(data)):  # a scheduler goes through the processes in any order
            process.terminate()
        assert wait_until(lambda ended=ended: not any(map(is_alive, ended)))
    assert next(batches)[1].tolist() == list(range(8, 16))
    assert "worker" not in caplog.text


def test_a_daemonic_process_can_have_workers():
    def load():
        assert len(evaluated(Draws(8), num_workers=1)[1]) == 8

    process = multiprocessing.get_context("fork").Process(target=load, daemon=True)
    process.start()
    process.join()
    assert process.exitcode == 0


@pytest.mark.slow
def test_too_few_file_descriptors_for_the_workers_are_named():
    script = """
import resource
from tests.support import *
resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
list(module(train=Draws(16), num_workers=16).train_dataloader())
"""
    errors = python("-c", script, check=False).stderr
    assert "Too many open files" in errors
    assert "Raise `ulimit -n`, or lower num_workers" in errors
    assert "supervisor" not in errors


def test_a_sample_is_not_skipped_for_lack_of_file_descriptors():
    def fail(_):
        raise OSError(errno.EMFILE, "Too many open files")

    with pytest.raises(OSError, match="Too many open files"):
        evaluated(Hooked(8, fail), on_error="skip", skip_budget=1)
