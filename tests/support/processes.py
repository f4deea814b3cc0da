"""Running Python in other processes, and watching a DataModule's workers."""

import contextlib
import functools
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROJECT = Path(__file__).parents[2]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}


def import_path(folder):
    """The environment in which a process imports the package from `folder`."""
    return {"PYTHONPATH": os.pathsep.join(map(str, [folder, PROJECT / "tests/support/stand_ins"]))}


def python(*words, timeout=110, check=True, **options):
    """Runs Python in a process group of its own, which is ended if it overruns. See `start_python` for the options."""
    process = start_python(*words, **options)
    try:
        output, errors = process.communicate(timeout=timeout)
    except BaseException:
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
        raise
    assert not check or process.returncode == 0, output + errors
    return subprocess.CompletedProcess(words, process.returncode, output, errors)


def start_python(*words, env=None, cwd=None, fresh=False):
    """Starts Python in a process group of its own.

    The process is forked from one that has imported torch, Lightning and this package, which saves some seconds.
    `fresh` starts a new interpreter, for tests of what happens on import.
    """
    if not fresh and sys.platform == "linux":
        return ForkedPython(words, env, cwd)
    return subprocess.Popen(
        [sys.executable, *map(str, words)],
        env=_environment(env),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=cwd,
        text=True,
        start_new_session=True,
    )


def start_ranks(count, *words, nodes=1):
    """Starts Python once for each rank, with the variables that torchrun sets. All are in the first one's group."""
    shared = {
        "MASTER_PORT": str(free_port()),
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count // nodes),
        "TORCHELASTIC_RUN_ID": "test",
    }
    ranks = []
    for rank in range(count):
        node, local_rank = divmod(rank, count // nodes)
        variables = LOOPBACK | shared | {"RANK": str(rank), "LOCAL_RANK": str(local_rank), "GROUP_RANK": str(node)}
        ranks.append(ForkedPython(words, variables, group=ranks[0].pid if ranks else 0))
    return ranks


def torchrun(count, *words):
    """Runs new interpreters as ranks. Unlike `python_ranks`, they can import the real transformers."""
    options = ["--nproc-per-node", count, "--master-addr", LOOPBACK["MASTER_ADDR"], "--master-port", free_port()]
    environment = LOOPBACK | {"PYTHONPATH": str(PROJECT)}
    return python("-m", "torch.distributed.run", *options, *words, env=environment, fresh=True).stdout


def python_ranks(count, *words, nodes=1, timeout=110):
    """Runs `start_ranks`, and checks that each rank ends well. Returns the first rank's output."""
    ranks = start_ranks(count, *words, nodes=nodes)
    outputs = []
    try:
        for rank in ranks:
            output, errors = rank.communicate(timeout)
            assert rank.returncode == 0, output + errors
            outputs.append(output)
    finally:
        for rank in ranks:
            rank.kill()
    return outputs[0]


class ForkedPython:
    """A process of the fork server, with the members of Popen that the tests use."""

    def __init__(self, words, env=None, cwd=None, group=0):
        request = {"words": list(map(str, words)), "env": _environment(env), "cwd": str(cwd or Path.cwd())}
        readers, writers = zip(os.pipe(), os.pipe(), os.pipe(), strict=True)
        socket.send_fds(_fork_server(), [json.dumps(request | {"group": group}).encode()], writers)
        for writer in writers:
            os.close(writer)
        self.stdout = os.fdopen(readers[0])
        self.stderr = os.fdopen(readers[1])
        self._replies = os.fdopen(readers[2], "rb", buffering=0)
        self.pid = int(self._replies.readline())
        self.returncode = None

    def wait(self, timeout):
        if self.returncode is None:
            with selectors.DefaultSelector() as selector:
                selector.register(self._replies, selectors.EVENT_READ)
                if not selector.select(timeout):
                    raise TimeoutError(f"Process {self.pid} still runs after {timeout} s")
            self.returncode = int(self._replies.readline())
        return self.returncode

    def communicate(self, timeout):
        threads = ThreadPoolExecutor(2)
        try:
            reads = [threads.submit(stream.read) for stream in (self.stdout, self.stderr)]
            self.wait(timeout)
            return [read.result(timeout) for read in reads]
        finally:
            threads.shutdown(wait=self.returncode is not None)

    def kill(self):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


@functools.cache
def _fork_server():
    """The connection to this test process's fork server, which ends when the connection closes."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        subprocess.Popen(
            [sys.executable, "-m", "tests.support.fork_server", str(theirs.fileno())],
            env=_environment(None),
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            cwd=PROJECT,
            start_new_session=True,
        )
    return ours


def _environment(changes):
    return os.environ | import_path(PROJECT) | (changes or {})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_alive(process):
    import psutil  # `make gpu-check` does without it

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, seconds=10, interval=0.01):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(interval)
    return condition()


def supervisor_of(data):
    import psutil

    session = data.loader_engine.group.pool._session
    return session and psutil.Process(session.child.pid)


def workers_of(data):
    supervisor = supervisor_of(data)
    return [child for child in supervisor.children() if is_alive(child)] if supervisor else []
