"""Operations on local paths and fsspec URLs. None of them reads a file."""

import os
import re
from collections.abc import Sequence

from lit_loaders._base.errors import UsageTypeError

_URL_START = re.compile(r"[a-zA-Z][\w+.-]+(://|::)")
_CHAIN = re.compile(
    r"""
    (?P<caches> (?: [a-zA-Z][\w+]+ :: )* )
    (?P<link> (?: \[ [^\]]* \] | (?!::) . )* )  # up to the next "::" that is not in brackets, as in an IPv6 address
    (?P<containers> .* )
    """,
    re.DOTALL | re.VERBOSE,
)


def is_url(path: str) -> bool:
    return _URL_START.match(path) is not None


def as_location(path: "str | os.PathLike[str]") -> str:
    """A URL as it is, or a local path made absolute, so that it survives a change of directory."""
    if not isinstance(path, str | os.PathLike):
        raise UsageTypeError(f"A path must be text, not {path!r}.")
    text = os.fspath(path).removeprefix("file://")
    if is_url(text):
        return text
    return with_slashes(os.path.abspath(os.path.expanduser(text)))


def with_slashes(path: str) -> str:
    """A local path with "/" between its parts, as everywhere in this package. Windows takes that too."""
    return path.replace(os.sep, "/")


def split_chain(url: str) -> tuple[str, str, str]:
    """Splits a chained fsspec URL into its caches, the link that holds the path, and that link's containers.

    "simplecache::zip://1.jpg::s3://pets.zip" gives "simplecache::", "zip://1.jpg" and "::s3://pets.zip". Any other
    URL or path is a link without caches or containers.
    """
    if "::" in url and is_url(url):
        chain = _CHAIN.fullmatch(url)
        if chain:
            return chain["caches"], chain["link"], chain["containers"]
    return "", url, ""


def join(folder: str, name: str) -> str:
    """The path or URL of `name` in a folder. An empty folder leaves the name as it is."""
    if not folder:
        return name
    caches, link, containers = split_chain(folder)
    if not link.endswith("://"):
        link = link.rstrip("/") + "/"
    return f"{caches}{link}{name}{containers}"


def parent(path: str) -> str:
    """The folder that holds a path or URL."""
    if not is_url(path):
        return os.path.dirname(path)
    caches, link, containers = split_chain(path)
    folder = link.rpartition("/")[0]
    if containers and folder.endswith(":/"):  # the top folder of an archive is "zip://"
        folder += "/"
    return f"{caches}{folder}{containers}"


def inside(folder: str, path: str) -> str | None:
    """The name of a path relative to a folder, or None if it does not lie within that folder."""
    folder_caches, folder_link, folder_containers = split_chain(folder)
    caches, link, containers = split_chain(path)
    if caches != folder_caches or containers != folder_containers:
        return None
    prefix = folder_link if folder_link.endswith("/") else folder_link + "/"
    if not link.startswith(prefix):
        return None
    return link[len(prefix) :]


def common_folder(paths: Sequence[str]) -> str:
    """The deepest folder that holds all of the paths or URLs. It is empty if there is none."""
    if any(containers for _, _, containers in map(split_chain, paths)):
        return ""
    # All other paths sort between these two, so they share every folder that these share.
    first_folders = min(paths).split("/")[:-1]
    last_folders = max(paths).split("/")[:-1]
    shared_folders = []
    for first, last in zip(first_folders, last_folders, strict=False):
        if first != last:
            break
        shared_folders.append(first)
    folder = "/".join(shared_folders)
    if folder.endswith(":/"):  # the URLs share only their scheme
        return ""
    return folder
