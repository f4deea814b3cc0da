"""Separates a library's refusal of the user's settings from a bug in this package or in the user's own code.

Libraries refuse a setting with an ordinary exception, such as ValueError, so the class says nothing. The traceback
does: a refusal passes through no code but that of libraries.
"""

import sys
import traceback
from pathlib import Path
from types import FrameType, TracebackType

from lit_loaders._base.errors import USER_ERRORS, UsageError

_INSTALL_FOLDERS = frozenset({"site-packages", "dist-packages"})


class UserSettings:
    """A context manager for one call that hands the user's settings to a library. A refusal becomes a UsageError.

    Args:
        subject: The name of the settings, for the message.
        refusals: The exception classes that count as a refusal.
    """

    def __init__(self, subject: str, refusals: tuple[type[Exception], ...] = (Exception,)) -> None:
        self._subject = subject
        self._refusals = refusals

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_class: object, error: BaseException | None, frames: TracebackType | None) -> None:
        if frames is None or isinstance(error, USER_ERRORS) or not isinstance(error, self._refusals):
            return
        # The first frame is that of the `with` statement.
        if is_within_libraries(frames.tb_next):
            raise as_usage_error(self._subject, error) from error


def as_usage_error(subject: str, error: BaseException) -> UsageError:
    """A UsageError that names the refused settings, and gives the library's message on one line."""
    message = " ".join(str(error).split()) or type(error).__name__
    return UsageError(f"Cannot use {subject}: {message}")


def is_within_libraries(frames: TracebackType | None) -> bool:
    """Whether a traceback has no frame of this package or of the user's own code."""
    return all(_is_library_frame(frame) for frame, _ in traceback.walk_tb(frames))


def _is_library_frame(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if package == "lit_loaders":
        return False
    if package in sys.stdlib_module_names:
        return True
    folders = Path(str(frame.f_globals.get("__file__"))).parts
    return not _INSTALL_FOLDERS.isdisjoint(folders)
