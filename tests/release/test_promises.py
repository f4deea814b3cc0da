"""Holds this commit to each release in fixtures/. A fixture is never edited: see CONTRIBUTING.md."""

import csv
import inspect
import json
import pickle
from pathlib import Path

import hydra
import pytest
import torch
from PIL import Image
from torchvision import datasets, transforms

import lit_loaders
from lit_loaders import ImageDataModule
from lit_loaders._base.serialization import to_plain
from lit_loaders.cli.config import compose
from tests.release import pickles, record
from tests.support import Draws, Recorder, error_between, evaluated, joined, make_food, module, photo, same, trainer

FIXTURES = Path(__file__).parent / "fixtures"
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
# These may be None in a signature or a config, as long as the DataModule then has the value that was recorded.
MAY_BE_NONE = ("image_size", "mean", "std", "channels_last")


@pytest.fixture(params=sorted(path for path in FIXTURES.iterdir() if path.is_dir()), ids=lambda path: path.name)
def release(request):
    return request.param


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())


def breaks(before, now):
    """The ways in which a call that fitted the parameters `before` could fail, or change its meaning, `now`."""
    by_name = {name: (kind, default) for name, kind, default in now}
    takes_any_keyword = any(kind == "VAR_KEYWORD" for kind, _ in by_name.values())
    for position, (name, kind, default) in enumerate(before):
        if kind == "VAR_KEYWORD":
            if not takes_any_keyword and not by_name.keys() >= inspect.signature(ImageDataModule).parameters.keys():
                yield f"**{name} is gone"
        elif name not in by_name:
            yield f"{name} is gone"
        elif kind in POSITIONAL and now[position][:2] != [name, kind]:
            yield f"{name} has moved"
        elif default is not None and by_name[name][1] != default:
            yield f"{name} has another default"
    known = {name for name, _, _ in before}
    for name, (kind, default) in by_name.items():
        if name not in known and default is None and not kind.startswith("VAR"):
            yield f"{name} is new, and required"


def effective_parameters(datamodule_class):
    """A DataModule's parameters and those that its **settings stand for, with the attribute's value for each None."""
    parameters = record.parameters(datamodule_class)
    if any(kind == "VAR_KEYWORD" for _, kind, _ in parameters):
        named = {name for name, _, _ in parameters}
        parameters += [parameter for parameter in record.parameters(ImageDataModule) if parameter[0] not in named]

    data = datamodule_class()
    effective = []
    for name, kind, default in parameters:
        if name in MAY_BE_NONE and default == "None":
            default = repr(getattr(data, name))
        effective.append([name, kind, default])
    return effective


def effective_config_keys():
    """The value of each key of each config file, with the attribute's value where a DataModule's config has null."""
    values = record.config_keys()
    for choice in ("image_data_module", "cifar10", "cifar100", "mnist", "fashion_mnist"):
        config = compose([f"data={choice}"]).data
        data = hydra.utils.instantiate(config)
        for name in MAY_BE_NONE:
            if config[name] is None:
                values[f"data/{choice}.yaml.{name}"] = to_plain(getattr(data, name), list)
    return values


def test_every_name_and_signature_still_takes_the_same_calls(release):
    before, now = recorded(release, "signatures"), record.signatures()
    for name in lit_loaders.__all__:
        if name.endswith("DataModule"):
            now[name] = effective_parameters(getattr(lit_loaders, name))
    assert before.keys() - now.keys() == set()
    assert [f"{name}: {fault}" for name in before if before[name] for fault in breaks(before[name], now[name])] == []


def test_a_changed_signature_is_noticed():
    before = record.parameters(lambda first, second=1, *, third=2: None)
    now = record.parameters(lambda second, first, *, fourth: None)
    assert list(breaks(before, now)) == [
        "first has moved",
        "second has moved",
        "third is gone",
        "fourth is new, and required",
    ]


def effective_flags():
    """The flags' defaults. Without --channels, the config's number applies."""
    flags = record.flags()
    return flags | {name: repr(lit_loaders.DecodeOptions().channels) for name in flags if name.endswith("--channels")}


@pytest.mark.parametrize(("name", "find"), [("flags", effective_flags), ("config", effective_config_keys)])
def test_every_flag_and_config_key_keeps_its_default(release, name, find):
    before, now = recorded(release, name), find()
    assert {key: now.get(key, "gone") for key in before} == before


def test_a_seed_gives_the_same_orders_hold_outs_and_crops(release):
    before, now = recorded(release, "seeded"), record.seeded_results(release / "images")
    assert {key: now[key] for key in before} == before


@pytest.mark.filterwarnings("error::UserWarning:lit_loaders")
def test_a_checkpoint_from_the_middle_of_an_epoch_resumes_at_the_same_batches(release):
    data = module(release / "images", num_workers=1, **record.FIT)
    trainer().fit(model := Recorder(), datamodule=data, ckpt_path=release / "mid_epoch.ckpt")
    images, labels = joined(model.seen)
    expected_images, expected_labels = joined(torch.load(release / "mid_epoch_rest.pt"))
    assert same(labels, expected_labels)
    # Decoders and resizers may round differently. Another crop would be tens of levels away.
    assert max(map(error_between, images, expected_images)) < 1.5


