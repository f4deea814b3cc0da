"""Images per second beside other loaders."""

import importlib.util
import json
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torchvision.datasets import ImageFolder

from benchmarks import datasets, peers
from benchmarks.race import BATCH, WORKERS, in_child, race, show
from benchmarks.recipes import RECIPES
from lit_loaders import DataLoader, PadCrop, TrainCrop, Views

SUITES = {}


def suite(function):
    SUITES[function.__name__] = function
    return function


MODULE_OF_PEER = {
    "timm": "timm",
    "tuned DataLoader": "torchcodec",
    "DALI": "nvidia.dali",
    "TurboLoader": "turboloader",
    "FFCV JPEG": "ffcv",
    "FFCV raw": "ffcv",
}


def installed(contenders):
    """Leaves out, by name, the peers that are not installed."""
    peer_names = contenders.keys() & MODULE_OF_PEER.keys()
    absent = {name for name in peer_names if not importlib.util.find_spec(MODULE_OF_PEER[name])}
    if absent:
        print(f"Not installed, so not run: {', '.join(sorted(absent))}")
    return {name: make for name, make in contenders.items() if name not in absent}


@suite
def files(root, folder, rounds):
    contenders = {
        "stock": partial(peers.stock, root),
        "timm": partial(peers.timm, root),
        "tuned DataLoader": partial(peers.tuned, root),
        "DALI": partial(peers.Dali, root),
        "TurboLoader": partial(peers.TurboLoader, root, folder / "turbo"),
        "ours": partial(peers.ours, root),
        "ours, float": partial(peers.ours, root, normalize=True),
    }
    return race(installed(contenders), rounds), ["stock", "tuned DataLoader", "DALI"]


@suite
def photos(root, folder, rounds):
    large = datasets.repeated(datasets.mosaics(datasets.photos(root), folder / "mosaics"), folder / "large", 400)
    contenders = {
        "stock": partial(peers.stock, large, 8),
        "tuned DataLoader": partial(peers.tuned, large, 8),
        "DALI": partial(peers.Dali, large, 8),
        "ours": partial(peers.ours, large, batch_size=8),
    }
    return race(installed(contenders), rounds), ["stock", "tuned DataLoader", "DALI"]


def recipe_suite(make_recipe, root, folder, rounds):
    contenders = {
        "DataLoader": lambda: peers.persistent(ImageFolder(root, make_recipe())),
        "ours": lambda: peers.ours(ImageFolder(root, make_recipe()), normalize=True),
    }
    return race(contenders, rounds), ["DataLoader"]


SUITES |= {name: partial(recipe_suite, recipe.make) for name, recipe in RECIPES.items()}


@suite
def dataloader(root, folder, rounds):
    def shuffled(loader_class, dataset, **settings):
        return loader_class(dataset(root, peers.STOCK_TRAIN), BATCH, shuffle=True, num_workers=WORKERS, **settings)

    ours = partial(shuffled, DataLoader, persistent_workers=True)
    contenders = {
        "torch": partial(shuffled, torch.utils.data.DataLoader, ImageFolder, persistent_workers=True),
        "DataModule": lambda: peers.ours(ImageFolder(root, peers.STOCK_TRAIN), normalize=True),
        "ours": partial(ours, ImageFolder),
        "ours, not persistent": partial(shuffled, DataLoader, ImageFolder),
        "ours, own Dataset": partial(ours, datasets.OwnImages),
        "ours, own collate_fn": partial(ours, ImageFolder, collate_fn=peers.collate_pairs),
    }
    return race(contenders, rounds), ["torch", "DataModule"]


def unfused_suite(make_dataset, settings, root, folder, rounds):
    settings = {"batch_size": BATCH, "shuffle": True, "num_workers": WORKERS, "persistent_workers": True} | settings
    contenders = {
        "torch": lambda: torch.utils.data.DataLoader(make_dataset(root), **settings),
        "ours": lambda: DataLoader(make_dataset(root), **settings),
    }
    return race(contenders, rounds, 1.0), ["torch"]


UNFUSED = {
    "unfused_decoding": (datasets.OwnDecoding, {}),
    "unfused_floats": (datasets.float_images, {}),
    "unfused_collate": (datasets.float_images, {"collate_fn": peers.collate_pairs}),
    "unfused_rows": (datasets.small_rows, {}),
    "unfused_noise": (datasets.Noise, {}),
}
SUITES |= {name: partial(unfused_suite, *case) for name, case in UNFUSED.items()}


@suite
def albumentations(root, folder, rounds):
    contenders = {
        "DataLoader": partial(peers.albumentations_loader, root),
        "ours": lambda: peers.ours(root, train_transform=peers.albumentations_recipe()),
    }
    return race(contenders, rounds), ["DataLoader"]


