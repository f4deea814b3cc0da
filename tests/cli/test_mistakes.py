"""A mistake of the user's ends in a message and status 2. A bug, ours or the user's, keeps its traceback."""

import sys
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf

from lit_loaders import TrainCrop
from lit_loaders._base.errors import UsageTypeError
from lit_loaders.classifier import module as classifier
from lit_loaders.cli.config import compose, instantiate
from lit_loaders.tools import check


@pytest.fixture
def train(pets, command, monkeypatch):
    """Runs a tiny training job with some overrides, and expects a mistake."""
    build_network = classifier.build_network

    def network(name, num_classes, pretrained):
        if name != "resnet18":
            return build_network(name, num_classes, pretrained)
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, num_classes))

    def run(*overrides):
        settings = ["data.image_size=8", "data.batch_size=8", "data.num_workers=0", "trainer.max_steps=1"]
        return command("train", f"data.root={pets}", *settings, *overrides, status=2)

    monkeypatch.setattr(classifier, "build_network", network)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return run


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.train_transform={_target_:nowhere.Crop}", "No module named 'nowhere'"),
        ("data.train_transform={_target_:lit_loaders.TrainCrop,tilt:1}", "unexpected keyword argument 'tilt'"),
        ("data.train_transform={_target_:torchvision.transforms.ColorJitter,hue:-1}", "hue"),
        ("data.groups='(a'", "regular expression"),
        ("data.groups=5.5", "groups must be a value for each sample"),
        ("data.storage_options=abc", "storage_options must be a mapping"),
        ("data.train_transform={_target_:lit_loaders.TrainCrop,scale:[a,b]}", "scale must be (low, high)"),
        ("data.sampling={weights:abc}", "weights must be numbers"),
        ("data.train={_target_:lit_loaders.ArraySource,images:notes.txt}", "notes.txt is not a whole .npy file"),
        ("data.train={_target_:lit_loaders.LmdbSource,path:.,key_pattern:'(a'}", "regular expression"),
        ("trainer.accelerator=abacus", "abacus"),
        ("trainer.strategy={_target_:lightning.pytorch.strategies.ModelParallelStrategy}", "has sharded"),
        ("trainer.strategy=fsdp", "FSDP"),
        ("trainer.val_check_interval=1000", "val_check_interval"),
        ("trainer.callbacks=5", "must be a list of callbacks"),
        ("model.name=resnet19", "Did you mean 'resnet18'"),
        ("model.lr=fast", "model.lr must be a number"),
        ("seed=lucky", "Cannot use seed"),
        ("monitor=${nowhere}", "nowhere"),
        ("logger=5", "logger cannot be 5"),
        ("ckpt_path=notes.txt", "not a whole checkpoint"),
        ("ckpt_path=weights.pt", "not a whole checkpoint"),
    ],
)
def test_a_mistake_in_the_config_of_train_gets_a_message(train, override, message):
    Path("notes.txt").write_text("notes")
    torch.save({"weight": torch.zeros(1)}, "weights.pt")
    error = train(override)
    assert message in error
    assert "Traceback" not in error


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data=torchvision", "data.name=Food101", "data.options.tilt=1"], "tilt"),
        (["data=torchvision", "data.name=Food101", "data.options.split=dev"], "dev"),
        (["data=torchvision", "data.name=Food101", "data.root=[5]"], "root must be a path"),
        (["data=cifar10", "data.root=[5]"], "root must be a path"),
    ],
)
def test_a_mistake_in_the_config_of_a_ready_made_data_set_gets_a_message(command, overrides, message):
    assert message in command("preview", *overrides, status=2)


def test_a_length_for_tune_that_is_no_number_gets_a_message(command):
    assert "seconds must be a number, not 'abc'" in command("tune", "seconds=abc", status=2)


def test_a_saved_config_with_an_unknown_argument_gets_a_message():
    config = compose(["data=folder", "data.root=pets"])
    OmegaConf.update(config, "data.tilt", 1, force_add=True)
    with pytest.raises(UsageTypeError, match="tilt"):
        instantiate(config, "data")


def planted_bug(*_, **__):
    raise TypeError("planted")


def test_a_bug_in_a_command_is_raised(pets, command, monkeypatch):
    monkeypatch.setattr(check, "_count_samples", planted_bug)
    with pytest.raises(TypeError, match="planted"):
        command("check", pets, "--workers=0")


def test_a_bug_in_our_own_constructor_is_raised_through_hydra(pets, command, monkeypatch):
    # No frame of this file is in the traceback, so only our own frames can tell that it is a bug.
    monkeypatch.setattr(TrainCrop, "__post_init__", None)
    with pytest.raises(TypeError, match="not callable"):
        command("preview", pets, "transform=basic")


@pytest.mark.slow
def test_a_bug_within_fit_shows_its_traceback(train, monkeypatch, capsys):
    monkeypatch.setattr(classifier.Classifier, "_loss", None)
    with pytest.raises(SystemExit, match="1"):  # Hydra prints the traceback, and exits
        train()
    error = capsys.readouterr().err
    assert "Traceback" in error
    assert "TypeError: 'NoneType' object is not callable" in error


def test_an_error_of_the_users_own_code_is_raised(pets, command, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("faulty_transforms.py").write_text("def make(): raise ValueError('mine')")
    with pytest.raises(ValueError, match="mine") as raised:
        command("preview", pets, "data.train_transform={_target_:faulty_transforms.make}")
    assert raised.type is ValueError
