"""`lit-loaders cache`: lists or clears the saved indexes and packs."""

import argparse
import contextlib
import itertools
import json
from pathlib import Path

from filelock import FileLock, Timeout

from lit_loaders._base.text import printable
from lit_loaders.storage import cache_folder


def run(arguments: argparse.Namespace) -> int:
    total = 0
    for stem, group in itertools.groupby(cache_folder.our_files(), cache_folder.stem_of):
        files = [path for path in group if path.suffix != ".lock"]
        size, origin = sum(path.stat().st_size for path in files), _origin(files)
        if arguments.action == "clear" and not _remove(stem, files):
            print(printable(f"Kept, because it is being built: {origin}"))
            continue
        total += size
        if files and arguments.action == "list":
            unfinished = " (unfinished)" if any(path.suffix == ".partial" for path in files) else ""
            print(printable(f"{size / 1e6:>10,.1f} MB  {stem.parent.name:<8} {origin}{unfinished}"))
    done = "removed from" if arguments.action == "clear" else "in"
    print(printable(f"{total / 1e6:>10,.1f} MB  {done} {cache_folder.cache_root()}"))
    return 0


def _origin(files: list[Path]) -> str:
    for path in files:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            if path.suffix == ".json":
                return str(json.loads(path.read_text())["origin"])
            if ".arrow" in path.suffixes:
                from lit_loaders.packs.layout import describe

                return str((describe(path) or {})["origin"])
    return "unknown"


def _remove(stem: Path, files: list[Path]) -> bool:
    lock = stem.with_suffix(".lock")
    try:
        with FileLock(lock, timeout=0):
            for path in files:
                path.unlink(missing_ok=True)
    except Timeout:
        return False
    lock.unlink(missing_ok=True)
    return True
