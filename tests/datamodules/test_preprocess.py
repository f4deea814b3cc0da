"""One image gets the very pixels of a validation batch, from the DataModule and from its checkpoint."""

import io
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import albumentations as A
import numpy as np
import pytest
import torch
from albumentations.pytorch import ToTensorV2
from PIL import Image
from timm.data import create_transform
from torchvision import transforms as T
from torchvision.datasets import ImageFolder
from torchvision.models import ResNet50_Weights
from torchvision.transforms import v2

from lit_loaders import (
    EvalCrop,
    ImageDataModule,
    PadCrop,
    SampleError,
    TrainCrop,
    Views,
    WholeImage,
    preprocessing_from,
)
from tests.support import Items, Recorder, encoded, photo, trainer

FLOATS = [T.ToTensor(), T.Normalize([0.4], [0.3])]
SETTINGS = {
    "the default": {},
    "uint8": {"normalize": False, "channels_last": False},
    "grey": {"decode": {"channels": 1}, "mean": 0.2, "std": 0.5},
    "a cache": {"cache": "disk", "eval_transform": EvalCrop(resize=40, interpolation="bicubic")},
    "WholeImage": {"train_transform": WholeImage(fill=(1, 2, 3), flip=0.5)},
    "views": {"eval_transform": Views(EvalCrop(), WholeImage(size=16, flip=1))},
    "views with steps": {"eval_transform": Views(EvalCrop(then=T.Grayscale(3)), WholeImage(size=16))},
    "torchvision": {"eval_transform": T.Compose([T.Resize(36), T.CenterCrop(32), *FLOATS])},
    "v2": {"eval_transform": v2.Compose([v2.ToImage(), v2.Resize((32, 32)), v2.ToDtype(torch.float32, scale=True)])},
    "a preset": {"eval_transform": ResNet50_Weights.DEFAULT.transforms(crop_size=32, resize_size=34)},
    "after a grey recipe": {"train_transform": T.Compose([T.Grayscale(3), T.RandomResizedCrop(32), *FLOATS])},
    "not fused": {"eval_transform": T.Compose([T.Pad(2), T.CenterCrop(32), T.RandomInvert(1), *FLOATS])},
    "timm": {"eval_transform": create_transform((3, 32, 40), crop_pct=0.9, interpolation="bicubic")},
    "timm's border": {"eval_transform": create_transform(32, crop_mode="border")},
    "Albumentations": {"eval_transform": A.Compose([A.Resize(32, 32), A.ToGray(p=1), A.Normalize(), ToTensorV2()])},
}


def validation(data):
    """The file of each validation sample, and its image or list of views."""
    batches = [batch[0] for batch in data.val_dataloader()]
    rows = [row for one in batches for row in (map(list, zip(*one, strict=True)) if isinstance(one, list) else one)]
    return list(zip(data.sample_names("valid"), rows, strict=True))


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def through_a_file(data):
    torch.save({"ImageDataModule": data.state_dict()}, "data.ckpt")
    return "data.ckpt"


@pytest.mark.parametrize("name", SETTINGS)
def test_it_equals_the_validation_batch_and_so_does_its_checkpoint(name, pets, with_and_without_kernel):
    data = ImageDataModule(pets, **{"num_workers": 0, "image_size": 32} | SETTINGS[name])
    served = ImageDataModule(**preprocessing_from(through_a_file(data)))
    for file, expected in validation(data):
        for image in (file, Path(file), Path(file).read_bytes(), io.BytesIO(Path(file).read_bytes()), Image.open(file)):
            assert_equal(data.preprocess(image), expected)
        assert_equal(served.preprocess(file), expected)


def test_a_random_crop_gives_the_same_each_time():
    for crop in (TrainCrop(), PadCrop()):
        data = ImageDataModule(eval_transform=crop, image_size=32)
        assert_equal(data.preprocess(photo(0, 32, 32)), data.preprocess(np.asarray(photo(0, 32, 32))))


def test_large_turned_and_transparent_images(tmp_path, with_and_without_kernel):
    (folder := tmp_path / "root/a").mkdir(parents=True)
    (exif := Image.Exif())[0x112] = 6
    photo(0).resize((2400, 1800)).save(folder / "large.jpg")
    photo(1).save(folder / "turned.jpg", exif=exif)
    Image.merge("RGBA", [*photo(2).split(), photo(2).convert("L")]).save(folder / "clear.png")
    recipe = T.Compose([T.Resize(36), T.CenterCrop(32), *FLOATS])
    for valid in (folder.parent, ImageFolder(folder.parent, recipe), ImageFolder(folder.parent, T.Lambda(recipe))):
        data = ImageDataModule(valid=valid, num_workers=0, image_size=32)
        for file, expected in validation(data):
            assert_equal(data.preprocess(file), expected)
            assert_equal(data.preprocess(Image.open(file)), expected)


