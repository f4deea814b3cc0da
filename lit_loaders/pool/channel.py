"""Messages over a socket. Nothing blocks, so a peer that stops in mid-message cannot stall the other side."""

import contextlib
import pickle
import select
import selectors
import socket
from typing import Any

_PREFIX = 8
_CHUNK = 1 << 16


class Channel:
    """One end of a socket that carries pickled messages."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.connection = connection
        self.ended = False
        self.unsent = bytearray()
        self._unread = bytearray()

    def send(self, message: object) -> None:
        body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self.unsent += len(body).to_bytes(_PREFIX, "little")
        self.unsent += body
        self._flush()

    def receive(self) -> list[Any]:
        """The whole messages that have arrived. Also pushes out what is waiting to be sent."""
        self._flush()
        self._fill()
        messages = []
        while len(self._unread) >= _PREFIX:
            end = _PREFIX + int.from_bytes(self._unread[:_PREFIX], "little")
            if len(self._unread) < end:
                break
            messages.append(pickle.loads(self._unread[_PREFIX:end]))
            del self._unread[:end]
        return messages

    def wait(self, seconds: float) -> bool:
        """Whether `receive` has something to do, after at most `seconds`."""
        if not hasattr(select, "poll"):
            return any(select.select([self.connection], [self.connection] if self.unsent else [], [], seconds))
        poller = select.poll()
        poller.register(self.connection, select.POLLIN | (select.POLLOUT if self.unsent else 0))
        return bool(poller.poll(seconds * 1000))

    def close(self) -> None:
        # A shutdown reaches the peer even while forked processes hold copies of the descriptor.
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        self.connection.close()
        self.ended = True

    def _flush(self) -> None:
        try:
            while self.unsent:
                del self.unsent[: self.connection.send(self.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self.unsent.clear()
            self.ended = True

    def _fill(self) -> None:
        try:
            while chunk := self.connection.recv(_CHUNK):
                self._unread += chunk
                if len(chunk) < _CHUNK:
                    return
        except BlockingIOError:
            return
        except OSError:
            pass
        self.ended = True


class ChannelSet:
    """Channels that are waited on together, at a cost that does not grow with their number."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._sending: set[Channel] = set()

    def add(self, channel: Channel, owner: object) -> None:
        self._selector.register(channel.connection, selectors.EVENT_READ, owner)

    def remove(self, channel: Channel) -> None:
        self._sending.discard(channel)
        self._selector.unregister(channel.connection)

    def send(self, channel: Channel, message: object) -> None:
        channel.send(message)
        if channel.unsent:
            self._sending.add(channel)
            self._wait_for(channel, selectors.EVENT_READ | selectors.EVENT_WRITE)

    def wait(self, seconds: float) -> list[Any]:
        """The owners of the channels on which `receive` has something to do, after at most `seconds`."""
        for channel in [channel for channel in self._sending if not channel.unsent]:
            self._sending.remove(channel)
            self._wait_for(channel, selectors.EVENT_READ)
        return [key.data for key, _ in self._selector.select(seconds)]

    def _wait_for(self, channel: Channel, events: int) -> None:
        self._selector.modify(channel.connection, events, self._selector.get_key(channel.connection).data)
