"""`lit-loaders evaluate`: scores a checkpoint of `lit-loaders train` on labelled data."""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lit_loaders._base.text import printable
from lit_loaders.classifier.inference.evaluation import Evaluation
from lit_loaders.classifier.inference.scored_data import choose_scored_data
from lit_loaders.classifier.loading import read_classifier
from lit_loaders.cli.inference import data_request
from lit_loaders.cli.output import console_reporting, quiet_lightning
from lit_loaders.diagnostics.columns import aligned

_MAX_CLASSES_SHOWN = 20
_LONGEST_CLASS_NAME = 40
_TITLES = {"top5_accuracy": "top-5 accuracy"}


@quiet_lightning()
def run(arguments: argparse.Namespace) -> int:
    model, data_state = read_classifier(arguments.checkpoint)
    scored = choose_scored_data(data_request(arguments), data_state)
    out = Path(arguments.out)
    out.mkdir(parents=True, exist_ok=True)

    evaluation = Evaluation(model, scored, arguments.devices, console_reporting())
    if evaluation.is_first_rank:
        print(scored.description, end="\n\n", flush=True)
    result = evaluation.run()
    if result is None:  # only rank 0 reports
        return 0
    evaluation.write(result, arguments.checkpoint, out)

    for line in _class_table(result.metrics["classes"]):
        print(printable(line))
    print()
    for name, value in result.metrics.items():
        if name != "classes":
            print(f"{_title(name)}: {_format_value(value)}")
    if result.unread:
        print(f"{len(result.unread):,} sample(s) could not be read, and are not scored.")
    print(printable(f"Wrote metrics.json, confusion.png and mistakes.png to {out}."))
    return 0


def _class_table(by_class: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """The lines of a table with each class's metrics. Of many classes, it has those with the lowest last metric."""
    first_class = next(iter(by_class))
    metric_names = list(by_class[first_class])
    # A class without samples has an F1 of 0 if it was predicted, and otherwise none.
    occurring = [name for name, metrics in by_class.items() if metrics["samples"] or metrics["f1"] == 0]
    shown = occurring
    if len(occurring) > _MAX_CLASSES_SHOWN:
        with_samples = [name for name in occurring if by_class[name]["samples"]]
        worst_first = sorted(with_samples, key=lambda name: by_class[name][metric_names[-1]])
        shown = worst_first[:_MAX_CLASSES_SHOWN]

    rows = [["class", *map(_title, metric_names)]]
    for name in shown:
        cells = [_format_value(value) for value in by_class[name].values()]
        rows.append([name[:_LONGEST_CLASS_NAME], *cells])
    yield from aligned(rows)
    if len(shown) < len(occurring):
        yield f"These are the {len(shown)} worst classes. metrics.json has all {len(by_class):,}."


def _title(metric_name: str) -> str:
    return _TITLES.get(metric_name, metric_name.replace("_", " "))


def _format_value(value: float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.4f}"
