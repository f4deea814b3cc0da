"""Speeds up the start of this package's own processes: a command, a supervisor or a worker."""

import contextlib
import gc
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def long_lived_imports() -> Iterator[None]:
    """Pauses the garbage collector during some imports, and hides the imported objects from later collections.

    Collections free next to nothing while torch and Lightning are imported, and take a quarter of the time.
    """
    modules_before = len(sys.modules)
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules_before:
            gc.freeze()
        if was_enabled:
            gc.enable()
