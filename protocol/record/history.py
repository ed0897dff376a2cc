"""One peer's state and figures, as its event log tells them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import cast

from protocol.record import events as e
from protocol.record.experience import Experience

GONE = ("left", "crashed", "failed", "paused", "suspended", "removed")  # the states of departed members

_PHASE_AFTER: dict[type[e.Event], str] = {
    e.Condensing: "condensing",
    e.Condensed: "exchanging",
    e.Training: "training",
    e.Evaluating: "evaluating",
    e.Crash: "crashed",
}
_CLOCK_OF = {
    "starting": "startup",
    "condensing": "condense",
    "exchanging": "condense",
    "evaluating": "evaluate",
}


class History:
    """What holds now. Where a peer went back to a checkpoint, the rounds it did again count once."""

    def __init__(self, events: Iterable[e.Event] = ()) -> None:
        self.phase = "waiting"  # starting, condensing, exchanging, training, evaluating, or how it ended
        self.round = 0  # the number of rounds behind it
        self.evaluations: dict[int, e.Evaluation] = {}
        self.method_metrics: dict[int, e.Scores] = {}  # by round
        self.warnings: dict[tuple[str, str], None] = {}  # kind and text, in order of time
        self.crashes: list[int] = []  # the scheduled ones that have happened
        self.lives = 0
        self.experience = Experience()
        self.seconds: dict[str, float] = defaultdict(float)  # wall-clock, over all its lives
        self._latest: dict[type[e.Event], e.Event] = {}
        self._clock = 0.0
        self._earlier_bytes: Counter[str] = Counter()  # of the lives before this one
        self._traffic: e.RoundClosed | e.End | None = None  # the last count in this life
        for event in events:
            self.add(event)

    def last[E: e.Event](self, kind: type[E]) -> E | None:
        return cast(E | None, self._latest.get(kind))

    def add(self, event: e.Event) -> None:
        if isinstance(event, e.Start):
            self._begin_life(event)
        self._latest[type(event)] = event
        self.experience.add(event)
        if event.time > self._clock and not isinstance(event, e.Departed):
            self.seconds[_CLOCK_OF.get(self.phase, "train")] += event.time - self._clock
            self._clock = event.time
        match event:
            case e.RoundClosed():
                self.round, self._traffic = event.round + 1, event
            case e.MethodMetrics():
                self.method_metrics[event.round] = event.metrics
            case e.Evaluation():
                self.evaluations[event.round] = event
                if self.phase == "training":
                    self.seconds["train"] -= event.seconds
                    self.seconds["evaluate"] += event.seconds
            case e.Warned():
                self.warnings[event.topic, event.text] = None
            case e.Crash():
                self.crashes.append(event.round)
            case e.End():
                self.round, self.phase = event.round, event.state
                self._traffic = event if event.sent >= 0 else self._traffic
        self.phase = _PHASE_AFTER.get(type(event), self.phase)

    def _begin_life(self, start: e.Start) -> None:
        self.lives += 1
        self.phase = "starting"
        self.round = start.round
        self.evaluations = {round: kept for round, kept in self.evaluations.items() if round < start.round}
        self.method_metrics = {r: kept for r, kept in self.method_metrics.items() if r < start.round}
        if start.resumed:
            self.crashes = [round for round in self.crashes if round < start.round]
        for kind in (e.End, e.Departed):
            self._latest.pop(kind, None)
        self._clock = start.launched
        self._earlier_bytes, self._traffic = self.bytes, None

    @property
    def bytes(self) -> Counter[str]:
        """`sent` and `received`, over all its lives."""
        last = self._traffic
        return self._earlier_bytes + (Counter(sent=last.sent, received=last.received) if last else Counter())

    @property
    def active_until(self) -> int:
        """The round at which it ended, or began the pause that it is in."""
        paused_since = self.experience.paused_since
        return paused_since if paused_since is not None and self.phase == "finished" else self.round

    @property
    def ended(self) -> bool:
        return self.phase in ("finished", "interrupted", *GONE)

    def state(self, alive: bool) -> str:
        """`running`, `waiting` (it has not started), or how it ended."""
        if self.ended or self.phase == "waiting":
            return self.phase
        return "running" if alive else "crashed"

    @property
    def evaluation(self) -> e.Evaluation | None:
        return self.evaluations[max(self.evaluations)] if self.evaluations else None


Histories = Mapping[int, History]  # by member
