"""Datasets, sources and samplers that do unusual but legal things."""

import os
import random

import numpy as np
import pytest
import torch
from torch.utils.data import DistributedSampler, Sampler

from lit_loaders import ImageDataModule, Source
from tests.support import Draws, Items, Recorder, evaluated, is_alive, joined, module, same, supervisor_of, trainer


class Many(Source):
    def __init__(self, fatal=None):
        self.fatal = fatal

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return np.zeros((8, 8, 3), np.uint8), index

    def read_many(self, indices):
        if self.fatal in indices:
            os._exit(1)
        return [self[index] for index in indices]


def test_a_dataset_beside_a_source_that_reads_many_keeps_its_own_draws():
    data = [Items(lambda _: (np.zeros((8, 8, 3), np.uint8), random.randrange(10**9))), Many()]
    labels = evaluated(data)[1]
    assert same(labels, evaluated(data, num_workers=2)[1])
    assert len(labels.unique()) == 16


def test_a_crash_within_a_read_of_many_is_traced_to_its_sample():
    assert evaluated(Many(fatal=5), num_workers=1, on_error="skip")[1].tolist() == [0, 1, 2, 3, 4, 6, 7]


def test_getitems_may_return_a_finished_batch():
    class Batched(Draws):
        def __getitems__(self, indices):
            return torch.tensor([12 // (index - 5) for index in indices]), torch.tensor(indices)

    batches = evaluated(Batched(8), collate_fn=lambda batch: batch, num_workers=1, on_error="skip")
    assert batches[1].tolist() == [0, 1, 2, 3, 4, 6, 7]


def test_a_mask_beside_a_float_image_is_left_alone():
    item = torch.rand(3, 5, 5), torch.ones(1, 5, 5, dtype=torch.uint8)
    assert same([member[0] for member in evaluated(Items(lambda _: item), normalize=True)], item)


def test_workers_do_not_inherit_autocast():
    with torch.autocast("cpu"):
        assert (
            evaluated(Items(lambda _: (torch.ones(2, 2) @ torch.ones(2, 2), 0)), num_workers=1)[0].dtype
            == torch.float32
        )


class InPlace(Sampler):
    def __init__(self, inner=None):
        self.inner, self.indices = inner, list(range(16))

    def __len__(self):
        return len(self.inner or self.indices)

    def __iter__(self):
        random.shuffle(self.indices)
        return iter(self.inner or self.indices)


def test_a_wrapped_distributed_sampler_is_not_sharded_again():
    sampler = InPlace(DistributedSampler(range(16), 2, 0))
    assert len(joined(module(train=Draws(16), sampling=sampler, shard=(0, 2)).train_dataloader())[1]) == 8


def test_a_sampler_with_hidden_state_cannot_resume_in_silence():
    loader, resumed = (module(train=Draws(16), sampling=InPlace()).train_dataloader() for _ in range(2))
    list(loader), next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    with pytest.warns(UserWarning, match="another order"):
        next(iter(resumed))


def test_a_column_of_class_indices_is_balanced():
    dataset = Draws(100)
    dataset.targets = (np.arange(100) >= 90).astype(int)[:, None]
    assert abs((joined(module(train=dataset, sampling="balanced").train_dataloader())[1] >= 90).sum() - 50) <= 1


def test_a_loaded_position_survives_a_change_of_settings_and_close_ends_older_loaders():
    first, second = module(train=Draws(16), seed=7, batch_size=np.int64(4)), module(train=Draws(16), num_workers=1)
    next(batches := iter(first.train_dataloader()))
    assert type(first.state_dict()["train"]["global_batch"]) is int
    second.load_state_dict(first.state_dict())
    second.timeout = 60
    assert same(list(second.train_dataloader()), list(batches))
    older, supervisor = second.train_dataloader(), supervisor_of(second)
    second.timeout = 30
    list(older)
    second.close()
    assert not is_alive(supervisor)
    assert not supervisor_of(second)


def test_a_source_that_changes_by_epoch_resumes(tmp_path):
    class Curriculum(ImageDataModule):
        def source(self, split):
            return Draws(8 + 4 * self.trainer.current_epoch) if split == "train" else None

    class Saving(Recorder):
        def on_train_batch_end(self, *_):
            if self.global_step == 3:
                self.trainer.save_checkpoint(tmp_path / "saved.ckpt")

    settings, flags = (
        {"batch_size": 4, "num_workers": 0, "valid_fraction": 0},
        {"reload_dataloaders_every_n_epochs": 1, "max_epochs": 3},
    )
    trainer(**flags).fit(whole := Saving(), datamodule=Curriculum(seed=7, **settings))
    trainer(**flags).fit(resumed := Recorder(), datamodule=Curriculum(**settings), ckpt_path=tmp_path / "saved.ckpt")
    assert same(resumed.seen, whole.seen[3:])
