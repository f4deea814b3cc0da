"""Prints the user's mistakes as a message without a traceback."""

import os
import sys
import traceback

from lit_loaders._base.errors import USER_ERRORS


def wants_tracebacks() -> bool:
    return os.environ.get("HYDRA_FULL_ERROR") == "1"


def print_mistake(error: Exception, words: list[str]) -> None:
    """Prints an error of the command line `words`."""
    from lit_loaders.cli.typed_values import quoting_advice  # Hydra is slow to import

    lines = [f"lit-loaders: {error}", quoting_advice(words, error), "(HYDRA_FULL_ERROR=1 shows the traceback.)"]
    print("\n".join(filter(None, lines)), file=sys.stderr)


def print_rank_failure(rank: int, error: BaseException) -> None:
    """Prints the error that ends a job of several ranks."""
    if isinstance(error, (*USER_ERRORS, KeyboardInterrupt)) and not wants_tracebacks():
        message = str(error) or "interrupted"
    else:
        message = "".join(traceback.format_exception(error))
    print(f"lit-loaders: rank {rank}: {message}", file=sys.stderr, flush=True)
