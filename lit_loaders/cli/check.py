"""`lit-loaders check`: decodes every image, and reports faults and statistics."""

import argparse
import contextlib
import dataclasses
import json
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xxhash

from lit_loaders._base.errors import DataError, ImageError
from lit_loaders._base.notices import Level, Notice
from lit_loaders._base.options import DecodeOptions
from lit_loaders._base.progress import with_progress
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import printable
from lit_loaders.catalog.catalog import Catalog
from lit_loaders.cli import opening
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.images.lazy import Buffer
from lit_loaders.images.opening import open_image
from lit_loaders.images.pillow import opened, to_pil
from lit_loaders.labels.targets import TargetKind
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.mapping import map_samples
from lit_loaders.sources.samples import ConcatSource, SourceSubset
from lit_loaders.storage.paths import as_location

_SHOWN = 20


class _ImageFacts(NamedTuple):
    """What decoding one image showed."""

    kind: str
    width: int
    height: int
    digest: bytes
    moments: np.ndarray  # the mean of each channel, and of its square
    warning: str


@dataclass(frozen=True)
class _ImageChecker:
    """A function from an index to that sample's _ImageFacts."""

    samples: ConcatSource
    decode: DecodeOptions

    def __call__(self, index: int) -> _ImageFacts:
        image = self.samples[index][0]
        lazy, kind = open_image(image, self.decode), "pixels"
        pixels = lazy.verified()
        if isinstance(image, Buffer):
            kind = "reader" if self.decode.reader else f"array of {pixels.shape[2]} channels"
            with contextlib.suppress(ImageError), opened(b"" if self.decode.reader else image, self.decode) as header:
                kind = f"{header.format} {header.mode}"
        planes = [pixels] if pixels.shape[2] in (1, 3) else np.split(pixels, pixels.shape[2], axis=2)
        counts = [count for plane in planes for count in to_pil(plane).histogram()]
        shares = np.reshape(counts, (-1, 256)) / (lazy.width * lazy.height)
        levels = np.arange(256) / 255
        digest = xxhash.xxh3_128_digest(image if isinstance(image, Buffer) else pixels.tobytes())
        moments = np.stack([shares @ levels, shares @ levels**2])
        return _ImageFacts(
            kind, lazy.width, lazy.height, digest, moments, "".join(notice.text for notice in lazy.notices[:1])
        )


def run(arguments: argparse.Namespace) -> int:
    data = opening.open_data([arguments.data, *arguments.overrides], arguments)
    catalog = opening.whole_catalog(data)
    description = _description(data, catalog)
    if not arguments.json:
        print(description, end="\n\n", flush=True)
    findings = check_data(catalog, opening.decode_of(data), opening.worker_count(arguments))
    findings["description"] = description
    print(json.dumps(findings, indent=1) if arguments.json else "\n".join(map(printable, _lines(findings))))
    return 0 if findings["ok"] else 1


