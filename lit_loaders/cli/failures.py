"""Prints the user's mistakes as a message without a traceback."""

import os
import sys
import traceback

from lit_loaders._base.errors import USER_ERRORS


def wants_tracebacks() -> bool:
    return os.environ.get("HYDRA_FULL_ERROR") == "1"


def print_mistake(error: BaseException) -> None:
    print(f"lit-loaders: {error}\n(HYDRA_FULL_ERROR=1 shows the traceback.)", file=sys.stderr)


def print_rank_failure(rank: int, error: BaseException) -> None:
    """Prints the error that ends a job of several ranks."""
    if isinstance(error, (*USER_ERRORS, KeyboardInterrupt)) and not wants_tracebacks():
        message = str(error) or "interrupted"
    else:
        message = "".join(traceback.format_exception(error))
    print(f"lit-loaders: rank {rank}: {message}", file=sys.stderr, flush=True)
