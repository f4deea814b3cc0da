"""`lit-loaders preview`: writes a grid of augmented samples."""

import argparse

from lit_loaders.cli.config import instantiate
from lit_loaders.cli.opening import data_config
from lit_loaders.cli.pretrained import follow_weights
from lit_loaders.datamodules.image import builder_of
from lit_loaders.errors import check_integer, printable


def run(arguments: argparse.Namespace) -> int:
    check_integer("--count", arguments.count, 1)
    config = data_config([arguments.data, *arguments.overrides])
    follow_weights(data := instantiate(config, "data"), config)
    builder_of(data).refresh().catalog.given(arguments.split)  # a refusal is shown once, as the error
    print(data.describe(), end="\n\n")
    data.preview(arguments.split, arguments.count).save(arguments.out, "PNG")
    print(printable(f"Wrote {arguments.out}."))
    return 0
