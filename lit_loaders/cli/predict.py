"""`lit-loaders predict`: classifies images with a checkpoint of `lit-loaders train`."""

import argparse
from pathlib import Path

from lit_loaders._base.checks import check_integer
from lit_loaders._base.text import printable
from lit_loaders.classifier.inference.predicted_data import choose_predicted_data
from lit_loaders.classifier.inference.prediction import PredictionColumns, Predictions, predict
from lit_loaders.classifier.loading import read_classifier
from lit_loaders.cli.inference import data_request
from lit_loaders.cli.output import console_reporting, quiet_lightning


@quiet_lightning()
def run(arguments: argparse.Namespace) -> int:
    check_integer("--top-k", arguments.top_k, 1)
    model, data_state = read_classifier(arguments.checkpoint)
    predicted = choose_predicted_data(data_request(arguments), data_state)
    out = Path(arguments.out)
    out.parent.mkdir(parents=True, exist_ok=True)

    columns = PredictionColumns(
        classes=model.classes,
        multi_label=model.hparams["multi_label"],
        top_k=arguments.top_k,
        has_probabilities=arguments.probabilities,
    )
    predictions = predict(model, predicted.data, columns, arguments.devices, console_reporting())
    if predictions is None:  # only rank 0 reports
        return 0
    predictions.write_csv(out, data_folder=Path(arguments.data).absolute())
    print(printable(_summary(predictions, predicted.split, out)))
    return 0


def _summary(predictions: Predictions, split: str | None, out: Path) -> str:
    text = f"Wrote {len(predictions.files)} rows"
    if split:
        text += f" for the {split} split"
    text += f" to {out}."
    if predictions.unread_count:
        text += f" {predictions.unread_count} could not be read, and have no class."
    return text
