"""Where indexes and packs are kept, and how to tell our files from anything else there."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import platformdirs
import xxhash
from filelock import FileLock

KINDS = ("indexes", "packs")
_OUR_NAME = re.compile(r"lit-[0-9a-f]{32}(-[0-9a-f]{16})?\.(json|arrays|bytes|arrow|lock)(\.partial)?")


class CacheError(OSError):
    """An error for a cache folder that cannot be used."""


def cache_root() -> Path:
    return (
        Path(os.environ.get("LIT_LOADERS_CACHE") or platformdirs.user_cache_dir("lit_loaders")).expanduser().absolute()
    )


def digest(*facts: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(facts, sort_keys=True, default=repr).encode())


def entry(kind: str, *key: object) -> Path:
    """The path, without a suffix, of the files that belong to `key`."""
    return cache_root() / kind / f"lit-{digest(*key)}"


@contextlib.contextmanager
def locked(stem: Path) -> Iterator[None]:
    """Holds the lock of a cache entry. Where the cache cannot be written or locked, the error says so."""
    with contextlib.ExitStack() as stack:
        try:
            stem.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(stem.with_suffix(".lock")))
        except (OSError, NotImplementedError) as error:
            raise CacheError(
                f"The cache folder {cache_root()} cannot be written, or has no file locks ({error}). "
                "Set LIT_LOADERS_CACHE to a writable folder on a local disk."
            ) from None
        yield


@contextlib.contextmanager
def exclusive(*key: object) -> Iterator[None]:
    """Keeps other processes from the work that `key` names, as far as the cache folder allows a lock."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(CacheError):
            stack.enter_context(locked(entry("packs", *key)))
        yield


def versions(stem: Path) -> list[Path]:
    """The data files of an entry. Each build has its own name, so none changes under a running job."""
    return list(stem.parent.glob(f"{stem.name}-*"))


def our_files() -> Iterator[Path]:
    for kind in KINDS:
        for path in sorted((cache_root() / kind).glob("lit-*")):
            if _OUR_NAME.fullmatch(path.name) and path.is_file() and not path.is_symlink():
                yield path


def stem_of(path: Path) -> Path:
    """The entry that one of our files belongs to."""
    return path.with_name("-".join(path.name.partition(".")[0].split("-")[:2]))
