"""Tells a server's passing faults from its refusals, and waits for the passing ones to end."""

import dataclasses
import email.utils
import random
import time
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar

from lit_loaders._base import heartbeat
from lit_loaders._base.errors import LoaderError, StorageError
from lit_loaders._base.notices import log
from lit_loaders._base.text import printable

T = TypeVar("T")

DEFAULT_OUTAGE_SECONDS = 300.0
# The limit for errors of an unknown kind, and for a host that has never answered, whose name may well be mistyped.
_DOUBTFUL_SECONDS = 4.0
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 4.0
_SECONDS_BEFORE_WARNING = 2.0
# An outage is taken to be over if no request has failed for this long.
_FORGOTTEN_AFTER_SECONDS = 60.0

_PERMANENT_ERRORS = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, ImportError, TypeError)
_PASSING_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_LASTING_SERVER_STATUSES = (HTTPStatus.NOT_IMPLEMENTED, HTTPStatus.HTTP_VERSION_NOT_SUPPORTED)
# The base classes of failed connections in Python, aiohttp, botocore, httpx and requests, which need not be installed.
_NETWORK_ERROR_NAMES = frozenset(
    {
        "ConnectionError",
        "TimeoutError",
        "ClientConnectionError",
        "ClientPayloadError",
        "HTTPClientError",
        "IncompleteRead",
        "IncompleteReadError",
        "ResponseParserError",
        "TransportError",
        "ChunkedEncodingError",
    }
)
# Unlike the global generator, this is not the one that a sample's transforms are drawing from.
_JITTER = random.SystemRandom()

# The hosts that are known to hold the data, so that their silence is an outage. Workers inherit them.
known_hosts: set[str] = set()


class Refusal(NamedTuple):
    """A server's answer with an error status."""

    status: int
    headers: Mapping[str, str]

    @property
    def is_passing(self) -> bool:
        is_server_error = self.status >= HTTPStatus.INTERNAL_SERVER_ERROR
        return self.status in _PASSING_STATUSES or (is_server_error and self.status not in _LASTING_SERVER_STATUSES)

    @property
    def retry_after(self) -> float:
        """The seconds for which the server has asked to be left alone."""
        value = {name.lower(): value for name, value in self.headers.items()}.get("retry-after", "")
        date = email.utils.parsedate_tz(value)
        if date is not None:
            return email.utils.mktime_tz(date) - time.time()
        return float(value) if value.isdigit() else 0.0


@dataclasses.dataclass
class _Outage:
    """A time in which every request to one host has failed."""

    began: float
    last_failure: float
    is_reported: bool = False


_outages: dict[str, _Outage] = {}


def refusal_in(error: BaseException) -> Refusal | None:
    """The answer behind an error. fsspec reports any status as FileNotFoundError in places, but keeps the cause."""
    for cause in _with_causes(error):
        response: Any = getattr(cause, "response", None)
        if isinstance(response, dict) and "ResponseMetadata" in response:  # botocore
            metadata = response["ResponseMetadata"]
            return Refusal(metadata.get("HTTPStatusCode", 0), metadata.get("HTTPHeaders", {}))
        if hasattr(response, "status_code"):  # httpx and requests
            return Refusal(response.status_code, response.headers)
        status = getattr(cause, "status", None)
        if isinstance(status, int) and status:  # aiohttp
            return Refusal(status, getattr(cause, "headers", None) or {})
    return None


def with_retries(action: Callable[[], T], url: str, host: str, outage_seconds: float, is_link: bool) -> T:
    """The result of a request. After a fault that may pass it is made again, for up to `outage_seconds`.

    `is_link` marks a single sample on the web. Its host may be one of thousands, so an answer does not make that known.
    """
    began = time.monotonic()
    pause = _FIRST_PAUSE_SECONDS
    while True:
        try:
            result = action()
        except LoaderError:
            raise
        except Exception as error:
            refusal = refusal_in(error)
            if refusal is not None and not is_link:
                known_hosts.add(host)
            is_passing = refusal.is_passing if refusal else _network_error_in(error) is not None
            if not is_passing and (refusal or isinstance(error, _PERMANENT_ERRORS)):
                _end_outage(host)
                raise _lasting_error(error, refusal, url) from error.__cause__

            is_outage = is_passing and host in known_hosts
            limit = outage_seconds if is_outage else min(outage_seconds, _DOUBTFUL_SECONDS)
            # The requests that were queued behind this one must not each wait for the whole time again.
            failing_since = min(began, _note_failure(host, url, error, limit).began) if is_outage else began
            seconds_left = failing_since + limit - time.monotonic()
            if seconds_left <= 0:
                raise _final_error(error, url, limit, is_outage) from error
            wanted = max(_JITTER.uniform(pause / 2, pause), refusal.retry_after if refusal else 0)
            _sleep(min(wanted, seconds_left))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        else:
            if not is_link:
                known_hosts.add(host)
            _end_outage(host)
            return result


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _network_error_in(error: BaseException) -> BaseException | None:
    for cause in _with_causes(error):
        if any(base.__name__ in _NETWORK_ERROR_NAMES for base in type(cause).__mro__):
            return cause
    return None


def _describe(error: BaseException) -> str:
    refusal = refusal_in(error)
    if refusal is None:
        cause = _network_error_in(error) or error
        return f"{type(cause).__name__}: {cause}".rstrip(":. ")
    # Only S3's errors say more than their status.
    has_details = isinstance(getattr(error.__cause__, "response", None), dict)
    return f"status {refusal.status}" + (f" ({error})" if has_details else "")


def _lasting_error(error: Exception, refusal: Refusal | None, url: str) -> Exception:
    """The error for an answer that a later request would get too."""
    if refusal is None:
        return FileNotFoundError(printable(f"{url} does not exist.")) if isinstance(error, FileNotFoundError) else error
    text = printable(f"{url} gave {_describe(error)}.")
    if refusal.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
        return FileNotFoundError(text)
    # On the web, a 403 is often about one dead link, which may be skipped.
    if refusal.status == HTTPStatus.FORBIDDEN and url.startswith("http"):
        return PermissionError(text)
    if isinstance(error, PermissionError) or refusal.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return RefusedError(f"{text} Check the credentials, in storage_options or the environment.")
    return OSError(text)


class RefusedError(StorageError, PermissionError):
    """An error for credentials that a server does not accept."""


def _final_error(error: Exception, url: str, seconds: float, is_outage: bool) -> Exception:
    text = printable(f"{url} has kept failing for {seconds:g} s, last with {_describe(error)}.")
    if is_outage:
        return StorageError(f"{text} To wait longer, pass storage_options={{'outage_timeout': SECONDS}}.")
    return ConnectionError(text)


def _note_failure(host: str, url: str, error: Exception, limit: float) -> _Outage:
    now = time.monotonic()
    outage = _outages.get(host)
    if outage is None or now - outage.last_failure > _FORGOTTEN_AFTER_SECONDS:
        outage = _outages[host] = _Outage(began=now, last_failure=now)
    outage.last_failure = now
    if not outage.is_reported and now - outage.began > _SECONDS_BEFORE_WARNING:
        outage.is_reported = True
        log.warning(printable(f"{url} fails with {_describe(error)}. Waiting for up to {limit:g} s, and trying again."))
    return outage


def _end_outage(host: str) -> None:
    outage = _outages.pop(host, None)
    if outage is not None and outage.is_reported:
        log.warning("The storage answers again, after %.0f s.", time.monotonic() - outage.began)


def _sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        heartbeat.beat()
        time.sleep(min(heartbeat.BEAT_SECONDS, max(0, end - time.monotonic())))
