"""Splits that share images are reported, however they were given."""

import numpy as np
import pytest
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder

from lit_loaders import ArchiveSource, LoaderWarning
from lit_loaders.sources.files import FileSource
from tests.support import Draws, files_of, module, write_zip


def table(pets, name, rows):
    files = list(files_of(pets))
    (pets / name).write_text("path,label\n" + "".join(f"{files[row]},{files[row][:3]}\n" for row in rows))
    return pets / name


def split_column(pets, train, test):
    files = list(files_of(pets))
    rows = [(row, "train") for row in train] + [(row, "test") for row in test]
    (pets / "all.csv").write_text("path,label,split\n" + "".join(f"{files[n]},{files[n][:3]},{s}\n" for n, s in rows))
    return {"train": pets / "all.csv"}


def subsets(dataset, train, test):
    return {"train": Subset(dataset, train), "test": Subset(Subset(dataset, test), np.arange(len(test)))}


WAYS = {
    "two tables": lambda pets, train, test: {"train": table(pets, "a.csv", train), "test": table(pets, "b.csv", test)},
    "a split column": split_column,
    "Subsets of files": lambda pets, train, test: subsets(ImageFolder(pets), train, test),
    "Subsets of any Dataset": lambda _, train, test: subsets(Draws(36), train, test),
    "a Dataset and a table": lambda pets, train, test: {
        "train": Subset(ImageFolder("../pets"), train),
        "test": table(pets, "b.csv", test),
    },
}
TRAIN = list(range(0, 36, 2))


@pytest.mark.parametrize("way", WAYS)
def test_shared_images_are_counted(pets, way):
    with pytest.warns(LoaderWarning, match=r"2 image\(s\) are in both train and test"):
        module(**WAYS[way](pets, TRAIN, [1, 2, 3, 4])).test_dataloader()


@pytest.mark.filterwarnings("error::lit_loaders.LoaderWarning")
@pytest.mark.parametrize("way", WAYS)
def test_disjoint_splits_get_no_warning(pets, way):
    assert len(module(**WAYS[way](pets, TRAIN, [1, 3, 13, 15])).test_dataloader()) == 1


def test_only_the_shared_paths_are_read_however_short_the_names_are(pets, tmp_path, monkeypatch):
    image = (pets / "ant/00.jpg").read_bytes()
    for number in range(200):
        (tmp_path / f"{number}.jpg").write_bytes(image)
    for name, numbers in {"a.csv": range(100), "b.csv": range(99, 200)}.items():
        (tmp_path / name).write_text("path,label\n" + "".join(f"{n}.jpg,{n % 2}\n" for n in numbers))
    looked_up = []
    name_of = FileSource.name
    monkeypatch.setattr(FileSource, "name", lambda self, index: looked_up.append(index) or name_of(self, index))
    with pytest.warns(LoaderWarning, match=r"1 image\(s\) are in both train and valid, such as .*/99.jpg"):
        module(train=tmp_path / "a.csv", valid=tmp_path / "b.csv").setup("fit")
    assert len(looked_up) < 10


def test_a_folder_within_another_and_an_archive_twice_are_reported(pets, tmp_path):
    with pytest.warns(LoaderWarning, match=r"12 image\(s\) are in both train and test, such as .*ant/00.jpg"):
        module(train=pets, test=pets / "ant").test_dataloader()
    archive = write_zip(tmp_path / "pets.zip", files_of(pets))
    with pytest.warns(LoaderWarning, match=r"36 image\(s\) are in both train and valid"):
        module(train=archive, valid=ArchiveSource(archive)).val_dataloader()


@pytest.mark.linux
def test_a_link_to_the_training_folder_is_named(pets, tmp_path):
    (tmp_path / "link").symlink_to(pets)
    with pytest.warns(LoaderWarning, match=r"36 image\(s\) are in both train and valid"):
        module(train=pets, valid=tmp_path / "link").setup("fit")
