"""Values reach the DataModule as they were typed, and every command obeys them."""

import json
import time
from pathlib import Path

import pytest
from torchvision.datasets import ImageFolder

from lit_loaders import ImageDataModule, preprocessing_from
from lit_loaders.cli.opening import open_data
from tests.support import Recorder, evaluated, make_folder, module, same, trainer


@pytest.mark.parametrize(
    "name", ["2024_01_15", "2024", "1.10", "1e3", "true", "nan", "données", "my (old) pets", "a=b"]
)
def test_a_path_is_taken_as_it_is_typed(name):
    make_folder(Path(name), count=2)
    for key in ("root", "train"):
        data = open_data([f"data.{key}={name}", "data.valid_fraction=0.50", "data.batch_size=1_024"])
        assert (getattr(data, key), data.valid_fraction, data.batch_size) == (name, 0.5, 1024)
        assert data.classes == ["ant", "bee", "cat"]


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [
        (["data.classes=[1.10,1.2]"], "data.classes=['1.10',1.2]"),
        (["data.select={classes:[1.10]}"], "data.select={classes:['1.10']}"),
        (["data.train={_target_:lit_loaders.FolderSource,path:2024_01}"], "path:'2024_01'}"),
        (["data.extras=[1_0]"], "data.extras=['1_0']"),
    ],
)
def test_an_error_about_any_other_value_that_hydra_changed_says_how_to_quote_it(command, overrides, advice):
    root = make_folder(Path("versions"), ["1.10", "1.2"])
    assert advice in command("preview", root, "data.num_workers=0", *overrides, status=2)


def test_other_errors_get_no_advice_on_quotes(command, pets):
    assert "quote" not in command("preview", pets, "data.valid_fraction=0.10", "data.batch_size=0", status=2)


def test_an_image_folder_is_packed_with_its_labels(command, pets):
    command(
        "pack", f"data.train={{_target_:torchvision.datasets.ImageFolder,root:'{pets}'}}", "a.arrow", "--workers", 0
    )
    assert same(evaluated("a.arrow")[1], evaluated(ImageFolder(pets))[1])
    assert module("a.arrow").classes == ["ant", "bee", "cat"]


def hang(_):
    time.sleep(60)


@pytest.mark.slow
@pytest.mark.linux
@pytest.mark.parametrize(("name", "status"), [("check", 1), ("pack", 2)])
def test_a_command_obeys_the_timeout(command, tmp_path, name, status):
    root = make_folder(tmp_path / "one", ["ant"], 1)
    reader = f"data.decode.reader={{_target_:{__name__}.hang,_partial_:true}}"
    destination = ["a.arrow"] if name == "pack" else []
    assert "no progress for 0.2 s" in command(name, root, *destination, reader, "data.timeout=0.2", status=status)


def test_pack_obeys_the_settings_for_bad_files_workers_groups_and_storage(command, pets, monkeypatch):
    monkeypatch.setattr("lit_loaders.pool.launch.ChildProcess.__init__", None)
    (pets / "ant/00.jpg").write_bytes(b"")
    settings = ["data.on_error=skip", "data.num_workers=0", "data.groups='\\d+(?=.jpg)'", "data.cache={max_side:20}"]
    command("pack", pets, "a.arrow", *settings)
    findings = json.loads(command("check", "a.arrow", "data.num_workers=0", "--json", status=1))
    assert (len(findings["broken"]), findings["sizes"]["width"]["max"]) == (1, 20)
    held_out = module("a.arrow", valid_fraction=0.25).sample_names("valid")
    assert len(held_out) == 3 * len({name[-6:] for name in held_out})


def test_a_checkpoint_keeps_max_pixels(pets, tmp_path):
    fitter = trainer(max_steps=1)
    fitter.fit(Recorder(), datamodule=module(pets, decode={"max_pixels": 10**9}))
    fitter.save_checkpoint(tmp_path / "a.ckpt")
    assert ImageDataModule(pets, **preprocessing_from(tmp_path / "a.ckpt")).decode.max_pixels == 10**9
