"""A process that imports torch and Lightning once, and forks a copy of itself for each program that a test runs.

A copy acts as `python ARGUMENTS` would, and ends through the interpreter's own shutdown. The server's argument is the
descriptor of a socket. Each message on it is a request in JSON, with descriptors for stdout, stderr and the replies.
The replies are two lines: the copy's process id, and later its exit status.
"""

import contextlib
import json
import os
import runpy
import signal
import socket
import sys
import types

from lit_loaders._base.startup import long_lived_imports

MAX_REQUEST_BYTES = 1 << 20


def preload():
    with long_lived_imports():
        # Lightning imports these two during a fit. The GPU check runs without the first.
        with contextlib.suppress(ImportError):
            import s3fs  # noqa: F401
        import torch._dynamo  # noqa: F401

        import lit_loaders.cli.train  # noqa: F401
        import tests.support  # noqa: F401


def serve(connection):
    """Forks a copy for each request. It returns only in a copy, with the arguments to run."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # nobody waits for the monitors
    while True:
        message, descriptors, _, _ = socket.recv_fds(connection, MAX_REQUEST_BYTES, 3)
        if not message:
            os._exit(0)
        if os.fork() == 0:
            connection.close()
            request = json.loads(message)
            stdout, stderr, replies = descriptors
            fork_and_monitor(request["group"], stdout, stderr, replies)
            take_on(request["env"], request["cwd"], stdout, stderr)
            return request["words"]
        for descriptor in descriptors:
            os.close(descriptor)


def fork_and_monitor(group, stdout, stderr, replies):
    """Returns in a child, which is in the process group `group`, or in its own for 0. The parent sends the replies."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    child = os.fork()
    if child == 0:
        os.setpgid(0, group)
        os.write(replies, b"%d\n" % os.getpid())
        os.close(replies)
        return
    os.close(stdout)
    os.close(stderr)
    _, status = os.waitpid(child, 0)
    try:
        os.write(replies, b"%d\n" % os.waitstatus_to_exitcode(status))
    finally:
        os._exit(0)


def take_on(environment, folder, stdout, stderr):
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    os.close(stdout)
    os.close(stderr)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)


def run(words):
    """Runs `-c CODE`, `-m MODULE` or a script, each with its arguments."""
    if words[0] == "-c":
        sys.argv = ["-c", *words[2:]]
        sys.path[0] = ""
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(words[1], vars(main))
    elif words[0] == "-m":
        sys.argv = words[1:]
        sys.path[0] = os.getcwd()
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = words
        sys.path[0] = os.path.dirname(os.path.abspath(words[0]))
        runpy.run_path(words[0], run_name="__main__")


if __name__ == "__main__":
    preload()
    run(serve(socket.socket(fileno=int(sys.argv[1]))))
