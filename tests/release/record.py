"""Records what a release promises, as fixtures that test_promises.py holds every later commit to.

Run it once, at the release: `python -m tests.release.record tests/release/fixtures/VERSION`.
"""

import argparse
import inspect
import json
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import hydra
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from omegaconf import OmegaConf

import lit_loaders
from lit_loaders import ArraySource, DistributedEpochSampler, PadCrop, Sampling, TrainCrop
from lit_loaders.cli.main import _parser
from tests.release import pickles
from tests.support import Draws, Recorder, joined, make_folder, module, python, trainer

PACKS = {"disk": [], "raw": ["--raw"], "resized": ["--max-side", "32", "--quality", "80"]}
FIT = {"batch_size": 3, "valid_fraction": 0.25}
TRAIN = ["model.name=timm/test_efficientnet", "data.image_size=32", "data.batch_size=4", "data.num_workers=0"]
LOADER_MEMBERS = ["batch_size", "close", "dataset", "last_indices", "load_state_dict", "num_workers", "sampler"]
# The overrides of each saved Hydra config. In the first two, evaluation takes the size of the training crop.
SAVED_CONFIGS = {
    "folder": ["data=folder", "transform=basic", "+data.train_transform.size=24"],
    "cifar10": ["data=cifar10", "transform=basic", "+data.train_transform.size=24"],
    "explicit": ["data=folder", "data.image_size=20", "data.mean=0.5", "data.channels_last=false"],
    "demo": [],
    "torchvision": ["data=torchvision", "data.name=ImageFolder"],
}
SAMPLINGS = {
    "shuffle": "shuffle",
    "sequential": "sequential",
    "balanced": "balanced",
    "weights": Sampling(weights=list(range(1, 19))),
    "repeats": Sampling(repeats=2, samples_per_epoch=10),
}


def parameters(function):
    """The name, kind and default of each parameter."""
    return [
        [name, found.kind.name, None if found.default is found.empty else repr(found.default)]
        for name, found in inspect.signature(function).parameters.items()
    ]


def signatures():
    """Each export, and each public member that one of our own classes gives it."""
    found = {}
    for name in lit_loaders.__all__:
        export = getattr(lit_loaders, name)
        is_error = isinstance(export, type) and issubclass(export, Exception)
        found[name] = None if is_error else parameters(export)
    for owner in ("ImageDataModule", "Source", "DistributedEpochSampler"):
        for name, member in vars(getattr(lit_loaders, owner)).items():
            if not name.startswith("_") and name != "loader_engine":
                found[f"{owner}.{name}"] = parameters(member) if inspect.isfunction(member) else None
    loader = module(train=Draws(4)).train_dataloader()
    for name in (*LOADER_MEMBERS, "set_epoch", "state_dict"):
        member = getattr(loader, name)
        found[f"loader.{name}"] = parameters(member) if inspect.ismethod(member) else None
    return found


def flags():
    """The default of each flag and positional argument of each command."""
    (commands,) = [action for action in _parser()._actions if isinstance(action, argparse._SubParsersAction)]
    return {
        f"{command} {flag}": repr(action.default)
        for command, parser in commands.choices.items()
        for action in parser._actions
        for flag in action.option_strings or [action.dest]
    }


def config_keys():
    """The value of each key of each config file."""

    def flattened(node, prefix):
        if not isinstance(node, dict) or not node:
            return {prefix: node}
        return {key: value for name in node for key, value in flattened(node[name], f"{prefix}.{name}").items()}

    folder, found = Path(lit_loaders.__file__).parent / "conf", {}
    for path in sorted(folder.rglob("*.yaml")):
        found |= flattened(OmegaConf.to_container(OmegaConf.load(path)), path.relative_to(folder).as_posix())
    return found


def seeded_results(images):
    """The orders, hold-outs and crops that a seed gives."""

    def orders(**settings):
        loader = module(images, seed=5, batch_size=2, **settings).train_dataloader()
        return [[index for _ in loader for index in loader.last_indices] for _ in range(2)]

    def held_out(**settings):
        return [Path(name).relative_to(images).as_posix() for name in module(images, **settings).sample_names("valid")]

    sampler = DistributedEpochSampler(range(18), 2, 1, seed=5)
    sampler.set_epoch(3)
    ramp = torch.arange(16, dtype=torch.uint8).view(1, 4, 4).repeat(8, 1, 1) + 1
    padded = module(train=(ramp, [0] * 8), image_size=4, seed=5, train_transform=PadCrop(padding=1))
    boxes = [TrainCrop().choose(375, 500, seed) for seed in sampler.seeds()]
    return {
        **{f"order, {name}": orders(sampling=sampling) for name, sampling in SAMPLINGS.items()},
        "order, rank 1 of 2": orders(shard=(1, 2)),
        "order, DistributedEpochSampler": list(sampler),
        "hold-out": held_out(valid_fraction=0.3, split_seed=2),
        "hold-out, fold": held_out(fold=1, num_folds=3),
        "hold-out, groups": held_out(valid_fraction=0.3, groups=r"(\d+)\.jpg"),
        "sample seeds": sampler.seeds(),
        "boxes": [[*box, flip] for box, flip in boxes],
        "padded crops": joined(padded.train_dataloader())[0][:, 0].flatten(1).tolist(),
        "draws of a Dataset": joined(module(train=Draws(4), seed=5).train_dataloader())[0].tolist(),
    }


