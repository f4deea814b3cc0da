import json
import pickle
import sys
import time
import warnings

import pytest
import torch
from lightning.fabric import Fabric
from lightning.pytorch import Callback, seed_everything
from lightning.pytorch.callbacks import BasePredictionWriter
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner

from lit_loaders import ImageDataModule, LoaderMonitor, Source, TrainCrop
from lit_loaders.engine.trainer import TrainerEnvironment
from lit_loaders.pool.pool import Pool
from tests.support import (
    QUIET,
    Draws,
    Recorder,
    encoded,
    evaluated,
    joined,
    make_folder,
    module,
    photo,
    same,
    trainer,
)


def draws(workers=2, **settings):
    return module(train=Draws(24), valid=Draws(10), num_workers=workers, **settings)


def epochs(count, steps=None):
    loader = draws(0).train_dataloader()
    return [batch for _ in range(count) for batch in list(loader)[:steps]]


@pytest.fixture
def misses(monkeypatch):
    """The batches, after each loader's first two passes, that were needed before look-ahead had asked for them."""
    set_requests, ordered, missed = Pool.set_requests, set(), []

    def spy(pool, requests):
        if requests and requests[0] not in ordered and requests[0].epoch_pass.id > 1:
            missed.append(requests[0])
        ordered.update(requests)
        set_requests(pool, requests)

    monkeypatch.setattr(Pool, "set_requests", spy)
    return missed


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, lambda: epochs(3)),
        ({"num_sanity_val_steps": 0, "limit_train_batches": 2, "limit_val_batches": 1}, lambda: epochs(3, 2)),
        ({"val_check_interval": 2}, lambda: epochs(3)),
        ({"val_check_interval": 4, "check_val_every_n_epoch": None}, lambda: epochs(3)),
        ({"check_val_every_n_epoch": 2}, lambda: epochs(3)),
        ({"overfit_batches": 2}, lambda: epochs(1, 2) * 3),
        ({"fast_dev_run": 2}, lambda: epochs(1, 2)),
        ({"max_steps": 8}, lambda: epochs(2)[:8]),
        ({"accumulate_grad_batches": 4}, lambda: epochs(3)),
    ],
)
@pytest.mark.slow
def test_trainer_flags_get_the_right_batches_and_look_ahead_guesses_them(flags, expected, misses):
    here, there = Recorder(), Recorder()
    trainer(max_epochs=3, **flags).fit(here, datamodule=draws(0))
    trainer(max_epochs=3, **flags).fit(there, datamodule=draws(2))
    assert same(there.seen, expected())
    assert same(there.seen, here.seen)
    assert same(there.validated, here.validated)
    assert there.validated
    assert not misses


def test_reloading_unchanged_files_gives_the_same_batches_and_keeps_the_look_ahead(pets, misses):
    plain, reloaded = Recorder(), Recorder()
    trainer(max_epochs=4).fit(plain, datamodule=module(pets, valid_fraction=0.25))
    data = module(pets, valid_fraction=0.25, num_workers=2)
    trainer(max_epochs=4, reload_dataloaders_every_n_epochs=1).fit(reloaded, datamodule=data)
    assert same(reloaded.seen, plain.seen)
    assert same(reloaded.validated, plain.validated)
    assert not misses


