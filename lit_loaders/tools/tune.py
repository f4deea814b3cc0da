"""Measures the speed of loading at several worker counts, beside that of a stock DataLoader."""

import io
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from lit_loaders.engine.engine import Engine
from lit_loaders.images.lazy import Buffer
from lit_loaders.images.pillow import to_pil
from lit_loaders.pool.cores import core_share
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.transforms.pipeline import Pipeline, View
from lit_loaders.transforms.steps import run_step

# A worker count is good enough if it reaches this share of the best rate.
GOOD_ENOUGH = 0.95
# With more cores than this, loading without workers is not worth measuring.
_FEW_CORES = 4


class Measurement(NamedTuple):
    """The speed of loading one split, in images a second.

    Attributes:
        workers: The number of workers.
        rate: The speed of this package's loader.
        stock_rate: The speed of a stock DataLoader, or None if Pillow and torchvision alone cannot load the data.
    """

    workers: int
    rate: float
    stock_rate: float | None


def cores_per_rank(devices: object) -> int:
    """The number of cores that each rank has, under a Trainer with this value of `devices`."""
    if isinstance(devices, int) and devices > 0:
        return core_share(devices).cores
    return core_share(max(1, torch.cuda.device_count())).cores


def worker_counts_to_try(cores: int) -> list[int]:
    """The powers of two up to `cores`, that number itself, and on a small machine 0."""
    counts = {2**power for power in range(cores.bit_length())}
    counts.add(cores)
    if cores <= _FEW_CORES:
        counts.add(0)
    return sorted(counts)


def splits_to_measure(engine: Engine) -> list[str]:
    catalog = engine.refresh().catalog
    return [split for split in ("train", "valid", "test") if catalog.samples(split)]


def measure(engine: Engine, split: str, workers: int, seconds: float) -> Measurement:
    """Times both loaders on a split's first set, each for `seconds`. The engine must be configured for `workers`."""
    rate = _images_per_second(engine.loaders(split)[0], workers, seconds)
    engine.close()
    return Measurement(workers, rate, _stock_rate(engine, split, workers, seconds))


def fewest_good_workers(measurements: Sequence[Measurement]) -> int:
    """The smallest worker count whose rate is GOOD_ENOUGH."""
    # With no workers, loading cannot overlap the model's step, however fast it is alone.
    rates = {measurement.workers: measurement.rate for measurement in measurements if measurement.workers}
    needed_rate = GOOD_ENOUGH * max(rates.values())
    return min(workers for workers, rate in rates.items() if rate >= needed_rate)


def _stock_rate(engine: Engine, split: str, workers: int, seconds: float) -> float | None:
    snapshot = engine.refresh()
    samples = snapshot.catalog.samples(split)[0]
    pipeline = snapshot.rules.of_sets(split)[0].pipeline
    if pipeline.decode.reader or pipeline.decode.channels not in (1, 3):
        return None
    try:
        loader = DataLoader(
            _StockDataset(samples, pipeline, as_float=snapshot.config.normalize),
            batch_size=snapshot.config.batch_size_of(split),
            shuffle=split == "train",
            num_workers=workers,
            persistent_workers=workers > 0,
        )
        return _images_per_second(loader, workers, seconds)
    except (OSError, ValueError, TypeError, RuntimeError, AttributeError):
        return None


def _images_per_second(loader: Iterable[Any], workers: int, seconds: float) -> float:
    """Times whole cycles of one batch from each worker. The first cycle starts the workers, and is not timed."""
    batch_sizes = _endless_batch_sizes(loader)
    cycle = max(1, workers)
    for _ in range(cycle):
        next(batch_sizes)
    images = 0
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        images += sum(itertools.islice(batch_sizes, cycle))
    return images / (time.perf_counter() - start)


def _endless_batch_sizes(loader: Iterable[Any]) -> Iterator[int]:
    while True:
        for batch in loader:
            images = batch[0]
            first_view = images[0] if isinstance(images, list) else images
            yield len(first_view)


class _StockDataset(Dataset[Any]):
    """A Dataset of the same samples and transform, as a torchvision user would write it."""

    def __init__(self, samples: ConcatSource, pipeline: Pipeline, *, as_float: bool) -> None:
        self._samples = samples
        self._has_views = pipeline.has_views
        self._mode = "RGB" if pipeline.decode.channels == 3 else "L"
        self._steps_of_views = [_torchvision_steps(view) for view in pipeline.views]
        if as_float:
            self._to_tensor = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
        else:
            self._to_tensor = transforms.PILToTensor()

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Any:
        stored_image, label = self._samples[index]
        image = _open_with_pillow(stored_image).convert(self._mode)
        views = [self._transform(image, steps) for steps in self._steps_of_views]
        if self._has_views:
            return views, label
        return views[0], label

    def _transform(self, image: Any, steps: list[Any]) -> torch.Tensor:
        for step in steps:
            image = run_step(step, image)
        if isinstance(image, torch.Tensor):
            return image
        if not isinstance(image, Image.Image):
            image = Image.fromarray(image)
        return torch.as_tensor(self._to_tensor(image))


def _torchvision_steps(view: View) -> list[Any]:
    steps = [*view.steps, *view.closing]
    if view.crop:
        return [*view.crop.torchvision_steps(view.size(0)), *steps]
    return steps


def _open_with_pillow(image: Any) -> Image.Image:
    if isinstance(image, Image.Image):
        return image
    if isinstance(image, Buffer):
        return Image.open(io.BytesIO(image))
    return to_pil(image)
