"""Messages for the user that do not stop the program, and the Notifier that shows each of them once."""

import contextlib
import enum
import logging
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from lit_loaders._base.text import printable

log = logging.getLogger("lit_loaders")


class LoaderWarning(UserWarning):
    """The category of every warning from lit_loaders, for use with `warnings.filterwarnings`."""


class Level(enum.IntEnum):
    """The severity of a Notice."""

    LOG = 1  # a line in the "lit_loaders" log
    WARNING = 2  # a LoaderWarning
    FAULT = 3  # a LoaderWarning about a result that is surely wrong, on which `lit-loaders check` fails


class Notice(NamedTuple):
    """A message for the user. Program logic may read its `code` and `level`, but never its `text`."""

    code: str
    level: Level
    text: str

    @classmethod
    def logged(cls, code: str, text: str) -> "Notice":
        return cls(code, Level.LOG, text)

    @classmethod
    def warning(cls, code: str, text: str) -> "Notice":
        return cls(code, Level.WARNING, text)

    @classmethod
    def fault(cls, code: str, text: str) -> "Notice":
        return cls(code, Level.FAULT, text)

    def about(self, subject: str) -> "Notice":
        """The same notice, with the name of a file or a sample before its text."""
        return self._replace(text=f"{subject}: {self.text}")

    def emit(self) -> None:
        """Logs the notice or warns of it. Use a Notifier wherever the same notice can arise twice."""
        if self.level == Level.LOG:
            log.warning(printable(self.text))
        else:
            warnings.warn(printable(self.text), LoaderWarning, stacklevel=2)


class Notifier:
    """Shows each distinct notice once. An Engine has one Notifier, which its catalog and loaders share."""

    def __init__(self) -> None:
        self._shown: set[Notice] = set()
        self._muted_codes: set[str] = set()
        self._captured: list[Notice] | None = None

    def show(self, notice: Notice, subject: str | None = None) -> None:
        """Emits a notice, unless it was shown before. Only its first `subject`, such as a sample, is named."""
        if notice in self._shown or notice.code in self._muted_codes:
            return
        self._shown.add(notice)
        if subject is not None:
            notice = notice.about(subject)
        if self._captured is None:
            notice.emit()
        else:
            self._captured.append(notice)

    def mute(self, code: str) -> None:
        """Drops all later notices that have this code."""
        self._muted_codes.add(code)

    @contextlib.contextmanager
    def capture(self) -> Iterator[list[Notice]]:
        """Collects new notices in a list instead of emitting them. They count as shown."""
        outer = self._captured
        self._captured = []
        try:
            yield self._captured
        finally:
            self._captured = outer
