"""The exceptions that this package raises."""

import importlib
from collections.abc import Sequence
from types import ModuleType
from typing import Any


class LoaderError(Exception):
    """The base class of errors whose message tells the user what to change. Any other exception is a bug."""


class UsageError(LoaderError, ValueError):
    """An error for an argument, a setting or a result of the user's code that has a wrong value."""


class UsageTypeError(LoaderError, TypeError):
    """An error for an argument, a setting or a result of the user's code that has a wrong type."""


class MissingExtraError(LoaderError, ImportError):
    """An error for an optional dependency that is not installed."""


class DataError(LoaderError, ValueError):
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


class StorageError(LoaderError, OSError):
    """An error for a server that keeps failing, or that refuses the credentials. It is never skipped."""


class SampleError(LoaderError, RuntimeError):
    """An error for a sample that could not be loaded. Exceptions of your own code keep their type instead."""


class ImageError(SampleError):
    """An error for bytes that are not a whole image. The loader adds the sample's name."""


class SetupError(UsageError):
    """An error that arises while a sample is loaded, but that the settings cause. It is never skipped."""


# The errors that the command line shows as a message, without a traceback.
USER_ERRORS = (LoaderError, OSError)


def import_extra(module: str, extra: str, purpose: str, package: str = "") -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = package or module.partition(".")[0].replace("_", "-")
        raise MissingExtraError(
            f"{purpose} needs the '{extra}' extra of lit-loaders. Install it with: pip install {package}"
        ) from error


class OptionError(DataError):
    """An error that any one of `options` would settle. Each is some arguments of the source that is being opened."""

    def __init__(self, message: str, options: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.options = list(options)
