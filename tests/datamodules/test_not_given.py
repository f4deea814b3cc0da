"""None means "not given" for image_size, mean, std and channels_last. Any other value is explicit, from anywhere."""

import sys
from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch.cli import LightningCLI
from torchvision import transforms

import lit_loaders
from lit_loaders import CIFAR10DataModule, ImageDataModule, TrainCrop
from lit_loaders.cli.config import compose, instantiate
from lit_loaders.transforms.normalization import IMAGENET_MEAN, IMAGENET_STD
from tests.support import QUIET, Recorder, trainer

pytestmark = pytest.mark.filterwarnings("ignore:Training images have")

USUAL = {"image_size": 224, "mean": IMAGENET_MEAN, "std": IMAGENET_STD, "channels_last": True}
RECIPE = transforms.Compose(
    [transforms.RandomResizedCrop(24), transforms.ToTensor(), transforms.Normalize([0.5], [0.5])]
)
LOGGED = "Evaluation has the size 24"


class Model(Recorder):
    """A model with options that look like the data's on a command line."""

    def __init__(self, reduction: str = "sum", image_size: int = 8):
        super().__init__()


def cropping_to_24(pets, datamodule_class=ImageDataModule, **settings):
    return datamodule_class(train=pets, train_transform=TrainCrop(size=24), batch_size=4, num_workers=0, **settings)


def evaluation_size(data):
    images, _ = next(iter(data.val_dataloader()))
    return images.shape[-1]


def evaluation_mean(data):
    return data.state_dict()["preprocessing"]["mean"]


def not_given(data):
    return data.loader_engine.snapshot.config.defaulted


def saved(data):
    fitter = trainer(max_steps=1)
    fitter.fit(Recorder(), datamodule=data)
    fitter.save_checkpoint("saved.ckpt")
    return "saved.ckpt"


def from_hydra(pets, *overrides):
    words = ["data=folder", f"data.root={pets}", "data.num_workers=0", "transform=basic"]
    return instantiate(compose([*words, "+data.train_transform.size=24", *overrides]), "data")


@pytest.fixture
def from_command_line(monkeypatch):
    """The DataModule that a LightningCLI makes of a real command line."""

    def make(datamodule_class, *words):
        monkeypatch.setattr(sys, "argv", ["app", *words])
        return LightningCLI(Model, datamodule_class, run=False, trainer_defaults=QUIET).datamodule

    return make


@pytest.mark.parametrize("passed", [{}, dict.fromkeys(USUAL)])
def test_attributes_and_hparams_hold_the_usual_values(passed):
    data = ImageDataModule(**passed)
    assert {name: getattr(data, name) for name in USUAL} == USUAL
    assert {name: data.hparams[name] for name in USUAL} == USUAL
    assert not_given(data) == USUAL.keys()


def test_all_four_are_explicit_at_their_usual_values():
    assert not_given(ImageDataModule(**USUAL)) == set()


@pytest.mark.parametrize(("datamodule_class", "usual_size"), [(ImageDataModule, 224), (CIFAR10DataModule, 32)])
def test_assigning_none_makes_an_argument_not_given_again(pets, datamodule_class, usual_size):
    data = cropping_to_24(pets, datamodule_class, image_size=8, test=pets)
    assert evaluation_size(data) == 8
    data.image_size = None
    assert data.image_size == usual_size
    assert data.hparams.image_size == usual_size
    assert evaluation_size(data) == 24


def test_a_checkpoint_remembers_an_argument_that_was_reset(pets):
    data = cropping_to_24(pets, image_size=8)
    data.image_size = None
    path = saved(data)
    assert torch.load(path)["ImageDataModule"]["defaulted"] == sorted(USUAL)
    for overrides in ({}, {"batch_size": 2}):
        restored = ImageDataModule.load_from_checkpoint(path, **overrides)
        assert restored.image_size == 224
        assert evaluation_size(restored) == 24


