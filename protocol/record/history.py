"""One peer's story, told by its event log. See docs/formats.md for the events."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

Event = dict[str, Any]
EVENTS = (
    *("start", "ready", "condensing", "condensed", "set", "training", "round", "evaluation", "evaluating"),
    *("churned", "lost", "back", "unreachable", "linked", "alone", "jumped", "dropped", "refused"),
    *("error", "crash", "end", "departed"),
)
GONE = ("left", "crashed", "failed")
_ROUND_LINE = b'{"event": "round"'


def parse(lines: Iterable[bytes], every_round: bool = True) -> Iterator[Event]:
    """The events in a log. A line torn by a kill is skipped.

    Without `every_round`, only the last of each run of closed rounds is parsed, which is much faster.
    """
    held = b""
    for line in lines:
        if not every_round and line.startswith(_ROUND_LINE):
            held = line if line.endswith(b"}\n") else held
            continue
        yield from _decode(held)
        yield from _decode(line)
        held = b""
    yield from _decode(held)


def _decode(line: bytes) -> Iterator[Event]:
    try:
        event = json.loads(line) if line else None
    except ValueError:
        return
    if isinstance(event, dict) and "event" in event and "time" in event:
        yield event


class History:
    """What holds now. Where a peer went back to a checkpoint, the rounds it did again count once."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.phase = "waiting"  # starting, condensing, exchanging, training, evaluating, or how it ended
        self.round = 0  # the number of rounds behind it
        self.rounds: dict[int, Event] = {}
        self.evaluations: dict[int, Event] = {}
        self.latest: dict[str, Event] = {}  # of each kind
        self.crashes: list[int] = []  # the scheduled ones that have happened
        self.lives = 0
        self.seconds: dict[str, float] = defaultdict(float)  # wall-clock, over all its lives
        self.bytes: Counter[str] = Counter()
        self._clock = 0.0
        self._counted: Counter[str] = Counter()
        for event in events:
            self.add(event)

    def add(self, event: Event) -> None:
        kind = event["event"]
        if kind == "start":
            self._begin_life(event)
        if kind != "departed":
            self._pass_time(event)
        self.latest[kind] = event
        for key in ("sent", "received"):
            if key in event:
                self.bytes[key] += event[key] - self._counted[key]
                self._counted[key] = event[key]
        if kind == "round":
            self.rounds[event["round"]] = event
            self.round = event["round"] + 1
        elif kind == "evaluation":
            self.evaluations[event["round"]] = event
        elif kind == "crash":
            self.crashes.append(event["round"])
        elif kind == "end":
            self.round = event["round"]
        self.phase = _PHASE_AFTER.get(kind) or (event["state"] if kind == "end" else self.phase)

    def _begin_life(self, event: Event) -> None:
        self.lives += 1
        self.phase = "starting"
        self.round = start = event["round"]
        self.rounds = {round: kept for round, kept in self.rounds.items() if round < start}
        self.evaluations = {round: kept for round, kept in self.evaluations.items() if round < start}
        if event["resumed"]:
            self.crashes = [round for round in self.crashes if round < start]
        for kind in ("end", "departed"):
            self.latest.pop(kind, None)
        self._clock = event["launched"]
        self._counted.clear()

    def _pass_time(self, event: Event) -> None:
        elapsed, self._clock = max(0, event["time"] - self._clock), max(self._clock, event["time"])
        self.seconds[_CLOCK_OF.get(self.phase, "train")] += elapsed
        if event["event"] == "evaluation" and self.phase == "training":
            self.seconds["train"] -= event["seconds"]
            self.seconds["evaluate"] += event["seconds"]

    @property
    def ended(self) -> bool:
        return self.phase in ("finished", "interrupted", *GONE)

    def state(self, alive: bool) -> str:
        """`running`, `waiting` (it has not started), or how it ended."""
        if self.ended or self.phase == "waiting":
            return self.phase
        return "running" if alive else "crashed"

    @property
    def evaluation(self) -> Event | None:
        return self.evaluations[max(self.evaluations)] if self.evaluations else None


_PHASE_AFTER = {
    "condensing": "condensing",
    "condensed": "exchanging",
    "training": "training",
    "evaluating": "evaluating",
    "crash": "crashed",
}
_CLOCK_OF = {
    "starting": "startup",
    "condensing": "condense",
    "exchanging": "condense",
    "evaluating": "evaluate",
}
