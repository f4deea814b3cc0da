"""How check and pack open the data that they are given: every split as it is, with no hold-out."""

import argparse
import functools

from lit_loaders.catalog.catalog import Catalog
from lit_loaders.catalog.holdout import HoldOut
from lit_loaders.catalog.store import SourceStore
from lit_loaders.errors import check_integer
from lit_loaders.options import DecodeOptions
from lit_loaders.pool.cores import usable_cores
from lit_loaders.pool.pool import Pool

new_pool = functools.partial(Pool, None, 120)


def open_catalog(arguments: argparse.Namespace) -> Catalog:
    store = SourceStore()
    return Catalog(functools.partial(store.in_root, arguments.data), store, HoldOut(), needs_labels=False)


def decode_options(arguments: argparse.Namespace) -> DecodeOptions:
    return DecodeOptions(arguments.channels, not arguments.ignore_exif, arguments.value_range)


def worker_count(arguments: argparse.Namespace) -> int:
    workers: int = usable_cores() if arguments.workers is None else arguments.workers
    check_integer("--workers", workers, 0)
    return workers
