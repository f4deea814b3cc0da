"""`lit-loaders check`: decodes every image, and reports faults and statistics."""

import argparse
import json
from collections.abc import Iterator

from lit_loaders._base.text import printable
from lit_loaders.catalog.catalog import Catalog
from lit_loaders.cli import opening
from lit_loaders.datamodules.image import ImageDataModule
from lit_loaders.tools.check import check_data, is_lone_unlabelled_set
from lit_loaders.tools.findings import Findings
from lit_loaders.tools.notices import describe_without_warnings
from lit_loaders.tools.whole_data import whole_catalog

_MAX_ENTRIES_SHOWN = 20
_FAULTS_STATUS = 1
_READING_SETTINGS = ("decode", "storage_options", "pool", "timeout")


def run(arguments: argparse.Namespace) -> int:
    data = opening.open_data([arguments.data, *arguments.overrides])
    opening.apply_decode_flags(data, arguments)
    catalog = whole_catalog(data.loader_engine, data.source)
    description = _describe(data, catalog)
    if not arguments.json:
        print(description, end="\n\n", flush=True)

    config = data.loader_engine.snapshot.config
    findings = check_data(catalog, config, opening.worker_count(arguments, config))
    if arguments.json:
        print(json.dumps(findings.as_dict() | {"description": description}, indent=1))
    else:
        for line in (*_statistics_lines(findings), *_problem_lines(findings)):
            print(printable(line))
    if findings.ok:
        return 0
    return _FAULTS_STATUS


def _describe(data: ImageDataModule, catalog: Catalog) -> str:
    if is_lone_unlabelled_set(catalog, data.root):
        # As training data, it would be described as unusable.
        data = ImageDataModule(predict=data.root, **{name: getattr(data, name) for name in _READING_SETTINGS})
    return describe_without_warnings(data.loader_engine)  # the text includes them


def _statistics_lines(findings: Findings) -> Iterator[str]:
    for split, counts in findings.splits.items():
        yield f"{split}: {counts.samples} samples, {len(counts.classes)} classes"
        rarest_first = sorted(counts.classes, key=counts.classes.__getitem__)
        yield from _entry_lines([f"{counts.classes[name]:>8}  {name}" for name in rarest_first])
    yield "modes: " + ", ".join(f"{mode} x {count}" for mode, count in findings.modes.items())
    for side, lengths in findings.sizes.items():
        yield f"{side}: {lengths.min} to {lengths.max}, median {lengths.median}"
    first_split = next(iter(findings.splits))
    yield f"mean: {findings.mean}, std: {findings.std} (of {first_split})"


def _problem_lines(findings: Findings) -> Iterator[str]:
    sections = {
        "warnings": findings.warnings,
        "identical files within a split": [" = ".join(group.files) for group in findings.identical_within_splits],
        "identical files across splits": [" = ".join(group.files) for group in findings.identical_across_splits],
        "label faults": findings.label_faults,
        "broken files": [f"{broken.file}: {broken.reason}" for broken in findings.broken],
    }
    for title, entries in sections.items():
        if entries:
            yield f"{title}: {len(entries)}"
            yield from _entry_lines(entries)
    if findings.ok:
        yield "No faults found."
    else:
        yield "Faults found."


def _entry_lines(entries: list[str]) -> Iterator[str]:
    """An indented line for each of the first entries, and the count of the rest."""
    for entry in entries[:_MAX_ENTRIES_SHOWN]:
        yield f"  {entry}"
    if len(entries) > _MAX_ENTRIES_SHOWN:
        yield f"  ... and {len(entries) - _MAX_ENTRIES_SHOWN} more, which --json lists"
