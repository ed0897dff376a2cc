"""What a peer writes in its log, one JSON object a line. docs/formats.md describes each event."""

from collections.abc import Iterable, Iterator
from typing import Any, get_args

import msgspec

from protocol.wire.messages import Farewell

Scores = dict[str, float | None]
CLASS_METRICS = ("accuracy", "balanced_accuracy", "precision", "recall", "specificity", "f1")


class Event(msgspec.Struct, kw_only=True, tag_field="event", tag=str.lower):
    time: float = 0  # Unix seconds, set when it is written

    @classmethod
    def kind(cls) -> str:
        """Its name in the log."""
        return str(cls.__struct_config__.tag)


class Start(Event, kw_only=True):
    """A life of the peer begins, at `round`."""

    round: int
    version: int = 1
    run: str = ""
    name: str = ""
    pid: int = 0
    member: int | None = None  # its id
    incarnation: int = 0  # how many lives came before
    resumed: bool = False
    launched: float
    device: str = "cpu"
    threads: int = 1
    address: str = ""


class Ready(Event, kw_only=True):
    samples: int
    class_counts: list[int]
    classes: list[str]
    shape: list[int]
    values: int = 0


class Condensing(Event):
    pass


class Condensed(Event, kw_only=True):
    images: int  # synthetic samples, of whatever kind
    bytes: int
    withheld: int
    nearest: float | None
    classes: list[int] | None = None  # of which it has samples; format 1 did not say
    cached: bool
    seconds: float


class SetArrived(Event, kw_only=True, tag="set"):
    origin: int
    sender: int
    hops: int
    images: int
    classes: list[int] | None = None  # of which it has samples; format 1 did not say
    thinned: bool = False  # to fit this peer's budget
    edition: int = 0


class SetDropped(Event, kw_only=True, tag="forgot"):
    origin: int


class Member(Event, kw_only=True):
    """How a member of an open run stands from now on, as this peer knows it."""

    round: int
    member: int
    name: str
    state: str  # admitted, present, lost, absent, left, removed or void
    address: str | None = None  # None: it only dials out
    rights: tuple[str, ...] = ()
    forgotten: bool = False
    reason: str = ""


class Training(Event, kw_only=True):
    round: int
    neighbours: list[int]


class RoundClosed(Event, kw_only=True, tag="round", omit_defaults=True):
    round: int
    loss: float | None
    idle: str | None  # why the peer did not train
    merged: list[int]
    skipped: dict[str, str]  # neighbour: why
    weights: list[float] | None = None  # synchronous rounds only
    merges: int | None = None  # gossip only, like `age`
    age: int | None = None
    sent: int = -1  # bytes in this life; the loop fills both in
    received: int = -1


class MethodMetrics(Event, kw_only=True, tag="metrics"):
    """The means of what the method logged in a round."""

    round: int
    metrics: Scores


class Evaluating(Event):
    pass


class Evaluation(Event, kw_only=True, omit_defaults=True):
    round: int
    final: bool
    samples: int
    loss: float | None
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    precision: float | None = None
    recall: float | None = None
    specificity: float | None = None
    f1: float | None = None
    class_recall: list[float | None] = []
    metrics: Scores = {}  # the task's other metrics
    seconds: float
    sketch: list[float] = []

    @property
    def scores(self) -> Scores:
        """Every metric of the task by name, its main one first."""
        known = {name: value for name in CLASS_METRICS if (value := getattr(self, name)) is not None}
        return known | self.metrics | {"loss": self.loss}


class _AboutNeighbour(Event, kw_only=True):
    round: int
    neighbour: int


class Churned(_AboutNeighbour, kw_only=True):
    reason: str


class Lost(_AboutNeighbour, kw_only=True):
    reason: str


class Back(_AboutNeighbour):
    pass


class Linked(_AboutNeighbour, kw_only=True):
    reason: str


class Unreachable(Event, kw_only=True):
    neighbour: int
    address: str


class Alone(Event, kw_only=True):
    round: int
    reason: str


class Jumped(Event, kw_only=True):
    round: int
    skipped_from: int


class Dropped(Event, kw_only=True, omit_defaults=True):
    round: int | None = None
    sender: int
    reason: str


class Refused(Event, kw_only=True, omit_defaults=True):
    address: str | None = None
    reason: str


class Warned(Event, kw_only=True, tag="warning"):
    """Something that makes the result other than it seems. It reaches the summary."""

    topic: str = msgspec.field(name="kind")
    text: str


class Spent(Event, kw_only=True):
    """All that the member has spent of its privacy budget, with what it is about to release."""

    epsilon: float
    delta: float


class Error(Event, kw_only=True):
    round: int
    reason: str
    trace: str


class Crash(Event, kw_only=True):
    round: int


class End(Event, kw_only=True, omit_defaults=True):
    state: Farewell
    round: int
    reason: str | None
    work: dict[str, float] | None = None  # seconds by kind of job
    sent: int = -1
    received: int = -1


class Departed(Event, kw_only=True):
    """Added after the run: how the peer's model does on the samples of those who are gone."""

    accuracy: float | None
    metrics: Scores = {}
    leavers: list[int]
    samples: int
    seconds: float


AnyEvent = (
    (Start | Ready | Condensing | Condensed | SetArrived | Training | RoundClosed | MethodMetrics)
    | (Evaluating | Evaluation | Churned | Lost | Back | Unreachable | Linked | Alone | Jumped)
    | (SetDropped | Member | Dropped | Refused | Warned | Spent | Error | Crash | End | Departed)
)
KINDS: dict[str, type[Event]] = {event.kind(): event for event in get_args(AnyEvent)}
_DECODER: msgspec.json.Decoder[Event] = msgspec.json.Decoder(AnyEvent)


def encode(event: Event) -> bytes:
    return msgspec.json.encode(event) + b"\n"


def as_dict(event: Event) -> dict[str, Any]:
    """The event as its line has it."""
    fields: dict[str, Any] = msgspec.to_builtins(event)
    return fields


def parse(lines: Iterable[bytes]) -> Iterator[Event]:
    """The events in a log. A line that a kill has torn is skipped."""
    for line in lines:
        try:
            yield _DECODER.decode(line)
        except ValueError:
            continue
