"""The engine makes loaders by itself, without a DataModule."""

import pytest

from lit_loaders import ImageDataModule, TrainCrop
from lit_loaders.engine import checkpoints
from lit_loaders.engine.config import DataConfig
from lit_loaders.engine.engine import Engine
from tests.support import python, same


class Hooks:
    def __init__(self, folder):
        self.folder = folder

    def source(self, split):
        return self.folder if split == "train" else None

    def transform(self, split):
        return TrainCrop(size=12) if split == "train" else None


def test_its_defaults_are_those_of_the_datamodule():
    own = vars(DataConfig.of({}))
    of_datamodule = vars(ImageDataModule().loader_engine.snapshot.config)
    assert repr(own | {"_given": None, "defaulted": None}) == repr(of_datamodule | {"_given": None, "defaulted": None})
    assert own["defaulted"] == of_datamodule["defaulted"]


def test_it_gives_the_batches_and_the_state_of_a_datamodule(pets):
    settings = {"batch_size": 4, "num_workers": 0, "seed": 3}
    hooks = Hooks(pets)
    engine = Engine(hooks, settings)
    data = ImageDataModule(train=pets, train_transform=TrainCrop(size=12), **settings)
    assert same(list(engine.loaders("train")[0]), list(data.train_dataloader()))
    assert same(list(engine.loaders("valid")[0]), list(data.val_dataloader()))
    assert checkpoints.save(engine) == data.state_dict()


@pytest.mark.slow
def test_it_loads_with_workers_and_imports_neither_lightning_nor_hydra(pets):
    script = f"""
import importlib, pkgutil, sys
import lit_loaders.engine
from lit_loaders.engine.engine import Engine

for found in pkgutil.iter_modules(lit_loaders.engine.__path__):
    importlib.import_module(f"lit_loaders.engine.{{found.name}}")

class Hooks:
    def source(self, split):
        return {str(pets)!r} if split == "train" else None

    def transform(self, split):
        return None

hooks = Hooks()
engine = Engine(hooks, {{"batch_size": 8, "image_size": 16, "num_workers": 1}})
print([tuple(images.shape) for images, _ in engine.loaders("train")[0]])
engine.close()
print(sorted({{"lightning", "pytorch_lightning", "hydra", "omegaconf"}} & set(sys.modules)))
"""
    assert python("-c", script, fresh=True).stdout.splitlines() == [str([(8, 3, 16, 16)] * 4), "[]"]
