"""The entry point. Each command's module is imported only when it runs, so that --help answers at once."""

import argparse
import importlib
import os
import sys
import warnings

import lit_loaders
from lit_loaders._base.errors import USER_ERRORS
from lit_loaders._base.notices import LoaderWarning
from lit_loaders._base.startup import long_lived_imports
from lit_loaders.cli import failures
from lit_loaders.cli.arguments import HYDRA_COMMANDS, add_commands

_MISTAKE_STATUS = 2
_INTERRUPTED_STATUS = 130


def main() -> int:
    """Runs the command in `sys.argv`, and returns its exit status."""
    warnings.formatwarning = _format_warning
    words = sys.argv[1:]
    arguments = _parse(words)
    if any("_target_" in word for word in words) and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # so that an override can name a module of the user's, as under `python -m`
    try:
        with long_lived_imports():
            command = importlib.import_module(f"lit_loaders.cli.{arguments.command}")
        status: int = command.run(arguments)
    except USER_ERRORS as error:
        if failures.wants_tracebacks():
            raise
        failures.print_mistake(error, words)
        return _MISTAKE_STATUS
    except KeyboardInterrupt:
        return _INTERRUPTED_STATUS
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lit-loaders", description=lit_loaders.__doc__)
    parser.add_argument("--version", action="version", version=lit_loaders.__version__)
    add_commands(parser)
    return parser


def _parse(words: list[str]) -> argparse.Namespace:
    if not words:
        words = ["--help"]
    asks_for_help = "-h" in words or "--help" in words
    if words[0] in HYDRA_COMMANDS and not asks_for_help:
        # Hydra has flags of its own, which argparse would refuse.
        return argparse.Namespace(command=words[0], overrides=words[1:])

    parser = _parser()
    arguments, leftovers = parser.parse_known_args(words)
    if not leftovers:
        return arguments
    # argparse does not take overrides that follow a flag.
    are_overrides = all("=" in word and not word.startswith("-") for word in leftovers)
    if not are_overrides or not hasattr(arguments, "overrides"):
        parser.error(f"unrecognized arguments: {' '.join(leftovers)}")
    arguments.overrides += leftovers
    return arguments


def _format_warning(message: Warning | str, category: type[Warning], *_: object, **__: object) -> str:
    """Formats a warning without its file and line, which mean nothing to the user of a command."""
    title = "Warning" if category in (UserWarning, LoaderWarning) else category.__name__
    return f"{title}: {message}\n"
