"""What many sources, many classes, many workers and a float transform cost."""

import functools
import io
import itertools
import resource
import statistics
import tarfile
import time
import warnings

import numpy as np
import psutil
import torch
from PIL import Image

from benchmarks import datasets
from benchmarks.race import in_child
from lit_loaders import ImageDataModule, Source

_PIXELS = np.zeros((8, 8, 3), np.uint8)


def _tiny_image():
    Image.fromarray(_PIXELS).save(file := io.BytesIO(), "png")
    return file.getvalue()


def many_sources(root, count=5000):
    root.mkdir()
    paths, image = [root / f"{number}.tar" for number in range(count)], _tiny_image()
    for path in paths:
        with tarfile.open(path, "w") as archive:
            for name in ("ant/1.png", "bee/1.png"):
                (entry := tarfile.TarInfo(name)).size = len(image)
                archive.addfile(entry, io.BytesIO(image))
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    began, before = time.perf_counter(), psutil.Process().num_fds()
    loader = ImageDataModule(train=paths, image_size=8, batch_size=100, num_workers=2).train_dataloader()
    batches = iter(loader)
    images = len(next(batches)[1])
    opened = psutil.Process().num_fds() - before
    images += sum(len(labels) for _, labels in batches)
    print(f"{count:,} tars: {images:,} images in {time.perf_counter() - began:.0f} s, with {opened} more descriptors")


def write_tags(root, rows=1_000_000, classes=21_000):
    """Each row has three labels, and names one of a thousand files."""
    root.mkdir()
    for number in range(1000):
        (root / f"{number:06}.png").write_bytes(_tiny_image())
    tags = np.random.default_rng(0).integers(classes, size=(rows, 3)).tolist()
    lines = (f"{row % 1000:06}.png,n{a:08}|n{b:08}|n{c:08}\n" for row, (a, b, c) in enumerate(tags))
    (root / "tags.csv").write_text("path,tags\n" + "".join(lines))


def many_labels(root, start):
    began, before = time.perf_counter(), psutil.Process().memory_info().rss
    data = ImageDataModule(train=root / "tags.csv", image_size=8, num_workers=2, valid_fraction=0.1)
    next(iter(data.train_dataloader()))
    data.state_dict()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    print(
        f"{len(data.sample_names('train')) + len(data.sample_names('valid')):,} rows of {data.num_classes:,} classes, "
        f"{start} start: {peak / 1e6:.0f} MB more at the peak, in {time.perf_counter() - began:.0f} s"
    )


class Sleeping(Source):
    """A source that takes time and no CPU, so that 64 workers fit on any machine."""

    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return _PIXELS, 0


def supervisor(batch_size, seconds=0.002, images=100_000):
    data = ImageDataModule(train=Sleeping(seconds), train_transform=False, batch_size=batch_size, num_workers=64)
    batches = iter(data.train_dataloader())
    list(itertools.islice(batches, 20_000 // batch_size))
    (process,), steps = psutil.Process().children(), images // batch_size
    before = sum(process.cpu_times()[:2])
    for _ in range(steps):
        next(batches)
    spent = (sum(process.cpu_times()[:2]) - before) / (steps * batch_size)
    print(f"supervisor with 64 workers, batches of {batch_size}: {spent * 1e6:.1f} us an image")


def float_copy(batch_size=256):
    image = torch.rand(3, 224, 224)
    data = ImageDataModule(train=Sleeping(0), train_transform=lambda _: image, batch_size=batch_size, num_workers=2)
    batches, source, ratios = iter(data.train_dataloader()), torch.rand(batch_size, 3, 224, 224), []
    target = source.clone()
    torch.set_num_threads(1)
    for _ in range(25):
        time.sleep(0.5)
        began = time.thread_time()
        next(batches)
        middle = time.thread_time()
        target.copy_(source)
        ratios.append((middle - began) / (time.thread_time() - middle))
    print(f"a float transform costs the trainer's thread {statistics.median(ratios[5:]):.2f} copies of the batch")


def main():
    warnings.simplefilter("ignore")
    with datasets.scratch() as folder:
        steps = [
            (many_sources, folder / "tars"),
            (write_tags, folder / "tags"),
            (many_labels, folder / "tags", "first"),
            (many_labels, folder / "tags", "second"),
            (supervisor, 256),
            (supervisor, 4096),
            (float_copy,),
        ]
        for step in steps:
            in_child(functools.partial(*step))


if __name__ == "__main__":
    main()
