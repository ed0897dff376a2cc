"""A peer's one listening socket. It answers over the connections that it has accepted.

The sender of a message is whoever proved its key in the CURVE handshake, never what the message claims.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import zmq
from zmq.utils import z85
from zmq.utils.monitor import parse_monitor_message

from peer.net.connections import MAX_QUEUED_IN, bounded, endpoint, listening_on, read_frames
from peer.net.guard import Guard, Key
from protocol.config.spec import Address
from protocol.record import events as e
from protocol.wire.messages import Payload

_WATCHED = zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL


@dataclass(frozen=True)
class Caller:
    """A connection that the listener has accepted."""

    key: Key
    public_key: bytes  # which the far end has proved
    host: str  # from which it came
    identity: bytes  # by which ZeroMQ finds the way back
    router: zmq.Socket = field(repr=False)

    def send(self, frames: Sequence[Payload]) -> bool:
        try:
            self.router.send_multipart([self.identity, *frames], zmq.NOBLOCK, copy=False)
        except zmq.ZMQError:  # its queue is full, or it has closed
            return False
        return True


class Arrival(NamedTuple):
    caller: Caller
    frames: list[zmq.Frame]
    size: int  # on the wire


class Closed(NamedTuple):
    """An accepted connection has ended, and all that it brought has been read."""

    key: Key


News = Arrival | Closed | e.Event


class Listener:
    def __init__(
        self,
        context: zmq.Context,
        address: Address,
        secret: bytes,
        admits: Callable[[bytes], bool],
        max_frame: int,
        guard: Guard,
    ) -> None:
        """`admits` says whether a public key may complete the handshake."""
        self._admits = admits
        self._guard = guard
        host, self._port = listening_on(address)
        self._open = 0  # connections
        # Without a gatekeeper in place before the first bind, CURVE would admit every key.
        self._gate = context.socket(zmq.REP)
        self._gate.bind("inproc://zeromq.zap.01")
        self._router = router = bounded(context, zmq.ROUTER, max_frame)
        router.router_mandatory = True
        router.ipv6 = ":" in host
        router.curve_server = True
        router.curve_secretkey = secret
        router.zap_domain = b"remnant"
        router.backlog = 1024
        self._monitor = router.get_monitor_socket(_WATCHED, "inproc://listener")
        self._monitor.rcvhwm = 0  # ZeroMQ's thread would block on a full monitor, and serve nobody
        self.sockets = (self._monitor, self._gate, router)
        try:
            router.bind(endpoint(host, self._port))
        except zmq.ZMQError as error:
            self.close()
            raise OSError(f"cannot listen on {endpoint(host, self._port)}: {error.strerror}") from None

    def serve(self, ready: zmq.Socket) -> Iterator[News]:
        """Take what one of its `sockets` has."""
        if ready is self._router:
            return self._read()
        return self._admit() if ready is self._gate else self._watch()

    def _read(self) -> Iterator[Arrival]:
        """No more messages than its connections may have queued, so that a flood starves nothing else."""
        for _ in range((MAX_QUEUED_IN + 1) * max(1, self._open)):
            try:
                identity = self._router.recv(zmq.NOBLOCK)
            except zmq.Again:
                return
            frames, size = read_frames(self._router, self._guard)
            key = Key(int(frames[0].get(zmq.SRCFD)), self._port)
            public_key, host = (str(frames[0].get(name)) for name in ("User-Id", "Peer-Address"))
            yield Arrival(Caller(key, public_key.encode(), host, identity, self._router), frames, size)

    def _admit(self) -> Iterator[News]:
        version, request, _, address, _, mechanism, *keys = self._gate.recv_multipart()
        yield from self._watch()  # so that the guard knows the connection before its first message
        if mechanism == b"CURVE" and keys and self._admits(public_key := z85.encode(keys[0])):
            self._gate.send_multipart([version, request, b"200", b"OK", public_key, b""])
        else:
            self._gate.send_multipart([version, request, b"400", b"not a member", b"", b""])
            yield e.Refused(address=address.decode(), reason="its key is not a member's")

    def _watch(self) -> Iterator[News]:
        """Tell the guard who came and went. Handshakes that failed before the gate get one line in all."""
        turned_away = False
        with contextlib.suppress(zmq.Again):
            while True:
                news = parse_monitor_message(self._monitor.recv_multipart(zmq.NOBLOCK))
                key = Key(news["value"], self._port)
                if news["event"] == zmq.EVENT_ACCEPTED:
                    self._open += 1
                    self._guard.opened(key)
                elif news["event"] == zmq.EVENT_DISCONNECTED:
                    yield from self._read()  # before its descriptor can name another connection
                    self._open -= 1
                    self._guard.closed(key)
                    yield Closed(key)
                else:
                    turned_away = True
                self._guard.look()
        self._guard.limit_strangers()
        if turned_away:
            yield e.Refused(reason="it has no key, or the keys of another run")

    def close(self, linger: int = 0) -> None:
        self._router.disable_monitor()
        self._router.close(linger)
        self._monitor.close()
        self._gate.close()
