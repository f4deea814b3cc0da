"""torchvision's file-backed Datasets, read as their files."""

import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchvision import datasets, transforms

from lit_loaders import EvalCrop, ImageDataModule, TrainCrop
from lit_loaders.cli.config import compose, instantiate, prepared
from tests.support import evaluated, joined, make_folder, make_food, module, photo, same

FLOATS = [transforms.ToTensor(), transforms.Normalize(0.5, 0.5)]
FIXED = transforms.Compose([transforms.Resize((16, 16)), *FLOATS])
RANDOM = transforms.Compose([transforms.RandomResizedCrop(16), transforms.ColorJitter(0.5), *FLOATS])


def numbered(folder, pattern, count=6):
    folder.mkdir(parents=True)
    for number in range(1, count + 1):
        photo([number, len(str(folder))]).save(folder / pattern.format(number))


def flowers(root, **options):
    from scipy.io import savemat

    numbered(root / "flowers-102/jpg", "image_{:05}.jpg")
    savemat(root / "flowers-102/setid.mat", {"trnid": [5, 1, 3, 2], "valid": [4, 6], "tstid": [4, 6]})
    savemat(root / "flowers-102/imagelabels.mat", {"labels": [3, 1, 2, 2, 1, 3]})
    unchecked = type("Flowers", (datasets.Flowers102,), {"_check_integrity": lambda _: True})
    return unchecked(root, **options)


def oxford_pets(root, **options):
    numbered(root / "oxford-iiit-pet/images", "breed_{}.jpg")
    for number, name in enumerate(["cat", "dog", "cow"] * 2, 1):
        (root / f"oxford-iiit-pet/images/breed_{number}.jpg").rename(
            root / f"oxford-iiit-pet/images/{name}_{number}.jpg"
        )
    (root / "oxford-iiit-pet/annotations").mkdir()
    rows = [f"{name}_{n + 1} {n % 3 + 1} {n % 2 + 1} 1\n" for n, name in enumerate(["cat", "dog", "cow"] * 2)]
    (root / "oxford-iiit-pet/annotations/trainval.txt").write_text("".join(rows))
    return datasets.OxfordIIITPet(root, **options)


def places(root, **options):
    numbered(root / "val_large", "{}.jpg")
    (root / "categories_places365.txt").write_text("/a/alley 0\n/b/bar 1\n")
    (root / "places365_val.txt").write_text("".join(f"{number}.jpg {number % 2}\n" for number in range(6, 0, -1)))
    return type("Places", (datasets.Places365,), {"_check_integrity": lambda *_: True})(root, "val", **options)


def caltech(root, number, **options):
    folder = root / f"caltech{number}/{number}_ObjectCategories"
    for label, name in enumerate(["BACKGROUND_Google", "ant", "bee"] if number == 101 else ["001.ant", "002.bee"], 1):
        numbered(folder / name, "image_{:04}.jpg" if number == 101 else f"{label:03}_{{:04}}.jpg", 2 + label)
    return getattr(datasets, f"Caltech{number}")(root, **options)


def inaturalist(root, **options):
    make_folder(root / "2021_valid", ["00000_k_p_c_o_f_ant_a", "00001_k_p_c_o_f_bee_b", "00002_k_p_c_o_f_ant_c"], 2)
    return datasets.INaturalist(root, "2021_valid", "genus", **options)


def sst2(root, **options):
    for name in ("negative", "positive"):
        numbered(root / "rendered-sst2/train" / name, "{}.png")
    (root / "rendered-sst2/train/negative/1.png").unlink()
    return datasets.RenderedSST2(root, **options)


def nested(root, **options):
    food = datasets.Food101(make_food(root), **options)
    folder = datasets.ImageFolder(make_folder(root / "pets"), options["transform"], lambda label: label + 10)
    return Subset(ConcatDataset([Subset(food, np.arange(30, 0, -3)), folder]), torch.tensor([45, 0, 9, 10, -2, 3]))


