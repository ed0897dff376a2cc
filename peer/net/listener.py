"""A peer's one listening socket, which is open to members only.

The sender of a message is whoever proved its key in the CURVE handshake, never what the message claims.
"""

import contextlib
from collections.abc import Iterator, Mapping

import zmq
from zmq.utils import z85
from zmq.utils.monitor import parse_monitor_message

from peer.net.guard import Guard, Key, wire_size
from protocol.config.spec import Address
from protocol.errors import WireError
from protocol.node.actions import Received
from protocol.record import events as e
from protocol.wire.encoding import MAX_FRAMES, MAX_HEADER, Encoding

MAX_QUEUED_IN = 4  # messages of one connection that wait to be read
_WATCHED = zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL


def most_held(encoding: Encoding) -> int:
    """The bytes of an honest connection's queue, of the message that is arriving, and of one to spare."""
    return (MAX_QUEUED_IN + 2) * (MAX_HEADER + encoding.max_frame)


def endpoint(host: str, port: int) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


class Listener:
    def __init__(
        self,
        context: zmq.Context,
        address: Address,
        secret: bytes,
        others: Mapping[int, bytes],
        encoding: Encoding,
        guard: Guard,
    ) -> None:
        """`others` are the public keys of those who may connect."""
        self._member_of = {z85.decode(key): node for node, key in others.items()}
        self._encoding = encoding
        self._guard = guard
        self._port = address.bind_port or address.port
        self.received = 0
        # Without a gatekeeper in place before the first bind, CURVE would admit every key.
        self._gate = context.socket(zmq.REP)
        self._gate.bind("inproc://zeromq.zap.01")
        ipv6 = ":" in (address.bind or address.host)
        host = address.bind or (address.host if address.is_loopback else "::" if ipv6 else "0.0.0.0")
        self._inbox = inbox = context.socket(zmq.PULL)
        inbox.ipv6 = ipv6
        inbox.curve_server = True
        inbox.curve_secretkey = secret
        inbox.zap_domain = b"remnant"
        inbox.maxmsgsize = encoding.max_frame + 64  # CURVE's own framing counts too
        inbox.rcvhwm = MAX_QUEUED_IN
        inbox.tcp_keepalive = 1
        inbox.backlog = 1024
        self._door = inbox.get_monitor_socket(_WATCHED, "inproc://door")
        self._door.rcvhwm = 0  # ZeroMQ's thread would block on a full monitor, and serve nobody
        self.sockets = (self._door, self._gate, inbox)
        try:
            inbox.bind(endpoint(host, self._port))
        except zmq.ZMQError as error:
            raise OSError(f"cannot listen on {endpoint(host, self._port)}: {error.strerror}") from None

    def serve(self, ready: zmq.Socket, senders: int) -> Iterator[Received | e.Event]:
        """Take what one of its `sockets` has, but no more messages than so many `senders` may have queued."""
        if ready is self._inbox:
            return self._read(MAX_QUEUED_IN * max(1, senders))
        return self._admit() if ready is self._gate else self._watch_door()

    def _read(self, most: int) -> Iterator[Received | e.Event]:
        for _ in range(most):
            try:
                frames = [self._inbox.recv(zmq.NOBLOCK, copy=False)]
            except zmq.Again:
                return
            size = wire_size(len(frames[0]))
            while frames[-1].more:  # one frame too many is enough to refuse the message
                frames[MAX_FRAMES:] = [self._inbox.recv(copy=False)]
                size += wire_size(len(frames[-1]))
                self._guard.look()
            sender = int(frames[0].get("User-Id"))
            self._guard.delivered(Key(int(frames[0].get(zmq.SRCFD)), self._port), sender, size)
            self.received += sum(map(len, frames))
            try:
                message = self._encoding.decode(sender, [frame.buffer for frame in frames])
            except WireError as error:
                yield e.Dropped(sender=sender, reason=str(error))
            else:
                yield Received(sender, message, self._encoding.fault(message))

    def _admit(self) -> Iterator[e.Event]:
        version, request, _, address, _, mechanism, *keys = self._gate.recv_multipart()
        yield from self._watch_door()  # so that the guard knows the connection before its first message
        member = self._member_of.get(keys[0]) if mechanism == b"CURVE" and keys else None
        if member is None:
            self._gate.send_multipart([version, request, b"400", b"not a member", b"", b""])
            yield e.Refused(address=address.decode(), reason="its key is not a member's")
        else:
            self._guard.admitted(member)
            self._gate.send_multipart([version, request, b"200", b"OK", b"%d" % member, b""])

    def _watch_door(self) -> Iterator[e.Event]:
        """Tell the guard who came and went. Handshakes that failed before the gate get one line in all."""
        turned_away = False
        with contextlib.suppress(zmq.Again):
            while True:
                news = parse_monitor_message(self._door.recv_multipart(zmq.NOBLOCK))
                if news["event"] == zmq.EVENT_ACCEPTED:
                    self._guard.opened(Key(news["value"], self._port))
                elif news["event"] == zmq.EVENT_DISCONNECTED:
                    self._guard.closed(Key(news["value"], self._port))
                else:
                    turned_away = True
                self._guard.look()
        self._guard.limit_silent()
        if turned_away:
            yield e.Refused(reason="it has no key, or the keys of another run")

    def close(self) -> None:
        self._inbox.disable_monitor()
        for each in self.sockets:
            each.close()
