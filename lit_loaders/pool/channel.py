"""Messages over a socket. Nothing blocks, so a peer that stops in mid-message cannot stall the other side."""

import contextlib
import pickle
import select
import selectors
import socket
import threading
from typing import Any

# Each message is a pickle, after a header that holds the pickle's length.
_HEADER_BYTES = 8
_READ_BYTES = 1 << 16


class Channel:
    """One end of a socket that carries pickled messages.

    Attributes:
        connection: The socket.
        ended: Whether either end has been closed.
        unsent: The bytes that the socket had no room for. Each later `send` or `receive` tries them again.
    """

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.connection = connection
        self.ended = False
        self.unsent = bytearray()
        self._unread = bytearray()

    def send(self, message: object) -> None:
        body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self.unsent += len(body).to_bytes(_HEADER_BYTES, "little")
        self.unsent += body
        self._write_socket()

    def receive(self) -> list[Any]:
        """Returns the messages that have arrived in full. It also tries to send the unsent bytes."""
        self._write_socket()
        self._read_socket()
        messages = []
        while len(self._unread) >= _HEADER_BYTES:
            body_length = int.from_bytes(self._unread[:_HEADER_BYTES], "little")
            end = _HEADER_BYTES + body_length
            if len(self._unread) < end:
                break
            messages.append(pickle.loads(self._unread[_HEADER_BYTES:end]))
            del self._unread[:end]
        return messages

    def wait(self, seconds: float) -> bool:
        """Waits until `receive` has bytes to read or room to write. Returns False if `seconds` pass first."""
        if not hasattr(select, "poll"):
            writers = [self.connection] if self.unsent else []
            return any(select.select([self.connection], writers, [], seconds))
        events = select.POLLIN
        if self.unsent:
            events |= select.POLLOUT
        poller = select.poll()
        poller.register(self.connection, events)
        return bool(poller.poll(seconds * 1000))

    def close(self) -> None:
        # A shutdown reaches the peer even while forked processes hold copies of the descriptor.
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        self.connection.close()
        self.ended = True

    def _write_socket(self) -> None:
        try:
            while self.unsent:
                sent_bytes = self.connection.send(self.unsent)
                del self.unsent[:sent_bytes]
        except BlockingIOError:  # the socket is full
            pass
        except OSError:
            self.unsent.clear()
            self.ended = True

    def _read_socket(self) -> None:
        while True:
            try:
                chunk = self.connection.recv(_READ_BYTES)
            except BlockingIOError:  # the socket is empty
                return
            except OSError:
                chunk = b""
            if not chunk:
                self.ended = True
                return
            self._unread += chunk
            if len(chunk) < _READ_BYTES:
                return


class SharedChannel:
    """A Channel that belongs to one thread. A second thread may `peek` at the messages that it has yet to receive."""

    def __init__(self, connection: socket.socket) -> None:
        self._channel = Channel(connection)
        self._lock = threading.Lock()
        self._peeked: list[Any] = []

    @property
    def ended(self) -> bool:
        return self._channel.ended and not self._peeked

    def send(self, message: object) -> None:
        with self._lock:
            self._channel.send(message)

    def receive(self) -> list[Any]:
        with self._lock:
            messages = self._peeked + self._channel.receive()
            self._peeked = []
            return messages

    def wait(self, seconds: float) -> bool:
        with self._lock:
            return bool(self._peeked) or self._channel.wait(seconds)

    def peek(self, seconds: float) -> list[Any] | None:
        """The messages that have arrived, after a wait of up to `seconds` for more. None if no more can come."""
        if self._channel.ended:
            return None
        # Only the main thread waits with the lock. So no message that it is waiting for can be taken from under it.
        self._channel.wait(seconds)
        if not self._lock.acquire(timeout=seconds):
            return []
        try:
            self._peeked += self._channel.receive()
            return list(self._peeked)
        finally:
            self._lock.release()

    def close(self) -> None:
        self._channel.close()


class ChannelSet:
    """Channels that are waited on together, at a cost that does not grow with their number."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        # The channels with unsent bytes, for which `wait` also ends when there is room to write.
        self._sending: set[Channel] = set()

    def add(self, channel: Channel, owner: object) -> None:
        """Adds a channel. `wait` returns its `owner` in its place."""
        self._selector.register(channel.connection, selectors.EVENT_READ, owner)

    def remove(self, channel: Channel) -> None:
        self._sending.discard(channel)
        self._selector.unregister(channel.connection)

    def send(self, channel: Channel, message: object) -> None:
        channel.send(message)
        if channel.unsent:
            self._sending.add(channel)
            self._set_events(channel, selectors.EVENT_READ | selectors.EVENT_WRITE)

    def wait(self, seconds: float) -> list[Any]:
        """Waits at most `seconds`, and returns the owners of the channels on which `receive` should be called."""
        flushed = [channel for channel in self._sending if not channel.unsent]
        for channel in flushed:
            self._sending.remove(channel)
            self._set_events(channel, selectors.EVENT_READ)
        return [key.data for key, _ in self._selector.select(seconds)]

    def _set_events(self, channel: Channel, events: int) -> None:
        owner = self._selector.get_key(channel.connection).data
        self._selector.modify(channel.connection, events, owner)
