"""A Dataset's own class numbers decide which name a label has."""

import pytest
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import ImageFolder

from lit_loaders import LoaderWarning
from tests.support import Draws, joined, make_folder, module

pytestmark = pytest.mark.filterwarnings("error::lit_loaders.LoaderWarning")


def numbered(root, numbers):
    class Renumbered(ImageFolder):
        def find_classes(self, directory):
            return sorted(numbers), numbers

    return Renumbered(root)


WRAPPERS = {
    "itself": lambda dataset: dataset,
    "Subset": lambda dataset: Subset(dataset, range(0, 36, 2)),
    "ConcatDataset": lambda dataset: ConcatDataset([Subset(dataset, range(20)), Subset(dataset, range(20, 36))]),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_names_follow_class_to_idx_and_a_folder_follows_the_names(pets, tmp_path, wrapper):
    train = WRAPPERS[wrapper](numbered(pets, {"ant": 2, "bee": 0, "cat": 1}))
    data = module(train=train, valid=make_folder(tmp_path / "valid", count=1), sampling="sequential", drop_last=False)
    for split, loader in [("train", data.train_dataloader()), ("valid", data.val_dataloader())]:
        names = [data.classes[label] for label in joined(loader)[1]]
        assert names == [path[-10:-7] for path in data.sample_names(split)]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"classes": ["a", "b"], "class_to_idx": {"a": 1, "b": 3}}, ["0", "a", "2", "b"]),
        ({"classes": ["a", "b", "c"], "class_to_idx": {"a": 0, "b": 0, "c": 1}}, ["a/b", "c"]),
        ({"classes": ["a", "b", "c"], "class_to_idx": {"b": 0, "c": 1}}, ["b", "c"]),
        ({"classes": [("a", "x"), ("b", "x")], "class_to_idx": {"a": 0, "x": 1, "b": 1}}, ["a", "b"]),
        ({"classes": ["ant", "bee"], "class_to_idx": {"n01": 0, "n02": 1}}, ["ant", "bee"]),
        ({"class_to_idx": {"a": 1, "b": 0}}, ["b", "a"]),
        ({"classes": {"a": 1, "b": 0}}, ["b", "a"]),
        ({"classes": {1: "a", 0: "b"}}, ["b", "a"]),
    ],
)
def test_any_datasets_numbers_are_followed(attributes, expected):
    dataset = Draws(8)
    vars(dataset).update(attributes)
    assert module(train=dataset).classes == expected


@pytest.mark.parametrize("second", [("bee", "cat"), ("cat", "dog"), ("bee",)])
@pytest.mark.parametrize(("split", "target_transform"), [("train", None), ("valid", None), ("train", int)])
def test_parts_that_disagree_are_named(tmp_path, second, split, target_transform):
    parts = [
        ImageFolder(make_folder(tmp_path / name, classes, 4), target_transform=target_transform)
        for name, classes in [("a", ("ant", "bee")), ("b", second)]
    ]
    with pytest.warns(LoaderWarning, match=rf"a has 'ant', 'bee', and .*b has '{second[0]}'"):
        module(**{split: Subset(ConcatDataset(parts), range(12))}).sample_names(split)


def test_parts_that_agree_or_renumber_themselves_get_no_warning(pets, tmp_path):
    fewer = ImageFolder(make_folder(tmp_path / "fewer", ("ant", "bee")))
    assert module(train=ConcatDataset([fewer, ImageFolder(pets)])).classes == ["ant", "bee", "cat"]
    shifted = ImageFolder(make_folder(tmp_path / "more", ("cat", "dog")), target_transform=lambda label: label + 2)
    assert joined(module(valid=ConcatDataset([fewer, shifted])).val_dataloader())[1].unique().tolist() == [0, 1, 2, 3]
