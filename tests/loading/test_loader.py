import gc
import os
import pickle
import random
import threading
import time
import warnings
from collections import namedtuple

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset, default_collate, get_worker_info
from torchvision.datasets import ImageFolder

from lit_loaders import ImageDataModule, Source, fast_collate
from lit_loaders.transforms.normalization import IMAGENET_MEAN, IMAGENET_STD
from tests.support import (
    SOAK,
    Draws,
    Hooked,
    Items,
    encoded,
    is_alive,
    joined,
    module,
    photo,
    same,
    supervisor_of,
    wait_until,
    workers_of,
)

Pair = namedtuple("Pair", "image extra")


def test_batches_are_finished(pets):
    images, labels = next(
        iter(ImageDataModule(pets, batch_size=8, image_size=(24, 32), num_workers=1).train_dataloader())
    )
    raw, _ = next(iter(module(pets, batch_size=8, image_size=(24, 32), valid_fraction=0.1).train_dataloader()))
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_STD))
    assert images.shape == (8, 3, 24, 32)
    assert images.is_contiguous(memory_format=torch.channels_last)
    assert labels.dtype == torch.int64
    assert raw.dtype == torch.uint8
    assert torch.allclose(images, (raw / 255 - mean) / std, atol=1e-5)


@pytest.mark.parametrize("kind", ["folder", "dataset"])
def test_batches_are_the_same_at_any_worker_count_and_differ_by_epoch(pets, kind):
    runs = []
    for workers in (0, 1, 3):
        loader = module(train=pets if kind == "folder" else Draws(36), num_workers=workers).train_dataloader()
        runs.append([joined(loader) for _ in range(2)])
    assert same(runs[0], runs[1])
    assert same(runs[0], runs[2])
    assert not same(*runs[0])
    if kind == "dataset":
        assert len(torch.cat([draws for draws, _ in runs[0]]).unique()) == 2 * 36 * 3


def test_loading_in_the_caller_leaves_its_generators_alone():
    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    list(module(train=Draws(8)).train_dataloader())
    assert before == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())


@pytest.mark.parametrize("normalize", [True, False])
def test_kept_batches_and_views_of_them_are_never_written_again(pets, normalize):
    loader = module(pets, num_workers=2, normalize=normalize, image_size=96).train_dataloader()
    kept = [(images[1:].numpy(), images[1:].clone()) for _ in range(3) for images, _ in loader]
    assert all(np.array_equal(view, copy.numpy()) for view, copy in kept)


def test_one_pool_serves_every_split_and_outlives_passes(pets):
    data = module(train=pets, valid=pets, test=pets, num_workers={"train": 4, "valid": 4, "test": 4})
    list(data.train_dataloader())
    first = {worker.pid for worker in workers_of(data)}
    for loader in (data.val_dataloader(), data.test_dataloader(), data.train_dataloader()):
        list(loader)
    assert len(first) == 4
    assert first == {worker.pid for worker in workers_of(data)}
    processes = [supervisor_of(data), *workers_of(data)]
    data.close()
    assert not any(map(is_alive, processes))


def test_a_splits_count_caps_its_workers_and_each_has_one_thread():
    def where(_):
        time.sleep(0.003)
        return os.getpid(), get_worker_info().num_workers, torch.get_num_threads()

    data = module(train=Items(where, 96), valid=Items(where, 40), num_workers={"train": 3, "valid": 1})
    (train, _, threads), (valid, counts, _) = joined(data.train_dataloader()), joined(data.val_dataloader())
    assert len(train.unique()) == 3
    assert len(valid.unique()) == 1
    assert counts.max() == 1
    assert threads.max() == 1
    assert os.getpid() not in train


@pytest.mark.linux
def test_too_many_workers_get_one_warning_with_the_numbers(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0})
    loader = module(train=Draws(8), num_workers=2).train_dataloader()
    with pytest.warns(UserWarning, match="2 workers were asked for, but this rank has 1 core") as caught:
        list(loader), list(loader)
    assert len(caught) == 1


def test_without_persistence_workers_end_with_each_pass():
    data = module(train=Draws(16), num_workers=2, persistent_workers=False)
    batches = iter(data.train_dataloader())
    next(batches)
    assert supervisor_of(data)
    del batches
    assert not supervisor_of(data)
    assert len(list(data.train_dataloader())) == 4
    assert not supervisor_of(data)


def test_a_loader_keeps_the_pool_alive_and_closing_releases_only_its_split():
    data = module(train=Draws(8), valid=Draws(8), num_workers=1)
    train, valid = data.train_dataloader(), data.val_dataloader()
    list(train), list(valid)
    supervisor = supervisor_of(data)
    del data
    train.close()
    assert len(list(valid)) == 2
    assert is_alive(supervisor)
    del train, valid
    gc.collect()
    assert not is_alive(supervisor)


