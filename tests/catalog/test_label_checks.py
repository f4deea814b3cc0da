"""Results that are probably misreads are loud, and `check` fails on those that surely are."""

import re
import warnings

import numpy as np
import pytest

from lit_loaders import ArraySource, FolderSource, ManifestSource
from tests.support import build, make_folder, module


@pytest.mark.parametrize(
    ("folders", "message", "status"),
    [
        (["images"], "single class, 'images'", 1),
        (["part_1", "part_2"], "look like splits or storage folders", 1),
        (["train_cat", "train_dog", "test_cat", "test_dog"], "look like splits", 1),
        (["cat", "dog", "images"], "'images' .* look like", 0),
        (["a/field", "b/beach"], "top folders, 'a', 'b'.* a/field", 0),
        (list(map(str, range(12))), r"folder '10' is label 2.*classes=\['0', '1', '2', '3'", 0),
    ],
)
def test_odd_classes_are_warned_of_until_they_are_confirmed(folders, message, status, tmp_path, command):
    root = make_folder(tmp_path / "root", folders, 2)
    with pytest.warns(UserWarning, match=message):
        (data := module(root)).setup()
    assert re.search(f"Warning: .*{message}", data.describe())
    assert re.search(message, command("check", root, "--workers", 0, status=status))
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        module(root, classes=data.classes).setup()


def test_the_classes_that_the_warning_gives_make_folder_numbers_the_labels(tmp_path):
    root = make_folder(tmp_path / "root", map(str, range(40)), 2)
    with pytest.warns(UserWarning, match="classes=") as caught:
        module(valid=root).setup()
    classes = eval(re.search(r"classes=(.*)\.$", str(caught[0].message))[1])
    data = module(valid=root, classes=classes)
    assert data.val_dataloader().dataset.targets.tolist() == [
        int(name.split("/")[-2]) for name in data.sample_names("valid")
    ]


def test_ids_as_labels_fail_the_check(tmp_path, command):
    for name, data in build({"{i}.png": "train", "list.csv": ("train", "file,serial", "{i}.png,s{n}")}).items():
        (tmp_path / name).write_bytes(data)
    assert "12 classes for 12 samples" in command("check", tmp_path / "list.csv", "--workers", 0, status=1)


def test_training_without_labels_is_warned_of(pets, command):
    with pytest.warns(UserWarning, match="no labels, so every label in training is -1"):
        module(FolderSource(pets / "ant")).setup()
    assert command("check", pets / "ant", "--workers", 0).startswith("predict: 12 samples")
    make_folder(pets.parent / "root", ["train", "test"], 2)
    assert "The train split has no labels" in command("check", pets.parent / "root", "--workers", 0, status=1)


def test_a_class_that_the_hold_out_lacks_is_warned_of(pets):
    make_folder(pets, ["rare"], 1, seed=1)
    with pytest.warns(UserWarning, match="'rare' have no sample in the hold-out"):
        module(pets, valid_fraction=0.25).setup()


def test_targets_outside_their_range_are_warned_of(pets):
    images = np.zeros((4, 8, 8), np.uint8)
    for labels, message in (([0, 1, -5, 1], "from -5 to 1"), ([[0, 2.0], [1, 0]] * 2, "0 to 2"), ([np.nan] * 4, "NaN")):
        with pytest.warns(UserWarning, match=message):
            module(ArraySource(images, labels)).setup()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        module(ManifestSource([(pets / "ant/00.jpg", [12.5, -3.25]), (pets / "ant/01.jpg", [7.5, 3.5])])).setup()


@pytest.mark.slow
def test_the_commands_and_a_notebook_show_the_description(pets, command):
    wrapped = make_folder(pets.parent / "download/pets").parent
    data = module(wrapped)
    assert "guess: the folder 'pets' only wraps the data" in data.describe()
    assert data._repr_html_().startswith("<pre>train: 36 samples")
    for words in (["check", "--workers", 0], ["preview"]):
        assert command(words[0], wrapped, *words[1:]).startswith(f"train: 32 samples from {wrapped}/pets\n")
