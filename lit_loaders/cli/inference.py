"""Reads the arguments that `evaluate` and `predict` share."""

import argparse
import functools

from lit_loaders.classifier.inference.request import DataRequest
from lit_loaders.cli.opening import DataWords, open_data


def data_request(arguments: argparse.Namespace) -> DataRequest:
    words = [arguments.data, *arguments.overrides]
    keys = DataWords.of(words).keys
    return DataRequest(
        make_data=functools.partial(open_data, words),
        overridden=frozenset(key.removeprefix("data.") for key in keys if key.startswith("data.")),
        has_transform_preset="transform" in keys,
        split=arguments.split,
        batch_size=arguments.batch_size,
        workers=arguments.workers,
        skip_bad=arguments.skip_bad,
    )
