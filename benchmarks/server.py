"""A file server on the loopback address that adds latency, counts, and fails on demand. The tests use it too.

It speaks HTTP with ranges and pages of links, and as much of S3 as reading takes: the first folder is the bucket.
"""

import contextlib
import html
import multiprocessing
import re
import socket
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

_REQUESTS, _BYTES, _WAITED_MICROSECONDS = range(3)


class Counts(NamedTuple):
    """The requests and the bytes of files so far, and the seconds for which all requests together were delayed."""

    requests: int
    bytes: int
    waited: float

    def since(self, earlier):
        return Counts(*(now - before for now, before in zip(self, earlier, strict=True)))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):  # the client has gone
            super().handle()

    def do_GET(self):
        server = self.server
        address = urlsplit(self.path)
        name = unquote(address.path).strip("/")
        server.add(_REQUESTS, 1)
        time.sleep(server.latency)
        server.add(_WAITED_MICROSECONDS, int(server.latency * 1e6))
        self.fault = server.fault(self.command, name)
        if self.fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
        elif isinstance(self.fault, int):
            self.reply(self.fault, b"", server.fault_headers)
        else:
            self.answer(name, dict(parse_qsl(address.query)))

    do_HEAD = do_GET

    def answer(self, name, query):
        path = self.server.root / name
        is_s3 = "Authorization" in self.headers
        if "list-type" in query:
            self.reply(200, _bucket_listing(path, query))
        elif path.is_file():
            self.send_file(path)
        elif not path.is_dir() or (is_s3 and "/" in name):
            self.reply(404, b"")
        else:
            names = sorted(quote(child.name) + "/" * child.is_dir() for child in path.iterdir())
            page = "".join(f'<a href="{name}">{name}</a>\n' for name in names)
            self.reply(200, page.encode(), {"Content-Type": "text/html"})

    def reply(self, status, body, headers=None):
        self.send_headers(status, {"Content-Length": len(body), **(headers or {})})
        if self.command == "GET":
            self.wfile.write(body)

    def send_headers(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def send_file(self, path):
        size = path.stat().st_size
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        start, stop = (int(span[1]), min(int(span[2]) + 1, size)) if span else (0, size)
        if span and start >= size:
            self.reply(416, b"")
            return
        headers = {
            "Content-Length": stop - start,
            "Content-Type": "application/octet-stream",
            "ETag": etag(path),
            "Last-Modified": self.date_time_string(path.stat().st_mtime),
        }
        if span:
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        self.send_headers(206 if span else 200, headers)
        if self.fault == "cut":
            stop = (start + stop) // 2
            self.close_connection = True
        if self.command == "GET" and stop > start:
            self.server.add(_BYTES, stop - start)
            with path.open("rb") as file:
                self.connection.sendfile(file, start, stop - start)


def etag(path):
    return f'"{path.stat().st_mtime_ns:x}-{path.stat().st_size:x}"'


def _bucket_listing(bucket, query):
    prefix = query.get("prefix", "")
    entries = {}
    for path in sorted((bucket / prefix.rpartition("/")[0]).rglob("*")):
        key = path.relative_to(bucket).as_posix()
        if not path.is_file() or not key.startswith(prefix):
            continue
        folder, slash, _ = key.removeprefix(prefix).partition("/")
        if slash and query.get("delimiter"):
            entries[folder] = f"<CommonPrefixes><Prefix>{html.escape(prefix + folder)}/</Prefix></CommonPrefixes>"
        else:
            details = f"<ETag>{etag(path)}</ETag><Size>{path.stat().st_size}</Size>"
            date = "<LastModified>2026-01-01T00:00:00.000Z</LastModified>"
            entries[key] = f"<Contents><Key>{html.escape(key)}</Key>{details}{date}</Contents>"
    listed = list(entries.values())[: int(query.get("max-keys", len(entries)))]
    return f"<ListBucketResult><KeyCount>{len(listed)}</KeyCount>{''.join(listed)}</ListBucketResult>".encode()


class Server(ThreadingHTTPServer):
    """Serves the folder `root`.

    `fault(method, name)` decides each answer: None, a status, "reset" to drop the connection, or "cut" for half a body.
    """

    request_queue_size = 1024
    block_on_close = False

    def __init__(self, root, latency=0.0, handler=Handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.root = Path(root)
        self.latency = latency
        self.fault = lambda _method, _name: None
        self.fault_headers = {}
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.s3_options = {"endpoint_url": self.url, "key": "dummy", "secret": "dummy"}
        self._cells = multiprocessing.RawArray("q", 3)
        self._lock = threading.Lock()

    def add(self, cell, amount):
        with self._lock:
            self._cells[cell] += amount

    def counts(self):
        return Counts(self._cells[_REQUESTS], self._cells[_BYTES], self._cells[_WAITED_MICROSECONDS] / 1e6)

    @contextlib.contextmanager
    def on_thread(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()

    @contextlib.contextmanager
    def in_process(self):
        """Serves from a forked process. The counts are shared, but later settings do not reach it."""
        process = multiprocessing.get_context("fork").Process(target=self.serve_forever)
        process.start()
        with self:
            try:
                yield self
            finally:
                process.kill()
                process.join()
