"""`lit-loaders preview`: writes a grid of augmented samples."""

import argparse
from pathlib import Path

from lit_loaders._base.checks import check_integer
from lit_loaders._base.text import printable
from lit_loaders.cli.config import instantiate
from lit_loaders.cli.opening import data_config, description_of, is_override
from lit_loaders.cli.pretrained import follow_weights


def run(arguments: argparse.Namespace) -> int:
    check_integer("--count", arguments.count, 1)
    # argparse gives --samples all the words that follow it.
    overrides = [word for word in arguments.samples or () if is_override(word)]
    config = data_config([arguments.data, *arguments.overrides, *overrides])
    follow_weights(data := instantiate(config, "data"), config)
    print(description_of(data, arguments.split), end="\n\n")
    words = [word for group in arguments.samples or () if group not in overrides for word in group.split(",")]
    samples = [int(word) if word.isdecimal() else word for word in words] or None
    Path(arguments.out).parent.mkdir(parents=True, exist_ok=True)
    data.preview(arguments.split, arguments.count, samples).save(arguments.out, "PNG")
    print(printable(f"Wrote {arguments.out}."))
    return 0