KINDS = {
    "ImageFolder": lambda root, **options: datasets.ImageFolder(make_folder(root), **options),
    "Food101": lambda root, **options: datasets.Food101(make_food(root), **options),
    "Flowers102": flowers,
    "OxfordIIITPet": oxford_pets,
    "OxfordIIITPet, binary": lambda root, **options: oxford_pets(root, target_types="binary-category", **options),
    "Places365": places,
    "Caltech101": lambda root, **options: caltech(root, 101, **options),
    "Caltech256": lambda root, **options: caltech(root, 256, **options),
    "INaturalist": inaturalist,
    "RenderedSST2": sst2,
    "Subset and ConcatDataset": nested,
}


def assert_like_a_dataloader(dataset, **settings):
    (images, labels), (expected_images, expected_labels) = (
        evaluated(dataset, **settings),
        joined(DataLoader(dataset, 4)),
    )
    assert same(labels, expected_labels)
    assert images.is_contiguous()
    torch.testing.assert_close(images, expected_images, atol=2.1 / 127, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_a_dataset_is_fused_and_cached_with_its_own_pixels_and_labels(tmp_path, kind):
    dataset = KINDS[kind](tmp_path / "data", transform=FIXED, target_transform=lambda label: 2 * label + 1)
    assert "is fused" in module(valid=dataset).describe()
    assert_like_a_dataloader(dataset)
    assert_like_a_dataloader(dataset, cache="disk", num_workers=1)
    assert module(valid=dataset).sample_names("valid")[0].startswith(str(tmp_path))


@pytest.mark.parametrize("cache", [None, "disk"])
def test_files_are_read_as_torchvision_reads_them(tmp_path, cache):
    (tmp_path / "all/a").mkdir(parents=True)
    turned, clear = Image.Exif(), photo(0).convert("RGBA")
    turned[274] = 6
    clear.putalpha(0)
    for name in ("1.jpg", "2.png", "3.webp"):
        photo(1).save(tmp_path / "all/a" / name, exif=turned)
    clear.save(tmp_path / "all/a/4.png")
    photo(2).convert("P").save(tmp_path / "all/a/5.png", transparency=3)
    photo(3).convert("CMYK").save(tmp_path / "all/a/6.jpg", exif=turned)
    Image.fromarray(np.asarray(photo(5).convert("L"), np.uint16)).save(tmp_path / "all/a/8.png")
    photo(4).convert("L").save(tmp_path / "all/a/7.jpg")
    assert_like_a_dataloader(datasets.ImageFolder(tmp_path / "all", FIXED), cache=cache)


@pytest.mark.parametrize("cache", [None, "raw"])
def test_any_transform_of_a_dataset_keeps_its_meaning(pets, cache):
    inverted = transforms.Compose([transforms.RandomInvert(1), FIXED])
    assert_like_a_dataloader(datasets.ImageFolder(pets, lambda image: FIXED(image)), cache=cache)
    assert_like_a_dataloader(ConcatDataset([datasets.ImageFolder(pets, one) for one in (FIXED, inverted)]), cache=cache)
    first = transforms.RandomInvert(1)  # no whole recipe, so the crop follows it
    expected = evaluated(pets, eval_transform=[first, EvalCrop(size=16)])
    assert same(evaluated(datasets.ImageFolder(pets, first), cache=cache), expected)
    assert same(evaluated(datasets.ImageFolder(pets), cache=cache), evaluated(pets))
    crop = EvalCrop(size=16, fraction=0.5)  # it is not cropped twice
    assert same(evaluated(datasets.ImageFolder(pets, crop), cache=cache), evaluated(pets, eval_transform=crop))


def test_users_code_still_sees_the_datasets_own_items(pets):
    dataset = datasets.ImageFolder(pets, FIXED)
    assert same(module(valid=dataset).val_dataloader().dataset[3][0], dataset[3][0])
    ((image, label), *_), *_ = module(valid=datasets.ImageFolder(pets), collate_fn=list).val_dataloader()
    assert (image.tobytes(), label) == (Image.open(pets / "ant/00.jpg").tobytes(), 0)
    assert_like_a_dataloader(dataset, collate_fn=torch.utils.data.default_collate)


class Own(datasets.ImageFolder):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return -image, label


def test_a_dataset_with_code_of_its_own_stays_opaque_and_says_why(pets, tmp_path, monkeypatch):
    joint = oxford_pets(tmp_path, transforms=lambda image, label: (FIXED(image), label))
    for dataset, reason in (
        (Subset(Own(pets, FIXED), [1, 20]), "Own has a __getitem__ of its own"),
        (datasets.ImageFolder(pets, FIXED, loader=lambda path: Image.open(path).rotate(90)), "a loader of its own"),
        (joint, "the image and the label together"),
    ):
        assert_like_a_dataloader(dataset)
        assert reason in module(valid=dataset).describe()
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    (pets / "ant/00.jpg").write_bytes((pets / "ant/00.jpg").read_bytes()[:-99])
    assert_like_a_dataloader(datasets.ImageFolder(pets, FIXED))


def held_out(dataset, **settings):
    data = ImageDataModule(train=dataset, num_workers=0, **settings)
    files = [(name, 0) for name in data.sample_names("valid")]
    return joined(data.val_dataloader())[0], files


def test_the_hold_out_is_not_augmented(pets, recwarn):
    halves = {"normalize": True, "mean": 0.5, "std": 0.5}
    images, files = held_out(datasets.ImageFolder(pets, RANDOM))
    torch.testing.assert_close(images, evaluated(files, **halves)[0])
    assert images.is_contiguous()
    squashed = evaluated(files, eval_transform=FIXED)[0]
    for dataset, settings in (
        (datasets.ImageFolder(pets, RANDOM), {"eval_transform": FIXED}),
        (datasets.ImageFolder(pets, FIXED), {}),
        (datasets.ImageFolder(pets, transforms.Compose([FIXED, transforms.RandomErasing(1)])), {}),
    ):
        torch.testing.assert_close(held_out(dataset, **settings)[0], squashed)
    assert held_out(datasets.ImageFolder(pets, RANDOM), decode={"channels": 1})[0].shape[1] == 3
    assert held_out(datasets.ImageFolder(pets, TrainCrop()), image_size=8)[0].shape[2] == 8
    assert not recwarn
    with pytest.warns(UserWarning, match="goes without the steps of your own"):
        images, _ = held_out(datasets.ImageFolder(pets, lambda image: RANDOM(image)), eval_transform=FIXED)
    torch.testing.assert_close(images, squashed)


@pytest.mark.filterwarnings("error::UserWarning:lit_loaders")
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (
            [transforms.CenterCrop(20), transforms.RandomHorizontalFlip()],
            [transforms.CenterCrop(20), EvalCrop(size=16)],
        ),
        ([transforms.RandomCrop(16, 4), *FLOATS], [transforms.CenterCrop(16), *FLOATS]),
        ([transforms.Resize(30), transforms.RandomCrop(16), *FLOATS], [EvalCrop(resize=30), *FLOATS]),
        ([TrainCrop(), transforms.RandomInvert(1), *FLOATS], [EvalCrop(), transforms.RandomInvert(1), *FLOATS]),
    ],
)
def test_the_hold_out_keeps_what_is_not_random(pets, steps, expected):
    images, files = held_out(datasets.ImageFolder(pets, transforms.Compose(steps)), image_size=16)
    torch.testing.assert_close(images, evaluated(files, eval_transform=expected, normalize=True)[0])


