"""This checkout beside another, in one run: throughput, and the waits at epoch boundaries."""

import importlib
import logging
import statistics
import sys
import warnings
from functools import partial
from pathlib import Path

from benchmarks import datasets, peers, stalls
from benchmarks.race import BATCH, in_child, race, show


def from_checkout(checkout, function, *arguments, **settings):
    """Calls one of the benchmarks' functions with another lit_loaders. It must run in a process of its own."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "lit_loaders"]:
        del sys.modules[name]
    sys.path.insert(0, str(checkout))
    package = importlib.import_module("lit_loaders")
    assert Path(package.__file__).is_relative_to(checkout)
    peers.ImageDataModule = stalls.ImageDataModule = package.ImageDataModule
    return function(*arguments, **settings)


def main():
    parser = datasets.parser(__doc__)
    parser.add_argument("other", type=Path, help="the other checkout, such as a git worktree of a release")
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    checkouts = {"other": options.other.absolute(), "this": Path(__file__).parent.parent.absolute()}
    with datasets.scratch() as folder:
        originals = datasets.photos(options.data)
        root = datasets.repeated(originals, folder / "images", 3000)
        large = datasets.repeated(datasets.mosaics(originals, folder / "mosaics"), folder / "large", 400)
        cases = {
            "plain files": partial(peers.ours, root),
            "uncached evaluation": partial(peers.ours, root, "valid"),
            "12-megapixel photos": partial(peers.ours, large, batch_size=8),
            "raw cache": partial(peers.ours, root, cache="raw"),
            "cached evaluation": partial(peers.ours, root, "valid", cache="raw"),
            "a transform that returns floats": partial(peers.ours, root, train_transform=peers.STOCK_CROP_TO_FLOAT),
        }
        for title, make in cases.items():
            contenders = {name: partial(from_checkout, path, make) for name, path in checkouts.items()}
            show(title, race(contenders, options.rounds, 1.0), ["other"])
        splits = [datasets.repeated(originals, folder / name, BATCH * n) for name, n in (("train", 6), ("valid", 2))]
        waits = {name: {"train": [], "valid": []} for name in checkouts}
        for name in ("other", "this", "this", "other") * 2:
            found = in_child(partial(from_checkout, checkouts[name], stalls.boundary_waits, *splits, True))
            for split, seconds in found.items():
                waits[name][split] += seconds
    for split in ("train", "valid"):
        other, this = (statistics.median(waits[name][split]) * 1000 for name in checkouts)
        print(f"first {split} batch: {this:.1f} ms, against the other's {other:.1f} ms: {this / other:.2f}")


if __name__ == "__main__":
    main()
