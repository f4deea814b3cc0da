"""One attempt at each kind of request, for any fsspec file system, and in fewer requests for S3, HTTP and the Hub."""

import asyncio
import importlib
import posixpath
from collections.abc import Coroutine, Mapping
from http import HTTPStatus
from typing import IO, Any, NamedTuple, TypeVar

from lit_loaders._base import heartbeat
from lit_loaders._base.errors import DataError
from lit_loaders.storage.obstore_reads import ObstoreReader, can_use_obstore
from lit_loaders.storage.paths import split_chain

T = TypeVar("T")

# The most reads that one process has in flight.
MAX_CONNECTIONS = 128
_CONNECT_SECONDS = 15
_SILENT_SECONDS = 30
_BUFFER_BYTES = 1 << 20
# The fields of fsspec's `info` that change with a file's contents. Each backend has some of them.
_VERSION_FIELDS = ("size", "ETag", "etag", "md5Hash", "generation", "LastModified", "last_modified", "mtime", "created")
_FURTHER_VERSION_FIELDS = ("Last-Modified", "Content-MD5", "Digest", "blob_id", "xet_hash")


class FileInfo(NamedTuple):
    """A file or a folder, as a listing or a request for its details shows it.

    Attributes:
        is_folder: Whether it is a folder.
        size: Its bytes, if they are known.
        version: A string that changes when its contents do. It is empty if nothing is known of them.
    """

    is_folder: bool
    size: int | None
    version: str

    @classmethod
    def of(cls, info: Mapping[str, Any]) -> "FileInfo":
        values: list[Any]
        if info.get("ETag"):  # S3 gives the time more precisely in a listing than for one object
            values = [info.get("size"), info["ETag"]]
        else:
            values = [info.get(field) for field in _VERSION_FIELDS]
            values += [info[field] for field in _FURTHER_VERSION_FIELDS if field in info]
            if info.get("lfs"):
                values.append(info["lfs"]["sha256"])
        version = str(values) if any(value is not None for value in values) else ""
        return cls(info.get("type") == "directory", info.get("size"), version)


class Validator(NamedTuple):
    """The headers of a response that show which contents it came from."""

    etag: str
    last_modified: str
    size: str

    @classmethod
    def of(cls, headers: Mapping[str, str]) -> "Validator":
        size = headers.get("content-range", "").rpartition("/")[2]
        return cls(headers.get("etag", "").removeprefix("W/").strip('"'), headers.get("last-modified", ""), size)


class Backend:
    """The requests to one fsspec file system. Its paths are without their scheme, as that file system has them.

    Attributes:
        lists_versions: Whether a file's version in a listing is known to equal the one that `info` gives.
    """

    lists_versions = False

    def __init__(self, system: Any) -> None:
        self.system = system

    def read(self, path: str, start: int, size: int | None, out: IO[bytes]) -> Validator | None:
        """Writes a file, or `size` bytes of it, to `out`. Returns the response's Validator, if that can be had."""
        if size is None:
            out.write(self.system.cat_file(path))
        else:
            out.write(self.system.cat_file(path, start=start, end=start + size))
        return None

    def info(self, path: str) -> FileInfo:
        return FileInfo.of(self._uncached("info", path))

    def ls(self, path: str) -> dict[str, FileInfo]:
        """The paths directly in a folder. Some file systems also list the folder itself."""
        return {info["name"]: FileInfo.of(info) for info in self._uncached("ls", path, detail=True)}

    def find(self, path: str) -> dict[str, FileInfo] | None:
        """All files below a folder, or None if the file system has no better way than to list each folder.

        fsspec's own way to do that would leave out, in silence, any folder whose listing fails.
        """
        method_name = "_find" if self.system.async_impl else "find"
        if getattr(type(self.system), method_name).__module__ in ("fsspec.spec", "fsspec.asyn"):
            return None
        return {name: FileInfo.of(info) for name, info in self._uncached("find", path, detail=True).items()}

    def _uncached(self, method: str, path: str, **arguments: Any) -> Any:
        self.system.invalidate_cache()  # its cache of listings would hide a change
        return getattr(self.system, method)(path, **arguments)

    def _run(self, request: Coroutine[Any, Any, T]) -> T:
        """Runs a request, which has a time limit of its own, on an asynchronous file system's event loop."""
        future = asyncio.run_coroutine_threadsafe(request, self.system.loop)
        try:
            return heartbeat.result_of(future)
        finally:
            future.cancel()


class S3Backend(Backend):
    """The requests to s3fs. Its own `cat_file` would first ask for the size, and does not show the ETag."""

    lists_versions = True

    @staticmethod
    def options(given: Mapping[str, Any]) -> dict[str, Any]:
        # Retries are left to `with_retries`, which limits them by time and says that it is waiting.
        config = {"max_pool_connections": MAX_CONNECTIONS, "retries": {"max_attempts": 0}}
        return {**given, "config_kwargs": config | dict(given.get("config_kwargs") or {})}

    def __init__(self, system: Any, uses_obstore: bool) -> None:
        super().__init__(system)
        system.retries = 1
        self._obstore = ObstoreReader(system) if uses_obstore else None

    def read(self, path: str, start: int, size: int | None, out: IO[bytes]) -> Validator:
        if self._obstore is not None:
            etag = self._run(self._obstore.read(path, start, size, out))
            if etag is not None:
                return Validator.of({"etag": etag})
        validator = self._run(self._get(path, _range_header(start, size), out))
        if self._obstore is not None:
            self._obstore.note_needless_failure()
        return validator

    async def _get(self, path: str, range_header: dict[str, str], out: IO[bytes]) -> Validator:
        bucket, key, version_id = self.system.split_path(path)
        arguments = {"Bucket": bucket, "Key": key, **range_header, **self.system.req_kw}
        if version_id:
            arguments["VersionId"] = version_id
        response = await self.system._call_s3("get_object", **arguments)
        body = response["Body"]
        try:
            while chunk := await body.read(_BUFFER_BYTES):
                out.write(chunk)
        finally:
            body.close()
        return Validator.of(response["ResponseMetadata"]["HTTPHeaders"])


