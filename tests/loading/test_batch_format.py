"""channels_last, eval_batch_size, extras and batch_keys."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import IterableDataset

from lit_loaders import DataError, ManifestSource, Mix, fast_collate
from tests.support import Items, files_of, hugging_face, joined, module, photo, same

COLUMNS = ["index", "name", "age", "site"]


@pytest.fixture
def table(pets):
    """Each row's age is its number, or empty for every fifth."""
    rows = [
        ((pets / name).as_posix(), name[:3], n if n % 5 else None, f"00{n}") for n, name in enumerate(files_of(pets))
    ]
    return pd.DataFrame(rows, columns=["file", "label", "age", "site"])


def check_extras(data, split, loader, table):
    by_file, names = table.set_index(table.file.str[-10:]), data.sample_names(split)
    for images, _, extras in loader:
        assert list(extras) == COLUMNS
        assert (extras["index"].dtype, extras["age"].dtype) == (torch.int64, torch.float32)
        assert len(images) == len(extras["name"])
        assert extras["name"] == [names[index] for index in extras["index"]]
        assert extras["index"].tolist() == loader.last_indices
        rows = by_file.loc[[name[-10:] for name in extras["name"]]]
        np.testing.assert_array_equal(extras["age"], rows.age)
        assert extras["site"] == rows.site.tolist()


def as_hugging_face(table, pets):
    ages = [None if pd.isna(age) else int(age) for age in table.age]
    return hugging_face(pets).add_column("age", ages).add_column("site", table.site.tolist())


STORES = {
    "DataFrame": lambda table, pets: table,
    "CSV": lambda table, pets: (table.to_csv("1.csv", index=False), "1.csv")[1],
    "two tables": lambda table, pets: [ManifestSource(table[20:]), ManifestSource(table[:20])],
    "Hugging Face": lambda table, pets: as_hugging_face(table, pets).shuffle(0),
    "Parquet": lambda table, pets: (as_hugging_face(table, pets).to_parquet("1.parquet"), "1.parquet")[1],
}


@pytest.mark.parametrize("store", STORES)
def test_extras_belong_to_their_samples_in_every_store(table, pets, store):
    data = module(train=STORES[store](table, pets), extras=COLUMNS, valid_fraction=0.25)
    check_extras(data, "train", data.train_dataloader(), table)
    check_extras(data, "valid", data.val_dataloader(), table)


@pytest.mark.parametrize("settings", [{"num_workers": 2}, {"cache": "disk"}, {"shard": (1, 2)}])
def test_extras_follow_mixing_and_skipping(table, pets, settings):
    (pets / "bee/03.jpg").write_bytes(b"not an image")
    mixing = {"batch_transform": Mix(mixup=1), "normalize": True}
    data = module(train=table, valid=table, extras=COLUMNS, on_error="skip", **mixing, **settings)
    for split, loader in (("train", data.train_dataloader()), ("valid", data.val_dataloader())):
        check_extras(data, split, loader, table)
        assert not any(name.endswith("bee/03.jpg") for batch in loader for name in batch[2]["name"])


def test_kinds_of_column(table):
    table = table.assign(vector=[[n, 0.5] for n in range(36)], gaps=["NA", "1.5"] * 18, word=["yes", "no"] * 18)
    (_, _, extras), *_ = module(valid=table, extras=["vector", "gaps", "word"]).val_dataloader()
    assert extras["vector"].tolist() == [[n, 0.5] for n in range(4)]
    np.testing.assert_array_equal(extras["gaps"], [np.nan, 1.5] * 2)
    assert extras["word"] == ["yes", "no"] * 2


@pytest.mark.parametrize(
    ("first", "dtype"),
    [(7, torch.float32), (20240001, torch.int64), (-(2**62) - 1, torch.int64), (2**63 + 1, torch.uint64)],
)
def test_ids_in_extras_are_exact(table, tmp_path, first, dtype):
    ids = [first + row for row in range(36)]
    table = table.assign(key=ids)
    table.to_csv(tmp_path / "ids.csv", index=False)
    for data in (table, ManifestSource(tmp_path / "ids.csv"), [table.assign(key=1)[:2], table[2:]]):
        (_, _, extras), *_ = module(valid=data, extras=["key"]).val_dataloader()
        assert extras["key"].dtype == dtype
        assert extras["key"].tolist()[2:] == ids[2:4]


