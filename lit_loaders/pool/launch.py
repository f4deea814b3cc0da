"""Starts child processes, by fork or as fresh interpreters, and shields them from signals meant for the trainer."""

import contextlib
import ctypes
import gc
import multiprocessing
import os
import pickle
import signal
import socket
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lit_loaders.pool.arena import nameless_file

# Terminals and schedulers send these to the whole job, and the trainer must live to save its checkpoint.
_JOB_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU") if hasattr(signal, name)
]
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "RAYON_NUM_THREADS",
)
_ONE_THREAD = dict.fromkeys(_THREAD_VARIABLES, "1")
_PR_SET_PDEATHSIG = 1
# The working directory goes off the path first, so that a pickle.py of the user's is not imported.
_BOOT = (
    "import sys; sys.path[:] = filter(None, sys.path); import pickle; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from lit_loaders.pool.launch import _enter_fresh; _enter_fresh()"
)


def default_start_method() -> str:
    # In a child of multiprocessing (ddp_spawn) the global method is inherited, and is not the user's choice.
    chosen = None if multiprocessing.parent_process() else multiprocessing.get_start_method(allow_none=True)
    return chosen or ("fork" if sys.platform == "linux" else "spawn")


class ChildProcess:
    """A process that runs `target(connection, *files, *arguments)`. `self.connection` is the socket's other end."""

    def __init__(self, fork: bool, target: Callable[..., None], files: Sequence[int], *arguments: Any) -> None:
        self.connection, theirs = socket.socketpair()
        self._process: multiprocessing.process.BaseProcess | subprocess.Popen[bytes]
        with theirs, _signals_held():
            if fork:
                self._process = multiprocessing.get_context("fork").Process(
                    target=_enter_forked, args=(self.connection, target, theirs, *files, *arguments), daemon=True
                )
                with warnings.catch_warnings(), _may_have_children():
                    warnings.filterwarnings("ignore", ".*multi-?threaded.*fork")
                    self._process.start()
            else:
                self._process = _spawn(target, theirs, files, arguments)
        self.pid = self._process.pid or 0

    def wait(self, seconds: float) -> int | None:
        """The exit code, or None if the process is still there after `seconds`."""
        if isinstance(self._process, subprocess.Popen):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
            return self._process.returncode
        if seconds:
            self._process.join(seconds)
        return self._process.exitcode

    def end(self, grace: float = 0) -> str:
        """Kills the process if it has not ended after `grace` seconds, and says how it ended."""
        code = self.wait(grace)
        if code is None:
            self._process.kill()
            code = self.wait(2)
        if code is None:
            return "could not be killed"
        if code >= 0:
            return f"exited with code {code}"
        names = {member.value: member.name for member in signal.Signals}
        return f"was killed by {names.get(-code, f'signal {-code}')}"


def die_with_parent() -> None:
    """Has Linux kill this process when its parent's thread ends. That suits only the single-threaded supervisor."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """Blocks the job's signals. A child inherits the mask, and lifts it once it has reset the trainer's handlers."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [*_JOB_SIGNALS, signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def _may_have_children() -> Iterator[None]:
    """multiprocessing forbids children to a daemon, as they would be orphaned. Ours end with their parent."""
    process = multiprocessing.current_process()
    was_daemon, process.daemon = process.daemon, False
    try:
        yield
    finally:
        process.daemon = was_daemon


def _spawn(
    target: Callable[..., None], connection: socket.socket, files: Sequence[int], arguments: tuple[Any, ...]
) -> "subprocess.Popen[bytes]":
    """Starts a fresh interpreter. Unlike multiprocessing's, it never runs the user's script, so needs no main guard."""
    inherit: dict[str, Any]
    if sys.platform == "win32":
        import msvcrt

        handles = [connection.fileno(), *map(msvcrt.get_osfhandle, files)]
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        inherit = {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})}
    else:
        handles = [connection.fileno(), *files]
        inherit = {"pass_fds": handles}
    with open(nameless_file(), "w+b") as startup_file:
        pickle.dump(sys.path, startup_file)
        pickle.dump((target, handles, arguments), startup_file)
        startup_file.seek(0)
        command = [sys.executable, "-c", _BOOT]
        return subprocess.Popen(command, stdin=startup_file, env=os.environ | _ONE_THREAD, **inherit)


def _enter_fresh() -> None:
    target, (connection, *files), arguments = pickle.load(sys.stdin.buffer)
    if sys.platform == "win32":
        import msvcrt

        files = [msvcrt.open_osfhandle(handle, os.O_RDWR) for handle in files]
    _run(target, socket.socket(fileno=connection), *files, *arguments)


def _enter_forked(parents_end: socket.socket, target: Callable[..., None], *arguments: Any) -> None:
    # The parent's garbage must not be finalised here, nor its pages dirtied by collections.
    gc.freeze()
    parents_end.close()
    multiprocessing.current_process().daemon = False
    os.environ.update(_ONE_THREAD)
    _run(target, *arguments)


def _run(target: Callable[..., None], *arguments: Any) -> None:
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    for number in _JOB_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
    target(*arguments)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(0)
