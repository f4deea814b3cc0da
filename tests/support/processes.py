"""Running Python in other processes, and watching a DataModule's workers."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

PROJECT = Path(__file__).parents[2]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}


def import_path(folder):
    """The environment in which a process imports the package from `folder`."""
    return {"PYTHONPATH": os.pathsep.join(map(str, [folder, PROJECT / "tests/support/stand_ins"]))}


def python(*words, timeout=110, check=True, **options):
    """Runs Python in a process group of its own, which is ended if it overruns."""
    process = start_python(*words, **options)
    try:
        output, errors = process.communicate(timeout=timeout)
    except BaseException:
        os.killpg(process.pid, 9)
        raise
    assert not check or process.returncode == 0, output + errors
    return subprocess.CompletedProcess(words, process.returncode, output, errors)


def start_python(*words, env=None, cwd=None):
    return subprocess.Popen(
        [sys.executable, *map(str, words)],
        env=os.environ | import_path(PROJECT) | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=cwd,
        text=True,
        start_new_session=True,
    )


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def supervisor_of(data):
    session = data.loader_engine.group.pool._session
    return session and psutil.Process(session.child.pid)


def workers_of(data):
    supervisor = supervisor_of(data)
    return [child for child in supervisor.children() if is_alive(child)] if supervisor else []
