"""What the two ends of a connection say about the connection itself. The state machine never sees these."""

from collections.abc import Sequence
from typing import Annotated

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


class Knock(Control, frozen=True):
    """A visitor's first words: an invitation, or the proof that it is a member."""

    request: bytes
    only_looking: bool  # at the run's files; the invitation stays unspent


class Accepted(Control, frozen=True):
    sizes: dict[str, int]  # of the files that the visitor may fetch
    seen_from: str  # the visitor's IP address, as this end sees it


class Refusal(Control, frozen=True):
    reason: str
    for_good: bool = False  # the key was a member's, who has left or was shut out
    proof: tuple[bytes, ...] = ()  # the directory's entries that say so


class Fetch(Control, frozen=True):
    name: str
    offset: Annotated[int, msgspec.Meta(ge=0)]


class Piece(Control, frozen=True):
    """The next frame is the part of a file that was asked for."""


class CallBack(Control, frozen=True):
    """Dial this address, and say whether it answers with the secret."""

    host: Annotated[str, msgspec.Meta(max_length=253)]
    port: Annotated[int, msgspec.Meta(ge=1, le=65_535)]
    secret: Annotated[bytes, msgspec.Meta(min_length=16, max_length=16)]


class CalledBack(Control, frozen=True):
    reached: bool


AtTheDoor = Knock | Fetch | CallBack
AnyControl = Hello | Taken | AtTheDoor | Accepted | Refusal | Piece | CalledBack
_DECODER: msgspec.msgpack.Decoder[AnyControl] = msgspec.msgpack.Decoder(AnyControl)


def encode(control: Control) -> list[Payload]:
    return [MARK + msgspec.msgpack.encode(control)]


def decode(frames: Sequence[Payload]) -> AnyControl | None:
    """None for a message of the protocol."""
    if frames[0][:1] != MARK:
        return None
    try:
        return _DECODER.decode(frames[0][1:])
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        raise WireError("a control message cannot be read") from None
