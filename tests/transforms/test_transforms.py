import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp
from torchvision import transforms
from torchvision.models import ResNet50_Weights
from torchvision.transforms import v2

from lit_loaders import EvalCrop, Mix, PadCrop, TrainCrop, preprocessing_from
from lit_loaders._base.seeding import seeds_at
from lit_loaders.loading.worker.modes import ArrayJob
from tests.support import Draws, encoded, error_between, evaluated, joined, module, photo, rendered, same, workers_of


def reference(data, mode=transforms.InterpolationMode.BILINEAR):
    return transforms.CenterCrop(224)(transforms.Resize(256, mode)(Image.open(io.BytesIO(data)).convert("RGB")))


@pytest.mark.parametrize("size", [(375, 500), (40, 900)])
def test_crop_boxes_follow_torchvisions_distribution(size):
    torch.manual_seed(0)
    image = torch.empty(1, *size)
    theirs = np.array([transforms.RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(3000)])
    boxes, flips = zip(*(TrainCrop().choose(*size, seed) for seed in seeds_at(0, range(3000)).tolist()), strict=True)
    ours = np.array([(top, left, bottom - top, right - left) for top, left, bottom, right in boxes])
    for measure in (
        *(lambda b, i=i: b[:, i] for i in range(4)),
        lambda b: b[:, 2] * b[:, 3],
        lambda b: b[:, 2] / b[:, 3],
    ):
        assert ks_2samp(measure(ours), measure(theirs)).pvalue > 0.001
    assert 0.47 < np.mean(flips) < 0.53


@pytest.mark.parametrize("size", [(120, 170), (400, 500), (2400, 3000)])
@pytest.mark.slow
@pytest.mark.usefixtures("with_and_without_kernel")
def test_a_training_crop_is_pillows_crop_resize_and_flip(size):
    data = encoded(photo(0, *size), quality=92)
    for seed in range(6):
        box, flip = TrainCrop().choose(*size, seed)
        expected = (
            Image.open(io.BytesIO(data))
            .crop((box.left, box.top, box.right, box.bottom))
            .resize((224, 224), Image.BILINEAR)
        )
        assert error_between(rendered(TrainCrop(), data, seed=seed), np.asarray(expected)[:, :: -1 if flip else 1]) < (
            1 if size[0] > 1000 else 0.3
        )


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(375, 500), (500, 333), (240, 240), (256, 300), (50, 61), (100, 900), (2101, 3003)])
@pytest.mark.usefixtures("with_and_without_kernel")
def test_evaluation_matches_pillow(size, interpolation):
    data = encoded(photo(1, *size), quality=92)
    expected = reference(data, transforms.InterpolationMode(interpolation))
    assert error_between(rendered(EvalCrop(interpolation=interpolation), data), expected) < 0.5


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
@pytest.mark.usefixtures("with_and_without_kernel")
def test_a_fine_checkerboard_does_not_alias(kind):
    data = encoded(Image.fromarray((np.indices((1100, 1300)).sum(0) % 2 * 255).astype(np.uint8)), kind)
    assert error_between(rendered(EvalCrop(), data), reference(data)) < 1


@pytest.mark.slow
def test_evaluation_of_real_photos_matches_pillow(real_data):
    files = [path.read_bytes() for path in (real_data / "imagenet-sample").glob("*.JPEG")]
    errors = [error_between(rendered(EvalCrop(), data), reference(data)) for data in files]
    assert np.mean(errors) <= 0.5
    assert max(errors) <= 3


@pytest.mark.slow
def test_any_callable_sets_the_shape_and_only_pixels_are_normalised(pets):
    def shrink(image):
        return image.resize((7, 5))

    forms = [shrink, lambda image: np.array(shrink(image)), [shrink, transforms.PILToTensor()]]
    results = [evaluated(pets, eval_transform=form, normalize=True, num_workers=1)[0] for form in forms]
    assert results[0].shape == (36, 3, 5, 7)
    assert results[0].min() < 0
    assert all(same(results[0], other) for other in results)
    floats = evaluated(pets, eval_transform=[shrink, transforms.ToTensor()], normalize=True)[0]
    assert torch.allclose(floats, evaluated(pets, eval_transform=shrink)[0] / 255)
    with pytest.raises(ValueError, match=r"00\.jpg.*different shapes"):
        evaluated(pets, eval_transform=False)


