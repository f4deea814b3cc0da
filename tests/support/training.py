"""A quiet Trainer, and a model that records its batches."""

import pytorch_lightning
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


class Records:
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
        return (self.weight * (batch[0][0] if isinstance(batch[0], list) else batch[0]).float().mean() - 1).sin()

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


class Recorder(Records, LightningModule):
    pass


class OldRecorder(Records, pytorch_lightning.LightningModule):
    pass


def trainer(**flags):
    return Trainer(**(QUIET | {"enable_checkpointing": False, "max_epochs": 2} | flags))


def saving(folder, flags=None, **when):
    """A Trainer that keeps a checkpoint, named by its step, at each moment that `when` describes."""
    saver = ModelCheckpoint(folder, "{step:02}", auto_insert_metric_name=False, save_top_k=-1, **when)
    return trainer(**{"max_epochs": 3, "enable_checkpointing": True, "callbacks": [saver]} | (flags or {}))
