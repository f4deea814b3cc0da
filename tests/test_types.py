"""The types that mypy sees in a user's program."""

import inspect
import re
import subprocess
import sys
import typing

import pytest

from lit_loaders import ImageDataModule
from lit_loaders.datamodules.argument_types import ArgumentAttributes, Resettable, Settings
from tests.support import PROJECT

# A user's config. mypy reuses the cache of `make lint` only while these options equal those in pyproject.toml.
CONFIG = """
[mypy]
strict = True
untyped_calls_exclude = torch,pyarrow,lightning,PIL

[mypy-torchvision.*,pyarrow.*,fsspec.*,cloudpickle.*,threadpoolctl.*,tqdm.*,braceexpand.*,simplejpeg.*]
ignore_missing_imports = True
follow_imports = skip
"""
# A comment gives the type that a line must reveal, without modules, or the code of the error that it must have.
PROGRAM = """
from pathlib import Path

from lightning.pytorch import LightningModule, Trainer

import lit_loaders
from lit_loaders import CacheOptions, CIFAR10DataModule, DecodeOptions, ImageDataModule, ImageNetDataModule
from lit_loaders import MNISTDataModule, PoolOptions, Sampling, Shard, TrainCrop
from lit_loaders import ImageDataModul  # error: attr-defined


class Pets(ImageDataModule):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, image_size=64, train_transform=TrainCrop(flip=0))
        self.save_hyperparameters()
        self.folder = folder

    def setup(self, stage: str | None = None) -> None:
        self.train = self.folder / "train"
        self.valid = {"first": "a", "second": "b"}
        super().setup(stage)


data = Pets(Path("pets"))
Trainer().fit(LightningModule(), datamodule=data)
for images, labels in data.train_dataloader():
    pass

reveal_type(data.train_dataloader())  # reveals: Loader
reveal_type(data.val_dataloader())  # reveals: Loader | list[Loader]
reveal_type(data.test_dataloader())  # reveals: Loader | list[Loader]
reveal_type(data.predict_dataloader())  # reveals: Loader | list[Loader]
reveal_type(data.train_dataloader().batch_size)  # reveals: int
reveal_type(data.batch_size)  # reveals: int
reveal_type(data.image_size)  # reveals: int | Sequence[int]
reveal_type(data.channels_last)  # reveals: bool
reveal_type(data.classes)  # reveals: list[str]
reveal_type(data.class_weights())  # reveals: Tensor
reveal_type(Pets.load_from_checkpoint("last.ckpt"))  # reveals: Pets
reveal_type(CIFAR10DataModule().download)  # reveals: bool
reveal_type(DecodeOptions().channels)  # reveals: int
reveal_type(PoolOptions().look_ahead)  # reveals: int | None
reveal_type(CacheOptions().mode)  # reveals: str
reveal_type(Shard().rank)  # reveals: int
reveal_type(Sampling().balanced)  # reveals: bool

data.batch_size = 32
data.image_size = (32, 48)
data.image_size = None
data.classes = None
data.decode = DecodeOptions(channels=1)
CIFAR10DataModule("data", download=False, batch_size=8, mean=None, decode={"channels": 1})
MNISTDataModule(decode=DecodeOptions(channels=3), num_workers={"train": 2})
ImageNetDataModule("imagenet", valid_labels="labels.csv", cache="disk")

print(data.batchsize)  # error: attr-defined
data.batchsize = 32  # error: attr-defined
data.batch_size = "32"  # error: assignment
data.image_size = 0.5  # error: assignment
data.train_dataloader().batchsize  # error: attr-defined
lit_loaders.TrainCorp  # error: attr-defined
ImageDataModule(batchsize=8)  # error: call-arg
ImageDataModule(batch_size="8")  # error: arg-type
CIFAR10DataModule(batchsize=8)  # error: call-arg
CIFAR10DataModule(batch_size="8")  # error: arg-type
MNISTDataModule(batchsize=8)  # error: call-arg
ImageNetDataModule(drop_last="no")  # error: arg-type
DecodeOptions(chanels=1)  # error: call-arg
PoolOptions(look_ahead="2")  # error: arg-type
Pets.load_from_checkpoint(3)  # error: arg-type
"""


def argument_types():
    parameters = inspect.signature(ImageDataModule).parameters
    return {name: parameter.annotation for name, parameter in parameters.items()}


def test_the_settings_of_a_subclass_are_the_keyword_arguments():
    expected = argument_types()
    del expected["root"]
    assert typing.get_type_hints(Settings) == expected


def test_the_attributes_are_the_arguments():
    assignable = {}
    for name, annotation in typing.get_type_hints(ArgumentAttributes).items():
        if typing.get_origin(annotation) is Resettable:
            annotation = typing.get_args(annotation)[0] | None
        assignable[name] = annotation
    assignable["classes"] = typing.get_type_hints(ImageDataModule.classes.fset)["names"]
    assert assignable == argument_types()


def comments(label):
    """The text after `# label:` on each line of the program that has one, by line number."""
    texts = {}
    for number, line in enumerate(PROGRAM.splitlines(), start=1):
        _, separator, text = line.partition(f"# {label}: ")
        if separator:
            texts[number] = text
    return texts


@pytest.mark.slow
@pytest.mark.timeout(600)  # without a cache, mypy has to read torch and Lightning
def test_mypy_knows_the_types_and_finds_the_mistakes(tmp_path):
    config = tmp_path / "mypy.ini"
    config.write_text(CONFIG)
    command = [sys.executable, "-m", "mypy", "--config-file", config, "--command", PROGRAM]
    output = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, check=False)

    revealed = {}
    for number, name in re.findall(r'^<string>:(\d+): note: Revealed type is "(.*)"$', output.stdout, re.MULTILINE):
        revealed[int(number)] = re.sub(r"\w+\.", "", name)
    errors = re.findall(r"^<string>:(\d+): error: .*\[([\w-]+)\]$", output.stdout, re.MULTILINE)
    assert revealed == comments("reveals"), output.stdout + output.stderr
    assert [(int(number), code) for number, code in errors] == list(comments("error").items()), output.stdout
