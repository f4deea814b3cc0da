"""The workers of lit_loaders.DataLoader: sharing, freshness, look-ahead and failures."""

import multiprocessing
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from torch.utils import data
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

from lit_loaders import DataLoader, LoaderWarning
from tests.support import Draws, Hooked, Items, same, wait_until
from tests.support.dataloaders import CENTRE, process_ids, values_of


def are_gone(pids):
    return wait_until(lambda: not any(map(psutil.pid_exists, pids)))


def slow_process_id(_):
    time.sleep(0.01)
    return os.getpid()


def test_the_loaders_of_a_process_share_their_workers_until_the_last_is_dropped():
    first, second = (DataLoader(Items(slow_process_id, 16), 8, num_workers=2, persistent_workers=True) for _ in "12")
    list(first)
    pids = set(values_of(second))
    assert len(pids) == 2
    assert set(values_of(first) + values_of(second)) == pids
    del first
    assert set(values_of(second)) == pids
    del second
    are_gone(pids)


def test_workers_that_are_not_persistent_end_with_the_pass():
    loader = DataLoader(process_ids(), 8, num_workers=1)
    batches = iter(loader)
    are_gone({next(batches)[0].item(), next(batches)[0].item()})
    are_gone({next(iter(loader))[0].item()})


def test_the_workers_share_each_batch():
    (batch,) = DataLoader(Items(slow_process_id, 30), 30, num_workers=2)
    assert len(batch.unique()) == 2


class Scaled(Draws):
    factor = 1

    def __getitem__(self, index):
        return index * self.factor


@pytest.mark.parametrize("workers", [0, 2])
def test_a_change_between_epochs_is_seen_without_persistent_workers(pets, workers):
    kept = DataLoader(range(4), num_workers=1, persistent_workers=True)
    list(kept)
    dataset = Scaled(4)
    folder = ImageFolder(pets, T.Compose([T.Resize((8, 8)), T.ToTensor()]))
    loader, images = (DataLoader(one, 40, num_workers=workers) for one in (dataset, folder))
    assert values_of(loader) == [0, 1, 2, 3]
    list(images)
    dataset.factor = 2
    dataset.size = 3
    folder.transform.transforms[0].size = (5, 5)
    folder.samples[0] = (folder.samples[0][0], 2)
    assert values_of(loader) == [0, 2, 4]
    ((pixels, labels),) = images
    assert pixels.shape == (36, 3, 5, 5)
    assert labels[0] == 2


@pytest.mark.parametrize("is_persistent", [False, True])
def test_a_loader_keeps_its_dataset_as_it_was_when_another_starts(is_persistent):
    shared = Scaled(40)
    training = DataLoader(data.Subset(shared, range(40)), 2, num_workers=1, persistent_workers=is_persistent)
    batches = iter(training)
    first = next(batches)
    shared.factor = -1
    assert values_of(DataLoader(shared, 40, num_workers=1))[-1] == -39
    assert values_of([first, *batches]) == list(range(40))


def test_a_running_pass_does_not_see_changes_in_place_that_were_made_for_another():
    shared = Items(None, 40)
    shared.settings = {"order": np.arange(40), "steps": [1]}
    shared.make = lambda index: shared.settings["order"][index] * shared.settings["steps"][0]
    batches = iter(DataLoader(shared, 2, num_workers=1))
    first = next(batches)
    shared.settings["order"][:] = 7
    shared.settings["steps"][0] = -1
    other = iter(DataLoader(shared, 20, num_workers=1))
    assert values_of([next(other), first, next(batches), *other]) == [-7] * 20 + [0, 1, 2, 3] + [-7] * 20
    assert values_of(batches) == list(range(4, 40))


def test_persistent_workers_outlast_the_passes_of_a_loader_without_them():
    persistent = DataLoader(process_ids(), 8, num_workers=1, persistent_workers=True)
    pids = values_of(persistent)
    list(DataLoader(range(4), num_workers=1))
    assert values_of(persistent) == pids


def test_without_workers_a_new_transform_is_seen_at_once(pets):
    folder = ImageFolder(pets, CENTRE)
    batches = iter(DataLoader(folder, 2))
    next(batches)
    folder.transform = T.Compose([T.Resize((4, 4)), T.ToTensor()])
    assert next(batches)[0].shape == (2, 3, 4, 4)


def test_without_workers_each_sample_is_loaded_once():
    calls = []
    list(DataLoader(Items(lambda index: calls.append(index) or (torch.rand(()) if index else torch.zeros(()))), 8))
    assert calls == list(range(8))


@pytest.mark.parametrize("order", ["shuffle", "generator", "distributed"])
def test_persistent_workers_load_the_next_epoch_ahead_and_only_once(tmp_path, order):
    log = tmp_path / "loads"

    def note(index):
        with log.open("a") as file:
            file.write(f"{index}\n")

    dataset = Hooked(12, note)
    arguments = {
        "shuffle": {"shuffle": True},
        "generator": {"shuffle": True, "generator": torch.Generator()},
        "distributed": {"sampler": data.DistributedSampler(dataset, 1, 0)},
    }[order]
    loader = DataLoader(dataset, 2, num_workers=1, persistent_workers=True, **arguments)
    for epoch in range(3):
        if order == "distributed":
            loader.sampler.set_epoch(epoch)
        list(loader)
        expected = 12 * (epoch + 1) + 4
        wait_until(lambda: len(log.read_text().split()) >= expected)  # noqa: B023
    assert len(log.read_text().split()) == 40


