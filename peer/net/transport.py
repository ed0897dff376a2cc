"""One peer's ZeroMQ sockets: encrypted, and open to members only.

A peer pulls from one listening socket, and pushes to each neighbour over a socket of its own. The sender
of a message is whoever proved its key in the CURVE handshake, never what the message claims.
"""

import contextlib
import os
import queue
import socket
import threading
import time
from collections.abc import Iterator, Mapping

import zmq
from zmq.utils import z85
from zmq.utils.monitor import parse_monitor_message

from protocol.config.spec import RunSpec, ip_of
from protocol.errors import WireError
from protocol.node import actions as a
from protocol.record import events as e
from protocol.wire.encoding import MAX_FRAMES, Encoding
from protocol.wire.messages import Message, Pulse, Status

MAX_QUEUED_IN = 4  # messages of one connection that wait to be read
MAX_QUEUED_OUT = 2048  # nearly all of them heartbeats: the protocol keeps at most two models in flight
SLOW_MESSAGE = 2**20  # bytes; heartbeats must not wait behind a larger one on a real network
_WATCHED = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
_BAD_HANDSHAKE = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL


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
        self._member_of = {z85.decode(key): node for node, key in members.items()}
        self._encoding = encoding
        self._context = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, 1024 + 4 * len(spec.neighbours[me]))
        self._poller = zmq.Poller()
        self._poller.register(wake, zmq.POLLIN)
        self._wake = wake
        self._pushes: dict[int, list[zmq.Socket]] = {}  # the second, if any, carries only pulses
        self._monitors: dict[zmq.Socket, int] = {}
        self._resolving: set[int] = set()
        self._resolved: queue.SimpleQueue[tuple[int, str]] = queue.SimpleQueue()
        self._dials = 0
        self.sent = self.received = 0
        # Without a gatekeeper in place before the first bind, CURVE would admit every key.
        self._gate = self._open(zmq.REP)
        self._gate.bind("inproc://zeromq.zap.01")
        self._poller.register(self._gate, zmq.POLLIN)
        self._inbox = self._listen()
        self._poller.register(self._inbox, zmq.POLLIN)
        self._poller.register(self._door, zmq.POLLIN)

    def _open(self, kind: int) -> zmq.Socket:
        opened: zmq.Socket = self._context.socket(kind)
        opened.linger = 0
        return opened

    def _listen(self) -> zmq.Socket:
        address = self._spec.addresses[self._me]
        ipv6 = ":" in (address.bind or address.host)
        host = address.bind or (address.host if address.is_loopback else "::" if ipv6 else "0.0.0.0")
        inbox = self._open(zmq.PULL)
        inbox.ipv6 = ipv6
        inbox.curve_server = True
        inbox.curve_secretkey = self._secret
        inbox.zap_domain = b"remnant"
        inbox.maxmsgsize = self._encoding.max_frame + 64  # CURVE's own framing counts too
        inbox.rcvhwm = MAX_QUEUED_IN
        inbox.tcp_keepalive = 1
        inbox.backlog = 1024
        self._door = inbox.get_monitor_socket(_BAD_HANDSHAKE, "inproc://door")
        self._door.rcvhwm = 0  # ZeroMQ's thread would block on a full monitor, and serve nobody
        endpoint = _endpoint(host, address.bind_port or address.port)
        try:
            inbox.bind(endpoint)
        except zmq.ZMQError as error:
            raise OSError(f"cannot listen on {endpoint}: {error.strerror}") from None
        return inbox

    def dial(self, peer: int) -> None:
        self.hang_up(peer, linger=0)
        self._pushes[peer] = []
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
            push = self._open(zmq.PUSH)
            push.ipv6 = ":" in ip
            push.curve_serverkey = self._members[peer]
            push.curve_publickey = self._members[self._me]
            push.curve_secretkey = self._secret
            push.immediate = True  # what is queued dies with the connection
            push.sndhwm = MAX_QUEUED_OUT
            push.connect_timeout = 2000
            push.reconnect_ivl = 20
            push.reconnect_ivl_max = 250
            if index == 0:
                self._dials += 1
                monitor = push.get_monitor_socket(_WATCHED, f"inproc://monitor-{self._dials}")
                self._monitors[monitor] = peer
                self._poller.register(monitor, zmq.POLLIN)
            push.connect(_endpoint(ip, address.port))
            self._pushes[peer].append(push)

    def hang_up(self, peer: int, linger: int = 1000) -> None:
        pushes = self._pushes.pop(peer, [])
        if pushes:
            monitor = pushes[0].get_monitor_socket()
            pushes[0].disable_monitor()
            self._poller.unregister(monitor)
            del self._monitors[monitor]
            monitor.close(linger=0)
        for push in pushes:
            push.close(linger)

    def send(self, peer: int, message: Message) -> None:
        """Never blocks. What cannot be sent is lost, and the protocol makes up for it."""
        for push, content in zip(self._pushes.get(peer, ()), (message, Pulse()), strict=False):
            frames = self._encoding.encode(self._me, content)
            try:
                push.send_multipart(frames, zmq.NOBLOCK, copy=False)
                self.sent += sum(map(len, frames))
            except zmq.Again:
                pass
            if not isinstance(message, Status):
                return

    def poll(self, seconds: float) -> Iterator[a.Input | e.Event]:
        while not self._resolved.empty():
            peer, ip = self._resolved.get()
            self._resolving.discard(peer)
            if self._pushes.get(peer) == []:
                self._connect(peer, ip)
        for ready, _ in self._poller.poll(int(max(0, seconds) * 1000) + 1):
            if ready is self._inbox:
                yield from self._read()
            elif ready == self._wake:
                os.read(self._wake, 4096)
            elif ready is self._gate:
                yield from self._admit()
            elif ready is self._door:
                yield from self._turned_away()
            elif ready in self._monitors:
                event = parse_monitor_message(ready.recv_multipart())["event"]
                up = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
                yield (a.Connected if up else a.Disconnected)(self._monitors[ready])

    def _read(self) -> Iterator[a.Received | e.Event]:
        for _ in range(MAX_QUEUED_IN * max(1, len(self._pushes))):
            try:
                frames = [self._inbox.recv(zmq.NOBLOCK, copy=False)]
            except zmq.Again:
                return
            while frames[-1].more:  # one frame too many is enough to refuse the message
                frames[MAX_FRAMES:] = [self._inbox.recv(copy=False)]
            sender = int(frames[0].get("User-Id"))
            self.received += sum(map(len, frames))
            try:
                message = self._encoding.decode(sender, [frame.buffer for frame in frames])
            except WireError as error:
                yield e.Dropped(sender=sender, reason=str(error))
            else:
                yield a.Received(sender, message, self._encoding.fault(message))

    def _admit(self) -> Iterator[e.Event]:
        version, request, _, address, _, mechanism, *keys = self._gate.recv_multipart()
        member = self._member_of.get(keys[0]) if mechanism == b"CURVE" and keys else None
        if member is None or member == self._me:
            self._gate.send_multipart([version, request, b"400", b"not a member", b"", b""])
            yield e.Refused(address=address.decode(), reason="its key is not a member's")
        else:
            self._gate.send_multipart([version, request, b"200", b"OK", b"%d" % member, b""])

    def _turned_away(self) -> Iterator[e.Event]:
        """One line for all handshakes that have failed before they reached the gate."""
        with contextlib.suppress(zmq.Again):
            while True:
                self._door.recv_multipart(zmq.NOBLOCK)
        yield e.Refused(reason="it has no key, or the keys of another run")

    def close(self) -> None:
        for peer in list(self._pushes):
            self.hang_up(peer, linger=250)
        self._inbox.disable_monitor()
        self._door.close(linger=0)
        self._inbox.close()
        self._gate.close()
        self._context.term()


def _endpoint(host: str, port: int) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"