def test_a_function_that_prepares_images_stays_in_the_hold_out(pets):
    crops = {"train_transform": TrainCrop(), "eval_transform": EvalCrop(), "normalize": False}
    with pytest.warns(UserWarning, match="any augmentation"):
        images, _ = held_out(datasets.ImageFolder(pets, lambda image: image.point(lambda _: 7)), **crops)
    assert images.unique().tolist() == [7]


def test_a_hold_out_that_may_be_augmented_gets_a_warning(pets):
    either = transforms.RandomChoice([transforms.RandomCrop(8), transforms.CenterCrop(8)])
    hiding = [
        lambda image: RANDOM(image),
        *(transforms.Compose([RANDOM, one]) for one in (either, transforms.Grayscale())),
    ]
    for dataset in (Own(pets, RANDOM), *(datasets.ImageFolder(pets, transform) for transform in hiding)):
        with pytest.warns(UserWarning, match="Validation is held out.*augmentation"):
            held_out(dataset)
    with pytest.warns(UserWarning, match="goes without the steps of your own"):
        held_out(datasets.ImageFolder(pets, transforms.Compose([lambda image: image, RANDOM])))


def test_an_explicit_transform_takes_the_place_of_the_datasets_with_a_warning(pets):
    with pytest.warns(UserWarning, match="train_transform.* takes the place of ImageFolder's own"):
        batches = joined(module(datasets.ImageFolder(pets, FIXED), train_transform=TrainCrop()).train_dataloader())
    assert same(batches, joined(module(pets).train_dataloader()))
    chained = evaluated(datasets.ImageFolder(pets, FIXED.transforms[0]), eval_transform=FLOATS)
    torch.testing.assert_close(chained, evaluated(pets, eval_transform=FIXED), atol=0.02, rtol=0)


