import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset
from torchvision.datasets import ImageFolder

from lit_loaders import ImageDataModule
from tests.support import Draws, Recorder, files_of, joined, make_folder, module, same, saving, trainer


def labels_by_class(data, split, loader):
    labels = {
        (name.split("/")[-2], label)
        for batch in loader
        for name, label in zip(batch[2]["name"], batch[1].tolist(), strict=True)
    }
    assert sum(data.class_counts(split)) == len(data.sample_names(split))
    return labels


@pytest.mark.parametrize("classes", [["cat", "ant"], [2, 0]])
@pytest.mark.parametrize(("opened", "cache"), [(str, None), (str, "raw"), (ImageFolder, "disk")])
def test_classes_are_kept_in_every_split_and_numbered_as_listed(pets, tmp_path, opened, cache, classes):
    other = make_folder(tmp_path / "other", ["bee", "cat"], 2)
    settings = {"valid_fraction": 0.25, "extras": ["name"], "cache": cache, "drop_last": False}
    data = module(train=opened(pets), test=other, predict=pets / "bee", select={"classes": classes}, **settings)
    assert data.classes == ["cat", "ant"]
    assert labels_by_class(data, "train", data.train_dataloader()) == {("cat", 0), ("ant", 1)}
    assert labels_by_class(data, "valid", data.val_dataloader()) == {("cat", 0), ("ant", 1)}
    assert labels_by_class(data, "test", data.test_dataloader()) == {("cat", 0)}
    assert len(data.sample_names("predict")) == 12
    everything = module(train=opened(pets), **settings).sample_names("valid")
    assert data.sample_names("valid") == [name for name in everything if "/bee/" not in name]


def test_a_dataset_with_targets_is_renumbered_too():
    dataset = TensorDataset(torch.arange(9.0), torch.arange(9) % 3)
    values, labels = joined(module(valid=dataset, select={"classes": [2, 1]}).val_dataloader())
    assert (values.tolist(), labels.tolist()) == ([1, 2, 4, 5, 7, 8], [1, 0] * 3)


def test_with_several_labels_every_sample_stays_and_the_columns_are_chosen(pets):
    rows = [(pets / name, ["a|b", "c", "b|c"][number % 3]) for number, name in enumerate(files_of(pets))]
    data = module(train=rows, valid=rows, select={"classes": ["b", "a"]})
    assert joined(data.val_dataloader())[1].tolist() == [[1, 1], [0, 0], [1, 0]] * 12


def test_a_part_of_train_is_stratified_seeded_and_nested_and_leaves_validation_alone():
    arrays = np.zeros((330, 2, 2, 3), np.uint8), np.repeat([0, 1, 2], [220, 99, 11])

    def chosen(split="train", split_seed=0, **select):
        data = module(train=arrays, valid_fraction=1 / 11, select=select, split_seed=split_seed)
        return data.class_counts(split).tolist(), set(data.sample_names(split))

    assert chosen(fraction=0.1)[0] == [20, 9, 1]
    assert chosen(fraction=0.001)[0] == [1, 1, 1]
    assert chosen(per_class=15)[0] == [15, 15, 10]
    assert chosen(fraction=0.1, per_class=5, classes=[2, 0])[0] == [1, 5]
    assert chosen(fraction=0.1)[1] < chosen(fraction=0.3)[1] < chosen()[1]
    assert chosen(fraction=0.1)[1] != chosen(fraction=0.1, split_seed=1)[1]
    assert chosen("valid", fraction=0.1) == chosen("valid")


def test_weights_are_counted_before_the_selection(pets):
    weights = np.arange(36) == 30
    data = module(pets, select={"classes": ["cat"]}, sampling={"weights": weights}, extras=["name"])
    assert {name for batch in data.train_dataloader() for name in batch[2]["name"]} == {
        (pets / "cat/06.jpg").as_posix()
    }


def test_a_selection_resumes_and_comes_back_from_a_checkpoint(pets, tmp_path):
    select = {"classes": ["cat", "bee"], "fraction": 0.5}
    saving(tmp_path, every_n_train_steps=4).fit(first := Recorder(), datamodule=module(pets, select=select))
    again = ImageDataModule.load_from_checkpoint(tmp_path / "04.ckpt")
    trainer(max_epochs=3).fit(resumed := Recorder(), datamodule=again, ckpt_path=tmp_path / "04.ckpt")
    assert again.classes == ["cat", "bee"]
    assert same(resumed.seen, first.seen[4:])
    for other in (select | {"classes": ["bee", "cat"]}, select | {"fraction": 0.6}):
        with pytest.raises(ValueError, match="strict_resume"):
            trainer().fit(Recorder(), datamodule=module(pets, select=other), ckpt_path=tmp_path / "04.ckpt")


def test_a_selection_that_cannot_be_made_is_refused(pets):
    for data, select, words in (
        (pets, {"classes": ["cats"]}, "Did you mean 'cat'"),
        (pets, {"classes": ["cat", "cat"]}, "once"),
        (pets, {"fractions": 0.1}, "Did you mean 'fraction'"),
        (pets, {"fraction": 10}, "select's fraction"),
        (ImageFolder(pets, target_transform=abs), {"classes": ["cat"]}, "select.*target_transform"),
        (Draws(4), {"per_class": 1}, "select's per_class.*targets"),
    ):
        with pytest.raises(ValueError, match=words):
            module(data, select=select).train_dataloader()
