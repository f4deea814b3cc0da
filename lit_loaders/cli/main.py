"""Parses the command line. Each command is imported only when it runs, so that --help answers at once."""

import argparse
import importlib
import os
import sys
import warnings
from pathlib import Path

import lit_loaders
from lit_loaders._base.errors import USER_ERRORS
from lit_loaders._base.notices import LoaderWarning
from lit_loaders._base.startup import long_lived_imports

_DATA_HELP = "a folder, manifest, archive, LMDB, pack or URL"
_OVERRIDES_HELP = "overrides as for train, such as data.decode.channels=6. They may also take the place of the data"
_HYDRA_COMMANDS = {
    "train": (
        "train a classifier",
        """examples:
  lit-loaders train                                  a built-in demo, offline
  lit-loaders train data.root=pets data.num_workers.train=8 trainer.max_epochs=3
  lit-loaders train data.root=pets model=finetune transform=finetune data.cache=disk
  lit-loaders train data.root=pets trainer.max_epochs=50 early_stopping=5 logger=tensorboard
  lit-loaders train data=cifar10 -m data.fold=0,1,2,3,4
  lit-loaders train data.root=pets ckpt_path=outputs/DATE/TIME/checkpoints/last.ckpt

It writes best.ckpt, last.ckpt and its metrics to outputs/ in the current folder.""",
    ),
    "tune": (
        "measure worker counts on your data, beside a stock DataLoader",
        """example:
  lit-loaders tune data.root=pets seconds=5

It takes the overrides of train, and seconds=N for the length of each measurement.""",
    ),
}


def _groups() -> str:
    folders = sorted(path for path in (Path(lit_loaders.__file__).parent / "conf").iterdir() if path.is_dir())
    choices = {folder.name: sorted(path.stem for path in folder.glob("*.yaml")) for folder in folders}
    lines = [f"  {group}={'|'.join(names)}" for group, names in choices.items() if names]
    return "\n".join(["config groups:", *lines, "", "Add --cfg job to list every key."])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lit-loaders", description=lit_loaders.__doc__)
    parser.add_argument("--version", action="version", version=lit_loaders.__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        style = argparse.RawDescriptionHelpFormatter
        return commands.add_parser(name, help=summary, description=summary, epilog=epilog, formatter_class=style)

    for name, (summary, examples) in _HYDRA_COMMANDS.items():
        overrides = command(name, summary, f"{examples}\n\n{_groups()}")
        overrides.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")

    faults = "It exits with 1 for a broken file, labels that are surely wrong, or a file that is in two splits."
    check = command("check", "decode every image, and report faults and statistics", faults)
    check.add_argument("data", help=_DATA_HELP)
    check.add_argument("--json", action="store_true", help="print the findings as JSON")

    pack = command("pack", "write data as one fast file, which loads like any source")
    pack.add_argument("data", metavar="SRC", help=_DATA_HELP)
    pack.add_argument("out", metavar="OUT", help="the file to write, such as pets.arrow")
    pack.add_argument(
        "--raw", action="store_true", help="store decoded pixels: the fastest, and about 5 times as large"
    )
    pack.add_argument("--max-side", type=int, metavar="PIXELS", help="shrink images whose longer side is above this")
    pack.add_argument("--quality", type=int, help="encode every image as a JPEG of this quality, from 1 to 100")
    pack.add_argument("--overwrite", action="store_true", help="replace OUT if it is a pack already")

    cache = command("cache", "list or clear the saved indexes and packs", "LIT_LOADERS_CACHE sets the folder.")
    cache.add_argument("action", choices=["list", "clear"], nargs="?", default="list")

    preview = command("preview", "write a PNG grid of augmented, labelled samples")
    preview.add_argument("data", help=_DATA_HELP)
    preview.add_argument("--split", choices=["train", "valid", "test"], default="train")
    preview.add_argument("--count", type=int, default=16, help="how many samples (default: 16)")
    preview.add_argument("--out", default="preview.png", help="the file to write (default: preview.png)")
    samples = "the samples to show, by index or by file name, such as 3 or cat/1.jpg"
    preview.add_argument("--samples", nargs="+", metavar="SAMPLE", help=samples)

    which = "It scores the test split if that has labels, or else the valid split, or else all of the data."
    evaluate = command("evaluate", "score a checkpoint of train on labelled data, and draw its mistakes", which)
    predict = command("predict", "classify images with a checkpoint of train")
    for runner in (evaluate, predict):
        runner.add_argument("checkpoint", help="a .ckpt file that lit-loaders train wrote")
        runner.add_argument("data", help=_DATA_HELP)
        runner.add_argument("--batch-size", type=int, default=64, help="images per device and step (default: 64)")
        runner.add_argument("--devices", type=int, default=1, help="GPUs, or processes on the CPU (default: 1)")
    held_out = "the split to score. If there is no valid split, valid is what training held out"
    evaluate.add_argument("--split", choices=["train", "valid", "test"], help=held_out)
    evaluate.add_argument("--out", default="evaluation", help="the folder to write to (default: evaluation)")
    of_several = "the split to classify, where the data has several (default: predict, or else test)"
    predict.add_argument("--split", choices=["train", "valid", "test"], help=of_several)
    predict.add_argument("--out", default="predictions.csv", help="the file to write (default: predictions.csv)")
    predict.add_argument("--top-k", type=int, default=1, metavar="K", help="give the K likeliest classes (default: 1)")
    predict.add_argument("--probabilities", action="store_true", help="add a column for each class")

    for reader in (check, pack, preview, evaluate, predict):
        reader.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=_OVERRIDES_HELP)
    for reader in (check, pack, evaluate, predict):
        reader.add_argument("--workers", type=int, help="worker processes (default: by the cores)")
    for reader in (pack, evaluate, predict):
        reader.add_argument("--skip-bad", action="store_true", help="carry on past bad images")
    for reader in (check, pack):
        reader.add_argument("--channels", type=int, default=3, help="1 for grey, or the number of bands (default: 3)")
        reader.add_argument("--value-range", type=float, nargs=2, metavar=("BLACK", "WHITE"), help="for 16-bit images")
        reader.add_argument("--ignore-exif", action="store_true", help="do not turn images upright")
    return parser


def _format_warning(message: Warning | str, category: type[Warning], *_: object, **__: object) -> str:
    """The line of our source that a warning came from means nothing to the user of a command."""
    return f"{'Warning' if category in (UserWarning, LoaderWarning) else category.__name__}: {message}\n"


def main() -> int:
    warnings.formatwarning = _format_warning
    words = sys.argv[1:]
    if words and words[0] in _HYDRA_COMMANDS and not {"-h", "--help"} & set(words):
        arguments = argparse.Namespace(command=words[0], overrides=words[1:])  # Hydra has flags of its own
    else:
        parser = _parser()
        arguments, rest = parser.parse_known_args(words or ["--help"])
        if rest and not (hasattr(arguments, "overrides") and all("=" in word and word[0] != "-" for word in rest)):
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        if rest:  # argparse does not take overrides after a flag
            arguments.overrides += rest
    if any("_target_" in word for word in words) and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # so that an override can name a module of the user's, as under `python -m`
    try:
        with long_lived_imports():
            command = importlib.import_module(f"lit_loaders.cli.{arguments.command}")
        status: int = command.run(arguments)
    except USER_ERRORS as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        print(f"lit-loaders: {error}\n(HYDRA_FULL_ERROR=1 shows the traceback.)", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status