def record_checkpoints(folder, scratch):
    saver = ModelCheckpoint(scratch, "{step}", auto_insert_metric_name=False, save_top_k=-1, every_n_train_steps=1)
    fitter = trainer(enable_checkpointing=True, callbacks=[saver])
    fitter.fit(model := Recorder(), datamodule=module(folder / "images", seed=3, **FIT))
    save_without_paths(scratch / "6.ckpt", folder / "mid_epoch.ckpt")
    torch.save([[member.clone() for member in batch] for batch in model.seen[6:]], folder / "mid_epoch_rest.pt")
    run = [f"data.root={folder / 'images'}", *TRAIN, "trainer.max_epochs=1", f"hydra.run.dir={scratch}"]
    python("-m", "lit_loaders", "train", *run)
    save_without_paths(scratch / "checkpoints/last.ckpt", folder / "train.ckpt")
    python("-m", "lit_loaders", "predict", folder / "train.ckpt", folder / "images", "--out", folder / "predicted.csv")


def save_without_paths(path, target):
    """ModelCheckpoint's own state names the folder that it wrote to, and is no promise of ours."""
    torch.save(torch.load(path, weights_only=True) | {"callbacks": {}}, target)


def record_pickle(folder):
    """A DataModule ends up in a checkpoint like this when it is among a model's hyperparameters."""
    source = ArraySource(np.zeros((8, 4, 4), np.uint8), list("aabbbbba"))
    data = module(train=source, classes=["b", "a"], seed=2, train_transform=TrainCrop(flip=0))
    (folder / "datamodule.pickle").write_bytes(pickle.dumps(data))
    (folder / "pickled_labels.json").write_text(json.dumps(joined(data.train_dataloader())[1].tolist()))


def record_packs(folder):
    pixels = {}
    for mode, options in PACKS.items():
        python("-m", "lit_loaders", "pack", folder / "images", folder / f"{mode}.arrow", *options)
        pixels[mode] = joined(module(valid=folder / f"{mode}.arrow").val_dataloader())
    torch.save(pixels, folder / "pack_batches.pt")


def resolved(path, images):
    """The classes that a saved Hydra config names, and the validation batches of its DataModule."""
    config = OmegaConf.load(path)
    data = hydra.utils.instantiate(config.data, root=str(images), train=str(images), num_workers=0)
    batch, labels = next(iter(data.val_dataloader()))
    return {
        "classes": [type(data).__name__, hydra.utils.get_class(config.model._target_).__name__],
        "shape": list(batch.shape),
        "strides": list(batch.stride()),
        "labels": labels.tolist(),
        "preprocessing": data.state_dict()["preprocessing"],
    }


def record_configs(folder):
    """Saves configs as Hydra does for each run."""
    (folder / "configs").mkdir()
    results = {}
    for name, overrides in SAVED_CONFIGS.items():
        with hydra.initialize_config_module("lit_loaders.conf", version_base="1.3"):
            OmegaConf.save(hydra.compose("lit_loaders_train", overrides), folder / f"configs/{name}.yaml")
        results[name] = resolved(folder / f"configs/{name}.yaml", folder / "images")
    write_json(folder / "configs/results.json", results)


def write_json(path, values):
    """Writes a line for each key."""
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in values.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    folder = Path(sys.argv[1]).absolute()
    images = make_folder(folder / "images", count=6)
    scratch = Path(tempfile.mkdtemp())
    os.environ["LIT_LOADERS_CACHE"] = str(scratch / "cache")
    facts = {"signatures": signatures(), "flags": flags(), "config": config_keys(), "seeded": seeded_results(images)}
    for name, found in facts.items():
        write_json(folder / f"{name}.json", found)
    record_checkpoints(folder, scratch)
    record_packs(folder)
    record_pickle(folder)
    pickles.record(folder)
    record_configs(folder)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
