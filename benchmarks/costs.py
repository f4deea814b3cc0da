"""What many sources, many classes, many workers, groups and a ready batch cost."""

import functools
import io
import itertools
import resource
import statistics
import tarfile
import time
import warnings
from typing import NamedTuple

import numpy as np
import psutil
import torch
from PIL import Image
from torch.utils.data import TensorDataset

from benchmarks import datasets
from benchmarks.race import in_child
from lit_loaders import DataLoader, ImageDataModule, Source
from lit_loaders.loading.worker.records import BatchSpec
from lit_loaders.pool.messages import WorkItem
from lit_loaders.pool.pool import Pool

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


class Blank(Source):
    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        return _PIXELS, 0


class SleepingJob:
    """A job that takes 1 ms an image and no CPU, so that 64 workers reach their full rate on any machine."""

    waits_on_reads = False

    def start_reads(self, task):
        pass

    def run(self, task, worker, memory, enter_row):
        time.sleep(0.001 * (task.stop - task.start))
        return bytes(300 + 3 * (task.stop - task.start))  # as large as a real task's labels and times


class Batch(NamedTuple):
    job: int
    step: int
    rows: int

    def work_item(self):
        payload, row_inputs = BatchSpec(0, [0] * self.rows, [0] * self.rows, 0, []).to_bytes()
        return WorkItem(self.job, payload, self.rows, workers=64, row_inputs=row_inputs)


def pool_batches(batch_size):
    pool, job = Pool(), SleepingJob()
    for step in itertools.count():
        requests = [Batch(pool.register(job), step + ahead, batch_size) for ahead in range(9)]
        pool.set_requests(requests)
        with pool.collect(requests[0]):
            yield


def loader_batches(batch_size):
    return iter(ImageDataModule(train=Blank(), image_size=8, batch_size=batch_size, num_workers=64).train_dataloader())


def supervisor(make_batches, batch_size, images=300_000):
    batches = make_batches(batch_size)
    list(itertools.islice(batches, 50_000 // batch_size))
    (process,), steps = psutil.Process().children(), images // batch_size
    before, began = sum(process.cpu_times()[:2]), time.perf_counter()
    for _ in range(steps):
        next(batches)
    spent = (sum(process.cpu_times()[:2]) - before) / (steps * batch_size)
    rate = steps * batch_size / (time.perf_counter() - began)
    print(
        f"supervisor, {make_batches.__name__} of {batch_size}: {spent * 1e6:.1f} us an image, at {rate:,.0f} a second"
    )


class Squares(Blank):
    pixels = np.zeros((224, 224, 3), np.uint8)

    def __getitem__(self, index):
        return self.pixels, 0


def ready_loaders(batch_size):
    floats = torch.rand(3, 224, 224)
    settings = {"batch_size": batch_size, "num_workers": 2}

    def ours(**more):
        return ImageDataModule(train=Squares(), valid_fraction=0, **settings, **more).train_dataloader()

    return {
        "uint8": functools.partial(ours, normalize=False),
        "normalised floats": ours,
        "a transform's own floats": functools.partial(ours, train_transform=lambda _: floats),
        "the DataLoader": lambda: DataLoader(TensorDataset(floats.expand(10**6, -1, -1, -1)), **settings),
    }


def ready_batch(name, batch_size=256):
    """The time of `next()` when the workers are ahead, beside that of one copy of its batch."""
    torch.set_num_threads(1)
    batches = iter(ready_loaders(batch_size)[name]())
    source = next(batches)[0]
    target = source.clone()
    time.sleep(2)
    waits = []
    copies = []
    for _ in range(25):
        time.sleep(0.4)
        began = time.perf_counter()
        next(batches)
        waits.append(time.perf_counter() - began)
        time.sleep(0.4)
        began = time.perf_counter()
        target.copy_(source)
        copies.append(time.perf_counter() - began)
    wait = statistics.median(waits[5:])
    print(f"next() on a ready batch, {name}: {wait * 1000:.2f} ms, or {wait / statistics.median(copies):.2f} copies")


def many_groups(has_groups, count=12_800_000):
    """The peak memory of a hold-out, with an integer group for each ten samples."""

    class Labelled(Blank):
        targets = np.arange(count) % 1000

        def __len__(self):
            return count

    groups = np.arange(count) // 10 if has_groups else None
    before = psutil.Process().memory_info().rss
    data = ImageDataModule(train=Labelled(), groups=groups, valid_fraction=0.1, image_size=8, num_workers=0)
    next(iter(data.train_dataloader()))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    print(f"{count:,} samples, groups={has_groups}: {peak / 1e6:.0f} MB more at the peak")


def main():
    warnings.simplefilter("ignore")
    with datasets.scratch() as folder:
        steps = [
            (many_sources, folder / "tars"),
            (write_tags, folder / "tags"),
            (many_labels, folder / "tags", "first"),
            (many_labels, folder / "tags", "second"),
            *itertools.product([supervisor], [pool_batches, loader_batches], [256, 4096]),
            *itertools.product([ready_batch], ready_loaders(1)),
            *itertools.product([many_groups], [False, True]),
        ]
        for step in steps:
            in_child(functools.partial(*step))


if __name__ == "__main__":
    main()
