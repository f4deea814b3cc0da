import csv
import inspect
import json
import os
import re
import shlex
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf
from PIL import Image
from torch import nn

import lit_loaders
from lit_loaders import _compat
from lit_loaders.classifier import module as classifier
from lit_loaders.cli.config import compose, instantiate, prepared
from lit_loaders.kernel.build import system_compiler, zig_compiler
from tests.support import (
    KINDS,
    LOOPBACK,
    PROJECT,
    SOAK,
    encoded,
    files_of,
    import_path,
    joined,
    make_folder,
    module,
    photo,
    python,
    python_ranks,
    same,
)

TINY = [
    "data.image_size=32",
    "data.batch_size=8",
    "trainer.max_epochs=1",
    "trainer.enable_progress_bar=false",
    "model.name=shufflenet_v2_x0_5",
]


def test_help_and_the_cache_command_import_nothing_heavy():
    script = """
import sys
from lit_loaders.cli.main import main
import hydra_plugins.lit_loaders_configs
for name in ("train", "tune", "check", "pack", "cache", "preview", "evaluate", "predict"):
    sys.argv = ["lit-loaders", name, "--help"]
    try:
        main()
    except SystemExit as exit:
        assert exit.code == 0
sys.argv = ["lit-loaders", "cache"]
assert main() == 0
assert not {"torch", "numpy"} & set(sys.modules)
"""
    assert python("-c", script, fresh=True).stdout.count("usage: lit-loaders") == 8


def settings_of(data):
    config = data.loader_engine.snapshot.config
    shown = {name: value for name, value in vars(config).items() if name not in ("mean", "std", "_given")}
    return repr(shown | {"defaulted": sorted(config.defaulted - {_compat.FROM_OLD_CONFIG})})


@pytest.mark.slow
def test_every_argument_is_a_hydra_key_with_its_default():
    config = OmegaConf.to_container(compose(["data=image_data_module"]).data)
    assert {key for key in config if key[0] != "_"} == set(inspect.signature(lit_loaders.ImageDataModule).parameters)
    for name, kind in [
        ("image_data_module", "Image"),
        ("cifar10", "CIFAR10"),
        ("cifar100", "CIFAR100"),
        ("mnist", "MNIST"),
        ("fashion_mnist", "FashionMNIST"),
    ]:
        made, direct = (
            instantiate(compose([f"data={name}", "data.root=data"]), "data"),
            getattr(lit_loaders, f"{kind}DataModule")(),
        )
        assert settings_of(made) == settings_of(direct)


@pytest.mark.slow
def test_the_config_of_each_kind_of_source(pets, tmp_path):
    (pets / "list.csv").write_text("".join(f"{name},{name[:3]}\n" for name in files_of(pets)))
    np.save(tmp_path / "x.npy", np.zeros((36, 8, 8, 3), np.uint8)), np.save(tmp_path / "y.npy", np.arange(36) // 12)
    roots = {"folder": pets, "imagenet": pets, "remote": f"file://{pets}", "manifest": pets / "list.csv"}
    roots |= {
        name: KINDS[kind](tmp_path, pets)
        for name, kind in (("lmdb", "lmdb"), ("archive", "zip"), ("huggingface", "parquet"))
    }
    choices = [[f"data={name}", f"data.root={root}"] for name, root in roots.items()]
    for words in [
        *choices,
        ["data=arrays", f"data.train.images={tmp_path}/x.npy", f"data.train.labels={tmp_path}/y.npy"],
    ]:
        assert instantiate(compose(words), "data").class_counts().sum() == 32, words


@pytest.mark.parametrize(
    "choice",
    [
        f"{path.parent.name}={path.stem}"
        for group in ("transform", "workers")
        for path in sorted((PROJECT / "conf" / group).glob("*.yaml"))
    ],
)
@pytest.mark.slow
def test_each_preset_loads_batches(pets, choice):
    data = instantiate(compose(prepared([f"data.root={pets}", choice, "data.batch_size=4"])), "data")
    assert next(iter(data.train_dataloader()))[0].shape[:2] == (4, 3)
    assert next(iter(data.val_dataloader()))[0].shape[2] == 224


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("data.num_worker.train=2", "Did you mean 'data.num_workers'"),
        ("data.num_workers.val=2", "Did you mean 'data.num_workers.valid'"),
        ("+data.batchsize=2", "Did you mean 'data.batch_size'"),
        ("trainer.max_epoch=2", "Did you mean 'trainer.max_epochs'"),
        ("data.cache.maxside=2", "Did you mean 'data.cache.max_side'"),
        ("data=foldr", "folder"),
        ("data=folder", "data.root is needed"),
        ("data.root=nowhere", "does not exist"),
    ],
)
def test_a_mistake_gets_a_short_message(command, word, message):
    error = command("train", word, status=2)
    assert message in error
    assert "Traceback" not in error


