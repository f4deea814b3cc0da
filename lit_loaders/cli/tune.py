"""`lit-loaders tune`: measures worker counts on the user's data, beside a stock DataLoader."""

import argparse
import io
import itertools
import time
import warnings
from typing import Any

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from lit_loaders.cli.config import compose, instantiate, prepared
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.images.lazy import Buffer
from lit_loaders.images.pillow import to_pil
from lit_loaders.pool.cores import core_share
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.transforms.pipeline import Pipeline
from lit_loaders.transforms.steps import run_step

_GOOD_ENOUGH = 0.95


class _StockDataset(Dataset[Any]):
    """A Dataset of the same samples and recipe, as a torchvision user would write it."""

    def __init__(self, samples: ConcatSource, pipeline: Pipeline, as_float: bool) -> None:
        self._samples, self._has_views = samples, pipeline.has_views
        self._mode = "RGB" if pipeline.decode.channels == 3 else "L"
        self._views = [
            [*(view.crop.torchvision_steps(view.size(0)) if view.crop else ()), *view.steps, *view.closing]
            for view in pipeline.views
        ]
        self._finish = (
            [transforms.ToTensor(), transforms.Normalize(0.5, 0.5)] if as_float else [transforms.PILToTensor()]
        )

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Any:
        image, label = self._samples[index]
        if not isinstance(image, Image.Image):
            image = Image.open(io.BytesIO(image)) if isinstance(image, Buffer) else to_pil(image)
        image = image.convert(self._mode)
        views = [self._transform(image, steps) for steps in self._views]
        return views if self._has_views else views[0], label

    def _transform(self, image: Any, steps: list[Any]) -> torch.Tensor:
        for step in steps:
            image = run_step(step, image)
        if not isinstance(image, torch.Tensor):
            image = transforms.Compose(self._finish)(
                image if isinstance(image, Image.Image) else Image.fromarray(image)
            )
        return torch.as_tensor(image)


def _rate(loader: Any, workers: int, seconds: float) -> float:
    """Images a second, over whole cycles of the workers, and after they have started."""
    sizes = (
        len(batch[0][0] if isinstance(batch[0], list) else batch[0]) for _ in itertools.count() for batch in loader
    )
    cycle = max(1, workers)
    list(itertools.islice(sizes, cycle))
    images, began = 0, time.perf_counter()
    while time.perf_counter() - began < seconds:
        images += sum(itertools.islice(sizes, cycle))
    return images / (time.perf_counter() - began)


def _measure(data: ImageDataModule, split: str, workers: int, seconds: float) -> tuple[float, float | None]:
    """Our rate and a stock DataLoader's. That is None where Pillow and torchvision alone cannot load the data."""
    data.num_workers = workers
    engine = data.loader_engine
    ours = _rate(engine.loaders(split)[0], workers, seconds)
    data.close()
    samples, pipeline = engine.refresh().catalog.samples(split)[0], engine.refresh().rules.of_sets(split)[0].pipeline
    if pipeline.decode.reader or pipeline.decode.channels not in (1, 3):
        return ours, None
    try:
        dataset = _StockDataset(samples, pipeline, data.normalize)
        batch_size = engine.snapshot.config.batch_size_of(split)
        stock = DataLoader(dataset, batch_size, split == "train", num_workers=workers, persistent_workers=workers > 0)
        return ours, _rate(stock, workers, seconds)
    except (OSError, ValueError, TypeError, RuntimeError, AttributeError):
        return ours, None


def run(arguments: argparse.Namespace) -> int:
    lengths = [word for word in arguments.overrides if word.lstrip("+").startswith("seconds=")]
    seconds = float(lengths[-1].partition("=")[2]) if lengths else 2.0
    config = compose(prepared([word for word in arguments.overrides if word not in lengths]))
    data = instantiate(config, "data")
    data.batch_keys = None
    data.prepare_data()
    devices = config.trainer.devices
    ranks = devices if isinstance(devices, int) and devices > 0 else max(1, torch.cuda.device_count())
    cores = core_share(ranks).cores
    counts = sorted({0, cores, *(1 << power for power in range(cores.bit_length()))} - ({0} if cores > 4 else set()))
    print(f"Images a second with no model, on this rank's {cores} core(s).\n")
    print("split    workers  lit_loaders  DataLoader   ratio")
    overrides = []
    warnings.filterwarnings("ignore", "This DataLoader will create")
    for split in [split for split in ("train", "valid", "test") if data.loader_engine.refresh().catalog.samples(split)]:
        rates = {}
        for workers in counts:
            rates[workers], stock = _measure(data, split, workers, seconds)
            beside = f"{stock:>11.0f} {rates[workers] / stock:>6.1f}x" if stock else f"{'fails':>11}"
            print(f"{split:<8} {workers:>7} {rates[workers]:>12.0f} {beside}", flush=True)
        # With no workers, loading cannot overlap the model's step, however fast it is alone.
        rates.pop(0, None)
        fewest = min(workers for workers, rate in rates.items() if rate >= _GOOD_ENOUGH * max(rates.values()))
        overrides.append(f"data.num_workers.{split}={fewest}")
    print(f"\nThe fewest workers within {1 - _GOOD_ENOUGH:.0%} of the best:\n  {' '.join(overrides)}")
    report = data.report()
    print(f"\n{report.kernel}")
    if report.advice:
        print(f"If that is too slow for your model: {report.advice}.")
    return 0
