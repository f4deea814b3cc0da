"""Reads from S3 through obstore, which takes a fraction of botocore's CPU time for a request.

s3fs still finds the credentials and the endpoint. It also repeats any read that fails here, and so gives the error.
"""

import importlib.util
import os
import sys
from collections.abc import Mapping
from typing import IO, Any

from lit_loaders._base import heartbeat
from lit_loaders.storage.scratch import discard_written

# With any other option, such as an encryption key, obstore would not make the same request as s3fs.
_KNOWN_OPTIONS = {"anon", "client_kwargs", "endpoint_url", "key", "profile", "secret", "token"}
_KNOWN_CLIENT_OPTIONS = {"endpoint_url", "region_name"}
_CHUNK_BYTES = 1 << 20
# obstore is given up if s3fs succeeds after this many of its failures in a row, as it does for another region's bucket.
_MAX_NEEDLESS_FAILURES = 8

# obstore hangs in a process that was forked after it had run. So only workers import it, which fork no others.
_was_imported_before_fork = False


def can_use_obstore(options: Mapping[str, Any]) -> bool:
    has_known_options = options.keys() <= _KNOWN_OPTIONS
    has_known_client_options = dict(options.get("client_kwargs") or {}).keys() <= _KNOWN_CLIENT_OPTIONS
    is_safe = heartbeat.is_in_worker() and not _was_imported_before_fork
    return has_known_options and has_known_client_options and is_safe and bool(importlib.util.find_spec("obstore"))


class ObstoreReader:
    """A reader for the objects of an s3fs file system. Its methods run on that system's event loop."""

    def __init__(self, system: Any) -> None:
        self._system = system
        self._stores: dict[str, tuple[dict[str, Any], Any]] = {}
        self._needless_failures = 0

    async def read(self, path: str, start: int, size: int | None, out: IO[bytes]) -> str | None:
        """Writes an object, or `size` bytes of it, to `out`, and returns its ETag. None if s3fs has to read it."""
        bucket, key, version_id = self._system.split_path(path)
        is_plain_key = not version_id and key == key.strip("/")
        if not is_plain_key or self._needless_failures >= _MAX_NEEDLESS_FAILURES:
            return None
        try:
            store = await self._store(bucket)
            response = await store.get_async(key, options={} if size is None else {"range": (start, start + size)})
            etag = str(response.meta["e_tag"] or "")
            async for chunk in response.stream(_CHUNK_BYTES):
                out.write(chunk)
        except Exception:
            discard_written(out)
            return None
        self._needless_failures = 0
        return etag

    def note_needless_failure(self) -> None:
        self._needless_failures += 1

    async def _store(self, bucket: str) -> Any:
        """The bucket's S3Store. It is made again when the credentials have been refreshed."""
        from obstore.store import S3Store

        await self._system.set_session()
        client = await self._system.get_s3(bucket)
        config = {"endpoint": client.meta.endpoint_url, "region": client.meta.region_name, **await self._credentials()}
        if bucket not in self._stores or self._stores[bucket][0] != config:
            store = S3Store(bucket, **config, client_options={"allow_http": True}, retry_config={"max_retries": 0})
            self._stores[bucket] = (config, store)
        return self._stores[bucket][1]

    async def _credentials(self) -> dict[str, Any]:
        system = self._system
        if system.anon:
            return {"skip_signature": True}
        values = (system.key, system.secret, system.token)
        if not system.key:
            found = await (await system.session.get_credentials()).get_frozen_credentials()
            values = (found.access_key, found.secret_key, found.token)
        names = ("access_key_id", "secret_access_key", "session_token")
        return {name: value for name, value in zip(names, values, strict=True) if value}


def _note_fork() -> None:
    global _was_imported_before_fork
    _was_imported_before_fork = "obstore" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