@pytest.mark.parametrize("library", [transforms, v2])
def test_a_compose_is_fused_with_the_same_meaning_and_normalised_once(pets, library):
    to_float = (
        [transforms.ToTensor()] if library is transforms else [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    )
    for start in ([library.Resize(30), library.CenterCrop(24)], [library.Resize((20, 30)), library.Grayscale(3)]):
        recipe = library.Compose([*start, *to_float, library.Normalize([0.1, 0.2, 0.3], [0.5, 0.6, 0.7])])
        data = module(valid=pets, eval_transform=recipe, normalize=True)
        expected = torch.stack([recipe(Image.open(name)) for name in data.sample_names("valid")])
        assert (joined(data.val_dataloader())[0] - expected).abs().mean() < 0.002
        assert isinstance(data.loader_engine.refresh().rules.of_evaluation().pipeline.crop, EvalCrop)
    recipe = library.Compose([library.RandomResizedCrop(20, (0.3, 1)), library.RandomHorizontalFlip(0.2)])
    fused = TrainCrop(size=20, scale=(0.3, 1), flip=0.2)
    assert same(*(joined(module(pets, train_transform=form).train_dataloader()) for form in (recipe, fused)))


def albumentations_noise():
    import albumentations

    return albumentations.Compose([albumentations.GaussNoise(p=1), albumentations.HorizontalFlip()], seed=1)


@pytest.mark.parametrize("make", [transforms.RandAugment, v2.TrivialAugmentWide, albumentations_noise])
def test_steps_after_the_crop_are_seeded_by_position(pets, make):
    loaders = [
        module(pets, train_transform=EvalCrop(then=make()), sampling="sequential", num_workers=n).train_dataloader()
        for n in (0, 2)
    ]
    here, there = ([joined(loader) for _ in range(2)] for loader in loaders)
    assert same(here, there)
    assert not same(*here)


def test_albumentations_inside_a_dataset_is_reseeded():
    class Noisy(Draws):
        def __init__(self):
            super().__init__(4)
            self.transform = albumentations_noise()

        def __getitem__(self, index):
            return self.transform(image=np.asarray(photo(0)))["image"], 0

    loaders = [module(train=Noisy(), train_transform=False, num_workers=n).train_dataloader() for n in (0, 2)]
    here, there = (torch.cat([joined(loader)[0] for _ in range(2)]) for loader in loaders)
    assert same(here, there)
    assert len(here.unique(dim=0)) == 8


def test_sizes_change_by_epoch_on_the_same_workers(pets):
    data, expected = (module(pets, train_size={0: 8, 2: 40, 3: (12, 20)}, num_workers=n) for n in (2, 0))
    shapes, workers = [], []
    for _ in range(4):
        images = joined(data.train_dataloader())[0]
        assert same(images, joined(expected.train_dataloader())[0])
        shapes.append(images.shape[2:])
        workers.append(workers_of(data))
    assert shapes == [(8, 8), (8, 8), (40, 40), (12, 20)]
    assert workers[0] == workers[-1]


@pytest.mark.slow
def test_pad_crop_on_whole_batches_equals_it_on_single_images():
    images = np.random.default_rng(0).integers(1, 256, (400, 8, 8, 3), np.uint8)
    settings = {"image_size": 8, "batch_size": 50, "sampling": "sequential", "num_workers": 1}
    whole = module(train=(images, range(400)), train_transform=PadCrop(padding=1), **settings)
    single = module(
        train=(images, range(400)), train_transform=PadCrop(padding=1, then=lambda image: image), **settings
    )
    crops = joined(whole.train_dataloader())[0]
    assert same(crops, joined(single.train_dataloader())[0])
    assert isinstance(whole.loader_engine.refresh().jobs("train")[0], ArrayJob)
    padded, found = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)]), set()
    for crop, image in zip(crops.permute(0, 2, 3, 1).numpy(), padded, strict=True):
        (match,) = [
            key
            for key in np.ndindex(3, 3, 2)
            if np.array_equal(image[key[0] :, key[1] :][:8, :8][:, :: 1 - 2 * key[2]], crop)
        ]
        found.add(match)
    assert len(found) == 18


@pytest.mark.parametrize(("batch_size", "channels"), [(35, 3), (11, 1)])
def test_mixing_gives_soft_labels_for_any_last_batch_and_resumes_exactly(pets, batch_size, channels):
    def make(workers):
        mix = Mix(mixup=0.8, cutmix=1, erase=0.5)
        settings = {"drop_last": False, "normalize": True, "decode": {"channels": channels}, "num_workers": workers}
        return module(pets, batch_transform=mix, batch_size=batch_size, **settings).train_dataloader()

    loader, resumed = make(0), make(1)
    states, batches = zip(*((loader.state_dict(), batch) for batch in loader), strict=True)
    images, labels = joined(batches)
    assert images.shape == (36, channels, 16, 16)
    assert torch.allclose(labels.sum(1), torch.ones(36))
    assert labels.max(1).values.min() < 1
    resumed.load_state_dict(states[0])
    assert same(list(resumed), batches[1:])


def test_preprocessing_from_torchvision_weights_and_a_timm_config(pets):
    import timm

    first = Image.open(pets / "ant/00.jpg")
    config = timm.get_pretrained_cfg("resnet18.a1_in1k")
    timms = timm.data.create_transform(**timm.data.resolve_data_config(config.to_dict()))
    for weights, theirs in (
        (ResNet50_Weights.IMAGENET1K_V2, ResNet50_Weights.IMAGENET1K_V2.transforms()),
        (config, timms),
    ):
        assert (
            evaluated(pets, normalize=True, **preprocessing_from(weights))[0][0] - theirs(first)
        ).abs().mean() < 0.005


@pytest.mark.parametrize("size", [(24, 40), (4, 60)])
@pytest.mark.slow
def test_erased_boxes_are_distributed_as_torchvisions(size):
    def boxes(images):
        erased = images[:, 0] == 0
        rows, columns = erased.any(2), erased.any(1)
        assert same(erased, rows[:, :, None] & columns[:, None, :])
        assert same(images[:, 0], images[:, 1])
        return torch.stack([rows.sum(1), columns.sum(1), rows.int().argmax(1), columns.int().argmax(1)]).numpy()

    torch.manual_seed(0)
    ours = boxes(Mix(erase=0.7)(torch.ones(3000, 2, *size), None)[0])
    theirs = boxes(torch.stack([v2.RandomErasing(0.7)(torch.ones(2, *size)) for _ in range(3000)]))
    assert min(ks_2samp(first, second).pvalue for first, second in zip(ours, theirs, strict=True)) > 0.001
