"""One peer's ZeroMQ sockets: encrypted, and open to members only.

A peer pulls from one listening socket, and pushes to each neighbour over a socket of its own.
"""

import os
import queue
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import zmq
from zmq.utils.monitor import parse_monitor_message

from peer.net.guard import HANDSHAKE_BYTES, LOOK_EVERY, Guard, Key
from peer.net.listener import Listener, endpoint, most_held
from protocol.config.spec import RunSpec, ip_of
from protocol.node import actions as a
from protocol.record import events as e
from protocol.wire.encoding import Encoding
from protocol.wire.messages import Message, Pulse, Status

MAX_QUEUED_OUT = 2048  # nearly all of them heartbeats: the protocol keeps at most two models in flight
SLOW_MESSAGE = 2**20  # bytes; heartbeats must not wait behind a larger one on a real network
_WATCHED = (
    zmq.EVENT_CONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
)


@dataclass
class _Outlet:
    """A socket to a neighbour."""

    peer: int
    push: zmq.Socket
    monitor: zmq.Socket
    only_pulses: bool
    connection: Key | None = None


def keypair() -> tuple[bytes, bytes]:
    """A new public and secret key, as Z85 text."""
    return zmq.curve_keypair()


def public_key_of(secret: bytes) -> bytes:
    return zmq.curve_public(secret)


class Transport:
    def __init__(
        self,
        spec: RunSpec,
        me: int,
        secret: bytes,
        members: Mapping[int, bytes],
        encoding: Encoding,
        wake: int,
    ) -> None:
        """`wake` is a pipe; a byte in it ends `poll` early."""
        self._spec = spec
        self._me = me
        self._secret = secret
        self._members = members
        self._encoding = encoding
        self._context = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, 1024 + 6 * len(spec.neighbours[me]))
        self._context.linger = 0
        self._poller = zmq.Poller()
        self._poller.register(wake, zmq.POLLIN)
        self._wake = wake
        self._outlets: dict[int, list[_Outlet]] = {}  # by neighbour
        self._monitors: dict[zmq.Socket, _Outlet] = {}
        self._resolving: set[int] = set()
        self._resolved: queue.SimpleQueue[tuple[int, str]] = queue.SimpleQueue()
        self._dials = 0
        self.sent = 0
        self._guard = Guard(spec.members, most_held(encoding))
        # Hundreds of idle peers on one machine must not spend its cores on waking up.
        self._longest_wait = LOOK_EVERY * (1 if spec.spans_machines else max(1, spec.members / 32))
        others = {node: key for node, key in members.items() if node != me}
        self._listener = Listener(self._context, spec.addresses[me], secret, others, encoding, self._guard)
        for each in self._listener.sockets:
            self._poller.register(each, zmq.POLLIN)

    @property
    def received(self) -> int:
        return self._listener.received

    def dial(self, peer: int) -> None:
        self.hang_up(peer, linger=0)
        self._outlets[peer] = []
        address = self._spec.addresses[peer]
        if ip_of(address.host) is not None:
            self._connect(peer, address.host)
        elif peer not in self._resolving:
            self._resolving.add(peer)
            threading.Thread(target=self._resolve, args=(peer,), daemon=True).start()

    def _resolve(self, peer: int) -> None:
        """On a thread of its own, since a slow look-up inside ZeroMQ would hold up every connection."""
        while True:
            try:
                self._resolved.put((peer, socket.gethostbyname(self._spec.addresses[peer].host)))
                return
            except OSError:
                time.sleep(0.5)

    def _connect(self, peer: int, ip: str) -> None:
        address = self._spec.addresses[peer]
        pulses = self._encoding.max_frame > SLOW_MESSAGE and not address.is_loopback
        for index in range(1 + pulses):
            push = self._context.socket(zmq.PUSH)
            push.ipv6 = ":" in ip
            push.curve_serverkey = self._members[peer]
            push.curve_publickey = self._members[self._me]
            push.curve_secretkey = self._secret
            push.immediate = True  # what is queued dies with the connection
            push.sndhwm = MAX_QUEUED_OUT
            push.maxmsgsize = HANDSHAKE_BYTES  # nothing else comes back
            push.connect_timeout = 2000
            push.reconnect_ivl = 20
            push.reconnect_ivl_max = 250
            self._dials += 1
            monitor = push.get_monitor_socket(_WATCHED, f"inproc://monitor-{self._dials}")
            self._monitors[monitor] = _Outlet(peer, push, monitor, only_pulses=index > 0)
            self._outlets[peer].append(self._monitors[monitor])
            self._poller.register(monitor, zmq.POLLIN)
            push.connect(endpoint(ip, address.port))

    def hang_up(self, peer: int, linger: int = 1000) -> None:
        for outlet in self._outlets.pop(peer, []):
            outlet.push.disable_monitor()
            self._poller.unregister(outlet.monitor)
            del self._monitors[outlet.monitor]
            outlet.monitor.close()
            outlet.push.close(linger)
            if outlet.connection:
                self._guard.closed(outlet.connection)

    def send(self, peer: int, message: Message) -> None:
        """Never blocks. What cannot be sent is lost, and the protocol makes up for it."""
        for outlet, content in zip(self._outlets.get(peer, ()), (message, Pulse()), strict=False):
            frames = self._encoding.encode(self._me, content)
            try:
                outlet.push.send_multipart(frames, zmq.NOBLOCK, copy=False)
                self.sent += sum(map(len, frames))
            except zmq.Again:
                pass
            if not isinstance(message, Status):
                return

    def poll(self, seconds: float) -> Iterator[a.Input | e.Event]:
        while not self._resolved.empty():
            peer, ip = self._resolved.get()
            self._resolving.discard(peer)
            if self._outlets.get(peer) == []:
                self._connect(peer, ip)
        for ready, _ in self._poller.poll(int(min(max(0, seconds), self._longest_wait) * 1000) + 1):
            if ready == self._wake:
                os.read(self._wake, 4096)
            elif ready in self._listener.sockets:
                yield from self._listener.serve(ready, len(self._outlets))
            elif ready in self._monitors:
                yield from self._follow(self._monitors[ready])
        self._guard.look()
        yield from self._guard.take_complaints()

    def _follow(self, outlet: _Outlet) -> Iterator[a.Input]:
        news = parse_monitor_message(outlet.monitor.recv_multipart())
        if news["event"] == zmq.EVENT_CONNECTED:
            outlet.connection = Key(news["value"], self._spec.addresses[outlet.peer].port, outlet.peer)
            self._guard.opened(outlet.connection)
            return
        if news["event"] == zmq.EVENT_DISCONNECTED and outlet.connection:
            self._guard.closed(outlet.connection)
            outlet.connection = None
            outlet.push.get(zmq.EVENTS)  # a socket frees what a connection brought only when it is used
        if not outlet.only_pulses:
            up = news["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED
            yield (a.Connected if up else a.Disconnected)(outlet.peer)

    def close(self) -> None:
        for peer in list(self._outlets):
            self.hang_up(peer, linger=250)
        self._listener.close()
        self._context.term()
