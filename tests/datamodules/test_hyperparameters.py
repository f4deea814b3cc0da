"""hparams, load_from_checkpoint, from_datasets and LightningCLI."""

import argparse
import inspect
import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import CSVLogger
from omegaconf import OmegaConf
from torchvision.datasets import FakeData
from torchvision.transforms import ColorJitter

import lit_loaders
from lit_loaders import CacheOptions, EvalCrop, FolderSource, ImageDataModule, Mix, PadCrop, Sampling, Shard, TrainCrop
from tests.support import QUIET, Draws, Recorder, joined, make_folder, module, same, trainer

SMALL = {"batch_size": 4, "num_workers": 0}
SECRET = {"key": "hunter2"}


def checkpoint_of(data, model=None):
    """Fits for two steps. The checkpoint is saved.ckpt, and the logged arguments are in log/hparams.yaml."""
    fitter = trainer(max_steps=2, logger=CSVLogger("log", "", ""))
    fitter.fit(model or Recorder(), datamodule=data)
    fitter.save_checkpoint("saved.ckpt")
    torch.load("saved.ckpt", weights_only=True)
    return "saved.ckpt"


def logged():
    return yaml.safe_load(Path("log/hparams.yaml").read_text())


@pytest.mark.filterwarnings("error::lit_loaders.LoaderWarning")
def test_plain_arguments_are_shown_logged_and_restored(pets):
    settings = {
        "image_size": 64,
        "train_size": {0: 32, 5: (48, 64)},
        "train_transform": TrainCrop(scale=(0.5, 1)),
        "eval_transform": [EvalCrop(resize=70)],
        "batch_transform": Mix(erase=0.5),
        "mean": torch.tensor([0.5, 0.25, 0.5]),
        "sampling": Sampling(repeats=2),
        "num_workers": OmegaConf.create({"train": 0, "valid": 0}),
        "device": torch.device("cpu"),
    }
    data = ImageDataModule(pets, batch_size=4, **settings)
    restored = ImageDataModule.load_from_checkpoint(checkpoint_of(data))
    assert json.loads(json.dumps(data.hparams))["root"] == str(pets)
    assert logged()["image_size"] == 64
    assert logged()["train_transform"]["scale"] == [0.5, 1]
    assert restored.root == pets
    assert restored.train_transform == TrainCrop(scale=(0.5, 1))
    assert restored.hparams == data.hparams == ImageDataModule(**data.hparams).hparams
    assert same(list(restored.val_dataloader()), list(data.val_dataloader()))


def test_hparams_follow_the_attributes_and_set_them(pets):
    data = module(pets)
    data.image_size = 8
    data.hparams.batch_size = 6
    data.hparams.update(note="mine")
    assert next(iter(data.train_dataloader()))[0].shape == (6, 3, 8, 8)
    assert [data.hparams[name] for name in ("image_size", "batch_size", "note")] == [8, 6, "mine"]


def test_loading_reads_no_data_and_brings_the_classes_seed_and_position(pets, tmp_path):
    path = checkpoint_of(module(pets, seed=9))
    expected = list(module(pets, seed=9).train_dataloader())[2:]
    moved = shutil.move(pets, tmp_path / "moved")
    other = make_folder(tmp_path / "other", ["cat"], 2)
    assert ImageDataModule.load_from_checkpoint(path).image_size == 16
    assert same(list(ImageDataModule.load_from_checkpoint(path, root=moved).train_dataloader()), expected)
    tested = ImageDataModule.load_from_checkpoint(path, root=None, test=other)
    assert joined(tested.test_dataloader())[1].tolist() == [2, 2]


def test_what_a_checkpoint_cannot_hold_is_named_unless_it_is_passed_again(pets):
    path = checkpoint_of(module(pets, train_transform=TrainCrop(then=lambda image: image), valid=Draws(4)))
    with pytest.warns(UserWarning, match="cannot hold 'train_transform'. Pass"):
        ImageDataModule.load_from_checkpoint(path, valid=Draws(4))


