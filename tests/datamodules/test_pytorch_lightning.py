"""The Trainer of the `pytorch_lightning` package."""

import pytest
import pytorch_lightning
import torch
from pytorch_lightning.callbacks import BasePredictionWriter, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger

from lit_loaders import ImageDataModule, LoaderMonitor
from tests.support import QUIET, OldRecorder, Recorder, module, same, trainer


def old_trainer(**flags):
    return pytorch_lightning.Trainer(**(QUIET | {"enable_checkpointing": False, "max_epochs": 2} | flags))


def test_it_gives_the_same_batches_resumes_exactly_logs_and_ends_the_workers(pets, tmp_path):
    def make():
        return module(pets, valid_fraction=0.2, num_workers=1)

    trainer().fit(expected := Recorder(), make())
    callbacks = [ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=9, save_top_k=-1), LoaderMonitor()]
    fitter = old_trainer(enable_checkpointing=True, callbacks=callbacks, logger=CSVLogger(tmp_path, "log", ""))
    fitter.fit(model := OldRecorder(), data := make())
    assert same([model.seen, model.validated], [expected.seen, expected.validated])
    assert not data.loader_engine.group.pool.is_running
    assert "loader/train/waiting_share" in (tmp_path / "log/metrics.csv").read_text()
    assert "batch_size: 4" in (tmp_path / "log/hparams.yaml").read_text()
    again = ImageDataModule.load_from_checkpoint(tmp_path / "step=9.ckpt", weights_only=True)
    old_trainer().fit(resumed := OldRecorder(), datamodule=again, ckpt_path=tmp_path / "step=9.ckpt")
    assert same(resumed.seen, expected.seen[9:])


def test_it_tests_predicts_and_takes_bare_loaders(pets):
    class Writer(BasePredictionWriter):
        def write_on_epoch_end(self, trainer, model, predictions, indices):
            self.indices = sum(indices[0], [])  # noqa: RUF017

    data = module(train=pets, test=pets, predict=pets)
    assert old_trainer().test(OldRecorder(), data, verbose=False) == [{"mean": 1}]
    old_trainer(callbacks=[writer := Writer("epoch")]).predict(OldRecorder(), data)
    assert writer.indices == list(range(36))
    old_trainer().fit(model := OldRecorder(), data.train_dataloader())
    loader = module(pets).train_dataloader()
    assert same(model.seen, [*loader, *loader])


@pytest.mark.parametrize("hook", ["on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"])
def test_a_transfer_hook_of_the_model_or_of_a_subclass_is_called(pets, hook):
    marking = {hook: lambda self, batch, *_: [batch[0], torch.full_like(batch[1], 7)]}
    for model, kind in (
        (type("Own", (OldRecorder,), marking)(), ImageDataModule),
        (OldRecorder(), type("Own", (ImageDataModule,), marking)),
    ):
        old_trainer().test(model, kind(test=pets, image_size=8, num_workers=0), verbose=False)
        assert model.validated[0][1].unique().tolist() == [7]
