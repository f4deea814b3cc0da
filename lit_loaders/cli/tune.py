"""`lit-loaders tune`: measures worker counts on the user's data, beside a stock DataLoader."""

import argparse
import warnings

from omegaconf import OmegaConf

from lit_loaders._base.errors import UsageError
from lit_loaders.cli.config import compose, instantiate, prepared
from lit_loaders.tools import tune

_DEFAULT_SECONDS = 2.0


def run(arguments: argparse.Namespace) -> int:
    seconds = _parse_seconds(arguments.overrides)
    config = compose(prepared([word for word in arguments.overrides if not _sets_seconds(word)]))
    data = instantiate(config, "data")
    data.batch_keys = None  # the images are counted as the first member of a batch
    data.prepare_data()
    cores = tune.cores_per_rank(OmegaConf.select(config, "trainer.devices", throw_on_resolution_failure=False))

    print(f"Images a second with no model, on this rank's {cores} core(s).\n")
    print("split    workers  lit_loaders  DataLoader   ratio")
    warnings.filterwarnings("ignore", "This DataLoader will create")
    suggested_overrides = []
    for split in tune.splits_to_measure(data.loader_engine):
        measurements = []
        for workers in tune.worker_counts_to_try(cores):
            data.num_workers = workers
            measurement = tune.measure(data.loader_engine, split, workers, seconds)
            print(_table_row(split, measurement), flush=True)
            measurements.append(measurement)
        suggested_overrides.append(f"data.num_workers.{split}={tune.fewest_good_workers(measurements)}")

    print(f"\nThe fewest workers within {1 - tune.GOOD_ENOUGH:.0%} of the best:\n  {' '.join(suggested_overrides)}")
    report = data.report()
    print(f"\n{report.kernel}")
    if report.advice:
        print(f"If that is too slow for your model: {report.advice}.")
    return 0


def _sets_seconds(word: str) -> bool:
    return word.lstrip("+").startswith("seconds=")


def _parse_seconds(words: list[str]) -> float:
    """The value of the last `seconds=N`. That looks like an override, but is no key of the config."""
    values = [word.partition("=")[2] for word in words if _sets_seconds(word)]
    if not values:
        return _DEFAULT_SECONDS
    try:
        return float(values[-1])
    except ValueError:
        raise UsageError(f"seconds must be a number, not {values[-1]!r}.") from None


def _table_row(split: str, measurement: tune.Measurement) -> str:
    row = f"{split:<8} {measurement.workers:>7} {measurement.rate:>12.0f}"
    if not measurement.stock_rate:
        return f"{row} {'fails':>11}"
    ratio = measurement.rate / measurement.stock_rate
    return f"{row} {measurement.stock_rate:>11.0f} {ratio:>6.1f}x"