def test_a_name_that_the_model_has_too_is_logged_apart_and_read_back(pets):
    class Sized(Recorder):
        def __init__(self, batch_size, image_size):
            super().__init__()
            self.save_hyperparameters()

    path = checkpoint_of(module(pets), Sized(batch_size=99, image_size=16))
    assert [logged().get(name) for name in ("batch_size", "data.batch_size", "data.image_size")] == [99, 4, None]
    assert ImageDataModule.load_from_checkpoint(path, hparams_file="log/hparams.yaml").batch_size == 4


class Saving(ImageDataModule):
    def __init__(self, folder, crop=None, double_batch=8, **settings):
        super().__init__(folder, batch_size=double_batch // 2, image_size=8, num_workers=0, **settings)
        self.save_hyperparameters()

    def transform(self, split):
        return self.hparams.crop if split == "train" else None


def test_a_subclass_that_saves_a_crop_keeps_its_own_hparams_and_loads_weights_only(pets):
    data = Saving(pets, TrainCrop(flip=0), seed=3)
    restored = Saving.load_from_checkpoint(checkpoint_of(data))
    assert dict(data.hparams) == {"folder": pets, "crop": TrainCrop(flip=0), "double_batch": 8, "seed": 3}
    assert restored.hparams == data.hparams
    assert logged()["image_size"] == 8
    assert ImageDataModule.load_from_checkpoint("saved.ckpt").batch_size == 4


def test_other_objects_that_a_subclass_saves_stay_out_of_a_resumes_way(pets):
    path = checkpoint_of(Saving(pets, TrainCrop(then=ColorJitter(0.5))))
    with pytest.raises(Exception, match="Weights only"):
        Saving.load_from_checkpoint(path)
    assert Saving.load_from_checkpoint(path, weights_only=False).hparams.crop.then.brightness == (0.5, 1.5)
    assert Saving.load_from_checkpoint(path, crop=PadCrop()).hparams.crop == PadCrop()


def test_a_subclass_that_saves_nothing_gets_back_what_it_was_given_and_assigned(pets, tmp_path):
    class Fixed(ImageDataModule):
        def __init__(self, *arguments, token=None, **settings):
            super().__init__(*arguments, image_size=8, **SMALL | settings)

    data = Fixed(pets, token="hunter2", batch_size=2)
    data.image_size = 12
    path = checkpoint_of(data)
    assert b"hunter2" not in Path(path).read_bytes()
    assert Fixed.load_from_checkpoint(path).hparams == data.hparams
    overridden = Fixed.load_from_checkpoint(path, fold=1)
    assert [overridden.root, overridden.batch_size, overridden.fold] == [pets, 2, 1]


def test_an_argument_that_a_subclass_ignores_is_neither_saved_nor_logged(pets):
    class Private(ImageDataModule):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.save_hyperparameters(ignore="root")

    assert "root" not in torch.load(checkpoint_of(Private(root=pets, **SMALL)))["datamodule_hyper_parameters"]
    assert "root" not in logged()


class Deriving(ImageDataModule):
    def __init__(self, root, batch_size=8, image_size=4, save=False, **settings):
        super().__init__(root, batch_size=batch_size // 2, image_size=image_size * 2, **settings)
        if save:
            self.save_hyperparameters()
        elif save is None:
            self.hparams.update(batch_size=batch_size, train=True)


@pytest.mark.parametrize("overrides", [{}, {"num_workers": 1}])
@pytest.mark.parametrize("save", [False, True])
def test_derived_and_assigned_arguments_come_back_as_they_were(pets, save, overrides):
    data = Deriving(pets, 12, 8, save, num_workers=0, fold=0, shard=(0, 2))
    data.fold, data.split_seed = 3, 5
    restored = Deriving.load_from_checkpoint(checkpoint_of(data), **overrides)
    assert [restored.batch_size, restored.image_size, restored.fold, restored.split_seed] == [6, 16, 3, 5]
    assert logged()["fold"] == 3
    assert restored.shard == ((0, 2) if save else None)


def test_a_constructor_that_writes_to_hparams_changes_no_argument(pets):
    data = Deriving(pets, 12, save=None)
    assert [data.batch_size, data.train, data.hparams.batch_size] == [6, None, 12]


def test_arguments_are_logged_once_in_a_run(pets):
    class Once(CSVLogger):
        def log_hyperparams(self, values):
            logged.append(values.get("batch_size"))

    logged, fitter = [], trainer(max_steps=1, logger=Once("log"))
    fitter.fit(Recorder(), datamodule=module(pets))
    fitter.test(Recorder(), module(test=pets, batch_size=9))
    assert logged == [4, None]


class Aliased(ImageDataModule):
    def __init__(self, root, token, options):
        super().__init__(root, storage_options={"client": {"token": token}}, **SMALL)
        self.save_hyperparameters()


class Configured(ImageDataModule):
    def __init__(self, config):
        super().__init__(**config)
        self.save_hyperparameters(config)


@pytest.mark.parametrize(
    "make",
    [
        lambda pets: module(pets, storage_options=SECRET),
        lambda pets: module(train=FolderSource(pets, storage_options=SECRET)),
        lambda pets: module(pets, predict=["nosuch://me:hunter2@store/a.tar", "nosuch://store/a.tar?sig=hunter2"]),
        lambda pets: Saving(pets, storage_options=SECRET),
        lambda pets: Saving(FolderSource(pets, storage_options=SECRET)),
        lambda pets: Aliased(pets, "hunter2", argparse.Namespace(storage_options=SECRET)),
        lambda pets: Configured({"root": str(pets), "storage_options": SECRET} | SMALL),
    ],
)
def test_credentials_are_never_saved_or_logged(pets, make):
    assert b"hunter2" not in Path(checkpoint_of(make(pets))).read_bytes()
    assert "hunter2" not in Path("log/hparams.yaml").read_text()
    assert logged()["batch_size"] == 4


def test_a_subclass_that_saves_one_config_gets_it_back_whole(pets):
    config = {"root": str(pets), "image_size": 8} | SMALL
    assert Configured.load_from_checkpoint(checkpoint_of(Configured(config))).hparams == config


def test_from_datasets_trains_on_every_sample_and_keeps_several_sets_apart():
    data = ImageDataModule.from_datasets(Draws(10), [Draws(3), Draws(5)], batch_size=4, num_workers=1)
    trainer(max_epochs=1, num_sanity_val_steps=0).fit(model := Recorder(), datamodule=data)
    assert sorted(joined(model.seen)[1].tolist()) == list(range(10))
    assert [len(labels) for _, labels in model.validated] == [3, 4, 1]
    assert len(ImageDataModule.from_datasets(Draws(10), valid_fraction=0.2).val_dataloader()) == 2
    with pytest.raises(TypeError, match="ConcatDataset"):
        ImageDataModule.from_datasets([Draws(3), Draws(5)])


@pytest.fixture
def from_cli(monkeypatch):
    """The DataModule that LightningCLI makes of some options, once they have been through its saved config."""
    monkeypatch.setattr(sys, "argv", ["app"])

    def make(kind, *words):
        options = {"run": False, "trainer_defaults": QUIET, "seed_everything_default": 0}
        first = LightningCLI(Recorder, kind, args=list(words), **options)
        Path("config.yaml").write_text(first.parser.dump(first.config))
        again = LightningCLI(Recorder, kind, args=["--config=config.yaml"], **options)
        assert again.datamodule.hparams == first.datamodule.hparams
        return again.datamodule

    return make


def test_lightning_clis_nested_options(from_cli):
    data = from_cli(
        ImageDataModule,
        "--data.sampling.balanced=true",
        "--data.train_transform.scale=[0.5, 1]",
        "--data.eval_transform.interpolation=bicubic",
        "--data.batch_transform.mixup=0.2",
        "--data.num_workers.train=1",
        "--data.cache.max_side=500",
        "--data.shard.world_size=2",
        "--data.pool.look_ahead=3",
    )
    assert data.sampling.balanced
    assert data.train_transform == TrainCrop(scale=(0.5, 1))
    assert data.eval_transform == EvalCrop(interpolation="bicubic")
    assert data.batch_transform == Mix(mixup=0.2)
    assert data.num_workers == {"train": 1}
    assert data.cache == CacheOptions(max_side=500)
    assert data.shard == Shard(0, 2)
    assert data.pool.look_ahead == 3


def test_lightning_clis_whole_values(from_cli, pets):
    def instance(name, **arguments):
        return json.dumps({"class_path": name, "init_args": arguments})

    data = from_cli(
        ImageDataModule,
        "--data.root=null",
        f"--data.train={instance('lit_loaders.FolderSource', path=str(pets))}",
        f"--data.valid={instance('torchvision.datasets.FakeData', size=3)}",
        "--data.test=[a, b]",
        "--data.predict={first: a}",
        f"--data.train_transform={instance('torchvision.transforms.v2.RandAugment')}",
        "--data.eval_transform=false",
        f"--data.sampling={instance('torch.utils.data.SubsetRandomSampler', indices=[1, 2])}",
        "--data.collate_fn=lit_loaders.fast_collate",
        "--data.train_size={0: 8, 2: [4, 6]}",
        "--data.cache=false",
        "--data.groups=(\\d+)",
        "--data.shard=[0, 1]",
    )
    assert [data.root, data.test, data.predict] == [None, ["a", "b"], {"first": "a"}]
    assert [type(data.train), type(data.valid)] == [FolderSource, FakeData]
    assert type(data.train_transform).__name__ == "RandAugment"
    assert sorted(data.sampling) == [1, 2]
    assert [data.eval_transform, data.cache, data.groups, data.shard] == [False, False, r"(\d+)", [0, 1]]
    assert data.collate_fn is lit_loaders.fast_collate
    assert data.train_size == {0: 8, 2: [4, 6]}


@pytest.mark.parametrize("name", ["CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "ImageNet"])
def test_a_ready_made_datamodule_takes_every_option_and_keeps_its_recipe(from_cli, name):
    kind = getattr(lit_loaders, f"{name}DataModule")
    data = from_cli(kind, "--data.batch_size=7", "--data.sampling.balanced=true", "--data.decode.max_pixels=99")
    assert data.batch_size == 7
    assert data.sampling.balanced
    assert data.image_size == kind().image_size
    assert data.hparams_initial.mean == kind().hparams_initial.mean
    assert data.decode.channels == (1 if "MNIST" in name else 3)


@pytest.mark.parametrize("name", ["CIFAR10", "MNIST", "ImageNet"])
def test_lightning_cli_offers_every_argument_of_a_ready_made_datamodule_with_its_default(name):
    parser = LightningArgumentParser()
    parser.add_lightning_class_args(getattr(lit_loaders, f"{name}DataModule"), "data")
    offered = parser.get_defaults().data
    for argument, parameter in inspect.signature(ImageDataModule).parameters.items():
        assert argument in offered
        if argument not in ("root", "decode"):
            assert offered[argument] == parameter.default


def test_a_ready_made_datamodule_reads_its_files_once_and_loads_from_a_checkpoint(monkeypatch):
    reads = []

    class Reader:
        def __init__(self, root, train, download):
            reads.append(train)
            self.data, self.targets, self.classes = torch.zeros(20, 28, 28, dtype=torch.uint8), [0, 1] * 10, "ab"

    monkeypatch.setattr(lit_loaders.MNISTDataModule, "reader", Reader)
    data = lit_loaders.MNISTDataModule(".", download=False, image_size=14, **SMALL)
    trainer(max_steps=1).fit(Recorder(), datamodule=data)
    trainer().test(Recorder(), data)
    assert reads == [True, False]
    restored = lit_loaders.MNISTDataModule.load_from_checkpoint(checkpoint_of(data), batch_size=2)
    assert [restored.download, restored.image_size, restored.batch_size] == [False, 14, 2]