def test_ids_with_gaps_or_in_lists_are_exact(table):
    table = table.assign(date=["20240001", ""] * 18, key=[str(2**60 + 1), ""] * 18, pair=[[20240001, 1]] * 36)
    (_, _, extras), *_ = module(valid=table, extras=["date", "key", "pair"]).val_dataloader()
    np.testing.assert_array_equal(extras["date"], [20240001, np.nan] * 2)
    assert extras["key"] == [str(2**60 + 1), ""] * 2
    assert extras["pair"].tolist() == [[20240001, 1]] * 4


def test_extras_that_cannot_be_right_are_refused(table, pets):
    source = ManifestSource(table)
    table.sort_values("file", ascending=False, inplace=True)
    for data, name, words in (
        (table, "agee", "extras.*no column 'agee'. Did you mean 'age'"),
        (pets, "age", "has no columns"),
        (source, "age", "has changed"),
        ([ManifestSource(table), ManifestSource(table.assign(age="old"))], "age", "different kinds"),
    ):
        with pytest.raises(DataError, match=words):
            module(valid=data, extras=[name]).val_dataloader()


@pytest.mark.parametrize(
    "settings",
    [
        {"extras": ["name"], "collate_fn": fast_collate},
        {"batch_keys": ["x", "y"], "collate_fn": fast_collate},
        {"extras": ["name"], "batch_keys": ["name", "y"]},
        {"select": {"fraction": 0.5}, "sampling": torch.utils.data.SequentialSampler(range(4))},
        {"batch_size": 6, "sampling": {"per_class": 4}},
    ],
)
def test_a_bad_combination_names_both_arguments(pets, settings):
    with pytest.raises(ValueError) as caught:
        module(pets, **settings)
    assert all(name in str(caught.value) for name in settings)


def test_batch_keys_give_one_flat_dict(table):
    settings = {"batch_transform": Mix(cutmix=1), "normalize": True, "extras": ["age", "name"]}
    images, labels, extras = next(iter(module(table, **settings).train_dataloader()))
    batch = next(iter(module(table, batch_keys=("pixel_values", "labels"), **settings).train_dataloader()))
    assert list(batch) == ["pixel_values", "labels", "age", "name"]
    assert same([batch["pixel_values"], batch["labels"]], [images, labels])
    assert batch["name"] == extras["name"]
    with pytest.raises(TypeError, match=r"batch_keys.*3 members"):
        list(module(valid=Items(lambda index: (photo(0), 0, 1)), batch_keys=("x", "y")).val_dataloader())


def test_a_batch_transform_may_return_a_dict_or_a_tensor(pets):
    images, labels = next(iter(module(pets).train_dataloader()))
    data = module(pets, batch_transform=lambda images, labels: {"x": images, "y": labels})
    assert same(list(next(iter(data.train_dataloader())).values()), [images, labels])
    data = module(pets, batch_transform=data.batch_transform, extras=["index"])
    assert list(next(iter(data.train_dataloader()))) == ["x", "y", "index"]
    assert same(next(iter(module(pets, batch_transform=lambda images, _: images).train_dataloader())), images)


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"normalize": True}, {"normalize": True, "batch_transform": Mix(mixup=1, erase=1), "cache": "raw"}],
)
def test_images_can_be_contiguous(pets, settings, device):
    first, second = (
        next(iter(module(pets, channels_last=flag, device=device, **settings).train_dataloader()))[0]
        for flag in (True, False)
    )
    assert first.is_contiguous(memory_format=torch.channels_last)
    assert second.is_contiguous()
    torch.testing.assert_close(first, second)


def test_evaluation_has_a_batch_size_of_its_own(pets):
    data = module(train=pets, valid=pets, test=pets, predict=pets, eval_batch_size=10)
    loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader(), data.predict_dataloader()
    assert [(len(loader), len(next(iter(loader))[1])) for loader in loaders] == [(9, 4), (4, 10), (4, 10), (4, 10)]
    assert same(joined(loaders[1]), joined(module(valid=pets).val_dataloader()))


def test_a_stream_takes_all_but_extras():
    class Stream(IterableDataset):
        def __iter__(self):
            return ((photo(number), number) for number in range(6))

    data = module(valid=Stream(), eval_batch_size=5, batch_keys=("x", "y"), channels_last=False)
    batch = next(iter(data.val_dataloader()))
    assert batch["x"].is_contiguous()
    assert batch["y"].tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(ValueError, match=r"extras.*IterableDataset"):
        module(valid=Stream(), extras=["index"]).val_dataloader()
