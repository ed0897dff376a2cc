"""What peers say to each other. Messages from one sender arrive in order, or not at all."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Final, Literal, NamedTuple, get_args

from pydantic import Field

MAX_COUNT = 2**48 - 1  # a count taken over from a neighbour stops here, or others would refuse it
Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]
Round = Annotated[int, Field(ge=-1, lt=2**31)]
Payload = Any  # a buffer of raw tensors' bytes; it travels as a frame of its own

PRESENT: Final = 0
LOST: Final = 1
LEFT: Final = 2
ABSENT: Final = 3  # in a long pause
Presence = Literal[0, 1, 2, 3]

MAX_EDITIONS = 8  # of one member's set that a peer holds: the one in use, and those that are not yet due


class Fact(NamedTuple):
    """News of a member. Of two facts about one member, the higher version holds."""

    member: Count
    version: Count
    state: Presence
    author: Count = 0
    signature: bytes = b""


class StopOrder(NamedTuple):
    """In an open run, the word of a member who has the right to stop it."""

    author: Count
    number: Count  # it tells one order from another
    signature: bytes


class Offer(NamedTuple):
    """A synthetic set that the sender of a catalog can pass on."""

    origin: Count
    hops: Count  # from its origin to the sender
    size: Count  # against the byte budget
    least: Count  # its size when thinned to one sample a class
    late: bool  # its origin joined after the start
    edition: Count = 0


Idle = Literal["paused", "catching up", "handing over"]  # why a peer does not train
NoModel = Idle | Literal["new link", "not sampled", "not chosen", "no data"]
Farewell = Literal["left", "finished", "interrupted", "failed", "suspended", "removed"]
FAREWELLS: tuple[Farewell, ...] = get_args(Farewell)


@dataclass(frozen=True, slots=True)
class Status:
    """The heartbeat."""

    round: Round  # the round that the sender has reached; -1 while it prepares
    through: Round  # it will send no more models up to and including this round
    away: bool = False  # it will not train in round `through + 1`
    leaving: bool = False  # it leaves at `round`, once its neighbours are there too
    stop_at: Round = -1  # the round at which it proposes that everyone stops
    wave: Count = 0  # everyone within this many hops has that proposal
    order: StopOrder | None = None  # on which that proposal rests
    ready: bool = False  # it has its sets, and could take part in a round
    wanted: bool = False  # it wants this link; see `node.tending`


@dataclass(frozen=True, slots=True)
class Pulse:
    """A sign of life that overtakes large models, on a connection of its own."""


@dataclass(frozen=True, slots=True)
class Model:
    """What the sender's method shares in a round; for most methods, just its model."""

    round: Round
    away: bool = False
    degree: Count = 0  # how many neighbours the sender mixes with in this round
    samples: Count = 0
    age: Count = 0  # gossip: steps behind this model
    streak: Count = 0  # how often the sender has mixed over this link
    facts: tuple[Fact, ...] = ()
    payload: Payload = field(default=b"", repr=False)
    last: bool = False  # the sender leaves after this round
    sequence: Count = 0  # with a codec: that of the sender's public copy; see `exchange.differences`
    difference: bool = False  # the payload is coded, and moves the copy before that one
    trailer: Count = 0  # or else, with `exchange.retention`: the bytes of that difference, after the tensors

    @property
    def tensors(self) -> Payload:
        """The payload without its trailer."""
        return memoryview(self.payload)[: -self.trailer] if self.trailer else self.payload


@dataclass(frozen=True, slots=True)
class Resend:
    """The message with this sequence number was of no use, so the next should hold the whole copy."""

    sequence: Count


@dataclass(frozen=True, slots=True)
class Lagging:
    """Whether the sender's next models come late, behind a large one; see `exchange.backlogs`."""

    on: bool


@dataclass(frozen=True, slots=True)
class Churned:
    """No model comes in this round; or, with a farewell as the reason, ever again."""

    round: Round
    reason: NoModel | Farewell
    away: bool = False
    facts: tuple[Fact, ...] = ()
    links: tuple[Count, ...] = ()  # with whom the receiver should link, in the sender's place
    last: bool = False
    order: StopOrder | None = None  # on which it was interrupted


@dataclass(frozen=True, slots=True)
class Relink:
    """Changes the link. A detour is one around an absent member; see `exchange.detours`."""

    to: Literal["detour", "lasting", "closed"]
    since: Round = 0


@dataclass(frozen=True, slots=True)
class Digest:
    """Sums up the sender's directory and facts, so that the receiver can send what it lacks."""

    entries: bytes
    facts: Count


@dataclass(frozen=True, slots=True)
class News:
    entries: tuple[bytes, ...] = ()  # of the directory
    facts: tuple[Fact, ...] = ()


@dataclass(frozen=True, slots=True)
class Ack:
    of: Literal["model", "farewell"]


@dataclass(frozen=True, slots=True)
class Catalog:
    """The synthetic sets that the sender has stored. It also acknowledges them."""

    settled: Round  # the sender has every set that it will take from within this many hops
    offers: tuple[Offer, ...]


@dataclass(frozen=True, slots=True)
class Want:
    """Asks for sets: each one's origin and edition, and the bytes to which it must be thinned."""

    sets: tuple[tuple[Count, Count, Count], ...]


@dataclass(frozen=True, slots=True)
class SyntheticSet:
    """One member's synthetic samples, and its counts. Where there are no classes, all count as one."""

    origin: Count
    since: Count  # the round from which it is trained on
    counts: tuple[Count, ...]  # the origin's real samples of each class
    per_class: tuple[Count, ...]  # the synthetic samples of each class, by which they are sorted
    shape: tuple[Count, ...]  # of one sample as it travels
    payload: Payload = field(default=b"", repr=False)
    edition: Count = 0  # a later one replaces an earlier one
    seal: bytes = field(default=b"", repr=False)  # the origin's signature; see `wire.seals`

    @property
    def size(self) -> int:
        """What it counts against the byte budget. The counts are free, so that they always travel."""
        return len(self.payload)

    @property
    def sample_bytes(self) -> int:
        return self.size // max(1, sum(self.per_class))

    @property
    def classes(self) -> list[int]:
        """Those of which it has samples."""
        return [label for label, count in enumerate(self.per_class) if count]


RoundMessage = Model | Churned | Resend | Lagging
Message = Status | Pulse | RoundMessage | Ack | Catalog | Want | SyntheticSet | Relink | Digest | News