@pytest.mark.slow
def test_fit_validate_test_predict_and_a_second_fit_raise_no_warning(pets):
    data, model, fitter = (
        module(train=pets, valid=pets, test=pets, predict=pets, num_workers=1),
        Recorder(),
        trainer(max_epochs=1),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        warnings.filterwarnings("ignore", ".* are in both ")  # one folder serves as every split
        fitter.fit(model, datamodule=data)
        assert fitter.validate(model, data, verbose=False) == fitter.test(model, data, verbose=False) == [{"mean": 1}]
        assert same(joined(fitter.predict(model, data)), evaluated(pets))
        fitter.fit_loop.max_epochs = 2
        fitter.fit(model, datamodule=data)
    plain = module(pets).train_dataloader()
    assert same(model.seen, [*plain, *plain])


def test_loaders_work_without_their_datamodule_and_a_callbacks_pass_disturbs_nothing():
    data, model, lengths = draws(), Recorder(), []

    class Peeker(Callback):
        def on_train_epoch_end(self, *_):
            lengths.append(len(list(data.train_dataloader())))

    trainer(callbacks=[Peeker()]).fit(model, data.train_dataloader(), data.val_dataloader())
    assert same(model.seen, epochs(2))
    assert lengths == [6, 6]


def test_a_short_loader_beside_a_long_one_cycles_through_new_orders():
    class Both(Recorder):
        def training_step(self, batch, index):
            return super().training_step(batch["short"], index)

    model = Both()
    trainer().fit(model, {"short": draws().train_dataloader(), "long": module(train=Draws(48)).train_dataloader()})
    assert same(model.seen, epochs(4))


def test_several_validation_sets_and_none(pets):
    results = trainer().validate(
        Recorder(), module(train=pets, valid={"all": pets, "few": Draws(3)}, num_workers=1), verbose=False
    )
    assert results == [{"mean/dataloader_idx_0": 1}, {"mean/dataloader_idx_1": 1}]
    trainer().fit(model := Recorder(), datamodule=module(pets))
    assert not model.validated
    with pytest.raises(ValueError, match="no test split"):
        trainer().test(model, module(pets))


@pytest.mark.parametrize(
    ("precision", "dtype"),
    [("bf16-true", torch.bfloat16), ("16-true", torch.half), ("64-true", torch.double), ("bf16-mixed", torch.float)],
)
def test_precision_modes_and_a_models_own_batch_hook(pets, precision, dtype):
    class Hooking(Recorder):
        def on_after_batch_transfer(self, batch, _):
            return batch[0], batch[1] + 10

    trainer(precision=precision, max_steps=1).fit(model := Hooking(), datamodule=module(pets, normalize=True))
    assert model.seen[0][0].dtype == dtype
    assert model.seen[0][1].min() >= 10


def test_a_subclasss_hooks_are_asked_again_on_reload(pets):
    class Growing(ImageDataModule):
        def source(self, split):
            return pets if split == "train" else None

        def transform(self, split):
            return TrainCrop(size=8 + self.trainer.current_epoch)

    trainer(reload_dataloaders_every_n_epochs=1).fit(model := Recorder(), datamodule=Growing(num_workers=1))
    assert [images.shape[3] for images, _ in model.seen] == [8, 9]


@pytest.mark.slow
def test_both_tuner_methods():
    data, model, fitter = module(train=Draws(200), valid=Draws(8), num_workers=1), Recorder(), trainer(max_epochs=1)
    model.lr = 0.01
    Tuner(fitter).scale_batch_size(model, datamodule=data, max_trials=3)
    Tuner(fitter).lr_find(model, datamodule=data, num_training=15)
    model.seen.clear()
    fitter.fit(model, datamodule=data)
    assert data.batch_size > 4
    assert same(model.seen, list(module(train=Draws(200), batch_size=data.batch_size).train_dataloader()))


def test_a_prediction_writer_gets_its_indices(pets):
    class Writer(BasePredictionWriter):
        def write_on_epoch_end(self, trainer, model, predictions, indices):
            self.indices = [index for batch in indices[0] for index in batch]

    (pets / "ant/05.jpg").write_bytes(b"")
    trainer(callbacks=[writer := Writer("epoch")]).predict(
        Recorder(), module(predict=pets, on_error="skip", num_workers=1)
    )
    assert writer.indices == [*range(5), *range(6, 36)]


@pytest.mark.slow
def test_lightning_cli_printing_and_pickling(pets, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["app"])
    words = [f"--data.root={pets}", '--data.num_workers={"train": 1, "valid": 0}', "--data.image_size=8"]
    cli = LightningCLI(
        Recorder,
        ImageDataModule,
        args=words,
        run=False,
        trainer_defaults=QUIET | {"max_epochs": 1},
        save_config_callback=None,
    )
    cli.trainer.fit(cli.model, datamodule=cli.datamodule)
    assert str(cli.datamodule) == "ImageDataModule(train: 32 samples, valid: 4 samples, 3 classes, batch_size=64)"
    loader = cli.datamodule.train_dataloader()
    assert same(list(pickle.loads(pickle.dumps(loader))), list(loader))


def test_the_seed_is_seed_everythings_and_fabric_loops_work():
    seed_everything(7, verbose=False)
    loader = module(train=Draws(8), device=Fabric(accelerator="cpu").device).train_dataloader()
    assert same(list(loader), list(module(train=Draws(8), seed=7).train_dataloader()))


def test_the_shard_is_the_data_parallel_groups_and_only_a_pass_patches_the_strategy(monkeypatch):
    data, fitter = draws(0), trainer()
    data.trainer, fitter.state.status = fitter, "running"
    monkeypatch.setattr(type(fitter), "distributed_sampler_kwargs", {"num_replicas": 3, "rank": 2})
    assert TrainerEnvironment(data).placement().shard.rank == 2
    loader = data.train_dataloader()
    assert len(loader) == 2
    assert "reduce" not in vars(fitter.strategy)
    next(iter(loader))
    assert fitter.strategy.reduce(torch.tensor(3), reduce_op="mean").is_floating_point()
    data.teardown()
    assert "reduce" not in vars(fitter.strategy)


def test_the_monitor_logs_and_the_trace_is_written(pets, tmp_path):
    data = module(pets, valid_fraction=0.2, num_workers=1)
    trainer(logger=CSVLogger(tmp_path, "", ""), callbacks=[LoaderMonitor()]).fit(Recorder(), datamodule=data)
    assert all(
        f"loader/{split}/waiting_share" in (tmp_path / "metrics.csv").read_text() for split in ("train", "valid")
    )
    data.report().write_trace(tmp_path / "trace.json")
    assert {event["name"] for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]} >= {
        "wait train",
        "load valid",
    }


@pytest.mark.parametrize("planted", ["reading", "decoding", "transforming", "model"])
@pytest.mark.slow
def test_the_report_names_the_planted_bottleneck(planted, tmp_path):
    image = encoded(photo(0, 1500, 1500), progressive=True, quality=98) if planted == "decoding" else encoded(photo(0))

    class Planted(Source):
        def __len__(self):
            return 24

        def __getitem__(self, index):
            time.sleep((0.3 if index == 7 else 0.02) * (planted == "reading"))
            return image, 0

    slow = TrainCrop(then=lambda image: time.sleep(0.02) or image)
    data = module(train=Planted(), num_workers=1, train_transform=slow if planted == "transforming" else None)
    for _ in data.train_dataloader():
        time.sleep(0.25 * (planted == "model"))
    report = data.report()
    assert report.bottleneck == planted
    assert planted in report.verdict
    assert report.verdict in str(report)
    assert "data.cache=disk" in report.verdict or planted in ("model", "transforming")
    assert planted != "reading" or report.slowest[0][0] == "Planted[7]"


def test_a_preview_uses_up_no_epoch(tmp_path):
    root = make_folder(tmp_path / "root")
    data = module(root, normalize=True)
    assert data.preview(count=9).size == (504, 624)
    assert same(list(data.train_dataloader()), list(module(root, normalize=True).train_dataloader()))
