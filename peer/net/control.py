"""What the two ends of a connection say about the connection itself. The state machine never sees these."""

from collections.abc import Sequence

import msgspec

from protocol.errors import WireError
from protocol.wire.messages import Payload

MARK = b"\xc1"  # no msgpack value begins with it, so no message of the protocol does


class Control(msgspec.Struct, tag=str.lower, frozen=True):
    pass


class Hello(Control, frozen=True):
    """The dialler's first words, which give the listener a way back to it."""

    only_pulses: bool = False


class Taken(Control, frozen=True):
    """The listener's answer: this connection now carries the link, in both directions."""


AnyControl = Hello | Taken
_DECODER: msgspec.msgpack.Decoder[AnyControl] = msgspec.msgpack.Decoder(AnyControl)


def encode(control: Control) -> list[Payload]:
    return [MARK + msgspec.msgpack.encode(control)]


def decode(frames: Sequence[Payload]) -> AnyControl | None:
    """None for a message of the protocol."""
    if frames[0][:1] != MARK:
        return None
    try:
        return _DECODER.decode(frames[0][1:])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise WireError("a control message cannot be read") from None
