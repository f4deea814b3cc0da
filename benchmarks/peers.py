"""The loaders that are compared, each set up as its own documentation advises."""

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms
from torchvision.transforms import v2

from benchmarks.datasets import as_shards
from benchmarks.race import BATCH, WORKERS
from lit_loaders import ImageDataModule

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TO_FLOAT = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
STOCK_TRAIN = transforms.Compose([transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), *TO_FLOAT])
# The loader cannot tell what a function does, so it has to carry the floats from the workers.
STOCK_CROP_TO_FLOAT = [*STOCK_TRAIN.transforms[:2], lambda image: transforms.functional.to_tensor(image)]
TIMM_RECIPE = {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic"}
VIEWS = [(224, (0.4, 1.0))] * 2 + [(96, (0.05, 0.4))] * 6  # DINO's sizes and scales
PILLOW_EVAL = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])


def ours(data, split="train", **settings):
    settings = {"batch_size": BATCH, "num_workers": WORKERS, "normalize": False, "valid_fraction": 0} | settings
    module = ImageDataModule(**{split: data}, **settings)
    return module.train_dataloader() if split == "train" else module.val_dataloader()


def stock(root, batch_size=BATCH):
    return DataLoader(datasets.ImageFolder(root, STOCK_TRAIN), batch_size, shuffle=True, num_workers=WORKERS)


def persistent(dataset):
    return DataLoader(dataset, BATCH, shuffle=True, num_workers=WORKERS, persistent_workers=True)


def collate_pairs(samples):
    images, labels = zip(*samples, strict=True)
    return torch.stack(images), torch.tensor(labels)


def stock_validation(root):
    transform = transforms.Compose([PILLOW_EVAL, *TO_FLOAT])
    return DataLoader(datasets.ImageFolder(root, transform), BATCH, num_workers=WORKERS)


def tuned(root, batch_size=BATCH):
    from torchcodec.decoders import decode_image

    transform = v2.Compose([v2.RandomResizedCrop(224, antialias=True), v2.RandomHorizontalFlip()])
    dataset = datasets.ImageFolder(root, transform, loader=decode_image)
    return DataLoader(dataset, batch_size, shuffle=True, num_workers=WORKERS, persistent_workers=True)


def timm(root):
    """Its uint8 DataLoader, without the normalising wrapper that is meant for the GPU."""
    from timm.data import create_dataset, create_loader

    dataset = create_dataset("", str(root), split="train", search_split=False)
    recipe = {"color_jitter": None, "interpolation": "bilinear"}
    wrapper = create_loader(
        dataset, (3, 224, 224), BATCH, True, num_workers=WORKERS, device=torch.device("cpu"), **recipe
    )
    return wrapper.loader


def timm_recipe(**options):
    from timm.data import create_transform

    return create_transform(224, is_training=True, **TIMM_RECIPE, **options)


def albumentations_recipe():
    import albumentations
    from albumentations.pytorch import ToTensorV2

    crop = [albumentations.RandomResizedCrop((224, 224)), albumentations.HorizontalFlip()]
    return albumentations.Compose([*crop, albumentations.ColorJitter(), albumentations.Normalize(), ToTensorV2()])


def albumentations_loader(root):
    import cv2

    cv2.setNumThreads(0)
    recipe = albumentations_recipe()
    dataset = datasets.ImageFolder(
        root,
        lambda image: recipe(image=image)["image"],
        loader=lambda path: cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB),
    )
    return persistent(dataset)


def stock_views(root):
    crops = [[transforms.RandomResizedCrop(*view), transforms.RandomHorizontalFlip(), *TO_FLOAT] for view in VIEWS]
    recipes = list(map(transforms.Compose, crops))
    dataset = datasets.ImageFolder(root, lambda image: [recipe(image) for recipe in recipes])
    return persistent(dataset)


class Dali:
    def __init__(self, root, batch_size=BATCH):
        from nvidia.dali import fn, pipeline_def

        @pipeline_def(batch_size=batch_size, num_threads=WORKERS, device_id=None)
        def pipeline():
            files, labels = fn.readers.file(file_root=str(root), random_shuffle=True)
            crops = fn.decoders.image_random_crop(files, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3])
            return fn.flip(fn.resize(crops, size=[224, 224]), horizontal=fn.random.coin_flip()), labels

        self._pipeline = pipeline()
        self._pipeline.build()

    def __iter__(self):
        while True:
            yield [torch.from_numpy(output.as_array()) for output in self._pipeline.run()]


class TurboLoader:
    """The training set-up of its README, which reads one tar, returns floats and does not antialias."""

    def __init__(self, root, folder):
        import turboloader

        as_shards(root, folder, count=1)
        self._loader = turboloader.DataLoader(
            str(folder / "shard-0.tar"),
            batch_size=BATCH,
            num_workers=WORKERS,
            image_size=224,
            output_format="pytorch",
            transform=turboloader.ImageNetNormalize(),
            shuffle=True,
            train_aug=True,
        )

    def __iter__(self):
        for images, details in self._loader:
            yield torch.from_numpy(images), details["indices"]


def write_ffcv(root, path, mode):
    from ffcv.fields import IntField, RGBImageField
    from ffcv.writer import DatasetWriter

    image = RGBImageField(write_mode=mode, max_resolution=500, jpeg_quality=90)
    writer = DatasetWriter(str(path), {"image": image, "label": IntField()}, num_workers=WORKERS)
    writer.from_indexed_dataset(datasets.ImageFolder(root), chunksize=100)


def ffcv(path, train=True):
    from ffcv import transforms as steps
    from ffcv.fields.decoders import CenterCropRGBImageDecoder, IntDecoder, RandomResizedCropRGBImageDecoder
    from ffcv.loader import Loader, OrderOption

    image = [RandomResizedCropRGBImageDecoder((224, 224)), steps.RandomHorizontalFlip()]
    image = image if train else [CenterCropRGBImageDecoder((224, 224), 224 / 256)]
    pipelines = {"image": [*image, steps.ToTensor(), steps.ToTorchImage()], "label": [IntDecoder(), steps.ToTensor()]}
    order = OrderOption.RANDOM if train else OrderOption.SEQUENTIAL
    return Loader(str(path), BATCH, WORKERS, os_cache=True, order=order, pipelines=pipelines, drop_last=train)


def webdataset(pattern):
    import webdataset as wds

    dataset = wds.WebDataset(pattern, shardshuffle=4).shuffle(1000).decode("pil").to_tuple("jpg", "cls")
    dataset = dataset.map_tuple(STOCK_TRAIN, int).batched(BATCH)
    return wds.WebLoader(dataset, batch_size=None, num_workers=WORKERS, persistent_workers=True)


def torchvision_cifar(images, labels, batch_size):
    dataset = datasets.CIFAR10.__new__(datasets.CIFAR10)  # its constructor insists on the real files
    dataset.data, dataset.targets, dataset.target_transform = images, np.asarray(labels).tolist(), None
    dataset.transform = transforms.Compose([transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip(), *TO_FLOAT])
    return DataLoader(dataset, batch_size, shuffle=True, num_workers=WORKERS, persistent_workers=True)
