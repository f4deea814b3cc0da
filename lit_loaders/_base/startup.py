"""Speeds up the start of a process that is our own: a command, a supervisor or a worker."""

import contextlib
import gc
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def long_lived_imports() -> Iterator[None]:
    """A block whose imports the garbage collector passes over, both while it runs and afterwards.

    Collections free next to nothing while torch and Lightning are imported, and take a quarter of the time.
    """
    known, was_enabled = len(sys.modules), gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > known:
            gc.freeze()
        if was_enabled:
            gc.enable()
