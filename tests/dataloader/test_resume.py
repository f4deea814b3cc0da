"""lit_loaders.DataLoader resumes exactly, in a plain loop and under a Trainer."""

import io
import itertools
import json
import os
import random

import numpy as np
import pytest
import pytorch_lightning
import torch
from lightning.pytorch import seed_everything
from torch.utils import data

from lit_loaders import DataLoader, LoaderWarning
from tests.support import QUIET, Draws, Hooked, OldRecorder, Recorder, module, same, saving, trainer, wait_until
from tests.support.dataloaders import ROUNDING, PlainDataModule, assert_identical, process_ids


class Shuffling(data.Sampler):
    def __init__(self):
        self.dice = np.random.default_rng(0)

    def __iter__(self):
        order = self.dice.permutation(12).tolist()
        random.shuffle(order)
        np.random.shuffle(order)
        return iter(order)


ORDERS = {
    "shuffle": lambda: {"shuffle": True},
    "generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(1)},
    "distributed": lambda: {"sampler": data.DistributedSampler(range(24), 2, 1)},
    "own": lambda: {"sampler": Shuffling()},
}


def through_a_file(state):
    assert json.loads(json.dumps(state)) == state
    stream = io.BytesIO()
    torch.save(state, stream)
    return torch.load(io.BytesIO(stream.getvalue()), weights_only=True)


