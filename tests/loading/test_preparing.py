"""The next batch leaves shared memory on another thread, and nothing else about a loader shows that."""

import gc
import os
import threading
import time
import tracemalloc

import pytest
import torch
from torch.utils.data import default_collate
from torchvision import transforms
from torchvision.datasets import ImageFolder

from lit_loaders import DataLoader
from lit_loaders.loading.collector import Collector
from lit_loaders.loading.device import DeviceTransfer
from tests.support import Draws, Hooked, Items, joined, module, same, supervisor_of, wait_until

CROP = transforms.Compose([transforms.Resize(96), transforms.CenterCrop(96), transforms.ToTensor()])
LOADERS = {
    "crop": lambda pets, workers: module(pets, num_workers=workers, normalize=True).train_dataloader(),
    "dataset": lambda _, workers: module(train=Draws(36), num_workers=workers).train_dataloader(),
    "collate_fn": lambda _, workers: module(
        train=Draws(36), num_workers=workers, collate_fn=default_collate
    ).train_dataloader(),
    "DataLoader, files": lambda pets, workers: DataLoader(ImageFolder(pets, CROP), 4, num_workers=workers),
    "DataLoader": lambda _, workers: DataLoader(
        Items(lambda index: (torch.ones(9999) * index, 0), 36), 4, num_workers=workers
    ),
}


@pytest.fixture
def copiers(monkeypatch):
    """The thread that has taken each batch out of shared memory, once it has begun to."""
    threads = []
    results_in = Collector._results_in
    monkeypatch.setattr(
        Collector, "_results_in", lambda *given: threads.append(threading.get_ident()) or results_in(*given)
    )
    return threads


def preparers():
    return [thread for thread in threading.enumerate() if thread.name == "lit_loaders preparer"]


@pytest.mark.parametrize("kind", LOADERS)
def test_one_batch_is_made_ahead_on_another_thread_and_all_can_be_kept(pets, kind, copiers):
    kept = []
    for batch in LOADERS[kind](pets, 1):
        kept.append(batch)
        assert wait_until(lambda: len(copiers) == min(len(kept) + 1, 9))
    assert copiers[0] == threading.get_ident()
    assert threading.get_ident() not in copiers[1:]
    assert same(kept, list(LOADERS[kind](pets, 0)))


def test_a_dataloader_copies_tiny_batches_itself(copiers):
    batches = DataLoader(Items(lambda index: torch.ones(8) * index, 36), 4, num_workers=1)
    assert len(list(batches)) == 9
    assert copiers == [threading.get_ident()] * 9


def test_a_batch_that_is_loaded_during_the_step_is_made_ahead_too(tmp_path, copiers):
    gate = tmp_path / "open"
    dataset = Hooked(8, lambda index: index < 4 or wait_until(gate.exists))
    batches = iter(module(valid=dataset, num_workers=1).val_dataloader())
    next(batches)
    gate.touch()
    assert wait_until(lambda: len(copiers) == 2)
    assert next(batches)[1].tolist() == [4, 5, 6, 7]
    assert len(copiers) == 2


@pytest.mark.parametrize(
    ("make", "message"),
    [(lambda index: torch.zeros(index // 7 + 1), "shapes"), (lambda index: 1 / (index - 7), "Zero")],
)
def test_an_error_is_raised_by_the_step_that_asks_for_its_batch(copiers, make, message):
    data = module(valid=Items(lambda index: (make(index), index), 12), num_workers=1)
    batches = iter(data.val_dataloader())
    next(batches)
    assert wait_until(lambda: len(copiers) == 2)
    with pytest.raises(Exception, match=message):
        next(batches)
    assert next(batches)[1].tolist() == [8, 9, 10, 11]
    assert data.report().splits["valid"]["samples"] == 8


def test_a_checkpoint_does_not_count_the_batch_that_was_made_ahead(copiers):
    loader = module(train=Draws(16), num_workers=1).train_dataloader()
    batches = iter(loader)
    next(batches)
    assert wait_until(lambda: len(copiers) == 2)
    resumed = module(train=Draws(16)).train_dataloader()
    resumed.load_state_dict(loader.state_dict())
    assert same(list(resumed), list(batches))


@pytest.mark.parametrize("event", ["close", "killed supervisor"])
def test_a_pass_goes_on_after_its_pool_has_ended_during_a_copy(monkeypatch, copiers, event):
    stage = DeviceTransfer.stage
    monkeypatch.setattr(DeviceTransfer, "stage", lambda *given: time.sleep(0.03) or stage(*given))
    earlier = preparers()
    data = module(valid=Draws(48), num_workers=1, pool={"look_ahead": 1})
    batches = iter(data.val_dataloader())
    first = next(batches)
    assert wait_until(lambda: len(copiers) == 2)
    if event == "close":
        data.close()
        assert set(preparers()) <= set(earlier)
    else:
        supervisor_of(data).kill()
    assert joined([first, *batches])[1].tolist() == list(range(48))


def test_a_finaliser_on_that_thread_does_not_wait_for_the_main_thread(monkeypatch):
    loader = module(valid=Draws(16), num_workers=1, persistent_workers=False).val_dataloader()
    abandoned = [iter(loader)]
    next(abandoned[0])
    stage = DeviceTransfer.stage
    is_copying = threading.Event()

    def collecting_garbage(*given):
        if threading.current_thread() in preparers():
            is_copying.set()
            time.sleep(0.1)
            abandoned.clear()
            gc.collect()
        return stage(*given)

    monkeypatch.setattr(DeviceTransfer, "stage", collecting_garbage)
    batches = iter(loader)
    first = next(batches)
    assert is_copying.wait(10)
    assert joined([first, *batches])[1].tolist() == list(range(16))


@pytest.mark.linux
def test_a_forked_child_goes_on_with_the_pass(copiers):
    batches = iter(module(valid=Draws(16), num_workers=1).val_dataloader())
    next(batches)
    assert wait_until(lambda: len(copiers) == 2)
    if not (child := os.fork()):
        try:
            os._exit(joined(batches)[1].tolist() != list(range(4, 16)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert joined(batches)[1].tolist() == list(range(4, 16))


@pytest.mark.parametrize("collate_fn", [None, default_collate])
def test_few_batches_are_held_and_none_after_close(collate_fn):
    image = torch.zeros(1 << 20)
    batch_bytes = 4 * image.nbytes
    data = module(valid=Items(lambda index: (image, index), 64), num_workers=1, collate_fn=collate_fn)
    loader = data.val_dataloader()
    batches = iter(loader)
    for _ in range(4):  # the first batches come through a pipe, while their size is unknown
        next(batches)
    del batches
    data.close()
    tracemalloc.start()
    try:
        for _batch in loader:
            time.sleep(0.02)
        held, _ = tracemalloc.get_traced_memory()
        del _batch
        data.close()
        left, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert batch_bytes < held < 3.5 * batch_bytes
    assert left < batch_bytes / 2


def test_a_pool_that_the_exit_handler_has_ended_closes_nothing_twice():
    data = module(train=Draws(8), num_workers=1)
    next(iter(data.train_dataloader()))
    pool = data.loader_engine.group.pool
    pool._finalizer()
    assert pool.stop() == ""