def test_a_sampler_of_the_users_runs_once_for_each_pass():
    calls = []

    class Counting(data.Sampler):
        def __iter__(self):
            calls.append(1)
            return iter(range(4))

    loader = DataLoader(range(4), 2, sampler=Counting(), num_workers=1, persistent_workers=True)
    iter(loader)
    assert values_of(loader) + values_of(loader) == [0, 1, 2, 3] * 2
    assert len(calls) == 2


def test_worker_init_fn_runs_in_each_worker_on_the_dataset_that_it_loads(pets):
    def prepare(worker):
        info = data.get_worker_info()
        assert (info.id, info.num_workers) == (worker, 2)
        info.dataset.factor = 10
        info.dataset.transform = T.Compose([T.Resize((4, 4)), T.ToTensor()])

    loader = DataLoader(Scaled(3), num_workers=2)
    loader.worker_init_fn = prepare
    assert values_of(loader) == [0, 10, 20]
    images, _ = next(
        iter(DataLoader(ImageFolder(pets, CENTRE), 2, num_workers=2, worker_init_fn=lambda worker: prepare(worker)))
    )
    assert images.shape == (2, 3, 4, 4)


def once(action):
    def hook(index):
        if index == 5 and not Path("happened").exists():
            Path("happened").touch()
            action()

    return hook


@pytest.mark.parametrize("action", [lambda: os.kill(os.getpid(), signal.SIGKILL), lambda: time.sleep(60)])
def test_a_worker_that_dies_or_hangs_is_replaced_and_the_batches_are_the_same(action, caplog):
    epochs = []
    for dataset in (Draws(12), Hooked(12, once(action))):
        torch.manual_seed(0)
        epochs.append(list(DataLoader(dataset, 4, shuffle=True, num_workers=2, timeout=0.5)))
    assert same(*epochs)
    assert "Hooked[5]" in caplog.text


@pytest.mark.slow
def test_a_sample_that_always_hangs_is_named():
    dataset = Hooked(8, lambda index: time.sleep(60 if index == 5 else 0))
    with pytest.raises(RuntimeError, match=r"(?s)Hooked\[5\].*no progress.*longer timeout"):
        list(DataLoader(dataset, 4, num_workers=1, timeout=0.3))


class OwnError(Exception):
    def __init__(self, first, second):
        super().__init__(first, second)


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_keeps_its_type_names_the_sample_and_uses_up_its_batch(workers):
    batches = iter(DataLoader(Items(lambda index: {}[index] if index == 3 else index, 6), 2, num_workers=workers))
    next(batches)
    with pytest.raises(KeyError, match=r"Items\[3\]"):
        next(batches)
    assert values_of(batches) == [4, 5]
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(DataLoader(Items(lambda _: next(iter(()))), 2, num_workers=workers))


@pytest.mark.linux  # an exception in torch's C++ corrupts Wine's heap, also without this package
@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_in_collating_names_the_batch(workers):
    with pytest.raises(RuntimeError, match=r"batch that starts with Items\[0\].*equal size"):
        list(DataLoader(Items(torch.zeros), 4, num_workers=workers))


def test_without_workers_an_error_that_cannot_be_made_again_is_raised_as_it_is():
    def fail(index):
        raise OwnError(index, 2)

    with pytest.raises(OwnError):
        list(DataLoader(Items(fail)))


def test_a_samplers_error_comes_after_its_good_batches():
    def failing():
        yield [0, 1]
        raise ZeroDivisionError

    batches = iter(DataLoader(range(2), batch_sampler=failing(), num_workers=1))
    assert next(batches).tolist() == [0, 1]
    with pytest.raises(ZeroDivisionError):
        next(batches)


def test_passes_may_be_interleaved_and_run_on_threads():
    loader = DataLoader(range(20), 2, num_workers=2, persistent_workers=True)
    other = DataLoader(range(20, 40), 2, num_workers=1)
    triples = list(zip(loader, loader, other, strict=True))
    assert [values_of(column) for column in zip(*triples, strict=True)] == [[*range(20)]] * 2 + [[*range(20, 40)]]
    results = []
    threads = [threading.Thread(target=lambda one=one: results.append(values_of(one))) for one in (loader, other)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(results) == [[*range(20)], [*range(20, 40)]]


@pytest.mark.slow
def test_workers_that_are_not_forked_give_the_same_batches(pets):
    for dataset in (Draws(8), ImageFolder(pets, CENTRE)):
        epochs = []
        for context in (None, "forkserver"):
            torch.manual_seed(0)
            epochs.append(list(DataLoader(dataset, 4, num_workers=1, multiprocessing_context=context)))
        assert same(*epochs)


@pytest.mark.parametrize("make", [lambda: torch.zeros(1).share_memory_(), lambda: multiprocessing.Value("i")])
def test_shared_memory_is_left_to_torch_where_workers_are_not_forked(make, monkeypatch):
    monkeypatch.setattr(data.DataLoader, "__iter__", lambda _: iter(["torch's"]))
    dataset = Draws(4)
    dataset.epoch = make()
    with pytest.warns(LoaderWarning, match="shared memory"):
        assert list(DataLoader(dataset, num_workers=1, multiprocessing_context="spawn")) == ["torch's"]
