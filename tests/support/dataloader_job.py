"""The program of each rank in the tests of lit_loaders.DataLoader. Its argument names the framework."""

import os
import sys
import warnings

import pytest
import torch
import torch.distributed as dist
from lightning.fabric import Fabric
from lightning.pytorch import seed_everything
from lightning.pytorch.callbacks import BasePredictionWriter
from torch.utils import data

from lit_loaders import DataLoader, LoaderWarning, accelerated
from lit_loaders.engine.dataloader.iterator import DataLoaderIterator
from tests.support import Draws, Recorder, module, same, saving, trainer
from tests.support.dataloaders import PlainDataModule

RANK = int(os.environ["RANK"])


def from_all_ranks(value):
    values = [None, None]
    dist.all_gather_object(values, value)
    return values


def check_epoch(batches, size):
    """The ranks have each sample once, and share no random draw. Returns this rank's order."""
    draws, indices = (torch.cat(column) for column in zip(*batches, strict=True))
    assert sorted(torch.cat(from_all_ranks(indices)).tolist()) == list(range(size))
    assert len(torch.cat(from_all_ranks(draws)).unique()) == 3 * size
    return indices.tolist()


def plain_loop():
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    sampler = data.DistributedSampler(range(24))
    loader = DataLoader(Draws(24), 4, sampler=sampler, num_workers=1, persistent_workers=True)
    for epoch in range(2):
        sampler.set_epoch(epoch)
        assert check_epoch(list(loader), 24) == list(sampler)
    ((unsharded, _),) = DataLoader(Draws(4), 4)
    assert not torch.equal(*from_all_ranks(unsharded))

    for size in (11, 1):
        datamodule = module(valid=data.Subset(Draws(11), range(size)), batch_size=2, seed=0)
        batches = [indices for _, indices in datamodule.val_dataloader()]
        assert datamodule.gather(torch.cat(batches)).tolist() == list(range(size))
        assert sorted(torch.cat([datamodule.gather(batch) for batch in batches]).tolist()) == list(range(size))


class Indices(BasePredictionWriter):
    def write_on_epoch_end(self, trainer, model, predictions, batch_indices):
        self.indices = batch_indices[0]


def lightning():
    ranks = {"devices": 2, "strategy": "ddp"}
    seed_everything(0, workers=True)
    whole = Recorder()
    saving("run", ranks, every_n_train_steps=2).fit(whole, datamodule=PlainDataModule())
    assert check_epoch(whole.seen[:3], 24) != check_epoch(whole.seen[3:6], 24)
    dist.barrier()
    for step, scheduled in ((2, False), (4, True), (6, False)):
        seed_everything(0, workers=True)
        resumed = Recorder(scheduled=scheduled)
        trainer(max_epochs=3, **ranks).fit(resumed, datamodule=PlainDataModule(), ckpt_path=f"run/0{step}.ckpt")
        assert same(resumed.seen, whole.seen[step:]), step

    writer = Indices("epoch")
    batches = trainer(callbacks=[writer], **ranks).predict(whole, datamodule=PlainDataModule())
    assert [indices.tolist() for _, indices in batches] == writer.indices
    check_epoch(batches, 24)


def fabric():
    runner = Fabric(accelerator="cpu", devices=2, strategy="ddp")
    runner.launch()

    def make():
        runner.seed_everything(0)
        return runner.setup_dataloaders(DataLoader(Draws(24), 4, shuffle=True, num_workers=1))

    loader = make()
    whole = []
    for epoch in range(3):
        for batch in loader:
            whole.append(batch)
            runner.save(f"{len(whole)}.ckpt", {"loader": loader})
        runner.save(f"after-{epoch}.ckpt", {"loader": loader})
    assert check_epoch(whole[:3], 24) != check_epoch(whole[3:6], 24)
    for name, done, passes in (("4", 4, 2), ("6", 6, 2), ("after-0", 3, 2)):
        resumed = make()
        runner.load(f"{name}.ckpt", {"loader": resumed})
        assert same([batch for _ in range(passes) for batch in resumed], whole[done:]), name


def accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    with pytest.warns(LoaderWarning, match="accelerated"):
        replaced = accelerator.prepare(DataLoader(range(24), 4))
    assert sorted(torch.cat(from_all_ranks(torch.cat(list(replaced)))).tolist()) == list(range(24))

    def make(size):
        torch.manual_seed(0)
        return accelerated(accelerator.prepare(data.DataLoader(Draws(size), 4, shuffle=True, num_workers=1)))

    loader = make(24)
    assert isinstance(iter(loader.base_dataloader), DataLoaderIterator)
    first = check_epoch(list(loader), 24)
    assert first != check_epoch(list(loader), 24)
    rest = accelerated(accelerator.skip_first_batches(make(24), 1))
    assert torch.cat([indices for _, indices in rest]).tolist() == first[4:]
    gathered = [accelerator.gather_for_metrics(indices) for _, indices in make(21)]
    assert sorted(torch.cat(gathered).tolist()) == list(range(21))


if __name__ == "__main__":
    warnings.simplefilter("error", LoaderWarning)
    warnings.filterwarnings("ignore", ".*every rank gets them all")
    globals()[sys.argv[1]]()
