"""The OutputSpec of a transform agrees with the batches that it gives."""

import pytest
import torch
from torchvision import transforms

from lit_loaders import EvalCrop, ImageDataModule, LoaderWarning, TrainCrop, Views
from tests.support import module

HALVES = [transforms.ToTensor(), transforms.Normalize([0.5], [0.5])]


@pytest.mark.parametrize(
    ("settings", "channels", "workers_make_floats"),
    [
        ({}, 3, False),
        ({"normalize": False, "decode": {"channels": 1}}, 1, False),
        ({"train_transform": [transforms.RandomResizedCrop((8, 12)), *HALVES]}, 3, False),
        ({"train_transform": [TrainCrop(size=8), *HALVES, transforms.RandomErasing()]}, None, True),
        ({"train_transform": Views(TrainCrop(size=8), TrainCrop(size=20))}, 3, False),
    ],
)
def test_the_spec_describes_the_training_batches(pets, settings, channels, workers_make_floats):
    data = ImageDataModule(pets, image_size=16, num_workers=0, **settings)
    output = data.loader_engine.refresh().rules.training.output
    images = next(iter(data.train_dataloader()))[0]
    views = images if isinstance(images, list) else [images]
    assert list(output.sizes) == sorted((tuple(view.shape[2:]) for view in views), reverse=True)
    assert output.channels == channels
    assert channels in (None, views[0].shape[1])
    assert (output.normalization is None) == (views[0].dtype == torch.uint8)
    assert output.workers_make_floats == workers_make_floats
    assert output.is_certain


def test_training_images_with_other_channels_than_evaluations_get_a_warning(pets):
    to_grey = TrainCrop(then=lambda image: image.convert("L"))
    data = module(pets, valid=pets, train_transform=to_grey, eval_transform=EvalCrop())
    with pytest.warns(LoaderWarning, match=r"have 1 channel\(s\), but evaluation images have 3"):
        next(iter(data.train_dataloader()))
