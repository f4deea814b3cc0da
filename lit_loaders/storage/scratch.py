"""A temporary folder that a process shares with its workers. One that a killed job has left is removed by the next."""

import contextlib
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

_PREFIX = "lit-loaders-runs-"
_LOCK_NAME = "owner.lock"


class ScratchFolder:
    """A folder that lasts as long as this object. A copy in another process only has its `path`."""

    def __init__(self) -> None:
        _remove_abandoned_folders()
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        lock = FileLock(self.path / _LOCK_NAME, thread_local=False)
        lock.acquire()
        weakref.finalize(self, _remove, self.path, lock, os.getpid())

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path}


def names_in_all_folders() -> set[str]:
    """The names of the files in the scratch folders of all running jobs."""
    _remove_abandoned_folders()
    return {path.name for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/*")}


def discard_written(file: IO[bytes]) -> None:
    """Empties a file after a failed download."""
    if file.tell():  # ext4 writes a truncated file to the disk as it is closed, even if that was empty
        file.seek(0)
        file.truncate()


def _remove(path: Path, lock: FileLock, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        lock.release()
        shutil.rmtree(path, ignore_errors=True)


def _remove_abandoned_folders() -> None:
    for lock_path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK_NAME}"):
        with contextlib.suppress(OSError), FileLock(lock_path, timeout=0):  # it is in use, or another user's
            shutil.rmtree(lock_path.parent, ignore_errors=True)