def test_none_overrides_a_checkpoints_explicit_value(pets):
    path = saved(cropping_to_24(pets, image_size=8, mean=IMAGENET_MEAN))
    restored = ImageDataModule.load_from_checkpoint(path, image_size=None)
    assert evaluation_size(restored) == 24
    assert not_given(restored) == USUAL.keys() - {"mean"}


@pytest.mark.filterwarnings("ignore:The preprocessing differs")
def test_a_value_that_was_edited_in_an_hparams_file_is_explicit(pets):
    path = saved(cropping_to_24(pets))
    Path("edited.yaml").write_text("image_size: 8")
    assert evaluation_size(ImageDataModule.load_from_checkpoint(path, hparams_file="edited.yaml")) == 8


def test_a_subclass_that_saves_its_settings_finds_the_usual_values_in_hparams():
    class Saving(ImageDataModule):
        def __init__(self, mean=None, **settings):
            super().__init__(**settings)
            self.save_hyperparameters()

    data = Saving(image_size=None)
    assert dict(data.hparams) == {"mean": None, "image_size": 224}
    assert data.hparams_initial.image_size == 224
    assert not_given(data) == USUAL.keys()


@pytest.mark.parametrize(("overrides", "size"), [([], 24), (["data.image_size=224"], 224), (["data.image_size=8"], 8)])
def test_a_configs_null_follows_training_and_an_override_wins(pets, caplog, overrides, size):
    data = from_hydra(pets, *overrides)
    assert f"EvalCrop to {size} x {size}" in data.describe()
    assert evaluation_size(data) == size
    assert LOGGED not in caplog.text


def test_a_hydra_override_of_the_models_image_size_leaves_the_datas_alone(pets, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["app", "+model.image_size=384", "model.image_size=384"])
    assert evaluation_size(from_hydra(pets, "+model.image_size=384")) == 24


@pytest.mark.parametrize(
    ("words", "size"),
    [(["--model.reduction", "mean", "--model.image_size", "384"], 24), (["--data.image_size", "224"], 224)],
)
def test_only_the_datas_own_options_of_lightning_cli_are_explicit(pets, from_command_line, words, size):
    data = from_command_line(ImageDataModule, f"--data.root={pets}", "--data.num_workers=0", *words)
    data.train_transform = RECIPE
    assert evaluation_size(data) == size
    assert evaluation_mean(data) == [0.5]


def test_a_config_that_lightning_cli_saved_with_release_0_1_follows_training(pets, from_command_line, caplog):
    arguments = dict(ImageDataModule(pets, num_workers=0).hparams)
    Path("config.yaml").write_text(yaml.safe_dump({"data": arguments}))
    data = from_command_line(ImageDataModule, "--config=config.yaml", "--data.train_transform.size=24")
    assert evaluation_size(data) == 24
    assert LOGGED in caplog.text


def test_hparams_passed_back_count_as_an_old_config(pets, caplog):
    data = ImageDataModule(**cropping_to_24(pets, mean=0.5).hparams)
    assert evaluation_size(data) == 24
    assert "mean" not in not_given(data)
    assert LOGGED in caplog.text


@pytest.mark.parametrize(
    ("name", "choice", "size"),
    [
        ("CIFAR10", "cifar10", 32),
        ("CIFAR100", "cifar100", 32),
        ("MNIST", "mnist", 28),
        ("FashionMNIST", "fashion_mnist", 28),
    ],
)
def test_a_ready_made_set_has_its_own_usual_values_from_everywhere(from_command_line, name, choice, size):
    datamodule_class = getattr(lit_loaders, f"{name}DataModule")
    direct = datamodule_class()
    for data in (direct, instantiate(compose([f"data={choice}"]), "data"), from_command_line(datamodule_class)):
        assert [data.image_size, data.mean, data.std] == [size, direct.mean, direct.std]
        assert data.loader_engine.snapshot.config.decode.channels == (1 if "MNIST" in name else 3)
        assert not_given(data) == USUAL.keys()
    assert "image_size" not in not_given(datamodule_class(image_size=size))