def test_nested_keys_need_no_plus():
    config = compose(
        prepared(
            ["data.num_workers=3", "data.cache.max_side=9", "data.sampling.repeats=2", "trainer.gradient_clip_val=1"]
        )
    )
    assert config.data.num_workers == 3
    assert config.data.cache.max_side == 9
    assert config.data.sampling.repeats == 2
    assert config.trainer.gradient_clip_val == 1


def final_accuracy(output):
    return float(re.search(r"Final metrics.*val_acc=([\d.]+)", output)[1])


@pytest.mark.slow
def test_a_small_network_learns_the_demo(command, monkeypatch):
    def network(name, num_classes, pretrained):
        layers = []
        for inputs, outputs in [(3, 8), (8, 16), (16, 32)]:
            layers += [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
        return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(32, num_classes))

    monkeypatch.setattr(classifier, "build_network", network)
    output = command("train", "model.lr=0.01", "trainer.enable_progress_bar=false")
    assert final_accuracy(output) > 0.6  # a guess gets 0.25


@pytest.mark.timeout(300)
@pytest.mark.slow
@pytest.mark.soak
def test_the_demo_runs_from_an_unpacked_wheel(tmp_path):
    # Optimising the kernel would take a minute, and other tests use an optimised one.
    quick = {"CC": shlex.join(["sh", "-c", 'exec "$@" -O0', "sh", *(system_compiler() or zig_compiler())])}
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist", cwd=PROJECT, env=quick, fresh=True)
    with zipfile.ZipFile(next((tmp_path / "dist").iterdir())) as wheel:
        assert {"lit_loaders/py.typed", "hydra_plugins/lit_loaders_configs/__init__.py"} <= set(wheel.namelist())
        wheel.extractall(tmp_path / "site")
    script = "import lit_loaders.cli.main as cli; assert '/site/' in cli.__file__; raise SystemExit(cli.main())"
    shortened = [] if SOAK else ["trainer.max_epochs=1", "trainer.limit_train_batches=3", "trainer.limit_val_batches=1"]
    output = python(
        "-c", script, "train", *shortened, env=import_path(tmp_path / "site"), timeout=280, fresh=True
    ).stdout
    assert "Final metrics" in output
    if SOAK:
        assert final_accuracy(output) > 0.9
    assert "Waiting" in output
    assert "The native kernel is in use" in output
    assert "-py3-none-any" not in wheel.filename


@pytest.mark.timeout(240)
@pytest.mark.slow
def test_train_and_predict_on_two_ranks(pets, tmp_path, command):
    python(
        "-m",
        "lit_loaders",
        "train",
        "data=folder",
        f"data.root={pets}",
        "trainer.devices=2",
        "trainer.accelerator=cpu",
        *TINY,
        env=LOOPBACK,
    )
    (job,) = Path("outputs").glob("*/*")
    new = shutil.copytree(pets / "ant", tmp_path / "new")
    shutil.copy(pets / "bee/00.jpg", new / "=SUM(1).jpg")
    python_ranks(2, "-m", "lit_loaders", "predict", job / "checkpoints/last.ckpt", new, "--devices=2", "--batch-size=4")
    command("predict", job / "checkpoints/last.ckpt", new, "--out=alone.csv")
    rows, alone = (list(csv.reader(Path(name).read_text().splitlines())) for name in ("predictions.csv", "alone.csv"))
    assert [row[0] for row in rows] == ["file", *(f"{number:02}.jpg" for number in range(12)), "'=SUM(1).jpg"]
    assert [row[:2] for row in rows] == [row[:2] for row in alone]
    assert rows[1][1] in ("ant", "bee", "cat")
    assert "not a whole checkpoint" in command("predict", new / "00.jpg", new, status=2)