def _description(data: ImageDataModule, catalog: Catalog) -> str:
    sets = [catalog.given(split) for split in SPLITS]
    if not any(sets[1:]) and _lacks_labels(catalog, "train") and sets[0][0][0].origin == as_location(data.root or ""):
        data = ImageDataModule(predict=data.root, decode=data.decode, storage_options=data.storage_options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # they are in the text
        return str(data.describe())


def _lacks_labels(catalog: Catalog, split: str) -> bool:
    parts = [part for data in catalog.given(split) if isinstance(data, list) for part in data]
    return any(part.has_no_labels and not part.traits.may_lack_labels for part in parts)


def check_data(catalog: Catalog, decode: DecodeOptions, workers: int) -> dict[str, Any]:
    parts = [(split, part) for split in SPLITS for given in catalog.given(split) for part in given]
    samples = ConcatSource([part for _, part in parts])
    if all(part.traits.is_pack for _, part in parts):
        decode = dataclasses.replace(decode, reader=None)
    split_of = np.repeat([SPLITS.index(split) for split, _ in parts], [len(part) for _, part in parts])
    kinds: Counter[str] = Counter()
    first_with: dict[bytes, int] = {}
    duplicates: dict[int, list[int]] = {}
    broken, warned, sizes = [], {}, []
    moments, measured = np.zeros((2, decode.channels)), 0
    results = map_samples(
        _ImageChecker(samples, decode), range(len(samples)), samples.name, workers, opening.new_pool()
    )
    for index, facts in enumerate(with_progress(results, "Decoding", len(samples))):
        if isinstance(facts, Failure):
            broken.append({"split": SPLITS[split_of[index]], "file": samples.name(index), "reason": facts.summary})
            continue
        kinds[facts.kind] += 1
        sizes.append((facts.width, facts.height))
        if facts.warning and facts.warning not in warned:
            warned[facts.warning] = samples.name(index)
        if (first := first_with.setdefault(facts.digest, index)) != index:
            duplicates.setdefault(first, [first]).append(index)
        if split_of[index] == split_of[0]:
            moments, measured = moments + facts.moments, measured + 1
    suspicions, faults = _label_findings(catalog)
    identical = [
        {"splits": [SPLITS[code] for code in np.unique(split_of[group])], "files": list(map(samples.name, group))}
        for group in duplicates.values()
    ]
    mean, square = moments / max(measured, 1)
    spread = np.percentile(sizes or [(0, 0)], [0, 50, 100], axis=0).astype(int).T.tolist()
    findings = {
        "splits": {split: _counts([part for name, part in parts if name == split]) for split in dict(parts)},
        "broken": broken,
        "label_faults": faults,
        "identical_across_splits": [group for group in identical if len(group["splits"]) > 1],
        "identical_within_splits": [group for group in identical if len(group["splits"]) == 1],
        "warnings": suspicions + [f"{name}: {warning}" for warning, name in warned.items()],
        "modes": dict(kinds.most_common()),
        "sizes": {
            side: dict(zip(("min", "median", "max"), row, strict=True))
            for side, row in zip(("width", "height"), spread, strict=True)
        },
        "mean": mean.round(4).tolist(),
        "std": np.sqrt(np.maximum(square - mean**2, 0)).round(4).tolist(),
    }
    return {"ok": not (broken or findings["label_faults"] or findings["identical_across_splits"])} | findings


def _label_findings(catalog: Catalog) -> tuple[list[str], list[str]]:
    """What is odd about the labels, and what is surely wrong."""
    found = []
    for split in SPLITS:
        try:
            catalog.sets(split)
            found += catalog.suspicions(split)
        except DataError as error:
            found.append(Notice.fault("split-unusable", str(error)))
    # A lone folder of images may be meant for predicting.
    if any(map(catalog.given, SPLITS[1:])):
        found += [
            Notice.fault("no-labels", f"The {split} split has no labels.")
            for split in SPLITS[:2]
            if _lacks_labels(catalog, split)
        ]
    return [one.text for one in found if one.level is not Level.FAULT], [
        one.text for one in found if one.level is Level.FAULT
    ]


def _counts(parts: list[SourceSubset]) -> dict[str, Any]:
    classes: Counter[str] = Counter()
    for part in parts:
        targets, names = part.source_targets, part.source_classes
        if targets.kind not in (TargetKind.CLASSES, TargetKind.MULTI_LABEL):
            continue
        numbers, counts = np.unique(
            targets.rows.nonzero()[1] if targets.kind is TargetKind.MULTI_LABEL else targets.array, return_counts=True
        )
        for number, count in zip(numbers.tolist(), counts.tolist(), strict=True):
            classes["(no label)" if number < 0 else names[number] if names else str(number)] += count
    return {"samples": sum(map(len, parts)), "classes": dict(classes)}


def _lines(findings: dict[str, Any]) -> Iterator[str]:
    for split, counts in findings["splits"].items():
        yield f"{split}: {counts['samples']} samples, {len(counts['classes'])} classes"
        rarest_first = sorted(counts["classes"].items(), key=lambda pair: pair[1])
        yield from _some([f"{count:>8}  {name}" for name, count in rarest_first])
    yield "modes: " + ", ".join(f"{kind} x {count}" for kind, count in findings["modes"].items())
    for side, spread in findings["sizes"].items():
        yield f"{side}: {spread['min']} to {spread['max']}, median {spread['median']}"
    yield f"mean: {findings['mean']}, std: {findings['std']} (of {next(iter(findings['splits']))})"
    sections = {
        "warnings": findings["warnings"],
        "identical files within a split": [" = ".join(group["files"]) for group in findings["identical_within_splits"]],
        "identical files across splits": [" = ".join(group["files"]) for group in findings["identical_across_splits"]],
        "label faults": findings["label_faults"],
        "broken files": [f"{fault['file']}: {fault['reason']}" for fault in findings["broken"]],
    }
    for title, entries in sections.items():
        if entries:
            yield f"{title}: {len(entries)}"
            yield from _some(entries)
    yield "No faults found." if findings["ok"] else "Faults found."


def _some(entries: list[str]) -> list[str]:
    rest = [f"... and {len(entries) - _SHOWN} more, which --json lists"] if len(entries) > _SHOWN else []
    return [f"  {entry}" for entry in (*entries[:_SHOWN], *rest)]
