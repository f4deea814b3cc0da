"""Exceptions in a form that can be sent from a worker and raised again for the user."""

import contextlib
import errno
import pickle
import traceback
from typing import NamedTuple

from lit_loaders._base.errors import DataChangedError, ImageError, SampleError, SetupError, StorageError
from lit_loaders._base.text import printable
from lit_loaders.pool.messages import FailedRow
from lit_loaders.pool.scheduler import TRIES

_FATAL_ERRORS = (ImportError, SetupError, DataChangedError, StorageError)
_OUT_OF_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)
_TRANSIENT_ERRORS = (OSError, MemoryError)


class _Verbatim(str):
    """A string whose repr is itself. KeyError prints its message's repr, which would fold a traceback into one line."""

    def __repr__(self) -> str:
        return str(self)


class Failure(NamedTuple):
    """A picklable record of an exception.

    Attributes:
        summary: The exception's message, after the name of its type unless that is a SampleError.
        details: The traceback.
        pickled_type: The exception type to raise again. If it is empty, a SampleError is raised.
        fatal: Whether the set-up is at fault and not the sample, so that skipping the sample would hide the cause.
        permanent: Whether the sample itself is at fault, so that a later try would fail too.
        is_image_error: Whether one of our decoders has refused the sample.
        is_storage_error: Whether a server is at fault, which may have recovered since.
    """

    summary: str
    details: str = ""
    pickled_type: bytes = b""
    fatal: bool = False
    permanent: bool = True
    is_image_error: bool = False
    is_storage_error: bool = False

    @classmethod
    def of(cls, error: BaseException, fatal: bool = False) -> "Failure":
        summary = str(error)
        if not isinstance(error, SampleError):
            summary = f"{type(error).__name__}: {summary}"
        return cls(
            summary=summary,
            details="".join(traceback.format_exception(error)),
            pickled_type=_pickle_type_of(error),
            fatal=fatal or isinstance(error, _FATAL_ERRORS) or getattr(error, "errno", None) in _OUT_OF_DESCRIPTORS,
            permanent=not isinstance(error, _TRANSIENT_ERRORS),
            is_image_error=isinstance(error, ImageError),
            is_storage_error=isinstance(error, StorageError),
        )

    @classmethod
    def of_failed_row(cls, failed: FailedRow) -> "Failure":
        """The failure of a row on which workers kept crashing or hanging."""
        first_line, _, stack = failed.reason.partition("\n")
        return cls(summary=f"it was tried {TRIES} times; the last time, {first_line}", details=stack)

    def to_exception(self, subject: str, advice: str = "") -> Exception:
        """The exception to raise for the user. As in torch, it has the original type where that can be constructed."""
        headline = f"Could not load {subject}: {self.summary.rstrip('.')}. {advice}"
        headline = printable(headline.strip())
        message = headline
        if self.details:
            message += f"\n\nIn the worker:\n{self.details.strip()}"

        # The type may be missing, need other arguments, or not show the message that it is given.
        with contextlib.suppress(Exception):
            error_type = pickle.loads(self.pickled_type)
            error: Exception = error_type(_Verbatim(message))
            if headline in str(error):
                return error
        return SampleError(message)


def _pickle_type_of(error: BaseException) -> bytes:
    """The pickled type of an exception, or no bytes if a SampleError should be raised in its place."""
    # A StopIteration would end the epoch in silence.
    if isinstance(error, SampleError | StopIteration) or not isinstance(error, Exception):
        return b""
    try:
        return pickle.dumps(type(error))
    except Exception:
        return b""
