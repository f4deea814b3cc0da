"""`lit-loaders evaluate`: scores a checkpoint of `lit-loaders train` on labelled data."""

import argparse
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lit_loaders._base.errors import DataError
from lit_loaders._base.text import printable
from lit_loaders.classifier.loading import read_classifier
from lit_loaders.classifier.scores import MultiLabelScores, Scores, SingleLabelScores
from lit_loaders.cli.inference import Inference
from lit_loaders.cli.output import quiet_lightning
from lit_loaders.cli.scored_data import scored_data
from lit_loaders.datamodules.image import ImageDataModule, preview_tiles
from lit_loaders.diagnostics.columns import aligned
from lit_loaders.diagnostics.confusion import draw_confusion
from lit_loaders.diagnostics.pictures import draw_grid
from lit_loaders.labels.targets import UNLABELLED

_MISTAKES, _CLASSES_PRINTED = 16, 20
_TITLES = {"top5_accuracy": "top-5 accuracy"}


@quiet_lightning()
def run(arguments: argparse.Namespace) -> int:
    model, state = read_classifier(arguments.checkpoint)
    data, split, description = scored_data(arguments, state)
    out = Path(arguments.out)
    out.mkdir(parents=True, exist_ok=True)
    kind = MultiLabelScores if model.hparams["multi_label"] else SingleLabelScores

    def summary(probabilities: Any, labels: Any) -> Iterator[Any]:
        labels = labels.cpu()
        if labels.ndim == 1 and not ((labels >= UNLABELLED) & (labels < len(model.classes))).all():
            raise DataError(f"The data has the label {int(labels.max())}, and the model {len(model.classes)} classes.")
        for label, found in zip(labels, kind.summary(probabilities, labels), strict=True):
            yield None if label.ndim == 0 and label == UNLABELLED else found

    loader, inference = data.val_dataloader(), Inference(arguments.devices, summary)
    if inference.is_first_rank:
        print(description, end="\n\n", flush=True)
    found = inference.run(model, loader)
    if not inference.is_first_rank:
        return 0
    if not (indices := sorted(index for index, one in found.items() if one is not None)):
        raise DataError("No sample has a label. To classify such data, use `lit-loaders predict`.")
    scores, names = kind([found[index] for index in indices], model.classes), data.sample_names("valid")
    unread = [name for index, name in enumerate(names) if index not in found]
    metrics = scores.metrics()
    _write(out, {"checkpoint": arguments.checkpoint, "split": split, **metrics, "unread": unread}, scores)
    _draw_mistakes(scores, data, indices, out / "mistakes.png")
    print("\n".join(map(printable, _lines(metrics))))
    if unread:
        print(f"{len(unread):,} sample(s) could not be read, and are not scored.")
    print(printable(f"Wrote metrics.json, confusion.png and mistakes.png to {out}."))
    return 0


def _write(out: Path, metrics: dict[str, Any], scores: Scores) -> None:
    counts, names = scores.confusion(), scores.classes
    pairs = [{"true": names[pair[0]], "predicted": names[pair[1]], "samples": counts[pair]} for pair in sorted(counts)]
    (out / "metrics.json").write_text(json.dumps(metrics | {"confusion": pairs}, indent=1) + "\n")
    draw_confusion(counts, names, [one["samples"] for one in metrics["classes"].values()]).save(out / "confusion.png")


def _draw_mistakes(scores: Scores, data: ImageDataModule, indices: list[int], path: Path) -> None:
    mistakes = scores.mistakes(_MISTAKES)
    views = preview_tiles(data, "valid", _MISTAKES, [indices[one.row] for one in mistakes]) if mistakes else []
    tiles = [own[0]._replace(caption=one.caption) for own, one in zip(views, mistakes, strict=True)]
    draw_grid(tiles, "The most confident mistakes" if tiles else "There are no mistakes.").save(path)


def _lines(metrics: Mapping[str, Any]) -> Iterator[str]:
    """The table by class, and then the overall figures. Of many classes, it has the worst."""
    classes = {
        name: figures for name, figures in metrics["classes"].items() if figures["samples"] or figures["f1"] == 0
    }
    columns, shown = list(next(iter(metrics["classes"].values()))), list(classes)
    if len(shown) > _CLASSES_PRINTED:
        with_samples = (name for name in shown if classes[name]["samples"])
        shown = sorted(with_samples, key=lambda name: classes[name][columns[-1]])[:_CLASSES_PRINTED]
    rows = [["class", *map(_title, columns)], *([name[:40], *map(_text, classes[name].values())] for name in shown)]
    yield from aligned(rows)
    if len(shown) < len(classes):
        yield f"These are the {len(shown)} worst classes. metrics.json has all {len(metrics['classes']):,}."
    yield ""
    yield from (f"{_title(name)}: {_text(value)}" for name, value in metrics.items() if name != "classes")


def _title(name: str) -> str:
    return _TITLES.get(name, name.replace("_", " "))


def _text(value: float | None) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
