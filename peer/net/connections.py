"""What accepted and dialled connections have in common."""

from typing import NamedTuple

import zmq

from peer.net.guard import Guard, wire_size
from protocol.config.spec import Address
from protocol.wire.encoding import MAX_FRAMES, MAX_HEADER

MAX_QUEUED_IN = 4  # messages of one connection that wait to be read
MAX_QUEUED_OUT = 2048  # nearly all of them heartbeats: the protocol keeps at most two models in flight


class Contact(NamedTuple):
    key: bytes  # public, as Z85 text
    address: Address | None  # None: it only dials out
    is_member: bool = True  # or else it has left, or was shut out


def most_held(max_frame: int) -> int:
    """The bytes of an honest connection's queue, of the message that is arriving, and of one to spare."""
    return (MAX_QUEUED_IN + 2) * (MAX_HEADER + max_frame)


def endpoint(host: str, port: int) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


def listening_on(address: Address) -> tuple[str, int]:
    """The interface and the port."""
    everywhere = "::" if ":" in address.host else "0.0.0.0"
    host = address.bind or (address.host if address.is_loopback else everywhere)
    return host, address.bind_port or address.port


def bounded(context: zmq.Context, kind: int, max_frame: int) -> zmq.Socket:
    made = context.socket(kind)
    made.maxmsgsize = max_frame + 64  # CURVE's own framing counts too
    made.rcvhwm, made.sndhwm = MAX_QUEUED_IN, MAX_QUEUED_OUT
    made.tcp_keepalive = 1
    return made


def read_frames(source: zmq.Socket, guard: Guard) -> tuple[list[zmq.Frame], int]:
    """One message, and its bytes on the wire. Raises `zmq.Again` if none waits."""
    frames = [source.recv(zmq.NOBLOCK, copy=False)]
    size = wire_size(len(frames[0]))
    while frames[-1].more:  # one frame too many is enough to refuse the message
        frames[MAX_FRAMES:] = [source.recv(copy=False)]
        size += wire_size(len(frames[-1]))
        guard.look()
    return frames, size
