"""`lit-loaders preview`: writes a grid of augmented samples."""

import argparse

from lit_loaders.cli.config import compose, instantiate, prepared
from lit_loaders.cli.pretrained import follow_weights
from lit_loaders.errors import check_integer, printable


def run(arguments: argparse.Namespace) -> int:
    check_integer("--count", arguments.count, 1)
    chosen = any(word.startswith("data=") for word in arguments.overrides)
    config = compose(prepared([*([] if chosen else ["data=folder"]), *arguments.overrides]))
    config.data.root = arguments.data
    follow_weights(data := instantiate(config, "data"), config)
    data.preview(arguments.split, arguments.count).save(arguments.out, "PNG")
    print(printable(f"Wrote {arguments.out}."))
    return 0
