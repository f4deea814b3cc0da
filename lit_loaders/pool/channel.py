"""Messages over a socket. Nothing blocks, so a peer that stops in mid-message cannot stall the other side."""

import contextlib
import pickle
import select
import socket
from collections.abc import Sequence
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


def wait(channels: Sequence[Channel], seconds: float) -> list[Channel]:
    """The channels on which `receive` has something to do, after at most `seconds`."""
    by_descriptor = {channel.connection.fileno(): channel for channel in channels}
    if not hasattr(select, "poll"):
        writers = [descriptor for descriptor, channel in by_descriptor.items() if channel.unsent]
        readable, writable, _ = select.select(list(by_descriptor), writers, [], seconds)
        return [by_descriptor[descriptor] for descriptor in {*readable, *writable}]
    poller = select.poll()
    for descriptor, channel in by_descriptor.items():
        poller.register(descriptor, select.POLLIN | (select.POLLOUT if channel.unsent else 0))
    return [by_descriptor[descriptor] for descriptor, _ in poller.poll(seconds * 1000)]
