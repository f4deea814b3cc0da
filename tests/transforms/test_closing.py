"""A recipe's floats and erasing: workers send uint8, and the batch holds just what the library would have made."""

import numpy as np
import pytest
import torch
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from lit_loaders import Mix
from lit_loaders._base.seeding import seed_globals
from lit_loaders.loading.collate import collate_marked
from lit_loaders.loading.device import DeviceTransfer
from lit_loaders.loading.worker.records import BatchSpec
from lit_loaders.transforms.native.runner import StepRunner
from lit_loaders.transforms.output import OutputSpec
from lit_loaders.transforms.pending_floats import PendingFloats
from tests.support import joined, module, photo, run_natively, same

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
FLOATS = [v1.ToTensor(), v1.Normalize(MEAN, STD)]
V2_FLOATS = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]


def timm_steps(**options):
    from timm.data import create_transform

    return create_transform(32, is_training=True, color_jitter=None, re_prob=0.7, **options).transforms[2:]


CLOSINGS = {
    "ToTensor": lambda: [v1.ToTensor()],
    "v1": lambda: [*FLOATS, v1.RandomErasing(0.7)],
    "v1, noise": lambda: [*FLOATS, v1.RandomErasing(0.7, value="random", inplace=True)],
    "v1, a colour": lambda: [v1.PILToTensor(), v1.ConvertImageDtype(torch.float32), v1.RandomErasing(value=(1, 2, 3))],
    "v1, no box fits": lambda: [v1.ToTensor(), v1.RandomErasing(1, scale=(1, 1))],
    "v2": lambda: [v2.ToImage(), *V2_FLOATS, v2.RandomErasing(0.7, value="random")],
    "v2, presets": lambda: [v2.PILToTensor(), *V2_FLOATS, v2.RandomErasing(0.7), v2.ToPureTensor()],
    "v2, then v1": lambda: [v2.ToImage(), V2_FLOATS[0], FLOATS[1]],
    "timm, const": lambda: timm_steps(re_mode="const"),
    "timm, rand": lambda: timm_steps(re_mode="rand", re_count=3),
    "timm, pixel": lambda: timm_steps(re_mode="pixel"),
}


def seeded(run, seed):
    seed_globals(seed)
    return run()


@pytest.mark.parametrize("name", CLOSINGS)
@pytest.mark.usefixtures("with_and_without_kernel")
def test_the_pixels_stay_uint8_and_become_the_librarys_floats_on_any_device(name):
    recipe = v1.Compose(CLOSINGS[name]())
    image = photo(0)
    samples = [seeded(lambda: StepRunner().run([recipe], np.asarray(image), 3, marks=True), seed) for seed in range(8)]
    expected = torch.stack([seeded(lambda: recipe(image), seed) for seed in range(8)])
    rows = collate_marked(samples)
    assert rows.dtype == torch.uint8

    transfer = DeviceTransfer(torch.device("cpu"), OutputSpec(), pin=False, may_use_cuda=False)
    assert torch.equal(transfer.stage(rows).batch, expected)
    # These are the steps that run on a GPU.
    on_device = transfer._receive(transfer._with_closing_steps(torch.from_numpy(np.stack(rows.rows)), rows.pending))
    assert on_device.is_contiguous()
    torch.testing.assert_close(on_device, expected)


@pytest.mark.parametrize("name", CLOSINGS)
def test_the_users_code_gets_the_librarys_tensor(name):
    recipe = v1.Compose(CLOSINGS[name]())
    expected = seeded(lambda: recipe(photo(0)), 1)
    tensor = seeded(lambda: run_natively(lambda image: recipe(image), photo(0)), 1)
    assert torch.equal(tensor, expected)
    assert type(tensor) is type(expected)
    assert tensor.stride() == expected.stride()


def sent_by_workers(data):
    (job,) = data.loader_engine.refresh().jobs("train")
    return [image for image, _ in job.run_here(BatchSpec(0, [0, 1], [0, 1], 0, []), None).values]


ERASING = v1.Compose([v1.RandomResizedCrop(16), *FLOATS, v1.RandomErasing(1, value="random")])


@pytest.mark.parametrize("transform", [ERASING, lambda image: ERASING(image)])
@pytest.mark.parametrize("in_dataset", [False, True])
def test_workers_send_uint8_for_a_recipe_that_erases(pets, transform, in_dataset):
    settings = {"train": ImageFolder(pets, transform)} if in_dataset else {"train": pets, "train_transform": transform}
    assert {type(image) for image in sent_by_workers(module(**settings))} == {PendingFloats}
    images, _ = joined(module(**settings).train_dataloader())
    assert same(images, joined(module(**settings, num_workers=2).train_dataloader())[0])
    assert (images.abs().flatten(1).amax(1) > 2.7).any()  # only noise lies beyond white

    images, _ = next(iter(module(**settings, device="meta").train_dataloader()))
    assert (images.shape, images.dtype, images.is_contiguous()) == ((4, 3, 16, 16), torch.float32, True)


@pytest.mark.parametrize(
    "change",
    [
        lambda tensor: tensor.mul_(2),
        lambda tensor: tensor.numpy().__setitem__((2, 8, 8), 9),
        lambda tensor: tensor.data[0, 0].zero_(),
        lambda tensor: tensor.transpose_(1, 2),
    ],
)
@pytest.mark.parametrize("workers", [0, 2])
def test_a_change_to_the_floats_of_some_samples_is_delivered(pets, change, workers):
    recipe = v1.Compose([v1.Resize((9, 9), v1.InterpolationMode.NEAREST), *FLOATS])

    def transform(image):
        tensor = recipe(image)
        if image.width % 3 == 0:
            change(tensor)
        return tensor

    dataset = ImageFolder(pets, transform)
    images, _ = joined(module(valid=dataset, num_workers=workers).val_dataloader())
    assert torch.equal(images, torch.stack([image for image, _ in dataset]))


def test_samples_that_are_normalised_differently_each_keep_their_floats(pets):
    def transform(image):
        steps = [v1.CenterCrop(9), v1.ToTensor(), v1.Normalize(image.width / 100, 0.5)]
        recipe.transforms = steps
        return recipe(image)

    recipe = v1.Compose([v1.ToTensor()])
    dataset = ImageFolder(pets, transform)
    assert torch.equal(joined(module(valid=dataset).val_dataloader())[0], torch.stack([image for image, _ in dataset]))


@pytest.mark.parametrize("mode", ["const", "rand", "pixel"])
def test_mix_fills_the_same_boxes_as_each_of_timms_modes_does(mode):
    def erased(mode):
        return seeded(lambda: Mix(erase=1, erase_mode=mode)(torch.full((400, 3, 20, 20), 9.0), None)[0], 0)

    images = erased(mode)
    assert torch.equal(images != 9, erased("const") == 0)
    fills = [image[image != 9].view(3, -1) for image in images]
    colours = torch.stack([fill[:, 0] for fill in fills])
    assert colours.std().item() == pytest.approx(0 if mode == "const" else 1, abs=0.1)
    assert colours.mean().abs() < 0.1
    assert all((fill == fill[:, :1]).all() for fill in fills) == (mode != "pixel")


def test_mix_names_a_wrong_erase_mode_and_noise_on_uint8(pets):
    with pytest.raises(ValueError, match="erase_mode"):
        Mix(erase_mode="noise")
    with pytest.raises(ValueError, match="needs floats"):
        next(iter(module(pets, batch_transform={"erase": 1, "erase_mode": "pixel"}).train_dataloader()))