@pytest.mark.slow
def test_a_checkpoint_of_the_train_command_predicts_the_same_and_resumes(release, command):
    command("predict", release / "train.ckpt", release / "images", "--workers", 0)
    rows, expected = (
        list(csv.reader(path.read_text().splitlines())) for path in (Path("predictions.csv"), release / "predicted.csv")
    )
    assert [row[:2] for row in rows] == [row[:2] for row in expected]
    assert [float(row[2]) for row in rows[1:]] == pytest.approx([float(row[2]) for row in expected[1:]], abs=0.01)
    overrides = [f"data.root={release / 'images'}", f"ckpt_path={release / 'train.ckpt'}", "hydra.run.dir=run"]
    command("train", *record.TRAIN, *overrides, "trainer.max_epochs=2")
    assert torch.load("run/checkpoints/last.ckpt")["global_step"] == 8


@pytest.mark.parametrize("mode", record.PACKS)
def test_a_pack_of_each_mode_opens_whole(release, mode):
    pack, (expected_images, expected_labels) = release / f"{mode}.arrow", torch.load(release / "pack_batches.pt")[mode]
    images, labels = evaluated(pack)
    assert same(labels, expected_labels)
    assert max(map(error_between, images, expected_images)) < 1.5
    assert module(pack).classes == ["ant", "bee", "cat"]
    assert module(pack).sample_names("train")[7] == f"{pack.as_posix()}/bee/01.jpg"


def test_the_version_1_state_resumes_at_the_same_samples():
    data = module(train=Draws(16), valid=Draws(10))
    data.load_state_dict(json.loads((FIXTURES / "state_v1.json").read_text()))
    assert joined(data.train_dataloader())[1].tolist() == [7, 3, 13, 11, 14, 10, 6, 15, 12, 2, 0, 1]


def test_the_version_1_pack_with_a_turned_photo_opens_whole():
    data = module(FIXTURES / "pack_v1.arrow", eval_transform=False, batch_size=1)
    assert data.classes == ["ant", "bee"]
    assert len(data.sample_names("train")) == 2
    expected = [photo(0, 40, 100).transpose(Image.ROTATE_270), photo(1, 9, 9)]
    for (images, labels), image, label in zip(data.val_dataloader(), expected, (0, 1), strict=True):
        assert error_between(images[0].permute(1, 2, 0), image) < 4
        assert labels.item() == label


def test_a_datamodule_that_was_pickled_with_its_source_opens(release):
    data = pickle.loads((release / "datamodule.pickle").read_bytes())
    assert data.classes == ["b", "a"]
    assert joined(data.train_dataloader())[1].tolist() == recorded(release, "pickled_labels")


def fixture_id(path):
    return f"{path.parent.parent.name}-{path.stem}"


@pytest.mark.filterwarnings("ignore:.*the labels are used as class indices")
@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/pickles/*.pickle")), ids=fixture_id)
def test_a_pickled_object_gives_the_same_batches(path):
    release = path.parent.parent
    expected = torch.load(release / "pickles/results.pt")[path.stem]
    found = pickles.results(pickles.load(release, path.stem), release)
    assert [(tensor.shape, tensor.dtype) for tensor in found] == [(tensor.shape, tensor.dtype) for tensor in expected]
    for tensor, recorded_tensor in zip(found, expected, strict=True):
        if tensor.ndim < 3:
            assert same(tensor, recorded_tensor)
        elif tensor.is_floating_point():
            assert error_between(tensor, recorded_tensor) < 0.02
        else:
            assert error_between(tensor, recorded_tensor) < 1.5


def test_a_pickled_manifest_keeps_its_columns_and_its_warning():
    release = FIXTURES / "0.1.0-a135c22"
    data = module(valid=pickles.load(release, "manifest"), extras=["age"])
    assert next(iter(data.val_dataloader()))[2]["age"].tolist() == [0, 1, 2, 3]
    with pytest.warns(UserWarning, match="the labels are used as class indices"):
        module(pickles.load(release, "with_warning")).train_dataloader()


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/configs/*.yaml")), ids=fixture_id)
def test_a_saved_config_resolves_as_it_did(path, caplog):
    release = path.parent.parent
    assert record.resolved(path, release / "images") == recorded(release, "configs/results")[path.stem]
    follows_training = path.stem in ("folder", "cifar10")
    assert ("Evaluation has the size 24" in caplog.text) == follows_training


@pytest.mark.filterwarnings("error::UserWarning:lit_loaders")
@pytest.mark.parametrize("kind", ["Food101", "ImageFolder"])
def test_a_first_release_state_of_a_torchvision_dataset_resumes_with_its_hold_out(tmp_path, kind):
    """The fixture has that release's state after two steps, the rest of its epoch, and the samples it held out."""
    saved, root = json.loads((FIXTURES / "datasets_v1.json").read_text())[kind], make_food(tmp_path)
    recipe = transforms.Compose([transforms.RandomResizedCrop(8), transforms.ToTensor()])
    dataset = getattr(datasets, kind)(root if kind == "Food101" else root / "food-101/images", transform=recipe)

    def names(loader):
        return [
            Path(name).relative_to(root / "food-101/images").as_posix() for batch in loader for name in batch[2]["name"]
        ]

    data, later, plain = (
        ImageDataModule(dataset, batch_size=4, num_workers=0, valid_fraction=0.25, extras=["name"]) for _ in "123"
    )
    data.load_state_dict(saved["state"])
    later.load_state_dict(data.state_dict())
    plain_loaders = plain.train_dataloader(), plain.val_dataloader()
    plain_loaders[0].load_state_dict(saved["state"]["train"])
    for train, valid in (plain_loaders, *((one.train_dataloader(), one.val_dataloader()) for one in (data, later))):
        assert (names(train), names(valid)) == (saved["rest"], saved["held out"])
