"""Exceptions in a form that can be sent from a worker and raised again for the user."""

import contextlib
import pickle
import traceback
from typing import NamedTuple

from lit_loaders._base.errors import DataChangedError, SampleError, SetupError
from lit_loaders._base.text import printable
from lit_loaders.pool.messages import FailedRow
from lit_loaders.pool.scheduler import TRIES


class _Verbatim(str):
    """A string whose repr is itself. KeyError prints its message's repr, which would fold a traceback into one line."""

    def __repr__(self) -> str:
        return str(self)


class Failure(NamedTuple):
    """A picklable record of an exception. `kind` is its pickled type, where that should be raised again."""

    summary: str
    details: str = ""
    kind: bytes = b""
    # The set-up is at fault and not the sample, so skipping would hide it.
    fatal: bool = False
    # The sample itself is at fault, so trying later is of no use.
    permanent: bool = True

    @classmethod
    def of(cls, error: BaseException, fatal: bool = False) -> "Failure":
        ours, kind = isinstance(error, SampleError), b""
        # A StopIteration would end the epoch in silence.
        if isinstance(error, Exception) and not ours and not isinstance(error, StopIteration):
            with contextlib.suppress(Exception):
                kind = pickle.dumps(type(error))
        summary = str(error) if ours else f"{type(error).__name__}: {error}"
        details = "".join(traceback.format_exception(error))
        permanent = not isinstance(error, OSError | MemoryError)
        return cls(
            summary, details, kind, fatal or isinstance(error, ImportError | SetupError | DataChangedError), permanent
        )

    @classmethod
    def of_failed_row(cls, failed: FailedRow) -> "Failure":
        first_line, _, stack = failed.reason.partition("\n")
        return cls(f"it was tried {TRIES} times; the last time, {first_line}", stack)

    def error(self, subject: str, advice: str = "") -> Exception:
        """An exception of the original type where that can be made, as in torch."""
        lines = [printable(f"Could not load {subject}: {self.summary.rstrip('.')}. {advice}".strip())]
        message = "\n\nIn the worker:\n".join(lines + ([self.details.strip()] if self.details else []))
        with contextlib.suppress(Exception):
            error: Exception = pickle.loads(self.kind)(_Verbatim(message))
            if lines[0] in str(error):
                return error
        return SampleError(message)
