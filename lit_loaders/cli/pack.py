"""`lit-loaders pack`: writes data as one pack file."""

import argparse
from pathlib import Path

import numpy as np

from lit_loaders._base.errors import UsageError
from lit_loaders._base.options import CacheOptions
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import printable
from lit_loaders.cli import opening
from lit_loaders.packs import layout
from lit_loaders.packs.build import PackContents, build_pack
from lit_loaders.packs.cache import Cache
from lit_loaders.packs.encode import Encoding
from lit_loaders.sources.samples import ConcatSource, SourceSubset
from lit_loaders.storage import cache_folder


def run(arguments: argparse.Namespace) -> int:
    words = [arguments.data, arguments.out, *arguments.overrides]
    # Overrides may take the data's place, so the file to write is the last word that is none.
    paths = [word for word in words if not opening.is_override(word)]
    if not paths or paths[2:] or (len(paths) == 1 and paths[0] == arguments.data):
        raise UsageError("Give the data, and then one file to write, as in: lit-loaders pack pets pets.arrow")
    options = CacheOptions("raw" if arguments.raw else "disk", arguments.max_side, arguments.quality)
    out, workers = Path(paths[-1]).absolute(), opening.worker_count(arguments)
    _check_target(out, arguments.overwrite)
    data = opening.open_data(paths[:-1] + [word for word in words if word not in paths], arguments)
    catalog, decode = opening.whole_catalog(data), opening.decode_of(data)
    parts = [(split, part) for split in SPLITS for samples in catalog.samples(split) for part in samples.parts]
    samples = ConcatSource([part for _, part in parts])
    for source in (data.root, *(part.origin for _, part in parts)):
        if isinstance(source, str) and out.resolve().is_relative_to(Path(source).resolve()):
            raise UsageError(f"{out} is within the source data, which is never written to. Choose another place.")
    columns = {}
    if any(split != "train" for split, _ in parts):
        codes = np.array([SPLITS.index(split) for split, _ in parts], np.int8)
        columns["split"] = np.repeat(codes, [len(part) for _, part in parts])
    groups = [found for _, part in parts if (found := part.of_rows(part.source.groups)) is not None]
    if len(groups) == len(parts):
        columns["group"] = np.concatenate(groups)
    if any(part.traits.folds is not None for _, part in parts):
        folds = [
            np.full(len(part), -1) if part.traits.folds is None else part.of_rows(part.traits.folds)
            for _, part in parts
        ]
        columns["fold"] = np.concatenate(folds).astype(np.int32)  # type: ignore[arg-type]
    cache, class_map = Cache(options, workers, opening.new_pool, arguments.skip_bad), catalog.class_map
    stamp = cache_folder.digest([cache.stamp(SourceSubset(part.source), split, decode) for split, part in parts])
    alone = parts[0][1] if len(parts) == 1 and parts[0][1].rows is None else None
    encoding = Encoding(options, decode)
    fingerprint = alone.source_fingerprint() if alone is not None else None
    contents = PackContents(samples, encoding, stamp, class_map.names, class_map.heads, fingerprint, columns)
    out.parent.mkdir(parents=True, exist_ok=True)
    with cache_folder.exclusive(str(out)):
        build_pack(contents, out, workers, opening.new_pool, arguments.skip_bad)
    print(printable(f"Wrote {len(samples)} samples to {out} ({out.stat().st_size / 1e6:,.1f} MB)."))
    return 0


def _check_target(out: Path, overwrite: bool) -> None:
    for path in (out, out.with_name(out.name + ".partial")):
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder. Give the pack's file name, such as {path / 'data.arrow'}.")
        if path.exists():
            with path.open("rb") as file:
                start = file.read(6)
            if start and not (layout.MAGIC.startswith(start) and (path != out or layout.describe(path))):
                raise FileExistsError(f"{path} exists and is not a pack, so it is left alone.")
    if out.exists() and not overwrite:
        raise FileExistsError(f"{out} exists. Pass --overwrite to replace it.")
