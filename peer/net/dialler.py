"""One connection that a peer opens. It is used once: what was queued for it must not reach a later one."""

import itertools
import queue
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from enum import Enum, auto

import zmq
from zmq.utils.monitor import parse_monitor_message

from peer.net.connections import MAX_QUEUED_IN, bounded, endpoint, read_frames
from peer.net.guard import Guard, Key
from protocol.wire.messages import Payload

_WATCHED = (
    zmq.EVENT_CONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
)
_monitors = itertools.count()


class Progress(Enum):
    REFUSED = auto()  # nothing listens there, or the handshake failed; it keeps trying
    OPENED = auto()  # the far end has proved its key
    ENDED = auto()  # after it had opened


def curve_client(context: zmq.Context, max_frame: int, secret: bytes, server_key: bytes) -> zmq.Socket:
    dealer = bounded(context, zmq.DEALER, max_frame)
    dealer.curve_serverkey = server_key
    dealer.curve_publickey = zmq.curve_public(secret)
    dealer.curve_secretkey = secret
    dealer.connect_timeout = 2000
    dealer.reconnect_ivl = 20
    dealer.reconnect_ivl_max = 250
    return dealer


class Dialler:
    def __init__(self, dealer: zmq.Socket, peer: int, ip: str, port: int, guard: Guard) -> None:
        self.peer = peer
        self.ip = ip
        self.opened = False
        self._port = port
        self._guard = guard
        self._key: Key | None = None
        self._dealer = dealer
        self._monitor = dealer.get_monitor_socket(_WATCHED, f"inproc://dialler-{next(_monitors)}")
        self.sockets = (dealer, self._monitor)
        dealer.ipv6 = ":" in ip
        dealer.connect(endpoint(ip, port))

    def send(self, frames: Sequence[Payload]) -> bool:
        try:
            self._dealer.send_multipart(frames, zmq.NOBLOCK, copy=False)
        except zmq.Again:
            return False
        return True

    def serve(self, ready: zmq.Socket) -> Iterator[list[zmq.Frame] | Progress]:
        """Take what one of its `sockets` has."""
        if ready is self._dealer:
            yield from self._read()
            return
        news = parse_monitor_message(self._monitor.recv_multipart())
        if news["event"] == zmq.EVENT_CONNECTED:
            self._key = Key(news["value"], self._port, dialled=True)
            self._guard.opened(self._key)
        elif news["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self.opened = True
            if self._key:
                self._guard.proved(self._key, self.peer)
            yield Progress.OPENED
        else:
            yield from self._read()
            self._forget_connection()
            if not self._dealer.closed:
                yield Progress.ENDED if self.opened else Progress.REFUSED

    def _read(self) -> Iterator[list[zmq.Frame]]:
        for _ in range(MAX_QUEUED_IN + 1):
            if self._dealer.closed:  # over one of its messages
                return
            try:
                frames, size = read_frames(self._dealer, self._guard)
            except zmq.Again:
                return
            if self._key:
                self._guard.delivered(self._key, self.peer, size)
            yield frames

    def _forget_connection(self) -> None:
        if self._key:
            self._guard.closed(self._key)
        self._key = None

    def close(self, linger: int) -> None:
        self._dealer.disable_monitor()
        self._monitor.close()
        self._dealer.close(linger)
        self._forget_connection()


class Resolver:
    """Looks host names up on threads of their own: a slow look-up inside ZeroMQ holds up every connection."""

    def __init__(self) -> None:
        self._pending: set[str] = set()
        self._found: queue.SimpleQueue[tuple[str, str]] = queue.SimpleQueue()

    def look_up(self, host: str) -> None:
        if host not in self._pending:
            self._pending.add(host)
            threading.Thread(target=self._resolve, args=(host,), daemon=True).start()

    def _resolve(self, host: str) -> None:
        while True:
            try:
                self._found.put((host, socket.gethostbyname(host)))
                return
            except OSError:
                time.sleep(0.5)

    def found(self) -> Iterator[tuple[str, str]]:
        """Each host that has resolved since the last call, with its IP address."""
        while not self._found.empty():
            host, ip = self._found.get()
            self._pending.discard(host)
            yield host, ip
