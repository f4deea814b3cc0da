"""The exceptions, and helpers that make messages say what to do next."""

import difflib
import importlib
import logging
from collections.abc import Iterable
from types import ModuleType

log = logging.getLogger("lit_loaders")


class DataError(ValueError):
    """An error for data that is laid out, labelled or stored in a way that cannot be read without guessing."""


class MissingFileError(DataError, FileNotFoundError):
    """An error for a manifest that names a file that is not there."""


class DataChangedError(DataError):
    """An error for a file that was changed while it was in use. It is never skipped."""

    @classmethod
    def of(cls, path: str, event: str = "has changed") -> "DataChangedError":
        return cls(
            f"{path} {event} while it was in use, so its samples and labels can no longer be trusted. "
            "Start again, or call data.close() and pass the path anew, to open the data as it is now"
        )


class SampleError(RuntimeError):
    """An error for a sample that could not be loaded. Exceptions of your own code keep their type instead."""


class ImageError(SampleError):
    """An error for bytes that are not a whole image. The loader adds the sample's name."""


class SetupError(ValueError):
    """An error that arises while a sample is loaded, but that the settings cause. It is never skipped."""


# The errors that the command line shows as a message, without a traceback.
USER_ERRORS = (ValueError, TypeError, OSError, ImportError, SampleError)


def suggestion(word: object, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or else lists them."""
    known = list(choices)
    close = difflib.get_close_matches(str(word), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from {listing(known, 30)}."


def listing(items: Iterable[object], most: int = 5) -> str:
    texts = [repr(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def printable(text: str) -> str:
    """`text` with terminal codes and undecodable bytes spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    known = list(choices)
    if not isinstance(value, str) or value not in known:
        raise ValueError(f"{name} cannot be {value!r}. {suggestion(value, known)}")


def check_integer(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_range(name: str, value: object, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise ValueError(f"{name} must be a number from {low} to {high}, not {value!r}.")


def import_extra(module: str, extra: str, purpose: str, package: str = "") -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = package or module.partition(".")[0].replace("_", "-")
        raise ImportError(
            f"{purpose} needs the '{extra}' extra of lit-loaders. Install it with: pip install {package}"
        ) from error
