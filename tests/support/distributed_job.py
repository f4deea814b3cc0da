"""What each rank runs in test_distributed.py. It writes what it saw to RANK.pt in the current folder."""

import os
import sys
import warnings

import pytorch_lightning
import torch
import torch.distributed as dist
from lightning.pytorch import seed_everything
from lightning.pytorch.callbacks import BasePredictionWriter, ModelCheckpoint
from torchmetrics import MeanMetric

from lit_loaders import TrainCrop, Views
from tests.support import QUIET, Draws, OldRecorder, Recorder, module, trainer

SIZES = (1, 5, 7, 9)


class Metrics(Recorder):
    def __init__(self):
        super().__init__()
        self.metric = MeanMetric()

    def test_step(self, batch, batch_index):
        self.metric.update(batch[1].float())
        self.log("metric", self.metric)
        self.log(
            "logged", batch[1].float().mean(), sync_dist=True, on_step=True, on_epoch=True, batch_size=len(batch[1])
        )


class Saving(Recorder):
    def on_train_end(self):
        torch.save({"seen": self.seen}, f"{self.global_rank}.pt")


class Indices(BasePredictionWriter):
    def write_on_epoch_end(self, trainer, model, predictions, indices):
        self.indices = indices[0]


def gathered_by_accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(module(valid=Draws(37), batch_size=4).val_dataloader())
    labels = [label for _, batch in loader for label in batch.tolist()]
    return accelerator.gather_for_metrics(labels, use_gather_object=True)


def everything(root, ranks, nodes):
    # Ranks that are seeded apart must still cut one order.
    seed_everything(int(os.environ.get("RANK", os.environ.get("LOCAL_RANK", 0))), verbose=False)
    flags = {"devices": ranks // nodes, "num_nodes": nodes, "strategy": "ddp"}
    saver = ModelCheckpoint(".", "saved", every_n_train_steps=4)
    fitter, model = trainer(enable_checkpointing=True, callbacks=[saver], **flags), Recorder()
    data = module(root, batch_size=12 // ranks, num_workers=1, cache="raw")
    fitter.fit(model, datamodule=data)
    results = {
        "seen": model.seen,
        "packs": len(
            [name for name in os.listdir(f"{os.environ['LIT_LOADERS_CACHE']}/packs") if name.endswith("arrow")]
        ),
    }
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in SIZES:
            (results[size],) = trainer(**flags).test(Metrics(), module(test=Draws(size), batch_size=2), verbose=False)
    results["warnings"] = [str(warning.message) for warning in caught]
    trainer(callbacks=[writer := Indices("epoch")], **flags).predict(model, module(predict=Draws(7), batch_size=2))
    results["predicted"] = writer.indices
    results["plain"] = list(module(root, batch_size=12 // ranks).train_dataloader())
    options = {"sampling": {"per_class": 2}, "select": {"per_class": 8}, "extras": ["index"], "eval_batch_size": 5}
    data = module(root, valid=root, batch_size=4, train_transform=Views(TrainCrop(), TrainCrop(size=8)), **options)
    pytorch_lightning.Trainer(**QUIET, **flags, max_epochs=1, enable_checkpointing=False, num_sanity_val_steps=0).fit(
        old := OldRecorder(), data
    )
    results["per class"], results["validated"] = old.seen, old.validated
    if nodes > 1:
        results["accelerate"] = gathered_by_accelerate()
    torch.save(results, f"{dist.get_rank()}.pt")
    dist.barrier()


def spawned(root):
    data = module(root, batch_size=6, num_workers=1, worker_init_fn=lambda _: None)
    trainer(devices=2, strategy="ddp_spawn").fit(Saving(), datamodule=data)


if __name__ == "__main__":
    spawned(sys.argv[1]) if len(sys.argv) == 2 else everything(sys.argv[1], *map(int, sys.argv[2:]))
