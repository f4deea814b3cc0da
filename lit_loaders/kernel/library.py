"""Finds and loads the compiled kernel that suits this processor."""

import ctypes
import functools
import os
import threading
import weakref
from typing import Any, NamedTuple

from lit_loaders._base.errors import SetupError
from lit_loaders.kernel import build

# The environment variable that chooses the library: auto, portable or off.
VARIABLE = "LIT_LOADERS_KERNEL"


class Kernel:
    """One variant of the compiled library, and a workspace in it for each thread.

    The functions that need no workspace are called on `library` itself.
    """

    def __init__(self, variant: str) -> None:
        self.variant = variant
        self.library = _open_library(variant)
        self._thread_local = threading.local()

    def best_variant(self) -> str:
        """The fastest variant that this processor can run."""
        name: bytes = self.library.lit_best_variant()
        return name.decode()

    def render(self, requests: bytearray, count: int) -> None:
        """Carries out `count` packed requests without the GIL, and writes each one's result into it."""
        first_byte = ctypes.c_char.from_buffer(requests)
        self.library.lit_render(self._workspace(), ctypes.byref(first_byte), count)

    def apply(self, chain: bytes, operations: bytes) -> bool:
        """Carries out a packed chain of operations without the GIL. Returns False if the kernel could not."""
        is_done: bool = self.library.lit_apply(self._workspace(), chain, operations)
        return is_done

    def _workspace(self) -> ctypes.c_void_p:
        """The calling thread's workspace."""
        workspace: ctypes.c_void_p | None = getattr(self._thread_local, "workspace", None)
        if workspace is None:
            workspace = self._open_workspace()
            self._thread_local.workspace = workspace
        return workspace

    def _open_workspace(self) -> ctypes.c_void_p:
        """Allocates a workspace, which is freed with the returned pointer."""
        address = self.library.lit_open_workspace()
        if not address:
            raise MemoryError
        workspace = ctypes.c_void_p(address)
        finalizer = weakref.finalize(workspace, self.library.lit_close_workspace, address)
        finalizer.atexit = False  # a daemon thread may still be rendering at exit
        return workspace


def _open_library(variant: str) -> ctypes.CDLL:
    """Loads a library, and declares the functions that kernel.h exports."""
    library = ctypes.CDLL(str(build.FOLDER / build.library_name(variant)))
    library.lit_best_variant.restype = ctypes.c_char_p
    library.lit_open_workspace.restype = ctypes.c_void_p
    library.lit_close_workspace.argtypes = [ctypes.c_void_p]
    library.lit_close_workspace.restype = None
    library.lit_render.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int]
    library.lit_render.restype = None
    library.lit_apply.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p]
    library.lit_apply.restype = ctypes.c_bool
    pixel_arguments: list[Any] = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_int]
    library.lit_histogram.argtypes = [*pixel_arguments, ctypes.c_void_p]
    library.lit_histogram.restype = None
    library.lit_to_floats.argtypes = [*pixel_arguments, ctypes.c_char_p, ctypes.c_bool, ctypes.c_void_p]
    library.lit_to_floats.restype = None
    library.lit_are_floats_of.argtypes = library.lit_to_floats.argtypes
    library.lit_are_floats_of.restype = ctypes.c_bool
    return library


class _LoadResult(NamedTuple):
    """Either the loaded kernel, or the reason why there is none."""

    kernel: Kernel | None = None
    reason: str | None = None


def kernel() -> Kernel | None:
    """The kernel that is in use, or None if it is turned off or cannot be loaded."""
    return _load(os.environ.get(VARIABLE, "")).kernel


def why_no_kernel() -> str | None:
    """A phrase that says why `kernel()` is None, or None if the kernel is in use."""
    return _load(os.environ.get(VARIABLE, "")).reason


@functools.cache
def _load(setting: str) -> _LoadResult:
    if setting not in ("", "auto", "portable", "off"):
        raise SetupError(f"{VARIABLE} must be auto, portable or off, not {setting!r}.")
    if setting == "off":
        return _LoadResult(reason=f"{VARIABLE} is off")
    try:
        portable_file = build.FOLDER / build.library_name("portable")
        if not portable_file.exists():
            reason = "it was not built, or its source has changed since; `pip install -v` shows the compiler's message"
            return _LoadResult(reason=reason)
        # The portable library runs anywhere, so it is asked which one suits this processor.
        portable = Kernel("portable")
        if setting == "portable":
            return _LoadResult(portable)
        return _LoadResult(Kernel(portable.best_variant()))
    except (OSError, AttributeError) as error:
        return _LoadResult(reason=f"it could not be loaded ({error})")
