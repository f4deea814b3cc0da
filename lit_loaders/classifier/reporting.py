"""The hooks through which a caller shows the progress and the failure of a Trainer's run."""

from collections.abc import Callable
from dataclasses import dataclass

from lightning.pytorch import Callback


@dataclass(frozen=True)
class Reporting:
    """The caller's means of showing a run, since this package prints nothing itself.

    Attributes:
        progress: A callback that takes the place of Lightning's progress bar, or None to keep the bar.
        show_failure: A function of a rank and its exception. It is called just before a job of several ranks is ended.
    """

    progress: Callback | None
    show_failure: Callable[[int, BaseException], None]
