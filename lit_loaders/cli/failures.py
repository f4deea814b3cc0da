"""Decides which errors are the user's mistakes, and prints those as a message without a traceback."""

import os
import re
import sys
import traceback

from lit_loaders._base.errors import USER_ERRORS

# A regular expression that does not compile is the user's, since this package's own are constants or escaped.
MISTAKES = (*USER_ERRORS, re.error)


def wants_tracebacks() -> bool:
    return os.environ.get("HYDRA_FULL_ERROR") == "1"


def print_mistake(error: BaseException) -> None:
    print(f"lit-loaders: {_message_of(error)}\n(HYDRA_FULL_ERROR=1 shows the traceback.)", file=sys.stderr)


def print_rank_failure(rank: int, error: BaseException) -> None:
    """Prints the error that ends a job of several ranks."""
    if isinstance(error, (*MISTAKES, KeyboardInterrupt)) and not wants_tracebacks():
        message = _message_of(error) or "interrupted"
    else:
        message = "".join(traceback.format_exception(error))
    print(f"lit-loaders: rank {rank}: {message}", file=sys.stderr, flush=True)


def _message_of(error: BaseException) -> str:
    if isinstance(error, re.error):
        return f"{error.pattern!r} is not a valid regular expression: {error}."
    return str(error)
