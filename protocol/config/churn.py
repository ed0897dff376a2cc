"""Churn schedules, and the part of one that a single peer applies to itself."""

import random
from typing import Literal, Self

from pydantic import Field, model_validator

from protocol.config.strict import Strict


class ChurnEvent(Strict):
    """One change of membership. It takes effect before `round` is trained."""

    node: int = Field(ge=0)
    round: int = Field(ge=0)
    kind: Literal["leave", "pause", "crash", "join"] = "leave"
    until: int | None = None
    restart_after: float | None = Field(default=None, ge=0, le=86_400)

    @model_validator(mode="after")
    def _fields_fit_kind(self) -> Self:
        if self.kind == "pause" and (self.until is None or self.until <= self.round):
            raise ValueError(f"the pause of node {self.node} needs an `until` after round {self.round}")
        if self.kind != "pause" and self.until is not None:
            raise ValueError(f"`until` goes with a pause, not with the {self.kind} of node {self.node}")
        if self.kind != "crash" and self.restart_after is not None:
            raise ValueError(f"`restart_after` goes with a crash, not the {self.kind} of node {self.node}")
        return self

    @property
    def is_final(self) -> bool:
        return self.kind == "leave" or (self.kind == "crash" and self.restart_after is None)


class Bernoulli(Strict):
    """Each round, an active peer stays with probability `stay`; a paused one returns with `rejoin`."""

    stay: float = Field(gt=0, le=1)
    rejoin: float = Field(default=0.5, gt=0, le=1)


class Schedule(Strict):
    events: tuple[ChurnEvent, ...] = ()
    random: Bernoulli | None = None

    @model_validator(mode="after")
    def _one_story_a_node(self) -> Self:
        last: dict[int, ChurnEvent] = {}
        for event in sorted(self.events, key=lambda event: event.round):
            before = last.get(event.node)
            if before is not None and (
                before.is_final or event.kind == "join" or event.round < (before.until or before.round + 1)
            ):
                raise ValueError(
                    f"node {event.node} cannot {event.kind} at round {event.round} "
                    f"after its {before.kind} at round {before.round}"
                )
            last[event.node] = event
        return self

    def joins(self) -> dict[int, int]:
        """The round at which each late member is expected."""
        return {event.node: event.round for event in self.events if event.kind == "join"}


class Timetable:
    """What one peer knows of the schedule: its own events."""

    def __init__(self, schedule: Schedule, node: int, seed: int) -> None:
        self._events = [event for event in schedule.events if event.node == node]
        self._random = schedule.random
        self._draws = random.Random(f"churn {seed} {node}")
        self._drawn = bytearray(1)  # 1 where randomly paused; everyone is active in round 0

    def paused(self, round: int) -> bool:
        while self._random and len(self._drawn) <= round:
            active = self._random.rejoin if self._drawn[-1] else self._random.stay
            self._drawn.append(self._draws.random() >= active)
        if self._random and self._drawn[round]:
            return True
        return any(event.until and event.round <= round < event.until for event in self._events)

    def departure(self, round: int, crashed_at: int) -> ChurnEvent | None:
        """The leave or crash that is due by `round`. Crashes up to `crashed_at` have happened."""
        due = [
            event
            for event in self._events
            if event.round <= round
            and (event.kind == "leave" or (event.kind == "crash" and event.round > crashed_at))
        ]
        return min(due, key=lambda event: event.round, default=None)
