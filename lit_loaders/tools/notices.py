"""Holds back the warnings that a command shows in its own text, or that concern data which it only tries out."""

import contextlib
from collections.abc import Iterator

from lit_loaders._base.notices import Level, Notice, Notifier
from lit_loaders.engine.description import describe
from lit_loaders.engine.engine import Engine


@contextlib.contextmanager
def withhold_warnings(notifier: Notifier) -> Iterator[list[Notice]]:
    """Keeps a block's warnings from being emitted, and lists them once it has ended. Log lines are still emitted."""
    withheld: list[Notice] = []
    with notifier.capture() as notices:
        try:
            yield withheld
        finally:
            for notice in notices:
                if notice.level is Level.LOG:
                    notice.emit()
                else:
                    withheld.append(notice)


def describe_and_warn(engine: Engine, split: str) -> str:
    """Describes the data, and emits only those warnings that the description does not include.

    If `split` cannot be opened, its error is raised instead of being described.
    """
    with withhold_warnings(engine.notifier) as withheld:
        snapshot = engine.refresh()
        snapshot.catalog.given_sets(split)
        description = describe(snapshot)
    for notice in withheld:
        if notice not in description.notices:
            notice.emit()
    return description


def describe_without_warnings(engine: Engine) -> str:
    """Describes the data, and emits no warning."""
    with withhold_warnings(engine.notifier):
        return str(describe(engine.refresh()))