def test_look_ahead_crosses_epoch_and_split_boundaries_and_is_bounded(tmp_path):
    def counted(name):
        (tmp_path / name).mkdir()
        return Hooked(48, lambda index: (tmp_path / name / f"{index}-{time.time_ns()}").touch())

    data = module(train=counted("train"), valid=counted("valid"), num_workers=2)
    train, valid = data.train_dataloader(), data.val_dataloader()
    iter(train)
    assert not supervisor_of(data)
    list(train)
    assert wait_until(lambda: len(os.listdir(tmp_path / "train")) == 48 + 32 and os.listdir(tmp_path / "valid"))
    list(valid)
    time.sleep(0.2)
    assert len(os.listdir(tmp_path / "train")) == 48 + 32
    assert len(os.listdir(tmp_path / "valid")) <= 48 + 32


def test_a_guessed_batchs_error_is_raised_only_if_it_is_asked_for():
    loader = module(valid=Hooked(12, lambda index: 1 / (index - 8)), num_workers=1).val_dataloader()
    batches = iter(loader)
    assert len([next(batches), next(batches), next(iter(loader))]) == 3
    with pytest.raises(ZeroDivisionError, match=r"(?s)Hooked\[8\].*<lambda>"):
        next(batches)


def test_peeking_in_a_loop_gets_fresh_batches_and_one_warning():
    data = module(train=Draws(40), num_workers=1)
    loader = data.train_dataloader()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        next(iter(loader))
        assert len(list(loader)) == 10
    workers = workers_of(data)
    with pytest.warns(UserWarning, match="for batch in loader") as caught:
        peeks = [next(iter(loader))[0] for _ in range(8)]
    assert len(caught) == 1
    assert len(torch.cat(peeks).unique(dim=0)) == 32
    assert workers_of(data) == workers


def test_set_epoch_repeats_a_pass_and_keeps_a_loaded_position():
    loader = module(train=Draws(20), num_workers=1).train_dataloader()
    loader.set_epoch(4)
    states, batches = zip(*((loader.state_dict(), batch) for batch in loader), strict=True)
    loader.set_epoch(4)
    assert same(list(loader), batches)
    for done, state in enumerate(states, 1):
        loader.load_state_dict(pickle.loads(pickle.dumps(state)))
        loader.set_epoch(4)
        assert same(list(loader), batches[done:])
        assert len(list(loader)) == 5


def test_a_set_smaller_than_a_batch_still_trains(pets):
    assert [len(labels) for _, labels in module(pets, batch_size=500).train_dataloader()] == [36]


def test_changing_a_setting_takes_effect_without_repeating_epochs(pets):
    data = module(pets, num_workers=1)
    first = joined(data.train_dataloader())[1]
    data.image_size, data.batch_size = 8, 6
    batches = list(data.train_dataloader())
    assert batches[0][0].shape == (6, 3, 8, 8)
    assert not same(first, joined(batches)[1])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_datasets_images_are_transformed_and_all_else_is_unchanged(workers):
    def item(index):
        image = photo(index)
        views = Pair(np.asarray(image), torch.full((40, 40), index / 3, dtype=torch.bfloat16).T)
        return {"image": image, "file": encoded(image, "PNG"), "views": views, "name": f"n{index}", "id": b"7"}

    for batch in module(valid=Items(item, 16), num_workers=workers, normalize=True).val_dataloader():
        assert batch["image"].shape == (4, 3, 16, 16)
        assert batch["image"].dtype == torch.float32
        assert same(batch["image"], batch["file"])
        assert same(batch["image"], batch["views"].image)
    assert same(batch["views"].extra, torch.stack([item(index)["views"].extra for index in range(12, 16)]))
    assert batch["name"][-1] == "n15"
    assert batch["id"][0] == b"7"


def test_subsets_and_concatenations_of_an_image_folder_keep_their_targets(pets):
    dataset = ConcatDataset([Subset(ImageFolder(pets), range(12, 36)), Subset(ImageFolder(pets), range(12))])
    data = module(train=dataset, valid_fraction=0.25, num_workers=1)
    assert data.classes == ["ant", "bee", "cat"]
    assert joined(data.val_dataloader())[1].bincount().tolist() == [3, 3, 3]
    assert data.sample_names("valid")[0].startswith(str(pets / "bee"))


def test_a_source_needs_two_methods_with_or_without_the_base_class():
    class Plain:
        def __len__(self):
            return 5

        def __getitem__(self, index):
            return encoded(photo(index)), index or None

    first, second = (
        joined(module(valid=kind(), num_workers=1).val_dataloader()) for kind in (Plain, type("S", (Plain, Source), {}))
    )
    assert same(first, second)
    assert first[1].tolist() == [-1, 1, 2, 3, 4]


def test_getitems_and_collate_fn_run_once_a_batch_in_a_worker():
    class Batched(Draws):
        def __getitems__(self, indices):
            return [(index, len(indices), random.random()) for index in indices]

    def collate(items):
        return {"items": default_collate(items), "pid": os.getpid(), "noise": torch.rand(300)}

    here, there = (list(module(train=Batched(8), collate_fn=collate, num_workers=n).train_dataloader()) for n in (0, 2))
    assert all(same(a["items"], b["items"]) and same(a["noise"], b["noise"]) for a, b in zip(here, there, strict=True))
    assert there[0]["items"][1].tolist() == [4] * 4
    assert there[0]["pid"] != os.getpid()