def test_a_dataset_without_targets_gets_a_stratified_hold_out_and_balanced_sampling(tmp_path):
    food = datasets.Food101(make_food(tmp_path))
    for seed in range(5):
        data = module(food, valid_fraction=0.25, split_seed=seed, sampling="balanced", batch_size=27)
        assert data.class_counts("valid").tolist() == [3, 6]
        assert sorted(joined(data.train_dataloader())[1].bincount().tolist()) == [13, 14]


def test_changes_to_the_dataset_are_seen_by_the_next_use(pets):
    dataset = datasets.ImageFolder(pets, FIXED)
    data = module(valid=(subset := Subset(dataset, [0, 1])), num_workers=1)
    assert joined(data.val_dataloader())[1].tolist() == [0, 0]
    subset.indices, dataset.samples[0], dataset.transform = [0, 1, 35], (dataset.samples[0][0], 1), None
    images, labels = joined(data.val_dataloader())
    assert (images.dtype, labels.tolist()) == (torch.uint8, [1, 0, 2])


@pytest.mark.parametrize("workers", [0, 1])
def test_changes_between_two_passes_are_seen(pets, workers):
    dataset = datasets.ImageFolder(pets, transforms.Compose([transforms.Resize((8, 8)), *FLOATS]))
    data = module(subset := Subset(dataset, [0, 1]), num_workers=workers)
    loader = data.train_dataloader()

    def seen():
        ((images, labels),) = loader
        return images.shape[2], labels.sum().item()

    assert seen() == (8, 0)
    dataset.transform.transforms[0].size = 12, 12
    assert seen() == (12, 0)
    dataset.transform = FIXED
    assert seen() == (16, 0)
    subset.indices[0] = 35
    assert seen() == (16, 2)
    data.batch_size, dataset.transform = 8, None
    with pytest.warns(UserWarning, match="Dataset has changed"):
        seen()


@pytest.mark.filterwarnings("error::UserWarning:lit_loaders")
def test_a_run_that_only_tests_has_the_checkpoints_preprocessing(pets):
    state = module(train=datasets.ImageFolder(pets, RANDOM), valid=datasets.ImageFolder(pets, FIXED)).state_dict()
    data = ImageDataModule(test=datasets.ImageFolder(pets, FIXED))
    data.load_state_dict(state)
    assert data.state_dict()["preprocessing"] == state["preprocessing"]


@pytest.mark.slow
def test_a_config_names_any_dataset(tmp_path, pets):
    def made(*words):
        return instantiate(compose(prepared(["data=torchvision", *words])), "data")

    data = made("data.name=Food101", f"data.root={make_food(tmp_path)}")
    assert [len(data.sample_names(split)) for split in ("train", "valid", "test")] == [32, 4, 6]
    assert json.dumps(data.hparams["name"]) == '"Food101"'
    oxford_pets(tmp_path)
    data = made("data.name=OxfordIIITPet", f"data.root={tmp_path}", "data.options.target_types=binary-category")
    assert data.classes == ["Cat", "Dog"]
    assert made("data.name=ImageFolder", f"data.root={pets}").num_classes == 3
    assert len(made("data.name=FakeData", "data.options.size=20").sample_names("valid")) == 2
    with pytest.raises(FileNotFoundError, match=r"data\.download=true"):
        made("data.name=CIFAR10", f"data.root={tmp_path}").setup("fit")
    with pytest.raises(ValueError, match="Did you mean 'Food101'"):
        made("data.name=Food")
