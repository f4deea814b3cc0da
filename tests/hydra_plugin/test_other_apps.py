"""Being installed changes nothing for a Hydra app that does not use our groups."""

import sys

import hydra
import pytest
from hydra.errors import HydraException
from omegaconf import OmegaConf

from tests.support import combinations, python

GROUPS = ["model", "data", "workers", "trainer", "transform"]
MNIST = "lit_loaders.MNISTDataModule"
APP = """
import sys, hydra
hydra.main(".", "app", version_base="1.3")(lambda config: print(config, "lit_loaders" in sys.modules))()
"""


@pytest.fixture
def compose(tmp_path, monkeypatch):
    """Composes an app from the text of its files, as in a process that has not imported lit_loaders."""
    monkeypatch.delitem(sys.modules, "lit_loaders")

    def run(app, *overrides, **others):
        for name, text in ({"app": app} | others).items():
            path = tmp_path / f"conf/{name.replace('__', '/')}.yaml"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        with hydra.initialize_config_dir(str(tmp_path / "conf"), version_base="1.3"):
            return OmegaConf.to_container(hydra.compose("app", list(overrides)))

    return run


@pytest.mark.soak
@pytest.mark.parametrize(("key", "text"), combinations(GROUPS, ["finetune", "4", "[1]", "null"]))
def test_a_plain_key_with_the_name_of_a_group_is_overridden_added_and_deleted(compose, key, text):
    value = {"finetune": "finetune", "4": 4, "[1]": [1], "null": None}[text]
    assert compose(f"{key}: old", f"{key}={text}") == {key: value}
    assert compose(f"{key}: old", f"++{key}={text}") == {key: value}
    assert compose("other: 1", f"+{key}={text}") == {"other": 1, key: value}
    assert compose(f"{key}: old", f"~{key}") == {}


def test_a_key_that_the_app_lacks_is_hydras_own_error(compose):
    with pytest.raises(HydraException, match=r"(?s)Could not override 'model'.*To append to your config"):
        compose("other: 1", "model=finetune")


def test_an_apps_own_group_of_the_same_name_works(compose):
    files = {"model__a": "size: 1", "model__finetune": "size: 2"}
    config = compose("defaults: [{model: a}, _self_]\ndata: x", "model=finetune", "data=y", **files)
    assert config == {"model": {"size": 2}, "data": "y"}


def test_overrides_of_an_apps_own_group_may_bring_in_further_groups(compose):
    files = {
        "model__a": "size: 1",
        "model__b": "defaults: [{head: x}]",
        "model__head__x": "h: 1",
        "model__head__y": "h: 2",
    }
    config = compose("defaults: [{model: a}, _self_]\ndata: x", "model=b", "model/head=y", "data=y", **files)
    assert config == {"model": {"head": {"h": 2}}, "data": "y"}
    config = compose("defaults: [{model: '???'}, {opt: '${model}'}]\nworkers: 2", "model=a", "workers=3", opt__a="o: 1")
    assert config == {"model": {"size": 1}, "opt": {"o": 1}, "workers": 3}


def test_an_app_that_chooses_our_data_beside_its_own_can_add_our_other_groups(compose):
    config = compose("defaults: [{data: mine}]", "data=folder", "+transform=finetune", data__mine="k: 1")
    assert config["data"]["train_transform"]["scale"] == [0.5, 1]


def test_an_app_may_use_some_of_our_groups_beside_plain_keys(compose):
    app = "defaults: [{data: folder}, {workers: null}, _self_]\nmodel: resnet"
    config = compose(app, "data=mnist", "workers=laptop", "model=vit", "+transform=finetune", "+trainer=mine")
    assert config["data"]["_target_"] == MNIST
    assert config["data"]["num_workers"]["train"] == 2
    assert config["data"]["train_transform"]["scale"] == [0.5, 1]
    assert [config["model"], config["trainer"]] == ["vit", "mine"]


@pytest.mark.parametrize(
    ("app", "overrides"),
    [
        ("defaults: [{data: '???'}]", []),
        ("defaults: [{data: null}]", []),
        ("defaults: [base]", []),
        ("other: 1", ["+experiment=first"]),
    ],
)
def test_our_group_may_be_named_anywhere_in_the_defaults(compose, app, overrides):
    files = {
        "base": "defaults: [{data: folder}]",
        "experiment__first": "# @package _global_\ndefaults: [{/data: folder}]",
    }
    assert compose(app, *overrides, "data=mnist", **files)["data"]["_target_"] == MNIST


def test_a_program_that_imports_us_or_has_no_config_can_add_a_group(compose, monkeypatch):
    with hydra.initialize(None, version_base="1.3"):
        assert hydra.compose(overrides=["+data=mnist"]).data._target_ == MNIST
    monkeypatch.setitem(sys.modules, "lit_loaders", sys.modules["lit_loaders.version"])
    monkeypatch.setattr("importlib.util.find_spec", lambda _: sys.modules["lit_loaders.version"].__spec__)
    assert compose("other: 1", "+data=mnist")["data"]["_target_"] == MNIST


@pytest.mark.slow
def test_sweeps_and_help_in_real_apps(tmp_path):
    def run_app(*words):
        return python(tmp_path / "app.py", *words, fresh=True)

    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "app.yaml").write_text("model: a")
    assert "{'model': 'c'} False" in run_app("-m", "model=b,c").stdout
    assert "finetune" not in run_app("--help").stdout
    (tmp_path / "app.yaml").write_text("defaults: [{workers: laptop}]")
    assert run_app("-m", "workers=glob(*gpu)").stdout.count("num_workers") == 2
    assert "transform: basic, finetune" in run_app("--help").stdout
    (tmp_path / "data").mkdir()
    (tmp_path / "data/mine.yaml").write_text("k: 1")
    (tmp_path / "app.yaml").write_text("defaults: [{data: mine}]")
    assert run_app("-m", "data=glob(*)").stdout.count("{'data'") == 1
