"""Ranks compare their data before the first step."""

import shutil
from pathlib import Path

import pytest

from tests.support import python_ranks

PROGRAM = """
import os, sys, lightning, torch
from lit_loaders import DataError, ImageDataModule
from lit_loaders.loading import agreement

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
    def training_step(self, batch):
        print("stepped")
        return self.weight.sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

rank = int(os.environ["RANK"])
settings = dict(batch_size=4, image_size=8, num_workers=0, seed=0)
data = ImageDataModule(sys.argv[2 + rank], **settings)
try:
    if sys.argv[1] == "trainer":
        options = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, limit_val_batches=0)
        lightning.Trainer(accelerator="cpu", devices=2, max_steps=1, **options).fit(Model(), data)
    else:
        torch.distributed.init_process_group("gloo")
        if rank == 0:
            next(iter(ImageDataModule(sys.argv[2], shard=(0, 1), **settings).train_dataloader()))
            if sys.argv[4] == "same":  # it forgets to say that it is alone
                agreement._WAIT_SECONDS = 0.1
                next(iter(ImageDataModule(sys.argv[2], valid_fraction=0.5, **settings).train_dataloader()))
                agreement._WAIT_SECONDS = 30
        torch.distributed.barrier()
        next(iter(data.train_dataloader()))
        print("stepped")
        torch.distributed.barrier()
except DataError as error:
    print(error)
else:
    assert sys.argv[4] == "same"
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loop", "change", "words"),
    [
        ("trainer", "added", "rank 0 found 36 samples in"),
        ("plain", "renamed", "with other names, labels or hold-outs"),
        ("plain", "same", "stepped"),
    ],
)
def test_every_rank_refuses_data_that_differs_and_takes_a_copy(pets, loop, change, words):
    copy = shutil.copytree(pets, Path("copy").absolute())
    if change == "added":
        shutil.copy(copy / "ant/00.jpg", copy / "ant/new.jpg")
    if change == "renamed":
        (copy / "ant/00.jpg").rename(copy / "ant/new.jpg")
    Path("program.py").write_text(PROGRAM)
    output = python_ranks(2, "program.py", loop, pets, copy, change, timeout=25)
    assert words in output
    assert ("stepped" in output) == (change == "same")


DATALOADER_PROGRAM = """
import warnings, torch
from torch.utils.data import DistributedSampler, TensorDataset
from lit_loaders import DataLoader

def warnings_of(labels, shuffle=True):
    dataset = TensorDataset(torch.zeros(len(labels)), torch.tensor(labels))
    with warnings.catch_warnings(record=True) as caught:
        list(DataLoader(dataset, sampler=DistributedSampler(dataset, shuffle=shuffle)))
    return [str(warning.message) for warning in caught]

torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
if rank == 0:
    assert not warnings_of([5, 6], shuffle=False)
if rank == 1:
    torch.distributed.barrier()
assert not warnings_of([0, 1]) + warnings_of([0, 1, 2])
if rank == 0:  # it was two loaders ahead
    torch.distributed.barrier()
torch.distributed.barrier()
for turn in (1, 0):
    if rank == turn:
        print(*warnings_of([rank, 1, 2, 3]))
    torch.distributed.barrier()
"""


@pytest.mark.slow
def test_dataloaders_warn_of_datasets_that_differ_and_wait_for_no_rank():
    Path("program.py").write_text(DATALOADER_PROGRAM)
    assert "ranks 0 and 1 each have 4 samples of TensorDataset" in python_ranks(2, "program.py", timeout=25)
