"""One peer's past, round by round. Its `History` keeps only what holds now."""

from array import array
from bisect import bisect_left, bisect_right
from enum import IntEnum
from typing import NamedTuple

from protocol.config.spec import RunSpec
from protocol.record import events as e
from protocol.record.history import History


class Doing(IntEnum):
    AWAY = 0
    ACTIVE = 1
    PAUSED = 2
    IDLE = 3  # there, but catching up or handing over


class Incident(NamedTuple):
    kind: str  # such as `joined`, `crashed` or `restarted`
    round: int  # the first that it affects


class Cost(NamedTuple):
    bytes: int  # sent
    seconds: float


class Story:
    def __init__(self, spec: RunSpec, node: int) -> None:
        self.doing = bytearray()  # a `Doing` for each round
        self.incidents: list[Incident] = []
        self.losses: list[e.Lost] = []  # of neighbours
        self.reached = 0  # the first round that it has not done
        self.links: set[int] | None = None  # its neighbours now; None before its first round
        self._late = spec.is_invited(node) or spec.joins.get(node, 0) > 0
        self._planned_join = spec.joins.get(node, 0)
        self._rounds_name_links = spec.exchange.strategy != "gossip" and spec.exchange.partners == "all"
        self._last_word: str | None = None  # on its last life: `living`, or how that ended
        self._back = False  # restarted, and yet to close a round
        self._cost_rounds, self._bytes, self._seconds = array("q"), array("q"), array("d")

    def add(self, event: e.Event, history: History) -> None:
        """`history` has already taken in the event."""
        match event:
            case e.RoundClosed():
                self._close_round(event)
                self._note_cost(event.round, history)
            case e.Start():
                self._begin_life(event)
            case e.Training():
                self.links = set(event.neighbours)
            case e.Crash():
                self.incidents.append(Incident("crashed", event.round))
                self._last_word = "crashed"
            case e.End():
                self._last_word = event.state
                self._note_cost(event.round - (event.state == "finished"), history)
            case e.Linked() | e.Back() if self.links is not None:
                self.links.add(event.neighbour)
            case e.Churned() | e.Lost():
                self.links = self.links and self.links - {event.neighbour}
                self.losses += [event] if isinstance(event, e.Lost) else []

    def _begin_life(self, start: e.Start) -> None:
        if start.resumed:  # everyone does the rounds from here on again
            del self.doing[start.round :]
            self.incidents = [
                each for each in self.incidents if each.round < start.round or each.kind == "resumed"
            ]
            self.losses = [lost for lost in self.losses if lost.round < start.round]
        if self._last_word in ("living", "failed"):
            self.incidents.append(
                Incident("failed" if self._last_word == "failed" else "crashed", self.reached)
            )
        if self._last_word:
            together = start.resumed or self._last_word in ("interrupted", "finished")
            self.reached = start.round if together else self.reached
            self.incidents.append(Incident("resumed" if together else "restarted", self.reached))
            self._back = not together
        self._last_word = "living"

    def _close_round(self, closed: e.RoundClosed) -> None:
        if self._back:  # only now is it known how far the others had gone meanwhile
            self.incidents[-1] = self.incidents[-1]._replace(round=closed.round)
            self._back = False
        if self._late and not self.doing:
            self.incidents.append(Incident("joined", max(self._planned_join, closed.round)))
        self.doing += bytes(max(0, closed.round + 1 - len(self.doing)))
        self.doing[closed.round] = {None: Doing.ACTIVE, "paused": Doing.PAUSED}.get(closed.idle, Doing.IDLE)
        self.reached = closed.round + 1
        if self._rounds_name_links:
            self.links = {*closed.merged, *(int(n) for n, why in closed.skipped.items() if why != "lost")}

    def _note_cost(self, round: int, history: History) -> None:
        kept = bisect_left(self._cost_rounds, round)
        del self._cost_rounds[kept:], self._bytes[kept:], self._seconds[kept:]
        self._cost_rounds.append(round)
        self._bytes.append(history.bytes["sent"])
        self._seconds.append(sum(history.seconds.values()))

    def cost(self, round: int) -> Cost:
        """Over all its lives, up to the end of that round."""
        at = bisect_right(self._cost_rounds, round) - 1
        return Cost(self._bytes[at], self._seconds[at]) if at >= 0 else Cost(0, 0)
