"""`lit-loaders preview`: writes a grid of augmented samples."""

import argparse
from pathlib import Path

from lit_loaders._base.checks import check_integer
from lit_loaders._base.text import printable
from lit_loaders.cli.config import instantiate
from lit_loaders.cli.opening import data_config, is_override
from lit_loaders.cli.pretrained import follow_weights
from lit_loaders.tools.notices import describe_and_warn


def run(arguments: argparse.Namespace) -> int:
    check_integer("--count", arguments.count, 1)
    # argparse gives --samples all the words that follow it, overrides included.
    trailing_words = arguments.samples or []
    trailing_overrides = [word for word in trailing_words if is_override(word)]
    samples = _parse_samples([word for word in trailing_words if not is_override(word)])

    config = data_config([arguments.data, *arguments.overrides, *trailing_overrides])
    data = instantiate(config, "data")
    follow_weights(data, config)
    print(describe_and_warn(data.loader_engine, arguments.split), end="\n\n")

    Path(arguments.out).parent.mkdir(parents=True, exist_ok=True)
    grid = data.preview(arguments.split, arguments.count, samples or None)
    grid.save(arguments.out, "PNG")
    print(printable(f"Wrote {arguments.out}."))
    return 0


def _parse_samples(words: list[str]) -> list[int | str]:
    """The sample indices and file names in some words, each of which may list several with commas."""
    samples: list[int | str] = []
    for word in words:
        for text in word.split(","):
            if text.isdecimal():
                samples.append(int(text))
            else:
                samples.append(text)
    return samples
