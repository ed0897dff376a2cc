"""The ZeroMQ sockets that one peer has open, and the wait for any of them."""

import time
from collections import deque
from collections.abc import Iterator

import zmq

from peer.net.connections import Contact
from peer.net.dialler import Dialler, Resolver, curve_client
from peer.net.guard import Guard
from peer.net.listener import Caller

MAX_SOCKETS = 16_384
RETRY_AFTER = 1.0  # seconds

Connection = Caller | Dialler


class Sockets:
    def __init__(self, secret: bytes, max_frame: int, guard: Guard) -> None:
        self._secret = secret
        self._guard = guard
        self._retries: deque[tuple[float, int]] = deque()  # when, and whom
        self.max_frame = max_frame
        self.context = zmq.Context()
        self.context.set(zmq.MAX_SOCKETS, MAX_SOCKETS)
        self.context.linger = 0
        self.poller = zmq.Poller()
        self.resolver = Resolver()
        self.diallers: dict[zmq.Socket, Dialler] = {}

    def dial(self, peer: int, contact: Contact, ip: str) -> Dialler:
        assert contact.address is not None
        dealer = curve_client(self.context, self.max_frame, self._secret, contact.key)
        dialler = Dialler(dealer, peer, ip, contact.address.port, self._guard)
        for each in dialler.sockets:
            self.diallers[each] = dialler
            self.poller.register(each, zmq.POLLIN)
        return dialler

    def close(self, connection: Connection | None, linger: int = 0) -> None:
        if isinstance(connection, Caller):
            self._guard.cut(connection.key)
        elif connection and connection.sockets[0] in self.diallers:
            for each in connection.sockets:
                del self.diallers[each]
                self.poller.unregister(each)
            connection.close(linger)

    def retry_later(self, peer: int) -> None:
        self._retries.append((time.monotonic() + RETRY_AFTER, peer))

    def retries_due(self) -> Iterator[int]:
        while self._retries and self._retries[0][0] <= time.monotonic():
            yield self._retries.popleft()[1]