@pytest.mark.slow
def test_a_sweep_over_folds_works_and_is_refused_on_several_ranks(pets, command):
    assert command("train", "-m", f"data.root={pets}", "data.fold=0,1", *TINY).count("Final metrics") == 2
    assert "sweep" in command(
        "train", "-m", f"data.root={pets}", "data.fold=0,1", "trainer.devices=2", "trainer.accelerator=cpu", status=2
    )


@pytest.mark.slow
def test_check_reports_faults_and_statistics(tmp_path, command):
    root = tmp_path / "root"
    make_folder(root / "train", "ab", 3), make_folder(root / "val", "a", 2, seed=1)
    clean = json.loads(command("check", root, "--json"))
    pixels = [np.asarray(Image.open(path)).reshape(-1, 3) / 255 for path in root.glob("train/*/*")]
    assert clean["splits"]["train"]["classes"] == {"a": 3, "b": 3}
    assert clean["modes"] == {"JPEG RGB": 8}
    assert np.allclose(
        [clean["mean"], clean["std"]], [np.concatenate(pixels).mean(0), np.concatenate(pixels).std(0)], atol=0.002
    )
    (
        shutil.copy(root / "train/a/00.jpg", root / "val/a/leak.jpg"),
        shutil.copy(root / "train/b/00.jpg", root / "train/b/twin.jpg"),
    )
    (root / "train/a/\x1b[31m[bold]cut.jpg").write_bytes(encoded(photo(0))[:-50])
    whole = encoded(photo(0, 200, 200))
    (root / "train/a/spliced.jpg").write_bytes(whole[:-2] + whole[-900:])
    make_folder(root / "val", "z", 1, seed=2)
    found = json.loads(command("check", root, "--json", status=1))
    assert [
        len(found[name]) for name in ("broken", "identical_across_splits", "identical_within_splits", "label_faults")
    ] == [2, 1, 1, 1]
    text = command("check", root, status=1)
    assert "\x1b" not in text
    assert "[bold]cut.jpg" in text


@pytest.mark.slow
def test_pack_keeps_splits_and_overwrites_nothing_unasked(tmp_path, command):
    root = tmp_path / "root"
    make_folder(root / "train", "ab", 4), make_folder(root / "val", "b", 2)
    command("pack", root, "all.arrow", "--raw")
    for name in ("train_dataloader", "val_dataloader"):
        assert same(*(joined(getattr(module(data), name)()) for data in ("all.arrow", root)))
    assert "--overwrite" in command("pack", root, "all.arrow", status=2)
    command("pack", root / "val", "all.arrow", "--overwrite", "--max-side=20", "--quality=80")
    assert next(iter(module(valid="all.arrow", eval_transform=False, batch_size=1).val_dataloader()))[0].shape[3] == 20
    Path("mine.txt").write_text("notes")
    assert "not a pack" in command("pack", root, "mine.txt", "--overwrite", status=2)
    assert "within the source" in command("pack", root, root / "a.arrow", status=2)


def test_the_cache_is_listed_and_only_our_files_are_cleared(pets, tmp_path, command):
    module(pets, cache="disk").setup()
    theirs = [tmp_path / "cache/notes.txt", tmp_path / "cache/packs/lit-mine.arrow"]
    for path in theirs:
        path.touch()
    assert re.search(rf"packs +{re.escape(pets.as_posix())}", command("cache", "list"))
    command("cache", "clear")
    assert sorted(path for path in (tmp_path / "cache").rglob("*") if path.is_file()) == theirs


@pytest.mark.slow
def test_preview_and_tune(pets, command):
    command("preview", pets, "transform=imagenet_v2", "--count=4")
    assert os.listdir() == ["preview.png"]
    assert Image.open("preview.png").size == (370, 450)
    table = command("tune", f"data.root={pets}", "seconds=0.1", *TINY)
    assert re.search(r"train +1 +\d+ +\d+ +[\d.]+x", table)
    assert re.search(r"data.num_workers.train=\d+ data.num_workers.valid=\d+", table)


def test_a_pack_keeps_class_indices_that_have_gaps(pets, command):
    (pets / "list.csv").write_text("path,label,split\nant/00.jpg,1,train\nant/01.jpg,3,train\nant/02.jpg,3,valid\n")
    command("pack", pets / "list.csv", "a.arrow")
    assert joined(module("a.arrow").val_dataloader())[1].tolist() == [3]
