"""The benchmarks' data, made from a folder of real photos."""

import argparse
import contextlib
import itertools
import os
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

CLASSES = 10


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, help="a folder of JPEG photos, such as a sample of ImageNet")
    return arguments


@contextlib.contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="lit_loaders_bench_") as folder:
        os.environ["LIT_LOADERS_CACHE"] = str(Path(folder, "cache"))
        yield Path(folder)


def photos(data):
    found = sorted(path for path in data.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not found:
        raise SystemExit(f"{data} holds no JPEG files.")
    return found


def repeated(originals, root, count, link=False):
    """With `link`, the repeats are hard links to the first copy of each photo, and take no room."""
    copies = {}
    for number, path in zip(range(count), itertools.cycle(originals)):
        folder = root / f"class{number % CLASSES}"
        folder.mkdir(parents=True, exist_ok=True)
        if link and path in copies:
            os.link(copies[path], folder / f"{number:06}.jpg")
        else:
            copies[path] = shutil.copyfile(path, folder / f"{number:06}.jpg")
    return root


def drawn(folder, count=100):
    """JPEGs of smooth colour and grain, with about the size and the bytes of ImageNet's photos."""
    folder.mkdir()
    random = np.random.default_rng(0)
    for number in range(count):
        smooth = Image.fromarray(random.integers(0, 256, (12, 16, 3), np.uint8)).resize((500, 375), Image.BICUBIC)
        pixels = np.asarray(smooth) + random.integers(-16, 17, (375, 500, 1))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.jpg", quality=95)
    return sorted(folder.iterdir())


def mosaics(originals, folder, count=8):
    """12-megapixel JPEGs, tiled from real photos so that they have real detail. Quality 90, 4:2:0."""
    folder.mkdir()
    tiles = itertools.cycle(originals)
    for number in range(count):
        canvas = Image.new("RGB", (4000, 3000))
        for left, top in itertools.product(range(0, 4000, 800), range(0, 3000, 600)):
            canvas.paste(Image.open(next(tiles)).convert("RGB").resize((800, 600)), (left, top))
        canvas.save(folder / f"{number}.jpg", quality=90)
    return sorted(folder.iterdir())


def labelled(root):
    return [(path, int(path.parent.name.removeprefix("class"))) for path in sorted(root.glob("*/*.jpg"))]


def as_lmdb(root, path):
    import lmdb

    with lmdb.open(str(path), map_size=1 << 36) as environment, environment.begin(write=True) as transaction:
        for file, _ in labelled(root):
            transaction.put(f"{file.parent.name}/{file.name}".encode(), file.read_bytes())
    return str(path)


def as_shards(root, folder, count=4):
    return write_shards(labelled(root), folder, count)


def write_shards(samples, folder, count):
    folder.mkdir()
    label_file = folder / "label"
    for shard in range(count):
        with tarfile.open(folder / f"shard-{shard}.tar", "w") as archive:
            for file, label in samples[shard::count]:
                label_file.write_text(str(label))
                archive.add(file, file.name)
                archive.add(label_file, f"{file.stem}.cls")
    label_file.unlink()
    return f"{folder}/shard-{{0..{count - 1}}}.tar"


def as_zip(root, path):
    with zipfile.ZipFile(path, "w") as archive:
        for file, _ in labelled(root):
            archive.write(file, file.relative_to(root))
    return str(path)


def as_hugging_face(root, folder):
    import datasets

    datasets.disable_progress_bars()
    samples = labelled(root)
    columns = {
        "image": [{"bytes": file.read_bytes(), "path": file.name} for file, _ in samples],
        "label": [label for _, label in samples],
    }
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(num_classes=CLASSES))
    dataset = datasets.Dataset.from_dict(columns, features)
    dataset.save_to_disk(folder / "arrow")
    dataset.to_parquet(folder / "data.parquet")
    return str(folder / "arrow"), str(folder / "data.parquet")


def cifar_shaped(count=50_000):
    random = np.random.default_rng(0)
    return random.integers(0, 256, (count, 32, 32, 3), np.uint8), random.integers(0, 10, count)


class OwnImages(torch.utils.data.Dataset):
    """A Dataset that opens its files with Pillow, as most users' do."""

    def __init__(self, root, transform):
        self.paths = sorted(Path(root).glob("*/*"))
        self.transform = transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB")), index


# Nothing in the following Datasets can be fused.


class OwnDecoding(OwnImages):
    def __init__(self, root):
        super().__init__(root, v2.Compose([v2.RandomResizedCrop(224), v2.ToDtype(torch.float32, scale=True)]))

    def __getitem__(self, index):
        from torchcodec.decoders import decode_image

        return self.transform(decode_image(self.paths[index])), index


def float_images(_root):
    images = torch.utils.data.TensorDataset(torch.rand(256, 3, 224, 224), torch.arange(256))
    return torch.utils.data.Subset(images, list(range(256)) * 12)


def small_rows(_root):
    return torch.utils.data.TensorDataset(torch.rand(50_000, 32), torch.arange(50_000))


class Noise(torch.utils.data.Dataset):
    def __init__(self, _root):
        pass

    def __len__(self):
        return 50_000

    def __getitem__(self, index):
        return torch.randn(3, 32, 32), index
