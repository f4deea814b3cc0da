"""Evaluation follows the training transform, an explicit argument wins, and what remains different gets a warning."""

import pickle
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset
from torchvision import transforms

from lit_loaders import CIFAR10DataModule, EvalCrop, ImageDataModule, TrainCrop, Views, WholeImage
from lit_loaders.cli.config import compose, instantiate
from lit_loaders.cli.pretrained import follow_weights
from lit_loaders.transforms.normalization import IMAGENET_MEAN, IMAGENET_STD
from tests.support import Items, Recorder, evaluated, joined, module, photo, same, saving

HALVES = [transforms.ToTensor(), transforms.Normalize([0.5], [0.5])]
RECIPE = transforms.Compose([transforms.RandomResizedCrop(24), transforms.RandomHorizontalFlip(), *HALVES])


def loaded(pets, **settings):
    return run(ImageDataModule(train=pets, valid=pets, test=pets, num_workers=0, **settings))


def run(data):
    """The validation images, and all warnings, after every split has been loaded twice."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", ".* are in both ")  # one folder serves as every split
        for _ in range(2):
            list(data.train_dataloader())
            images = joined(data.val_dataloader())[0]
            list(data.test_dataloader())
            data.close()
    return images, [str(warning.message) for warning in caught]


def albumentations():
    import albumentations as a
    from albumentations.pytorch import ToTensorV2

    return a.Compose([a.Rotate(), a.RandomResizedCrop((24, 24)), a.Normalize(0.5, 0.5), ToTensorV2()])


@pytest.mark.parametrize(
    "recipe",
    [
        lambda: RECIPE,
        lambda: transforms.Compose([transforms.RandomRotation(9), RECIPE, transforms.RandomErasing()]),
        lambda: TrainCrop(size=24, then=HALVES),
        lambda: Views([TrainCrop(size=8), *HALVES], RECIPE),
        albumentations,
    ],
)
def test_evaluation_takes_trainings_size_and_statistics_without_a_word(pets, recipe):
    images, said = loaded(pets, train_transform=recipe())
    assert same(images, evaluated(pets, image_size=24, mean=0.5, std=0.5, normalize=True)[0])
    assert said == []


def test_evaluation_keeps_the_whole_image_and_fixed_changes_of_colour_if_training_does(pets):
    inverting = transforms.RandomInvert(1)
    images, said = loaded(pets, train_transform=WholeImage(size=24, flip=0.5, fill=9, then=inverting), normalize=False)
    assert same(images, evaluated(pets, eval_transform=WholeImage(size=24, fill=9, then=inverting))[0])
    assert said == []


def test_the_transform_that_an_opaque_dataset_holds_is_followed(pets):
    dataset = Items(lambda index: (RECIPE(photo(index)), 0))
    dataset.transform = RECIPE
    images, said = run(ImageDataModule(train=dataset, valid=pets, test=pets, num_workers=0))
    assert same(images, evaluated(pets, image_size=24, mean=0.5, std=0.5, normalize=True)[0])
    assert said == []


@pytest.mark.parametrize("step", [transforms.Pad(4), lambda image: image.resize((32, 32))])
def test_a_step_that_changes_the_size_gets_one_warning(pets, step):
    _, (warning,) = loaded(pets, train_transform=TrainCrop(size=24, then=step))
    assert "size" in warning


def test_evaluation_is_grey_if_training_is(pets):
    images, said = loaded(pets, train_transform=[transforms.Grayscale(), RECIPE])
    assert (images.shape, said) == ((36, 1, 24, 24), [])


@pytest.mark.parametrize(
    ("given", "expected", "words"),
    [
        ({"image_size": 224}, {"image_size": 224}, "the size 24, but evaluation images have the size 224"),
        ({"mean": IMAGENET_MEAN, "std": IMAGENET_STD}, {}, "std (0.5), but evaluation images have mean (0.485,"),
        (
            {"eval_transform": [EvalCrop(size=8), transforms.ToTensor()]},
            {"image_size": 8, "mean": 0, "std": 1},
            "size 8",
        ),
        ({"normalize": False}, {}, "uint8"),
    ],
)
def test_an_explicit_argument_wins_even_at_its_default_and_gets_one_warning(pets, given, expected, words):
    images, (warning,) = loaded(pets, train_transform=RECIPE, **given)
    settings = {"image_size": 24, "mean": 0.5, "std": 0.5, "normalize": True} | given | expected
    torch.testing.assert_close(images, evaluated(pets, **settings)[0])
    assert words in warning


def test_an_assignment_is_explicit_and_copies_know_what_was_not(pets, tmp_path):
    data = ImageDataModule(pets, train_transform=TrainCrop(size=24), batch_size=16, num_workers=0)
    saving(tmp_path, {"max_epochs": 1}).fit(Recorder(), datamodule=data)
    data.trainer = None
    loading = ImageDataModule.load_from_checkpoint
    for other in (pickle.loads(pickle.dumps(data)), ImageDataModule(**data.hparams), loading(tmp_path / "02.ckpt")):
        assert joined(other.val_dataloader())[0].shape[2] == 24
    data.image_size = 224
    for other in (data, loading(tmp_path / "02.ckpt", image_size=224)):
        with pytest.warns(UserWarning, match="size 224"):
            assert joined(other.val_dataloader())[0].shape[2] == 224


def test_a_ready_made_datamodules_statistics_are_defaults_too(pets):
    images, said = run(CIFAR10DataModule(train=pets, valid=pets, test=pets, train_transform=RECIPE, num_workers=0))
    assert (images.shape[2], said) == (24, [])
    assert -1 <= images.min() < images.max() <= 1


@pytest.mark.parametrize(
    "settings",
    [
        {"train_transform": lambda image: RECIPE(image)},
        {"train_transform": lambda image: RECIPE(image), "image_size": 24},
        {"train_transform": lambda image: image.resize((24, 24))},
        {"train_transform": [RECIPE, lambda image: image * 2]},
        {"train_transform": TrainCrop(then=transforms.functional.to_tensor)},
        {"train": TensorDataset(torch.zeros(4, 3, 24, 24), torch.arange(4) % 3), "classes": ["ant", "bee", "cat"]},
    ],
)
def test_what_cannot_be_seen_gets_one_warning(pets, settings):
    _, (warning,) = run(ImageDataModule(**{"train": pets, "valid": pets, "test": pets, "num_workers": 0} | settings))
    assert "cannot be seen" in warning


@pytest.mark.parametrize(
    "settings",
    [
        {"train_size": 8},
        {"train_transform": TrainCrop(then=lambda image: image)},
        {"train_transform": lambda image: image.resize((24, 24)), "image_size": 24},
        {"train_transform": lambda image: RECIPE(image), "image_size": 24, "mean": 0.5, "std": 0.5},
        {"train_transform": lambda image: RECIPE(image), "eval_transform": lambda image: RECIPE(image)},
        {"train_transform": RECIPE, "eval_transform": [transforms.Resize((24, 24)), *HALVES]},
    ],
)
def test_settings_that_agree_get_no_warning(pets, settings):
    assert loaded(pets, **settings)[1] == []


def test_a_train_size_that_the_transform_overrules_gets_a_warning(pets):
    with pytest.warns(UserWarning, match="train_size=8 is not used"):
        module(pets, train_transform=RECIPE, train_size=8).train_dataloader()


@pytest.mark.parametrize("image", [torch.zeros(3, 4, 4), np.zeros((4, 4), np.uint16)], ids=["floats", "uint16"])
def test_a_setting_that_a_datasets_items_cannot_take_gets_a_warning(image, recwarn):
    dataset = Items(lambda index: (image, 0))
    evaluated(dataset)
    assert not recwarn
    for settings, name in (
        ({"eval_transform": EvalCrop()}, "eval_transform"),
        ({"decode": {"value_range": (0, 9)}}, "value_range"),
    ):
        with pytest.warns(UserWarning, match=f"{name} is not applied"):
            evaluated(dataset, **settings)


@pytest.mark.parametrize("settings", [{}, {"cache": "disk"}, {"cache": "raw", "num_workers": 1}])
@pytest.mark.usefixtures("with_and_without_kernel")
@pytest.mark.slow
def test_a_fourth_channel_is_kept_or_named(settings):
    data = np.broadcast_to(np.uint8([50, 50, 50, 10]), (4, 20, 20, 4)), range(4)
    for transform in (None, False, TrainCrop(then=transforms.RandomVerticalFlip())):
        images = evaluated(data, decode={"channels": 4}, eval_transform=transform, **settings)[0]
        assert images.permute(0, 2, 3, 1).reshape(-1, 4).unique(dim=0).tolist() == [[50, 50, 50, 10]]
    floats = evaluated(data, decode={"channels": 4}, normalize=True, mean=(0, 0, 0, 0.5), std=1, **settings)[0]
    assert floats[0, :, 0, 0].tolist() == pytest.approx([50 / 255] * 3 + [10 / 255 - 0.5])
    with pytest.warns(UserWarning, match="fourth channel.*'channels': 4"):
        evaluated(data, **settings)


def test_an_image_without_a_fourth_channel_is_refused_where_one_is_asked_for(pets):
    with pytest.raises(RuntimeError, match=r"00\.jpg.*3 channel.*channels=4"):
        evaluated(pets, decode={"channels": 4})


@pytest.mark.slow
def test_pretrained_weights_bring_their_preprocessing_unless_it_is_overridden(pets):
    def made(*overrides):
        words = ["data=folder", f"data.root={pets}", "model=finetune", *overrides]
        follow_weights(data := instantiate(config := compose(words), "data"), config)
        return data

    data = made("model.name=timm/vit_tiny_patch16_384", "transform=finetune")
    assert (data.image_size, data.mean, data.std) == ((384, 384), (0.5,) * 3, (0.5,) * 3)
    assert data.eval_transform == EvalCrop(fraction=1.0, interpolation="bicubic")
    assert (data.train_transform.interpolation, data.train_transform.scale) == ("bicubic", (0.5, 1.0))
    data = made("model.name=timm/vit_tiny_patch16_384", "data.image_size=224", "data.mean=0.1", "transform=basic")
    assert (data.image_size, data.mean, data.std, data.eval_transform) == (224, 0.1, (0.5,) * 3, EvalCrop())
    assert data.train_transform.interpolation == "bilinear"
    assert made("model.name=timm/vit_tiny_patch16_384", "transform=timm_a3").image_size == 224
    assert made("model.name=resnet50").eval_transform.resized(300, 300, (224, 224)) == (232, 232)
    assert made("model.name=resnet50", "model.pretrained=false").eval_transform is None


def test_describe_says_what_each_split_is(pets):
    (pets / "ant/notes.txt").write_text("")
    text = ImageDataModule(pets, train_transform=RECIPE, test=pets / "absent").describe()
    assert repr(text) == text
    labels = "labels: one class for each sample, from the names of the class folders"
    assert f"train: 32 samples from {pets.as_posix()}\n  {labels}\n" in text
    assert "transform: TrainCrop to 24 x 24\n  The crop is fused with decoding, which is the fast path.\n" in text
    assert f"valid: 4 samples held out of {pets.as_posix()}" in text
    assert "test: cannot be used" in text
    assert text.endswith("3 classes: 'ant', 'bee', 'cat'")
