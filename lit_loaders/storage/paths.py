"""Operations on local paths and fsspec URLs. None of them reads a file."""

import itertools
import os
import re
from collections.abc import Sequence

_URL = re.compile(r"[a-zA-Z][\w+.-]+(://|::)")
_CHAIN = re.compile(r"((?:[a-zA-Z][\w+]+::)*)((?:\[[^\]]*\]|(?!::).)*)(.*)", re.DOTALL)


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def as_location(path: "str | os.PathLike[str]") -> str:
    """An absolute path, so that it survives a change of directory, or a URL."""
    text = os.fspath(path).removeprefix("file://")
    return text if is_url(text) else os.path.abspath(os.path.expanduser(text))


def join(folder: str, name: str) -> str:
    before, inner, after = split_chain(folder)
    inner = inner if inner.endswith("://") else inner.rstrip("/") + "/"
    return f"{before}{inner}{name}{after}" if folder else name


def common_folder(paths: Sequence[str]) -> str:
    """The deepest folder that holds all of the paths or URLs; empty if there is none."""
    if any(split_chain(path)[2] for path in paths):
        return ""
    pairs = zip(min(paths).split("/")[:-1], max(paths).split("/")[:-1], strict=False)
    folder = "/".join(name for name, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
    return "" if folder.endswith(":/") else folder


def inside(folder: str, path: str) -> str | None:
    """The name of a path relative to a folder, or None if it does not lie within."""
    (before, outer, after), (*start, inner, end) = split_chain(folder), split_chain(path)
    prefix = outer if outer.endswith("/") else outer + "/"
    return inner[len(prefix) :] if inner.startswith(prefix) and [*start, end] == [before, after] else None


def parent(path: str) -> str:
    before, inner, after = split_chain(path)
    folder = inner.rpartition("/")[0]
    return (
        f"{before}{folder}{'/' * bool(after and folder.endswith(':/'))}{after}"
        if is_url(path)
        else os.path.dirname(path)
    )


def split_chain(url: str) -> tuple[str, str, str]:
    """A chained URL as the caches before its path, the link that holds the path, and what that lies within.

    "simplecache::zip://1.jpg::s3://pets.zip" gives "simplecache::", "zip://1.jpg" and "::s3://pets.zip".
    """
    found = _CHAIN.fullmatch(url) if "::" in url and is_url(url) else None
    return (found[1], found[2], found[3]) if found else ("", url, "")
