"""Images, folders and Datasets that tests load."""

import io
import json
import random

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset

from lit_loaders import DecodeOptions
from lit_loaders.images.opening import open_image


def photo(seed, height=48, width=64):
    """Smooth colour with some grain, which JPEG treats much as it does a photo."""
    dice = np.random.default_rng(seed)
    smooth = Image.fromarray(dice.integers(0, 256, (5, 6, 3), np.uint8)).resize((width, height), Image.BICUBIC)
    grain = dice.integers(-12, 13, (height, width, 1))
    return Image.fromarray((np.asarray(smooth) + grain).clip(0, 255).astype(np.uint8))


def encoded(image, kind="JPEG", **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def dicom(pixels, photometric="MONOCHROME2", preamble=b""):
    """A DICOM file of H x W uint16 pixels."""
    import pydicom

    scan, stream = pydicom.Dataset(), io.BytesIO()
    scan.preamble, scan.file_meta = preamble.ljust(128, b"\0"), pydicom.dataset.FileMetaDataset()
    scan.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    scan.Rows, scan.Columns = pixels.shape
    scan.SamplesPerPixel, scan.PhotometricInterpretation, scan.PixelRepresentation = 1, photometric, 0
    scan.BitsAllocated, scan.BitsStored, scan.RescaleIntercept, scan.PixelData = 16, 16, -1024, pixels.tobytes()
    pydicom.dcmwrite(stream, scan)
    return stream.getvalue()


def make_folder(root, classes=("ant", "bee", "cat"), count=12, seed=0):
    for number, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for index in range(count):
            photo([seed, number, index], 40 + index, 64 - index).save(root / name / f"{index:02}.jpg", quality=90)
    return root


class Draws(Dataset):
    """Each item is a draw from each global generator, and its own index."""

    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return torch.tensor([random.random(), np.random.rand(), torch.rand(()).item()]), index


class Hooked(Draws):
    """Calls `hook(index)` before each item."""

    def __init__(self, size, hook):
        super().__init__(size)
        self.hook = hook

    def __getitem__(self, index):
        self.hook(index)
        return super().__getitem__(index)


class Items(Draws):
    def __init__(self, make, size=8):
        super().__init__(size)
        self.make = make

    def __getitem__(self, index):
        return self.make(index)


def make_food(root, count=12):
    """Food101's layout, which is that of a Dataset with no `targets`. Class n has count x (n + 1) training images."""
    (meta := root / "food-101/meta").mkdir(parents=True)
    names = {name: [f"{name}/{index:02}" for index in range(count * (n + 1))] for n, name in enumerate(("ant", "bee"))}
    for name in names:
        make_folder(root / "food-101/images", [name], len(names[name]), seed=len(names[name]))
    (meta / "train.json").write_text(json.dumps(names))
    (meta / "test.json").write_text(json.dumps({name: files[:3] for name, files in names.items()}))
    return root


def rendered(crop, data, size=(224, 224), seed=0):
    """The pixels that a crop makes of an encoded image."""
    out = np.empty((*size, 3), np.uint8)
    crop.render(open_image(data, DecodeOptions()), seed, out)
    return out
