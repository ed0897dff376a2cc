"""Bounds what a peer's connections can make it hold, where ZeroMQ has no option for that.

ZeroMQ limits a frame, and the whole messages that wait. It keeps the frames of an unfinished message without
limit, and accepts any number of connections. So the guard asks the kernel how many bytes ZeroMQ has taken
from each connection, takes off those that were delivered, and shuts a connection that holds too much.
"""

import contextlib
import fcntl
import socket
import struct
import termios
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from protocol.record import events as e

LOOK_EVERY = 0.05  # seconds
HANDSHAKE_BYTES = 4096  # more than either end of a CURVE handshake needs
MAX_MEMBER_CONNECTIONS = 4  # two in use, and two that they have replaced

_RECEIVED = struct.Struct("128xQ")  # tcpi_bytes_received in Linux's `tcp_info`
_CURVE_FRAMING = 33  # bytes, before ZeroMQ's own 2 or 9


class Key(NamedTuple):
    """Names a connection. Its descriptor alone may be another socket's before its end has been reported."""

    descriptor: int  # ZeroMQ's, which may close it at any time
    port: int  # of the end that listens
    dialled: bool = False


@dataclass(eq=False)
class _Connection:
    key: Key
    member: int | None = None  # known from its first message on
    delivered: int = 0  # bytes, as they were on the wire

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[socket.socket]:
        """Raises `OSError` if the descriptor has been closed, or has become something else."""
        tcp = socket.socket(fileno=self.key.descriptor)
        try:
            address = tcp.getpeername() if self.key.dialled else tcp.getsockname()
            if address[1:2] != (self.key.port,):
                raise ConnectionError
            yield tcp
        finally:
            tcp.detach()

    def held(self) -> int:
        """The bytes that ZeroMQ holds of it."""
        with contextlib.suppress(OSError), self.borrowed() as tcp:
            (received,) = _RECEIVED.unpack(tcp.getsockopt(socket.SOL_TCP, socket.TCP_INFO, _RECEIVED.size))
            (unread,) = struct.unpack("i", fcntl.ioctl(tcp, termios.FIONREAD, bytes(4)))
            return max(0, received - unread - self.delivered)
        return 0


class Guard:
    def __init__(self, members: int, most_held: int, knock: int = 0) -> None:
        """`most_held` is the most bytes that wait on an honest member's connection; `knock`, a visitor's."""
        self._most_unproved = HANDSHAKE_BYTES + knock
        self._most_held = most_held
        self.members = members
        self._connections: dict[Key, _Connection] = {}  # the longest unheard comes first
        self._admitted: set[int] = set()
        self._complaints: list[e.Event] = []
        self._next_look = 0.0

    def opened(self, key: Key) -> None:
        self._connections[key] = _Connection(key)

    def proved(self, key: Key, member: int) -> None:
        """The far end of a dialled connection has shown that it is this member."""
        self.delivered(key, member, 0)

    def closed(self, key: Key) -> None:
        self._connections.pop(key, None)

    def delivered(self, key: Key, member: int | None, size: int) -> None:
        """A whole message has been read, which took `size` bytes on the wire."""
        if key not in self._connections:
            return
        connection = self._connections[key] = self._connections.pop(key)
        connection.delivered += size
        before, connection.member = connection.member, member
        if member is not None and member != before:
            self._admitted.add(member)
            self._limit(member, MAX_MEMBER_CONNECTIONS, "too many connections")

    def limit_strangers(self) -> None:
        """The oldest go, so that a flood does not lock a member out."""
        most = 64 + 2 * self.members  # all members may dial at once, each twice
        self._limit(None, most, "too many connections that have sent no message")

    def _limit(self, member: int | None, most: int, reason: str) -> None:
        alike = [each for key, each in self._connections.items() if each.member == member and not key.dialled]
        for connection in alike[:-most]:
            self._shut(connection, reason)

    def look(self) -> None:
        """Shut the connections that hold too much. Call it often: it does nothing until a look is due."""
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + LOOK_EVERY
        room = self._most_held * len(self._admitted)
        for connection in list(self._connections.values())[::-1]:
            held = connection.held()
            if connection.member is None:
                if held > self._most_unproved:
                    self._shut(connection, "it sent more than a handshake")
            elif held > self._most_held:
                self._shut(connection, "a message without end")
            elif held > room:
                self._shut(connection, "too many unfinished messages")
            else:
                room -= held

    def cut(self, key: Key) -> str | None:
        """ZeroMQ then finds the connection broken, and frees what it held. Returns the far end's address."""
        if connection := self._connections.pop(key, None):
            with contextlib.suppress(OSError), connection.borrowed() as tcp:
                address: str = tcp.getpeername()[0]
                tcp.shutdown(socket.SHUT_RDWR)
                return address
        return None

    def _shut(self, connection: _Connection, reason: str) -> None:
        if address := self.cut(connection.key):
            if connection.member is None:
                self._complaints.append(e.Refused(address=address, reason=reason))
            else:
                self._complaints.append(e.Dropped(sender=connection.member, reason=reason))

    def take_complaints(self) -> Sequence[e.Event]:
        complaints, self._complaints = self._complaints, []
        return complaints


def wire_size(frame_bytes: int) -> int:
    size = frame_bytes + _CURVE_FRAMING
    return size + (2 if size < 256 else 9)
