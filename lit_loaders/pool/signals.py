"""Shields the pool's processes from the signals that are meant for the main process."""

import contextlib
import signal
from collections.abc import Iterator

# Terminals and job schedulers send these to the whole job, and the main process must live to save its checkpoint.
_JOB_SIGNAL_NAMES = ("SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")
_JOB_SIGNALS = [getattr(signal, name) for name in _JOB_SIGNAL_NAMES if hasattr(signal, name)]


@contextlib.contextmanager
def job_signals_blocked() -> Iterator[None]:
    """Blocks the job's signals while a child is started. The child inherits the mask until `reset_child_signals`."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*_JOB_SIGNALS, signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def reset_child_signals() -> None:
    """In a new child, removes the parent's handlers and ignores the job's signals. Only then does it unblock them."""
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    for number in _JOB_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_SETMASK, [])


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
