"""Starts and ends child processes, which are either forks or fresh interpreters."""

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
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from lit_loaders.pool.arena import nameless_file
from lit_loaders.pool.signals import job_signals_blocked, reset_child_signals, signal_name
from lit_loaders.pool.threads import ONE_THREAD_ENVIRONMENT

_PR_SET_PDEATHSIG = 1  # from <linux/prctl.h>
_SECONDS_AFTER_KILL = 2
# The program of a fresh interpreter. It takes the parent's sys.path from its standard input.
_BOOT_PROGRAM = "; ".join(
    [
        "import sys",
        # The working directory goes off the path first, so that a pickle.py of the user's is not imported.
        "sys.path[:] = filter(None, sys.path)",
        "import pickle",
        "sys.path[:] = pickle.load(sys.stdin.buffer)",
        "from lit_loaders.pool.launch import _enter_fresh",
        "_enter_fresh()",
    ]
)

Target = Callable[..., None]


def default_start_method() -> str:
    """The start method that the user has set in multiprocessing, or else fork on Linux and spawn elsewhere."""
    # In a child of multiprocessing (ddp_spawn) the global method is inherited, and is not the user's choice.
    if multiprocessing.parent_process() is None:
        users_method = multiprocessing.get_start_method(allow_none=True)
        if users_method:
            return users_method
    return "fork" if sys.platform == "linux" else "spawn"


class ChildProcess:
    """A process that runs `target(connection, *files, *arguments)`, where `files` are descriptors that it inherits.

    Attributes:
        connection: The parent's end of the socket whose other end `target` gets.
        pid: The process id.
    """

    def __init__(self, target: Target, files: Sequence[int], arguments: Sequence[Any], *, fork: bool) -> None:
        self.connection, child_end = socket.socketpair()
        if sys.platform == "win32":  # the pair is a TCP connection there, which would hold small messages back
            for end in (self.connection, child_end):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._process: BaseProcess | subprocess.Popen[bytes]
        with child_end, job_signals_blocked():
            if fork:
                self._process = _fork(target, [child_end, *files, *arguments], parent_end=self.connection)
            else:
                self._process = _spawn(target, child_end, files, arguments)
        self.pid = self._process.pid or 0

    def wait(self, seconds: float) -> int | None:
        """Returns the exit code, or None if the process still runs after `seconds`. Signal n gives the code -n."""
        if isinstance(self._process, subprocess.Popen):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
            return self._process.returncode
        if seconds:
            self._process.join(seconds)
        return self._process.exitcode

    def has_exited(self) -> bool:
        return self.wait(0) is not None

    def end(self, grace: float = 0) -> str:
        """Kills the process unless it exits within `grace` seconds. Returns a phrase that says how it ended."""
        exit_code = self.wait(grace)
        if exit_code is None:
            self._process.kill()
            exit_code = self.wait(_SECONDS_AFTER_KILL)
        if exit_code is None:
            return "could not be killed"
        if exit_code >= 0:
            return f"exited with code {exit_code}"
        return f"was killed by {signal_name(-exit_code)}"


def die_with_parent() -> None:
    """Has Linux kill this process when the thread that started it ends.

    That is only safe in a child of a single-threaded process, such as the supervisor.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


# In the parent


def _fork(target: Target, arguments: Sequence[Any], parent_end: socket.socket) -> BaseProcess:
    context = multiprocessing.get_context("fork")
    process = context.Process(target=_enter_forked, args=(target, arguments, parent_end), daemon=True)
    with warnings.catch_warnings(), _children_allowed():
        warnings.filterwarnings("ignore", ".*multi-?threaded.*fork")
        process.start()
    return process


@contextlib.contextmanager
def _children_allowed() -> Iterator[None]:
    """Lets a daemon start children. multiprocessing forbids that for fear of orphans, but ours end with the parent."""
    process = multiprocessing.current_process()
    was_daemon = process.daemon
    process.daemon = False
    try:
        yield
    finally:
        process.daemon = was_daemon


def _spawn(
    target: Target, child_end: socket.socket, files: Sequence[int], arguments: Sequence[Any]
) -> "subprocess.Popen[bytes]":
    """Starts a fresh interpreter. Unlike multiprocessing's, it never runs the user's script, so needs no main guard."""
    # The arguments may be large. They go through a file, so that this process need not wait for the child to read them.
    with open(nameless_file(), "w+b") as startup_file:
        pickle.dump((target, arguments), startup_file)
        startup_file.seek(0)
        process, inherited = _start_interpreter(child_end, [startup_file.fileno(), *files])
    assert process.stdin is not None
    with contextlib.suppress(OSError), process.stdin:  # a child that has died already is noticed like any other
        pickle.dump(sys.path, process.stdin)  # for _BOOT_PROGRAM
        pickle.dump(inherited, process.stdin)  # for _enter_fresh
    return process


class _Inherited(NamedTuple):
    """The values by which a fresh interpreter opens its socket and its files."""

    connection: Any
    files: list[int]


if sys.platform == "win32":
    import msvcrt

    def _start_interpreter(connection: socket.socket, files: list[int]) -> "tuple[subprocess.Popen[bytes], _Inherited]":
        handles = [msvcrt.get_osfhandle(file) for file in files]
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        # A virtual environment's python.exe only starts the real one, whose process id would not be known here.
        environment = os.environ | ONE_THREAD_ENVIRONMENT | {"__PYVENV_LAUNCHER__": sys.executable}
        process = subprocess.Popen(
            [sys._base_executable, "-c", _BOOT_PROGRAM],
            stdin=subprocess.PIPE,
            env=environment,
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,  # Ctrl-C is for the main process alone
        )
        return process, _Inherited(connection.share(process.pid), handles)  # a socket cannot be inherited

    def _open_inherited(inherited: _Inherited) -> tuple[socket.socket, list[int]]:
        files = [msvcrt.open_osfhandle(handle, os.O_RDWR) for handle in inherited.files]
        return socket.fromshare(inherited.connection), files

else:

    def _start_interpreter(connection: socket.socket, files: list[int]) -> "tuple[subprocess.Popen[bytes], _Inherited]":
        process = subprocess.Popen(
            [sys.executable, "-c", _BOOT_PROGRAM],
            stdin=subprocess.PIPE,
            env=os.environ | ONE_THREAD_ENVIRONMENT,
            pass_fds=[connection.fileno(), *files],
        )
        return process, _Inherited(connection.fileno(), files)

    def _open_inherited(inherited: _Inherited) -> tuple[socket.socket, list[int]]:
        return socket.socket(fileno=inherited.connection), inherited.files


# In the child


def _enter_fresh() -> None:
    """The entry point of a fresh interpreter."""
    connection, (startup_descriptor, *files) = _open_inherited(pickle.load(sys.stdin.buffer))
    with open(startup_descriptor, "rb") as startup_file:
        target, arguments = pickle.load(startup_file)
    _run_and_exit(target, [connection, *files, *arguments])


def _enter_forked(target: Target, arguments: Sequence[Any], parent_end: socket.socket) -> None:
    """The entry point of a forked child."""
    # The parent's garbage must not be finalised here, nor its pages dirtied by collections.
    gc.freeze()
    parent_end.close()
    multiprocessing.current_process().daemon = False
    os.environ.update(ONE_THREAD_ENVIRONMENT)
    _run_and_exit(target, arguments)


def _run_and_exit(target: Target, arguments: Sequence[Any]) -> None:
    reset_child_signals()
    target(*arguments)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(0)