def test_collate_fn_gets_a_sources_transformed_samples(pets):
    assert same(
        joined(module(pets, collate_fn=fast_collate, num_workers=1).train_dataloader()),
        joined(module(pets).train_dataloader()),
    )


def test_worker_init_fn_and_set_epoch_reach_the_workers_copy():
    class Stateful(Draws):
        mark = epoch = -1

        def set_epoch(self, epoch):
            self.epoch = epoch

        def __getitem__(self, index):
            return self.mark, self.epoch

    def init(worker):
        get_worker_info().dataset.dataset.mark += worker + 8

    loader = module(train=Subset(Stateful(8), range(8)), num_workers=1, worker_init_fn=init).train_dataloader()
    assert [[values.unique().item() for values in joined(loader)] for _ in range(3)] == [[7, 0], [7, 1], [7, 2]]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_leaked_stop_iteration_is_an_error(workers):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(module(train=Hooked(8, lambda _: next(iter(()))), num_workers=workers).train_dataloader())


@pytest.mark.linux
def test_an_iterable_dataset_runs_on_a_stock_data_loader():
    class Stream(IterableDataset):
        def __iter__(self):
            return ((photo(index), index) for index in range(6))

    loader = module(train=Stream(), num_workers=1, normalize=True).train_dataloader()
    images, labels = joined(loader)
    assert type(loader) is DataLoader
    assert images.shape == (6, 3, 16, 16)
    assert labels.tolist() == list(range(6))


def test_fast_collate_in_a_stock_data_loader():
    samples = [
        {"a": photo(i), "b": (np.asarray(photo(i)), torch.ones(2), 0.5), "c": photo(i).convert("L")} for i in range(3)
    ]
    (batch,) = DataLoader(samples, 3, collate_fn=fast_collate)
    assert batch["a"].shape == (3, 3, 48, 64)
    assert batch["a"].dtype == torch.uint8
    assert batch["c"].shape == (3, 1, 48, 64)
    assert same(batch["a"], batch["b"][0])
    assert np.array_equal(batch["a"][2].permute(1, 2, 0), photo(2))
    assert batch["b"][1].shape == (3, 2)
    assert batch["b"][2].tolist() == [0.5] * 3
    with pytest.raises(ValueError, match="different shapes"):
        fast_collate([photo(0), Image.new("RGB", (3, 3))])


@pytest.mark.slow
@pytest.mark.soak
def test_nothing_leaks_over_many_short_passes_and_pools():
    def usage():
        process = psutil.Process()
        return process.num_fds(), threading.active_count(), len(process.children(recursive=True))

    loader = module(train=Draws(4000), batch_size=2, num_workers=2).train_dataloader()
    list(zip(range(20), loader, strict=False))
    before = usage()
    labels = [labels for _, labels in loader]
    with pytest.warns(UserWarning, match="new pass"):
        labels += [next(iter(loader))[1] for _ in range(200)]
    for _ in range(50 if SOAK else 10):
        other = module(train=Draws(8), num_workers=1)
        next(iter(other.train_dataloader()))
        other.close()
    assert len(labels) == 2200
    assert all(now <= then + 1 for now, then in zip(usage(), before, strict=True))


@pytest.mark.filterwarnings("error::lit_loaders.LoaderWarning")
def test_a_few_looks_at_a_first_batch_get_no_warning():
    loader = module(train=Draws(16)).train_dataloader()
    for _ in range(3):
        looks = [next(iter(loader)) for _ in range(5)]
        assert len(looks) + len(list(loader)) == 9


def test_another_device_gets_normalised_batches(pets):
    images, labels = next(iter(module(pets, device="meta", normalize=True).train_dataloader()))
    assert images.is_meta
    assert labels.is_meta
    assert images.dtype == torch.float32


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"num_workers": {"trian": 1}}, "Did you mean 'train'"),
        ({"num_workers": -1}, "num_workers"),
        ({"image_size": (1, 2, 3)}, "image_size"),
        ({"sampling": "balance"}, "Did you mean 'balanced'"),
        ({"cache": "ram"}, "Did you mean 'raw'"),
        ({"valid_fraction": 1}, "valid_fraction"),
        ({"normalize": True, "mean": (123, 117, 104)}, "255"),
        ({"pool": {"lookahead": 1}}, "Did you mean 'look_ahead'"),
        ({"on_error": "ignore"}, "on_error"),
        ({"device": "gpu"}, "device"),
        ({"classes": ["a", "a"]}, "once"),
        ({"shard": (2, 2)}, "world_size"),
        ({"train_size": {3: 8}}, "epoch 0"),
    ],
)
def test_a_bad_argument_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        module("anywhere", **settings)