@suite
def views(root, folder, rounds):
    crops = Views(*(TrainCrop(size=size, scale=scale) for size, scale in peers.VIEWS))
    contenders = {
        "DataLoader": partial(peers.stock_views, root),
        "ours, float": partial(peers.ours, root, train_transform=crops, normalize=True),
    }
    return race(contenders, rounds), ["DataLoader"]


@suite
def sources(root, folder, rounds):
    shards = datasets.as_shards(root, folder / "shards")
    arrow, parquet = in_child(partial(datasets.as_hugging_face, root, folder / "hub"))
    stores = {
        "folder": root,
        "LMDB": datasets.as_lmdb(root, folder / "lmdb"),
        "tar": shards,
        "zip": datasets.as_zip(root, folder / "images.zip"),
        "Hugging Face": arrow,
        "Parquet": parquet,
    }
    contenders = {name: partial(peers.ours, data) for name, data in stores.items()}
    return race(contenders | {"webdataset": partial(peers.webdataset, shards)}, rounds), ["folder", "webdataset"]


@suite
def arrays(root, folder, rounds):
    data = datasets.cifar_shaped()
    ours = partial(peers.ours, data, batch_size=128, image_size=32, train_transform=PadCrop())
    contenders = {
        "torchvision": partial(peers.torchvision_cifar, *data, 128),
        "ours": ours,
        "ours, float": partial(ours, normalize=True),
    }
    return race(contenders, rounds, 1.0), ["torchvision"]


@suite
def evaluation(root, folder, rounds):
    contenders = {
        "stock": partial(peers.stock_validation, root),
        "ours": partial(peers.ours, root, "valid"),
        "ours, cached": partial(peers.ours, root, "valid", cache="disk"),
    }
    return race(contenders, rounds), ["stock"]


CACHES = {"ours, disk": "disk", "ours, 500 px, q90": {"max_side": 500, "quality": 90}, "ours, raw": "raw"}


@suite
def packs(root, folder, rounds):
    contenders = {"stock": partial(peers.stock, root), "DALI": partial(peers.Dali, root)}
    modes = {"FFCV JPEG": "jpg", "FFCV raw": "raw"}
    contenders |= {name: partial(peers.ffcv, folder / mode) for name, mode in modes.items()}
    contenders["ours, plain files"] = partial(peers.ours, root)
    contenders |= {name: partial(peers.ours, root, cache=cache) for name, cache in CACHES.items()}
    contenders = installed(contenders)
    source_bytes = sum(path.stat().st_size for path in root.glob("*/*"))
    print("\n| store | build, in stock epochs | bytes over the source's | error against Pillow's evaluation crop |")
    print("|---|---|---|---|")
    for name in [name for name in contenders if name in modes or name in CACHES]:
        epoch = in_child(partial(_timed, lambda: sum(1 for _ in peers.stock(root))))
        before = set(folder.rglob("*.arrow"))
        build = (
            partial(peers.write_ffcv, root, folder / modes[name], modes[name]) if name in modes else contenders[name]
        )
        seconds = in_child(partial(_timed, build))
        (path,) = [folder / modes[name]] if name in modes else set(folder.rglob("*.arrow")) - before
        loader = partial(peers.ffcv, path, train=False) if name in modes else partial(peers.ours, path, "valid")
        error = in_child(partial(_evaluation_error, loader, root))
        print(
            f"| {name} | {seconds / epoch:.2f} | {path.stat().st_size / source_bytes:.2f} | {error:.2f} |", flush=True
        )
    return race(contenders, rounds), ["stock", "DALI", *modes]


def _timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def _evaluation_error(make_loader, root, count=256):
    reference, errors = ImageFolder(root, peers.PILLOW_EVAL), []
    for images, _ in make_loader():
        for image in images.permute(0, 2, 3, 1).numpy():
            errors.append(np.abs(image - np.asarray(reference[len(errors)][0], float)).mean())
        if len(errors) >= count:
            break
    return float(np.mean(errors))


def main():
    parser = datasets.parser(__doc__)
    parser.add_argument("--suites", nargs="+", choices=list(SUITES), default=list(SUITES))
    parser.add_argument("--files", type=int, default=3000, help="how many files the photos are repeated to")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--json", type=Path, help="adds each loader's median ratio to this file, for the chart")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.suites:
        with datasets.scratch() as folder:
            root = datasets.repeated(datasets.photos(arguments.data), folder / "images", arguments.files)
            results, baselines = SUITES[name](root, folder, arguments.rounds)
        show(f"{name} ({WORKERS} workers, {arguments.rounds} rounds)", results, baselines)
        if arguments.json:
            saved = json.loads(arguments.json.read_text()) if arguments.json.exists() else {}
            saved[name] = {loader: result.over(results[baselines[0]])[0] for loader, result in results.items()}
            arguments.json.write_text(json.dumps(saved, indent=1))


if __name__ == "__main__":
    main()
