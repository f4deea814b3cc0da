"""The cache folder, which holds saved indexes, packs and the samples of cache="stream".

An entry is the set of files that belong to one key. They share a stem, such as `packs/lit-<digest of the key>`:

    <stem>.lock               held while the entry is built
    <stem>.json               the header of an index
    <stem>-<build>.<suffix>   the data of one build
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import platformdirs
import xxhash
from filelock import FileLock

_SUBFOLDERS = ("indexes", "packs", "streams")
_OUR_FILE_NAME = re.compile(r"lit-[0-9a-f]{32}(-[0-9a-f]{16})?\.(json|arrays|bytes|arrow|lock)(\.partial)?")


class CacheError(OSError):
    """An error for a cache folder that cannot be used."""


def cache_root() -> Path:
    """The cache folder: LIT_LOADERS_CACHE if it is set, and otherwise the platform's usual one."""
    folder = os.environ.get("LIT_LOADERS_CACHE") or platformdirs.user_cache_dir("lit_loaders")
    return Path(folder).expanduser().absolute()


def digest(*values: object) -> str:
    """A hash of some values, as 32 hex digits. A value that JSON cannot hold is hashed by its repr."""
    text = json.dumps(values, sort_keys=True, default=repr)
    return xxhash.xxh3_128_hexdigest(text.encode())


def entry(subfolder: str, *key: object) -> Path:
    """The stem of the entry for `key`. `subfolder` is "indexes", "packs" or "streams"."""
    return cache_root() / subfolder / f"lit-{digest(*key)}"


@contextlib.contextmanager
def locked(stem: Path) -> Iterator[None]:
    """Holds the lock of an entry. Raises a CacheError if the cache cannot be written or locked."""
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
    """Lets one process at a time do the work that `key` names. If the cache allows no lock, it runs without one."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(CacheError):
            stack.enter_context(locked(entry("packs", *key)))
        yield


def data_files(stem: Path) -> list[Path]:
    """The data files of all builds of an entry. Each build has its own name, so none changes under a running job."""
    return list(stem.parent.glob(f"{stem.name}-*"))


def our_files() -> Iterator[Path]:
    """The files that this package wrote to the cache folder, sorted by entry. The folder may hold others too."""
    for subfolder in _SUBFOLDERS:
        folder = cache_root() / subfolder
        for path in sorted(folder.glob("lit-*")):
            if _OUR_FILE_NAME.fullmatch(path.name) and path.is_file() and not path.is_symlink():
                yield path


def stem_of(path: Path) -> Path:
    """The stem of the entry that one of our files belongs to."""
    name_without_suffixes = path.name.partition(".")[0]
    prefix, key_digest, *_ = name_without_suffixes.split("-")
    return path.with_name(f"{prefix}-{key_digest}")
