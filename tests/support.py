"""Data, models and process helpers that the tests share."""

import io
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import torch
from lightning.pytorch import LightningModule, Trainer
from PIL import Image
from torch.utils.data import Dataset

from lit_loaders import ImageDataModule

PROJECT = Path(__file__).parent.parent
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


def photo(seed, height=48, width=64):
    """Smooth colour with some grain, which JPEG treats much as it does a photo."""
    dice = np.random.default_rng(seed)
    smooth = Image.fromarray(dice.integers(0, 256, (5, 6, 3), np.uint8)).resize((width, height), Image.BICUBIC)
    grain = dice.integers(-12, 13, (height, width, 1))
    return Image.fromarray((np.asarray(smooth) + grain).clip(0, 255).astype(np.uint8))


def encoded(image, kind="JPEG", **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def make_folder(root, classes=("ant", "bee", "cat"), count=12, seed=0):
    for number, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for index in range(count):
            photo([seed, number, index], 40 + index, 64 - index).save(root / name / f"{index:02}.jpg", quality=90)
    return root


def module(*arguments, **settings):
    defaults = {"batch_size": 4, "image_size": 16, "num_workers": 0, "valid_fraction": 0, "normalize": False}
    return ImageDataModule(*arguments, **(defaults | settings))


def joined(loader):
    """A whole pass, as one tensor for each member of the batches."""
    return [torch.cat(member) for member in zip(*loader, strict=True)]


def evaluated(data, **settings):
    return joined(module(valid=data, **settings).val_dataloader())


def same(first, second):
    if isinstance(first, torch.Tensor):
        return torch.equal(first, second)
    return len(first) == len(second) and all(map(same, first, second))


def error_between(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


class Draws(Dataset):
    """Each item is a draw from each global generator, and its own index."""

    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return torch.tensor([random.random(), np.random.rand(), torch.rand(()).item()]), index


class Hooked(Draws):
    """Calls `hook(index)` before each item."""

    def __init__(self, size, hook):
        super().__init__(size)
        self.hook = hook

    def __getitem__(self, index):
        self.hook(index)
        return super().__getitem__(index)


class Recorder(LightningModule):
    """A deterministic model that keeps what it is given."""

    def __init__(self, fail_at=None, scheduled=False):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.fail_at, self.scheduled = fail_at, scheduled
        self.seen, self.validated = [], []

    def training_step(self, batch, batch_index):
        if self.global_step == self.fail_at:
            raise InterruptedError
        self.seen.append(batch)
        return (self.weight * batch[0].float().mean() - 1).sin()

    def validation_step(self, batch, batch_index, dataloader_idx=0):
        self.validated.append(batch)
        self.log("mean", batch[1].float().mean(), sync_dist=True, batch_size=len(batch[1]))

    test_step = validation_step

    def predict_step(self, batch, batch_index):
        return batch

    def configure_optimizers(self):
        if self.scheduled:
            assert self.trainer.estimated_stepping_batches > 0
        return torch.optim.SGD(self.parameters(), 0.01, momentum=0.9)


def trainer(**flags):
    return Trainer(**(QUIET | {"enable_checkpointing": False, "max_epochs": 2} | flags))


def python(*words, timeout=110, check=True, **options):
    """Runs Python in a process group of its own, which is ended if it overruns."""
    process = start_python(*words, **options)
    try:
        output, errors = process.communicate(timeout=timeout)
    except BaseException:
        os.killpg(process.pid, 9)
        raise
    assert not check or process.returncode == 0, output + errors
    return subprocess.CompletedProcess(words, process.returncode, output, errors)


def start_python(*words, env=None, cwd=None):
    return subprocess.Popen(
        [sys.executable, *map(str, words)],
        env=os.environ | {"PYTHONPATH": str(PROJECT)} | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=cwd,
        text=True,
        start_new_session=True,
    )


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def supervisor_of(data):
    session = data._assemble().crew.pool._session
    return session and psutil.Process(session.child.pid)


def workers_of(data):
    supervisor = supervisor_of(data)
    return [child for child in supervisor.children() if is_alive(child)] if supervisor else []
