"""Views, WholeImage, and crops as ordinary callables."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from lit_loaders import EvalCrop, ImageDataModule, Mix, PadCrop, TrainCrop, Views, WholeImage
from lit_loaders._base.seeding import derive_seed, seeds_at
from lit_loaders.engine.saved_preprocessing import preprocessing_arguments
from lit_loaders.images.jpeg import JpegImage
from lit_loaders.kernel.renderer import Jpeg, Renderer
from tests.support import Recorder, encoded, error_between, evaluated, module, photo, rendered, same, saving

DINO = Views(TrainCrop(), TrainCrop(interpolation="bicubic"), *[TrainCrop(size=8, scale=(0.05, 0.4))] * 3)


@pytest.mark.parametrize("size", [(90, 130), pytest.param((2001, 2403), marks=pytest.mark.slow)])
@pytest.mark.usefixtures("with_and_without_kernel")
def test_each_view_is_its_own_crop_of_a_file_that_is_decoded_once(tmp_path, monkeypatch, size):
    (tmp_path / "1.jpg").write_bytes(data := encoded(photo(0, *size)))
    crops = [*DINO.crops, EvalCrop(), WholeImage(fit="stretch")]
    seeds = seeds_at(int(seeds_at(derive_seed(0, "predict", 0), [0])[0]), range(len(crops))).tolist()
    expected = [rendered(crop, data, crop.size or (16, 16), seed) for crop, seed in zip(crops, seeds, strict=True)]
    sources, add, decode = [], Renderer.add, JpegImage._decode
    monkeypatch.setattr(Renderer, "add", lambda self, one, *rest: (sources.append(one), add(self, one, *rest))[1])
    monkeypatch.setattr(
        JpegImage, "_decode", lambda self, *rest: (sources.append(self.kernel_input), decode(self, *rest))[1]
    )
    ((views, _),) = module(predict=[tmp_path / "1.jpg"], eval_transform=Views(*crops)).predict_dataloader()
    assert sum(isinstance(source, Jpeg) for source in sources) == 1
    errors = [error_between(view[0].permute(1, 2, 0), own) for view, own in zip(views, expected, strict=True)]
    assert max(errors) <= (0 if size[0] < 1000 else 1.5)
    assert not same(views[2], views[3])


@pytest.mark.slow
def test_views_do_not_depend_on_workers_or_the_cache_and_resume_exactly(pets):
    def make(**settings):
        return module(pets, train_transform=DINO, normalize=True, batch_transform=Mix(erase=0.5), **settings)

    loader, other = make().train_dataloader(), make(num_workers=2, cache="raw").train_dataloader()
    states, batches = zip(*((loader.state_dict(), batch) for batch in loader), strict=True)
    assert type(batches[0][0]) is list
    assert [view.shape for view in batches[0][0]] == [(4, 3, 16, 16)] * 2 + [(4, 3, 8, 8)] * 3
    other.load_state_dict(states[2])
    assert same(list(other), batches[3:])


def test_views_may_have_steps_recipes_and_sizes_by_epoch(pets):
    unit = transforms.Compose([transforms.Resize((6, 6)), transforms.ToTensor()])
    views = Views(EvalCrop(), EvalCrop(size=12, then=ImageOps.invert), unit)
    with pytest.warns(UserWarning, match="normalised differently"):
        loader = module(pets, train_transform=[views], train_size={0: 12, 1: 20}).train_dataloader()
    (plain, inverted, floats), _ = next(iter(loader))
    assert same(plain, 255 - inverted)
    assert floats.dtype == torch.float32
    assert [view.shape[2] for view in next(iter(loader))[0]] == [20, 12, 6]


def test_views_come_back_from_a_checkpoint(pets, tmp_path):
    augmented = Views(EvalCrop(size=16), WholeImage(size=16, flip=1, fill=(1, 2, 3)))
    data = module(pets, valid_fraction=0.2, train_transform=DINO, eval_transform=augmented)
    saving(tmp_path, {"max_epochs": 1}).fit(Recorder(), datamodule=data)
    again = ImageDataModule.load_from_checkpoint(tmp_path / "07.ckpt", weights_only=True)
    assert (again.train_transform, again.eval_transform) == (DINO, augmented)
    assert preprocessing_arguments(data.state_dict()["preprocessing"])["eval_transform"] == augmented
    assert data.preview(count=2).size == (4 * 166 + 6, 3 * 206 + 6)


def test_wrong_uses_of_views_are_refused(pets):
    with pytest.raises(ValueError, match=r"batch_transform.*Views in train_transform"):
        module(pets, train_transform=DINO, batch_transform=Mix(mixup=1), normalize=True).train_dataloader()
    with pytest.raises(TypeError, match=r"Views\(crop, crop\)"):
        module(pets, train_transform=[TrainCrop(), TrainCrop()]).train_dataloader()
    with pytest.raises(TypeError, match="Each view"):
        Views(2)


def test_a_damaged_file_is_skipped_in_all_views(pets):
    (pets / "ant/03.jpg").write_bytes((pets / "ant/03.jpg").read_bytes()[:-300])
    batches = list(module(valid=pets, eval_transform=DINO, on_error="skip", num_workers=1).val_dataloader())
    assert [len(view) for view in batches[0][0]] == [3] * 5


def test_predicting_again_with_a_random_transform_points_to_views(pets, recwarn):
    fixed, varying = (module(predict=pets, eval_transform=crop) for crop in (EvalCrop(), TrainCrop()))
    for data in (fixed, fixed, varying):
        list(data.predict_dataloader())
    assert not recwarn
    with pytest.warns(UserWarning, match="Views"):
        list(varying.predict_dataloader())


@pytest.mark.parametrize("size", [(90, 130), (130, 90), (9, 7), (1, 300)])
@pytest.mark.usefixtures("with_and_without_kernel")
def test_whole_image_is_pillows_resize_between_bars_or_stretched(size):
    data = encoded(image := photo(0, *size), "PNG")
    scale = min(32 / size[0], 40 / size[1])
    inner = image.resize((round(size[1] * scale), max(1, round(size[0] * scale))), Image.BILINEAR)
    for flip, vflip in np.ndindex(2, 2):
        padded = Image.new("RGB", (40, 32), (9, 8, 7))
        turned = ImageOps.flip(inner) if vflip else inner
        padded.paste(ImageOps.mirror(turned) if flip else turned, ((40 - inner.width) // 2, (32 - inner.height) // 2))
        assert error_between(rendered(WholeImage(fill=(9, 8, 7), flip=flip, vflip=vflip), data, (32, 40)), padded) < 0.3
    assert error_between(rendered(WholeImage(fit="stretch"), data, (32, 40)), image.resize((40, 32), 2)) < 0.3


def test_whole_image_flips_at_the_given_rates_and_independently():
    data = encoded(Image.fromarray(np.arange(4, dtype=np.uint8).reshape(2, 2)), "PNG")
    corners = [rendered(WholeImage(flip=0.5, vflip=0.2), data, (2, 2), seed)[0, 0, 0] for seed in range(1000)]
    assert np.bincount(corners) / 1000 == pytest.approx([0.4, 0.4, 0.1, 0.1], abs=0.05)


def test_a_crop_with_a_size_is_an_ordinary_transform(pets):
    for crop in (EvalCrop(size=16), WholeImage(size=16, then=ImageOps.invert)):
        dataset = ImageFolder(pets, transforms.Compose([crop, transforms.PILToTensor()]))
        assert same(next(iter(DataLoader(dataset, 36))), evaluated(pets, eval_transform=crop))
    for crop in (TrainCrop(size=(48, 64)), PadCrop(size=(48, 64))):
        results = [(torch.manual_seed(seed), crop(photo(0)).tobytes())[1] for seed in (0, 0, 1)]
        assert results[0] == results[1] != results[2]
    assert TrainCrop(size=8)(photo(0).convert("L")).mode == "L"
    assert [view.size for view in Views(TrainCrop(size=8), EvalCrop(size=(4, 6)))(photo(0))] == [(8, 8), (6, 4)]
    with pytest.raises(ValueError, match=r"TrainCrop\(size=224\)"):
        TrainCrop()(photo(0))
