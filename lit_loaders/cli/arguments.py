"""The commands, with their flags and help texts. This module has to stay quick to import."""

import argparse
from pathlib import Path
from typing import TypeAlias

import lit_loaders

# The commands whose whole command line goes to Hydra.
HYDRA_COMMANDS = ("train", "tune")

_Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

_SPLIT_CHOICES = ["train", "valid", "test"]
_DATA_HELP = "a folder, manifest, archive, LMDB, pack or URL"
_TRAIN_EXAMPLES = """examples:
  lit-loaders train                                  a built-in demo, offline
  lit-loaders train data.root=pets data.num_workers.train=8 trainer.max_epochs=3
  lit-loaders train data.root=pets model=finetune transform=finetune data.cache=disk
  lit-loaders train data.root=pets trainer.max_epochs=50 early_stopping=5 logger=tensorboard
  lit-loaders train data=cifar10 -m data.fold=0,1,2,3,4
  lit-loaders train data.root=pets ckpt_path=outputs/DATE/TIME/checkpoints/last.ckpt

It writes best.ckpt, last.ckpt and its metrics to outputs/ in the current folder."""
_TUNE_EXAMPLES = """example:
  lit-loaders tune data.root=pets seconds=5

It takes the overrides of train, and seconds=N for the length of each measurement."""


def add_commands(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_hydra_command(commands, "train", "train a classifier", _TRAIN_EXAMPLES)
    _add_hydra_command(
        commands, "tune", "measure worker counts on your data, beside a stock DataLoader", _TUNE_EXAMPLES
    )
    _add_check(commands)
    _add_pack(commands)
    _add_cache(commands)
    _add_preview(commands)
    _add_evaluate(commands)
    _add_predict(commands)


def _add_command(commands: _Commands, name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
    return commands.add_parser(
        name, help=summary, description=summary, epilog=epilog, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def _add_hydra_command(commands: _Commands, name: str, summary: str, examples: str) -> None:
    parser = _add_command(commands, name, summary, epilog=f"{examples}\n\n{_config_groups_help()}")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")


def _config_groups_help() -> str:
    lines = ["config groups:"]
    conf_folder = Path(lit_loaders.__file__).parent / "conf"
    for group in sorted(conf_folder.iterdir()):
        choices = sorted(path.stem for path in group.glob("*.yaml"))
        if choices:
            lines.append(f"  {group.name}={'|'.join(choices)}")
    lines += ["", "Add --cfg job to list every key."]
    return "\n".join(lines)


def _add_check(commands: _Commands) -> None:
    parser = _add_command(
        commands,
        "check",
        "decode every image, and report faults and statistics",
        epilog="It exits with 1 for a broken file, labels that are surely wrong, or a file that is in two splits.",
    )
    parser.add_argument("data", help=_DATA_HELP)
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    _add_overrides(parser)
    _add_workers(parser)
    _add_decode_flags(parser)


def _add_pack(commands: _Commands) -> None:
    parser = _add_command(commands, "pack", "write data as one fast file, which loads like any source")
    parser.add_argument("data", metavar="SRC", help=_DATA_HELP)
    parser.add_argument("out", metavar="OUT", help="the file to write, such as pets.arrow")
    parser.add_argument(
        "--raw", action="store_true", help="store decoded pixels: the fastest, and about 5 times as large"
    )
    parser.add_argument("--max-side", type=int, metavar="PIXELS", help="shrink images whose longer side is above this")
    parser.add_argument("--quality", type=int, help="encode every image as a JPEG of this quality, from 1 to 100")
    parser.add_argument(
        "--shuffle", action="store_true", help="store the training samples in a random order, for sampling=blocks"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace OUT if it is a pack already")
    _add_overrides(parser)
    _add_workers(parser)
    _add_skip_bad(parser)
    _add_decode_flags(parser)


def _add_cache(commands: _Commands) -> None:
    parser = _add_command(
        commands, "cache", "list or clear the saved indexes and packs", epilog="LIT_LOADERS_CACHE sets the folder."
    )
    parser.add_argument("action", choices=["list", "clear"], nargs="?", default="list")


def _add_preview(commands: _Commands) -> None:
    parser = _add_command(commands, "preview", "write a PNG grid of augmented, labelled samples")
    parser.add_argument("data", help=_DATA_HELP)
    parser.add_argument("--split", choices=_SPLIT_CHOICES, default="train")
    parser.add_argument("--count", type=int, default=16, help="how many samples (default: 16)")
    parser.add_argument("--out", default="preview.png", help="the file to write (default: preview.png)")
    parser.add_argument(
        "--samples",
        nargs="+",
        metavar="SAMPLE",
        help="the samples to show, by index or by file name, such as 3 or cat/1.jpg",
    )
    _add_overrides(parser)


def _add_evaluate(commands: _Commands) -> None:
    parser = _add_command(
        commands,
        "evaluate",
        "score a checkpoint of train on labelled data, and draw its mistakes",
        epilog="It scores the test split if that has labels, or else the valid split, or else all of the data.",
    )
    _add_inference_arguments(parser)
    parser.add_argument(
        "--split",
        choices=_SPLIT_CHOICES,
        help="the split to score. If there is no valid split, valid means the samples that training held out",
    )
    parser.add_argument("--out", default="evaluation", help="the folder to write to (default: evaluation)")
    _add_overrides(parser)
    _add_workers(parser)
    _add_skip_bad(parser)


def _add_predict(commands: _Commands) -> None:
    parser = _add_command(commands, "predict", "classify images with a checkpoint of train")
    _add_inference_arguments(parser)
    parser.add_argument(
        "--split",
        choices=_SPLIT_CHOICES,
        help="the split to classify, where the data has several (default: predict, or else test)",
    )
    parser.add_argument("--out", default="predictions.csv", help="the file to write (default: predictions.csv)")
    parser.add_argument("--top-k", type=int, default=1, metavar="K", help="give the K likeliest classes (default: 1)")
    parser.add_argument("--probabilities", action="store_true", help="add a column for each class")
    _add_overrides(parser)
    _add_workers(parser)
    _add_skip_bad(parser)


def _add_inference_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a .ckpt file that lit-loaders train wrote")
    parser.add_argument("data", help=_DATA_HELP)
    parser.add_argument("--batch-size", type=int, default=64, help="images per device and step (default: 64)")
    parser.add_argument("--devices", type=int, default=1, help="GPUs, or processes on the CPU (default: 1)")


def _add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="overrides as for train, such as data.decode.channels=6. They may also take the place of the data",
    )


def _add_workers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, help="worker processes (default: by the cores)")


def _add_skip_bad(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--skip-bad", action="store_true", help="carry on past bad images")


def _add_decode_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--channels", type=int, help="1 for grey, or the number of bands (default: the config's, or 3)")
    parser.add_argument("--value-range", type=float, nargs=2, metavar=("BLACK", "WHITE"), help="for 16-bit images")
    parser.add_argument("--ignore-exif", action="store_true", help="do not turn images upright")
