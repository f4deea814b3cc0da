"""Large data and many ranks: planning, indexes, and sharing the cores."""

import functools
import itertools
import multiprocessing
import os
import statistics
import time
import tracemalloc
import warnings

import numpy as np
import psutil
from PIL import Image
from torchvision.datasets import ImageFolder

from benchmarks import datasets, peers
from benchmarks.race import in_child
from lit_loaders import FolderSource, Sampling, Shard
from lit_loaders.samplers.orders import SeededOrdering
from lit_loaders.samplers.planner import Planner
from lit_loaders.sources import files, tree


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def planning(size=14_000_000):
    def plan(epoch, rank, weights=None):
        planner = Planner("train", size, 64, SeededOrdering(size, Sampling(), weights), True, True)
        found = planner.plan(0, Shard(rank, 1024), epoch)
        return [
            (found.indices(rows), found.seeds(rows)) for rows in map(found.layout.rows_of, range(found.layout.steps))
        ]

    for name, weigh in (("shuffled", lambda: None), ("weighted", lambda: np.ones(size))):
        ratios = [
            seconds(functools.partial(plan, epoch, rank, weigh()))
            / seconds(lambda: np.random.default_rng(0).permutation(size))
            for epoch, rank in enumerate([0, 1, 511, 1022, 1023])
        ]
        tracemalloc.start()
        plan(0, 1023, weigh())
        peak = tracemalloc.get_traced_memory()[1] / size
        tracemalloc.stop()
        print(f"planning {size:,} {name}: {statistics.median(ratios):.2f} of a permutation, {peak:.1f} bytes a sample")


def _rank(root, rank, ranks, barrier, results):
    os.environ["LOCAL_WORLD_SIZE"] = str(ranks)
    loader = peers.ours(root, num_workers="auto", shard=(rank, ranks))
    sizes = (len(labels) for _ in itertools.count() for _, labels in loader)
    barrier.wait()
    list(itertools.islice(sizes, 2))
    images, began = 0, time.perf_counter()
    while time.perf_counter() - began < 2:
        images += next(sizes)
    results.put(images / (time.perf_counter() - began))
    barrier.wait()


def ranks_together(root):
    def rate(ranks):
        context = multiprocessing.get_context("fork")
        shared = context.Barrier(ranks), context.Queue()
        processes = [context.Process(target=_rank, args=(root, rank, ranks, *shared)) for rank in range(ranks)]
        for process in processes:
            process.start()
        total = sum(shared[1].get() for _ in processes)
        for process in processes:
            process.join()
        return total

    print(f"two ranks over one, with num_workers='auto': {statistics.median(rate(2) / rate(1) for _ in range(5)):.2f}")


def second_start(root, count=200_000):
    for folder in range(200):
        (root / str(folder)).mkdir(parents=True)
        for number in range(count // 200):
            os.close(os.open(root / str(folder) / f"{number}.jpg", os.O_CREAT))
    first = seconds(lambda: len(peers.ours(root, valid_fraction=0.1)))
    pairs = [
        (seconds(lambda: ImageFolder(root)), seconds(lambda: len(peers.ours(root, valid_fraction=0.1))))
        for _ in range(5)
    ]
    stock, ratio = (
        statistics.median(theirs for theirs, _ in pairs),
        statistics.median(theirs / ours for theirs, ours in pairs),
    )
    print(f"{count:,} files: over ImageFolder's scan, a second start is {ratio:.0f}x and the first {stock / first:.1f}")


def index_growth(root, count):
    """The listing is made up, and every name reads one tiny file. The index and all after it are real."""
    root.mkdir()
    Image.new("RGB", (8, 8)).save(root / "tiny.ppm")
    tiny = (root / "tiny.ppm").read_bytes()

    def listing(*_):
        made_up = tree.FileTree()
        for folder in range(count // 1280):
            made_up.add(f"n{folder:08}", [f"n{folder:08}_{number}.JPEG" for number in range(1280)])
        return made_up

    files._walk, files.Storage.read = listing, lambda *_: tiny
    building = seconds(lambda: FolderSource(root))
    batches = iter(peers.ours(root, image_size=8, batch_size=500))
    starting = seconds(lambda: next(batches))
    for _ in range(400):
        next(batches)
    workers = psutil.Process().children()[0].children()
    private = max(sum(mapping.private_dirty for mapping in worker.memory_maps()) for worker in workers)
    size = sum(
        path.stat().st_size
        for path in root.parent.glob("cache/indexes/*.arrays")
        if path.stat().st_mtime > root.stat().st_mtime
    )
    print(
        f"{count:,} samples: index built in {building:.1f} s, {size / count:.0f} bytes a sample, first batch after "
        f"{starting:.2f} s, {private / 1e6:.1f} MB private to a worker after 200,000 samples"
    )


def main():
    originals = datasets.photos(datasets.parser(__doc__).parse_args().data)
    warnings.simplefilter("ignore")
    with datasets.scratch() as folder:
        ranks_together(datasets.repeated(originals, folder / "images", 2000))
        for count in (1_280_000, 12_800_000):
            in_child(functools.partial(index_growth, folder / str(count), count))
        second_start(folder / "tree")
    planning()


if __name__ == "__main__":
    main()