class HttpBackend(Backend):
    """The requests to a web server, whose folders are pages of links."""

    @staticmethod
    def options(given: Mapping[str, Any]) -> dict[str, Any]:
        return {"get_client": _http_client, **given}

    def read(self, path: str, start: int, size: int | None, out: IO[bytes]) -> Validator:
        return self._run(self._get(path, start, size, out))

    def info(self, path: str) -> FileInfo:
        details = self.system.info(path)
        content_type = details.get("mimetype")
        has_extension = bool(posixpath.splitext(path.partition("?")[0])[1])
        # Any other file is not fetched to look for links, since it may be huge.
        may_be_page = content_type == "text/html" or (content_type is None and not has_extension)
        try:
            return FileInfo.of(details)._replace(is_folder=may_be_page and bool(self.ls(path)))
        except FileNotFoundError:  # it was there a moment ago, so this must not count as a missing folder
            raise RuntimeError("its page of links gave status 404") from None

    async def _get(self, url: str, start: int, size: int | None, out: IO[bytes]) -> Validator:
        options = dict(self.system.kwargs)
        headers = dict(options.pop("headers", {}))
        if size is not None:
            headers |= {**_range_header(start, size), "Accept-Encoding": "identity"}
        session = await self.system.set_session()
        async with session.get(self.system.encode_url(url), headers=headers, **options) as response:
            response.raise_for_status()
            if size is None or response.status == HTTPStatus.PARTIAL_CONTENT:
                async for chunk, _ in response.content.iter_chunks():
                    out.write(chunk)
            elif start == 0:
                out.write(await response.content.readexactly(size))
            else:
                raise NoRangesError(f"The server of {url} cannot send a part of a file. Copy it to a local disk.")
            return Validator.of(response.headers)


class NoRangesError(DataError):
    """An error for a web server that answers a request for a range with the whole file."""


class HubBackend(Backend):
    """The requests to the Hugging Face Hub. Its own `cat_file` would call the API, and read megabytes ahead."""

    lists_versions = True

    def __init__(self, system: Any) -> None:
        super().__init__(system)
        self._addresses: dict[str, str] = {}

    def read(self, path: str, start: int, size: int | None, out: IO[bytes]) -> Validator:
        from huggingface_hub import hf_hub_url

        utils = importlib.import_module("huggingface_hub.utils")

        if path not in self._addresses:
            place = self.system.resolve_path(path)
            self._addresses[path] = hf_hub_url(
                place.repo_id,
                place.path_in_repo,
                repo_type=place.repo_type,
                revision=place.revision,
                endpoint=self.system.endpoint,
            )
        headers = utils.build_hf_headers(token=self.system.token) | _range_header(start, size)
        response = utils.get_session().get(self._addresses[path], headers=headers, timeout=_SILENT_SECONDS)
        response.raise_for_status()
        out.write(response.content)
        return Validator.of(response.headers)

    def _uncached(self, method: str, path: str, **arguments: Any) -> Any:
        self.system.dircache.clear()  # `invalidate_cache` would also forget that the repository exists
        return getattr(self.system, method)(path, **arguments)


def open_backend(url: str, options: Mapping[str, Any]) -> Backend:
    """The Backend that serves a URL."""
    from fsspec.core import url_to_fs

    caches, link, containers = split_chain(url)
    if containers:
        # fsspec would keep an archive's system for good, with its descriptor, and share that across a fork.
        return Backend(url_to_fs(url, **options, skip_instance_cache=True)[0])
    scheme = "" if caches else link.partition("://")[0]
    if scheme in ("http", "https"):
        return HttpBackend(url_to_fs(url, **HttpBackend.options(options))[0])
    if scheme in ("s3", "s3a") and _is_from("s3fs", scheme):
        return S3Backend(url_to_fs(url, **S3Backend.options(options))[0], can_use_obstore(options))
    if scheme == "hf" and not link.startswith("hf://buckets/"):
        return HubBackend(url_to_fs(url, **options)[0])
    return Backend(url_to_fs(url, **options)[0])


def _is_from(package: str, scheme: str) -> bool:
    """Whether a scheme's file system is from its usual package, and not one that the user has registered."""
    from fsspec import get_filesystem_class

    return bool(get_filesystem_class(scheme).__module__.partition(".")[0] == package)


def _range_header(start: int, size: int | None) -> dict[str, str]:
    if size is None:
        return {}
    return {"Range": f"bytes={start}-{start + size - 1}"}


async def _http_client(**options: Any) -> Any:
    """An aiohttp session that limits the time without data, and not that of a whole download."""
    import aiohttp

    options.setdefault("timeout", aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_SILENT_SECONDS))
    options.setdefault("read_bufsize", _BUFFER_BYTES)
    if "connector" not in options:
        options["connector"] = aiohttp.TCPConnector(limit=MAX_CONNECTIONS)
    return aiohttp.ClientSession(**options)
