"""Waits at epoch boundaries and between batches, and the number of processes."""

import functools
import logging
import statistics
import time
import timeit
import warnings

import numpy as np
import psutil
import torch
from lightning.pytorch import LightningModule, Trainer
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks import datasets, peers
from benchmarks.race import BATCH, WORKERS, in_child
from lit_loaders import ImageDataModule
from lit_loaders.diagnostics.stats import LoaderStats, TaskTimes


class Waiter(LightningModule):
    """Its steps sleep, as a process does while its GPU works."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.waits = {"train": [], "valid": []}

    def on_train_epoch_start(self):
        self.began = time.perf_counter()

    def on_validation_model_eval(self):
        self.began = time.perf_counter()

    def step(self, split, index):
        if index == 0 and self.current_epoch > 0:
            self.waits[split].append(time.perf_counter() - self.began)
        time.sleep(0.35)
        return self.weight * 1

    def training_step(self, batch, index):
        return self.step("train", index)

    def validation_step(self, batch, index):
        self.step("valid", index)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def boundary_waits(train, valid, ours):
    model = Waiter()
    trainer = Trainer(max_epochs=4, num_sanity_val_steps=0, barebones=True, accelerator="cpu")
    if ours:
        trainer.fit(model, datamodule=ImageDataModule(train=train, valid=valid, batch_size=BATCH, num_workers=WORKERS))
    else:
        loader = functools.partial(DataLoader, batch_size=BATCH, num_workers=WORKERS, persistent_workers=True)
        evaluation = transforms.Compose([peers.PILLOW_EVAL, *peers.TO_FLOAT])
        trainer.fit(
            model, loader(ImageFolder(train, peers.STOCK_TRAIN), shuffle=True), loader(ImageFolder(valid, evaluation))
        )
    return model.waits


class Sleepy(Dataset):
    def __len__(self):
        return BATCH * 90

    def __getitem__(self, index):
        time.sleep(0.005)
        return torch.zeros(3, 8, 8), index


def unevenness(make):
    waits = np.diff([time.perf_counter() for _ in make()])[9:]
    return np.percentile(waits, 95) / waits.mean()


def process_count(make):
    loaders = make()
    for loader in loaders:
        next(iter(loader))
    return len(psutil.Process().children(recursive=True))


def our_three():
    data = ImageDataModule(
        train=Sleepy(), valid=Sleepy(), test=Sleepy(), num_workers={"train": 4, "valid": 4, "test": 4}
    )
    return data.train_dataloader(), data.val_dataloader(), data.test_dataloader()


def counting_cost():
    """Microseconds an image: 8 clock reads and a maximum for each, a record for each task of 8, and one a batch."""
    stats = LoaderStats("train")

    def batch():
        for _ in range(BATCH // 8):
            result = TaskTimes()
            for index in range(8):
                clocks = [time.perf_counter() for _ in range(8)]
                result.slowest = max(result.slowest, (clocks[-1] - clocks[0], index))
            stats.record_task(result, str)
        stats.record_batch(BATCH, False, 0.0, 0.0, 0.0, 0.0)

    return min(timeit.repeat(batch, number=100, repeat=5)) / 100 / BATCH * 1e6


def main():
    originals = datasets.photos(datasets.parser(__doc__).parse_args().data)
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    with datasets.scratch() as folder:
        splits = [
            datasets.repeated(originals, folder / name, BATCH * steps) for name, steps in (("train", 6), ("valid", 2))
        ]
        runs = [in_child(functools.partial(boundary_waits, *splits, ours)) for ours in (True, False, False, True)]
    for split in ("train", "valid"):
        ours, stock = (statistics.median(a[split] + b[split]) for a, b in (runs[::3], runs[1:3]))
        print(f"first {split} batch: {ours * 1000:.1f} ms, against {stock * 1000:.0f} ms: {ours / stock:.3f}")
    makers = {
        "ours": functools.partial(peers.ours, Sleepy(), num_workers=8),
        "DataLoader": functools.partial(DataLoader, Sleepy(), BATCH, num_workers=8),
    }
    rounds = [{name: in_child(functools.partial(unevenness, make)) for name, make in makers.items()} for _ in range(3)]
    for name in makers:
        print(f"95th-percentile wait over the mean, {name}: {statistics.median(found[name] for found in rounds):.2f}")
    stock = lambda: [DataLoader(Sleepy(), num_workers=4, persistent_workers=True) for _ in range(3)]  # noqa: E731
    counts = [in_child(functools.partial(process_count, make)) for make in (our_three, stock)]
    print("processes for three splits of 4 workers: ours {}, DataLoader {}".format(*counts))
    print(f"counting for the stall report: {counting_cost():.1f} us an image")


if __name__ == "__main__":
    main()