def test_a_pil_image_that_was_changed_is_not_read_from_its_file(pets):
    data, image = ImageDataModule(normalize=False), Image.open(pets / "ant/00.jpg")
    image.paste("red", (0, 0, *image.size))
    assert data.preprocess(image)[:, 9, 9].tolist() == [255, 0, 0]


def test_it_follows_training_where_the_data_is_gone_and_serves_threads(pets):
    data = ImageDataModule(pets, train_transform=WholeImage(size=24), batch_size=8, num_workers=0)
    fitter = trainer(max_steps=1)
    fitter.fit(Recorder(), datamodule=data)
    fitter.save_checkpoint("run.ckpt")
    pairs = [(Path(file).read_bytes(), expected) for file, expected in validation(data)] * 8
    shutil.rmtree(pets)
    for served in (ImageDataModule.load_from_checkpoint("run.ckpt"), ImageDataModule(**preprocessing_from("run.ckpt"))):
        with ThreadPoolExecutor(4) as threads:
            assert_equal(list(threads.map(served.preprocess, dict(pairs))), list(dict(pairs).values()))
        assert pickle.loads(pickle.dumps(served)).preprocess(pairs[0][0]).shape == (3, 24, 24)


def test_bad_input_is_named(pets):
    (pets / "cut.jpg").write_bytes(encoded(photo(0))[:-300])
    with pytest.raises(SampleError, match=r"cut\.jpg"):
        ImageDataModule().preprocess(pets / "cut.jpg")
    with pytest.raises(FileNotFoundError, match="nowhere"):
        ImageDataModule().preprocess("nowhere.jpg")
    with pytest.raises(ValueError, match="its own __getitem__"):
        ImageDataModule(valid=Items(lambda _: (torch.zeros(3, 8, 8), 0))).preprocess(photo(0))


def test_code_that_a_checkpoint_cannot_hold_is_asked_for(pets):
    def read(contents):
        return Image.open(io.BytesIO(contents)).rotate(180)

    own = EvalCrop(then=lambda image: image.rotate(90))
    data = ImageDataModule(pets, eval_transform=own, decode={"reader": read}, num_workers=0, image_size=32)
    with pytest.raises(ValueError, match="reader="):
        preprocessing_from(through_a_file(data))
    with pytest.raises(ValueError, match=r"data\.eval_transform="):
        preprocessing_from("data.ckpt", reader=read)
    file, expected = validation(data)[0]
    served = ImageDataModule(**preprocessing_from("data.ckpt", eval_transform=own, reader=read))
    assert_equal(served.preprocess(file), expected)


def test_a_checkpoint_can_name_nothing_but_transforms(pets):
    state = ImageDataModule(pets, eval_transform=EvalCrop(then=T.Grayscale())).state_dict()
    state["preprocessing"]["views"][0][1] = {"_target_": "pathlib.Path"}
    with pytest.raises(ValueError, match="does not know"):
        preprocessing_from({"data": state})


@pytest.mark.slow
def test_hugging_faces_processors_are_matched_or_refused():
    import transformers

    names = ["ViT", "ConvNext", "CLIP", "DeiT", "PoolFormer", "Levit", "MobileNetV2"]
    processors = [getattr(transformers, f"{name}ImageProcessor")() for name in names]
    for processor in [*processors, transformers.ConvNextImageProcessor(size={"shortest_edge": 224})]:
        arguments = preprocessing_from(processor)
        for picture in (photo(3, 303, 410), photo(4, 500, 333)):
            expected = processor(picture, return_tensors="pt")["pixel_values"][0]
            difference = (ImageDataModule(**arguments).preprocess(picture) - expected).abs()
            assert difference.mean() * max(arguments["std"]) * 255 < 0.3, processor
    for refused in (transformers.MobileViTImageProcessor(), transformers.EfficientNetImageProcessor()):
        with pytest.raises(ValueError, match="eval_transform=lambda"):
            preprocessing_from(refused)


class Zoomed(ImageDataModule):
    def transform(self, split):
        return EvalCrop(fraction=0.5)


def test_a_restored_datamodule_says_where_its_pixels_are_not_the_checkpoints(pets, recwarn):
    fitted = trainer(max_steps=1)
    fitted.fit(Recorder(), datamodule=Zoomed(pets, image_size=16, batch_size=4, num_workers=0))
    fitted.save_checkpoint("zoomed.ckpt")
    for use in (lambda data: data.preprocess(photo(0)), lambda data: data.val_dataloader()):
        with pytest.warns(UserWarning, match="'fraction': 0.5.*preprocessing_from"):
            use(ImageDataModule.load_from_checkpoint("zoomed.ckpt"))
        use(Zoomed.load_from_checkpoint("zoomed.ckpt"))
        use(ImageDataModule.load_from_checkpoint("zoomed.ckpt", image_size=24))
    assert not [one for one in recwarn if "preprocessing differs" in str(one.message)]
