"""Finds and loads the compiled kernel that suits this processor."""

import ctypes
import functools
import os
import threading
import weakref

from lit_loaders._base.errors import SetupError
from lit_loaders.kernel import build

VARIABLE = "LIT_LOADERS_KERNEL"


class Kernel:
    """A loaded library, and a workspace in it for each thread."""

    def __init__(self, variant: str) -> None:
        self.variant = variant
        self._library = library = ctypes.CDLL(str(build.FOLDER / build.library_name(variant)))
        library.lit_best_variant.restype = ctypes.c_char_p
        library.lit_open_workspace.restype = ctypes.c_void_p
        library.lit_close_workspace.argtypes = [ctypes.c_void_p]
        library.lit_render.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int]
        library.lit_close_workspace.restype = library.lit_render.restype = None
        self._threads = threading.local()

    def best_variant(self) -> str:
        return str(self._library.lit_best_variant().decode())

    def render(self, requests: bytearray, count: int) -> None:
        """Carries out packed requests, without the GIL."""
        if (workspace := getattr(self._threads, "workspace", None)) is None:
            if not (address := self._library.lit_open_workspace()):
                raise MemoryError
            workspace = self._threads.workspace = ctypes.c_void_p(address)
            weakref.finalize(workspace, self._library.lit_close_workspace, address).atexit = False
        self._library.lit_render(workspace, ctypes.byref(ctypes.c_char.from_buffer(requests)), count)


def kernel() -> Kernel | None:
    found = _load(os.environ.get(VARIABLE, ""))
    return found if isinstance(found, Kernel) else None


def why_no_kernel() -> str | None:
    found = _load(os.environ.get(VARIABLE, ""))
    return None if isinstance(found, Kernel) else found


@functools.cache
def _load(choice: str) -> Kernel | str:
    if choice not in ("", "auto", "portable", "off"):
        raise SetupError(f"{VARIABLE} must be auto, portable or off, not {choice!r}.")
    if choice == "off":
        return f"{VARIABLE} is off"
    try:
        if not (build.FOLDER / build.library_name("portable")).exists():
            return "it was not built, or its source has changed since; `pip install -v` shows the compiler's message"
        portable = Kernel("portable")
        return portable if choice == "portable" else Kernel(portable.best_variant())
    except (OSError, AttributeError) as error:
        return f"it could not be loaded ({error})"
