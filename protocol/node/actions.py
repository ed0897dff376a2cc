"""The state machine's inputs and actions."""

from dataclasses import dataclass, field
from typing import Any

from protocol.record.events import Event
from protocol.wire.messages import Farewell, Message, Payload, SyntheticSet

# Inputs.


@dataclass(frozen=True, slots=True)
class Tick:
    """Time has passed. It must come several times a second; the first one starts the node."""


@dataclass(frozen=True, slots=True)
class Received:
    sender: int
    message: Message
    fault: str | None = None  # why its tensor must not be used


@dataclass(frozen=True, slots=True)
class Connected:
    """What is sent to `peer` from now on can arrive."""

    peer: int


@dataclass(frozen=True, slots=True)
class Disconnected:
    """The connection to `peer` closed, or was refused."""

    peer: int


@dataclass(frozen=True, slots=True)
class Ready:
    """The worker has its model, and has condensed its shard if the run needs that."""

    samples: int
    steps: int  # in one round
    own: SyntheticSet | None = None


@dataclass(frozen=True, slots=True)
class Trained:
    loss: float | None
    payload: Payload = field(repr=False)
    with_model: Payload = field(default=None, repr=False)  # if asked for: the same, with the whole model
    own: SyntheticSet | None = None  # a new edition of the peer's set
    sequence: int = 0  # with a codec: that of the public copy, which `payload` then is
    difference: Payload = field(default=None, repr=False)  # from the copy before, unless this one is exact
    is_ahead: bool = False  # with `exchange.overlap`: the steps are yet to come, and then a second `Trained`


@dataclass(frozen=True, slots=True)
class Undecodable:
    """The worker could not follow a neighbour's message, and now holds no copy of that neighbour."""

    peer: int
    sequence: int
    reason: str


@dataclass(frozen=True, slots=True)
class Concluded:
    """The worker has done everything up to `Conclude`."""


@dataclass(frozen=True, slots=True)
class Failed:
    reason: str
    trace: str = ""


@dataclass(frozen=True, slots=True)
class StopAsked:
    """Stop the whole run."""


@dataclass(frozen=True, slots=True)
class SuspendAsked:
    """Take out this peer alone. It may come back."""


@dataclass(frozen=True, slots=True)
class LeaveAsked:
    forget: bool = False  # every member is to drop its sets


@dataclass(frozen=True, slots=True)
class RemoveAsked:
    member: int
    forget: bool = False


@dataclass(frozen=True, slots=True)
class Knocked:
    """Somebody whose key is not known as a member's asks to be let in."""

    token: Any  # it comes back in the `Answer`
    request: bytes
    curve_key: bytes  # of its connection
    unix_time: float


@dataclass(frozen=True, slots=True)
class KeyFound:
    """The Ed25519 key of a planned member, which was missing at the start."""

    member: int
    key: bytes


NetworkInput = Tick | Received | Connected | Disconnected
DirectoryInput = RemoveAsked | Knocked | KeyFound
Input = (
    NetworkInput
    | DirectoryInput
    | (Ready | Trained | Undecodable | Concluded | Failed | StopAsked | SuspendAsked | LeaveAsked)
)

# Actions for the worker, which does them in order.


@dataclass(frozen=True, slots=True)
class TrainSteps:
    round: int
    steps: int
    share: bool = True  # whether `Trained` should carry what the method shares
    neighbours: tuple[int, ...] = ()  # those that it may mix with, paused ones too
    gone: frozenset[int] = frozenset()  # the members known to be gone
    with_model: bool = False  # a neighbour is catching up, and needs the whole model
    last: bool = False  # the peer leaves after these steps, and may give a parting set


@dataclass(frozen=True, slots=True)
class Follow:
    """Move or replace the copy that is held of a neighbour."""

    peer: int
    sequence: int
    payload: Payload = field(repr=False)
    is_difference: bool = False
    trailer: int = 0  # the bytes at the end of a whole copy that are the difference which led to it


@dataclass(frozen=True, slots=True)
class Contribution:
    """What one neighbour sent, and what it counts for in a merge."""

    peer: int
    weight: float
    payload: Payload = field(repr=False)  # None: the copy that is held of it
    restart: bool = False  # the two ends disagree on this link's past, so both forget it
    samples: int = 0  # in the neighbour's shard; gossip does not say


@dataclass(frozen=True, slots=True)
class Merge:
    """Move towards each part by its weight; or, with `replace`, become their weighted sum."""

    round: int
    parts: tuple[Contribution, ...]
    replace: bool = False


@dataclass(frozen=True, slots=True)
class AddSets:
    """Train on these synthetic sets from now on, each in place of any earlier one of its origin."""

    sets: tuple[SyntheticSet, ...]


@dataclass(frozen=True, slots=True)
class DropSet:
    """Train no more on that member's set, and forget its counts."""

    origin: int


@dataclass(frozen=True, slots=True)
class ForgetLink:
    """The neighbour has left for good."""

    peer: int


@dataclass(frozen=True, slots=True)
class Evaluate:
    round: int  # the last one trained


@dataclass(frozen=True, slots=True)
class Checkpoint:
    round: int  # the next one to train
    state: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Conclude:
    state: Farewell
    round: int


Job = TrainSteps | Follow | Merge | AddSets | DropSet | ForgetLink | Evaluate | Checkpoint | Conclude

# Actions for the loop.


@dataclass(frozen=True, slots=True)
class Send:
    peer: int
    message: Message


@dataclass(frozen=True, slots=True)
class Dial:
    """Open a connection to `peer`, dropping any earlier one and what is queued on it."""

    peer: int


@dataclass(frozen=True, slots=True)
class HangUp:
    peer: int


@dataclass(frozen=True, slots=True)
class StoreSet:
    """Store a synthetic set, before anything later is sent."""

    set: SyntheticSet
    hops: int
    pending: bool = False  # it is not yet due, and the edition in use must stay beside it


@dataclass(frozen=True, slots=True)
class DeleteSet:
    """Delete every stored edition of that member's set."""

    origin: int


@dataclass(frozen=True, slots=True)
class StoreEntries:
    """Append these to the stored directory, before anything later is sent."""

    entries: tuple[bytes, ...]


@dataclass(frozen=True, slots=True)
class Answer:
    """To a knock: who has been let in, or why not."""

    token: Any
    member: int | None
    refusal: str | None = None


@dataclass(frozen=True, slots=True)
class Crash:
    round: int  # as scheduled


@dataclass(frozen=True, slots=True)
class Exit:
    state: Farewell
    round: int
    reason: str | None = None


Storing = StoreSet | DeleteSet | StoreEntries
Action = Job | Storing | Send | Dial | HangUp | Answer | Event | Crash | Exit  # an event is for the log
Outbox = list[Action]  # the actions of the input being handled
