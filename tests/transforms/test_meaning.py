"""Validation sees an image as training does, and describe() says what is delivered."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from lit_loaders import EvalCrop, PadCrop, TrainCrop
from lit_loaders.transforms.steps import run_step
from tests.support import Items, evaluated, joined, module, photo, same

BICUBIC = v1.InterpolationMode.BICUBIC
NEAREST = v1.InterpolationMode.NEAREST
FLIP = v1.RandomHorizontalFlip()


def albumentations(make):
    import albumentations as library

    return library.Compose(make(library))


# Each training transform, and the evaluation transform that shows an image in the same way.
PAIRS = {
    "stretched": lambda: ([v1.Resize((16, 16)), FLIP], v1.Resize((16, 16))),
    "stretched later": lambda: ([v1.RandomRotation(9), v1.Resize((16, 16))], v1.Resize((16, 16))),
    "stretched, nearest": lambda: ([v1.Resize((16, 16), NEAREST), FLIP], v1.Resize((16, 16), NEAREST)),
    "stretched and cut": lambda: ([v1.Resize((20, 24)), v1.RandomCrop(16)], [v1.Resize((20, 24)), v1.CenterCrop(16)]),
    "another size": lambda: ([v1.Resize((8, 8), BICUBIC)], v1.Resize((16, 16), BICUBIC)),
    "one scale": lambda: ([v1.Resize(16), v1.RandomCrop(16)], [v1.Resize(16), v1.CenterCrop(16)]),
    "never resized": lambda: ([v1.RandomCrop(16, 2)], v1.CenterCrop(16)),
    "bicubic": lambda: (v1.RandomResizedCrop(16, interpolation=BICUBIC), EvalCrop(interpolation="bicubic")),
    "TrainCrop": lambda: (TrainCrop(interpolation="bicubic"), EvalCrop(interpolation="bicubic")),
    "A.Resize": lambda: (
        albumentations(lambda a: [a.Resize(16, 16), a.HorizontalFlip()]),
        albumentations(lambda a: [a.Resize(16, 16)]),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_validation_is_stretched_scaled_and_filtered_as_training_is(pets, name):
    training, evaluation = PAIRS[name]()
    settings = {"train_size": 8} if name == "another size" else {}
    data = module(train=pets, valid=pets, train_transform=training, **settings)
    assert same(joined(data.val_dataloader()), evaluated(pets, eval_transform=evaluation))


def test_validation_follows_a_datasets_stretch(pets):
    recipe = v1.Compose([v1.Resize((16, 16), BICUBIC), FLIP, v1.ToTensor()])
    data = module(ImageFolder(pets, recipe), valid_fraction=0.25, normalize=True)
    expected = [v1.ToTensor()(recipe.transforms[0](Image.open(path))) for path in data.sample_names("valid")]
    assert (joined(data.val_dataloader())[0] - torch.stack(expected)).abs().max() < 1.5 / 255


def test_validation_is_not_enlarged_where_training_only_pads():
    arrays = (np.stack([photo(seed, 16, 16) for seed in range(4)]), [0, 1, 0, 1])
    images, _ = joined(module(train=arrays, valid=arrays, train_transform=PadCrop()).val_dataloader())
    assert np.array_equal(images.permute(0, 2, 3, 1), arrays[0])


def test_the_description_tells_a_stretch_from_a_centre_crop(pets):
    data = module(train=pets, valid=pets, train_transform=v1.Resize((16, 16), BICUBIC), eval_transform=EvalCrop())
    lines = [line.strip() for line in data.describe().split("\n") if "transform:" in line]
    assert lines == [
        "transform: EvalCrop to 16 x 16 (the whole image, stretched, bicubic)",
        "transform: EvalCrop to 16 x 16",
    ]


def test_clahe_is_random_and_so_stays_out_of_validation(pets):
    recipe = albumentations(lambda a: [a.RandomResizedCrop((16, 16)), a.CLAHE(p=1)])
    assert same(joined(module(train=pets, valid=pets, train_transform=recipe).val_dataloader()), evaluated(pets))


@pytest.mark.parametrize("method", ["pca", "max", "desaturation", "from_lab"])
def test_a_grey_that_is_not_linear_keeps_its_place_before_the_crop(pets, method):
    recipe = albumentations(lambda a: [a.ToGray(method=method, p=1), a.Resize(9, 9)])
    data = module(predict=pets / "ant", eval_transform=recipe)
    expected = [run_step(recipe, Image.open(path)) for path in data.sample_names("predict")]
    assert np.array_equal(joined(data.predict_dataloader())[0].permute(0, 2, 3, 1), expected)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_datasets_floats_are_described_as_delivered_unchanged(workers):
    settings = {"image_size": None, "normalize": True, "num_workers": workers}
    description = module(Items(lambda index: (torch.zeros(3, 16, 16), 0)), **settings).describe()
    assert "delivered unchanged" in description
    assert "224" not in description
    assert "mean" not in description
    assert "TrainCrop to 224" in module(Items(lambda index: (photo(index), 0)), **settings).describe()
