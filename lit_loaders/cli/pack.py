"""`lit-loaders pack`: writes data as one pack file."""

import argparse
import dataclasses
from pathlib import Path

from lit_loaders._base.errors import UsageError
from lit_loaders._base.options import CacheOptions
from lit_loaders._base.text import printable
from lit_loaders.cli import opening
from lit_loaders.tools.pack import PackSettings, check_destination, write_pack
from lit_loaders.tools.whole_data import whole_catalog


def run(arguments: argparse.Namespace) -> int:
    data_words, out = _data_and_destination([arguments.data, arguments.out, *arguments.overrides])
    check_destination(out, overwrite=arguments.overwrite)

    data = opening.open_data(data_words)
    opening.apply_decode_flags(data, arguments)
    catalog = whole_catalog(data.loader_engine, data.source)
    config = data.loader_engine.snapshot.config
    settings = PackSettings(
        storage=_storage(arguments, config.cache),
        config=config,
        workers=opening.worker_count(arguments, config),
        skip_bad=arguments.skip_bad or config.on_error == "skip",
        shuffle=arguments.shuffle,
    )
    pack = write_pack(catalog, data.root, out, settings)
    print(printable(f"Wrote {pack.samples} samples to {out} ({pack.file_bytes / 1e6:,.1f} MB)."))
    return 0


def _storage(arguments: argparse.Namespace, cache: CacheOptions | None) -> CacheOptions:
    """The form of the images: as the flags say, and otherwise as the config's cache would store them."""
    if cache is None or cache.mode == "stream":
        cache = CacheOptions()
    flags = {"mode": "raw" if arguments.raw else None, "max_side": arguments.max_side, "quality": arguments.quality}
    return dataclasses.replace(cache, **{name: value for name, value in flags.items() if value is not None})


def _data_and_destination(words: list[str]) -> tuple[list[str], Path]:
    """Splits the positional words into those that give the data, and the file to write.

    Overrides may take the place of the data's path, so argparse cannot tell which word is which.
    """
    overrides = [word for word in words if opening.is_override(word)]
    paths = [word for word in words if not opening.is_override(word)]
    match paths:
        case [data_path, out]:
            return [data_path, *overrides], Path(out).absolute()
        case [out] if opening.is_override(words[0]):
            return overrides, Path(out).absolute()
    raise UsageError("Give the data, and then one file to write, as in: lit-loaders pack pets pets.arrow")