def run(loader, epochs):
    """Yields each batch, and None after each epoch. The loop draws too, as dropout does."""
    for epoch in epochs:
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        for batch in loader:
            torch.rand(3)
            yield batch
        yield None


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}])
@pytest.mark.parametrize("order", ORDERS)
def test_a_plain_loop_resumes_at_any_batch_and_later_epochs_are_the_same(order, workers):
    def make():
        return DataLoader(Draws(24 if order == "distributed" else 12), 4, **ORDERS[order](), **workers)

    seed_everything(0, verbose=False)
    loader = make()
    events = [(batch, through_a_file(loader.state_dict())) for batch in run(loader, range(3))]
    for done in (1, 3, 4, 6):
        seed_everything(99, verbose=False)
        resumed = make()
        resumed.load_state_dict(events[done - 1][1])
        assert resumed.state_dict() == events[done - 1][1]
        assert_identical(list(run(resumed, range(done // 4, 3))), [batch for batch, _ in events[done:]])


def test_resuming_loads_no_earlier_sample_and_restores_the_samplers_epoch():
    loaded = []

    def make():
        return DataLoader(Hooked(12, loaded.append), 4, sampler=data.DistributedSampler(range(12), 1, 0))

    loader = make()
    loader.sampler.set_epoch(5)
    batches = iter(loader)
    next(batches)
    resumed = make()
    resumed.load_state_dict(loader.state_dict())
    rest = list(batches)
    loaded.clear()
    assert same(list(resumed), rest)
    assert len(loaded) == 8


def test_a_resume_that_cannot_be_exact_says_so(pets):
    loader = DataLoader(range(12), 4, sampler=data.DistributedSampler(range(12), 1, 0))
    loader.sampler.set_epoch(2)
    next(iter(loader))
    other_batch_size = DataLoader(range(12), 3, sampler=loader.sampler)
    other_batch_size.load_state_dict(loader.state_dict())
    with pytest.warns(LoaderWarning, match="another order"):
        list(other_batch_size)
    loader.load_state_dict(loader.state_dict())
    loader.sampler.set_epoch(0)
    with pytest.warns(LoaderWarning, match=r"set_epoch\(2\)"):
        assert len(list(loader)) == 3
    for state, words in (
        ({}, "not saved by lit_loaders"),
        (module(pets).train_dataloader().state_dict(), "DataModule"),
    ):
        with pytest.raises(ValueError, match=words):
            loader.load_state_dict(state)
    with pytest.raises(ValueError, match=r"lit_loaders\.DataLoader"):
        module(pets).train_dataloader().load_state_dict(loader.state_dict())


def test_ranks_that_are_seeded_alike_make_other_draws():
    draws = []
    for rank in range(2):
        torch.manual_seed(0)
        draws += [batch[0] for batch in DataLoader(Draws(8), 4, sampler=data.DistributedSampler(range(8), 2, rank))]
    assert len(torch.cat(draws).unique()) == 8 * 3


@pytest.mark.parametrize("is_persistent", [False, True])
def test_a_plain_datamodule_fits_validates_and_predicts_as_with_torchs_loader(pets, is_persistent):
    results = []
    for loader_class in (DataLoader, data.DataLoader):
        seed_everything(0, workers=True, verbose=False)
        model = Recorder()
        datamodule = PlainDataModule(pets, loader_class, batch_size=8, persistent_workers=is_persistent)
        trainer().fit(model, datamodule=datamodule)
        scores = trainer().validate(model, datamodule=datamodule, verbose=False)
        predictions = trainer().predict(model, datamodule=datamodule)
        results.append([[labels for _, labels in model.seen[:5]], model.validated, scores, predictions])
    assert_identical(*results, ROUNDING)


class Endless(DataLoader):
    """It keeps one iterator for all epochs, as the loaders of timm and YOLO do."""

    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self.epoch = self.batch_sampler
        object.__setattr__(self, "batch_sampler", itertools.cycle(self.epoch))
        self.batches = super().__iter__()

    def __len__(self):
        return len(self.epoch)

    def __iter__(self):
        return itertools.islice(self.batches, len(self))


def test_a_subclass_may_replace_the_batch_sampler_and_keep_its_iterator():
    model = Recorder()
    trainer(max_epochs=3).fit(model, Endless(Draws(8), 4, num_workers=1))
    assert torch.cat([indices for _, indices in model.seen]).tolist() == list(range(8)) * 3


def test_a_loader_that_a_trainer_is_given_twice_has_two_orders():
    model = Recorder()
    loader = DataLoader(Draws(24), 12, shuffle=True)
    trainer().fit(model, [loader, loader])
    assert not any(torch.equal(first[1], second[1]) for first, second in model.seen)


def test_it_works_under_the_trainer_of_pytorch_lightning():
    model = OldRecorder()
    loader = DataLoader(Draws(8), 4, num_workers=1)
    pytorch_lightning.Trainer(**QUIET, enable_checkpointing=False, max_epochs=2).fit(model, loader)
    assert len(torch.cat([draws for draws, _ in model.seen]).unique()) == 16 * 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "flags", "when"),
    [
        ({"num_workers": 0}, {}, {"every_n_train_steps": 2}),
        ({"persistent_workers": True}, {}, {"every_n_train_steps": 3}),
        ({"num_workers": 0}, {}, {}),
        ({"num_workers": 0}, {"limit_train_batches": 4}, {"every_n_train_steps": 2}),
        ({"num_workers": 0}, {"reload_dataloaders_every_n_epochs": 1}, {"every_n_train_steps": 2}),
        ({"num_workers": 0}, {"reload_dataloaders_every_n_epochs": 1}, {}),
        ({"num_workers": 0}, {"val_check_interval": 3}, {"save_on_train_epoch_end": False}),
    ],
)
@pytest.mark.parametrize("scheduled", [False, True])
def test_a_trainer_resumes_every_checkpoint_exactly(tmp_path, settings, flags, when, scheduled):
    seed_everything(0, verbose=False)
    whole = Recorder(scheduled=scheduled)
    saving(tmp_path / "run", flags, **when).fit(whole, datamodule=PlainDataModule(**settings))
    for path in sorted((tmp_path / "run").iterdir())[:-1][:3]:
        seed_everything(1, verbose=False)
        resumed = Recorder(scheduled=scheduled)
        trainer(max_epochs=3, **flags).fit(resumed, datamodule=PlainDataModule(**settings), ckpt_path=path)
        assert same(resumed.seen, whole.seen[int(path.stem) :]), path.stem


def test_persistent_workers_last_for_a_whole_fit_and_end_with_it():
    def loader():
        return DataLoader(data.StackDataset(process_ids(8), range(8)), 4, num_workers=1, persistent_workers=True)

    model = Recorder()
    loaders = loader(), loader()
    trainer(max_epochs=3).fit(model, *loaders)
    (pid,) = {pids[0].item() for pids, _ in itertools.chain(model.seen, model.validated[2:])}
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"))
