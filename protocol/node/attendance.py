"""How a peer takes part in each round: it trains, pauses, waits for a model, hands its model on, or goes."""

from typing import Any

from protocol.config.churn import ChurnEvent, Timetable
from protocol.config.spec import RunSpec
from protocol.exchange.strategy import Turn
from protocol.node.membership import Membership
from protocol.node.roster import Roster
from protocol.wire.messages import ABSENT, PRESENT, Idle

MAX_LISTENING = 50  # rounds that a newcomer waits for a model before it trains from its own


class Attendance:
    def __init__(
        self, spec: RunSpec, me: int, roster: Roster, crashed_at: int, saved: dict[str, Any] | None
    ) -> None:
        """Scheduled crashes up to `crashed_at` have happened. `saved` is a checkpoint's state."""
        self._spec = spec
        self._me = me
        self._roster = roster
        self._crashed_at = crashed_at
        self._timetable = Timetable(spec.churn, me, spec.seed)
        self._stays_until: int = (saved or {}).get("stays_until", roster.keepers.get(me, 0))
        starts_late = spec.joins.get(me, 0) > 0 or spec.is_invited(me)
        # Rounds still to spend waiting for a model, and rounds paused so far.
        self.listening: int = saved["listening"] if saved else MAX_LISTENING * starts_late
        self.leaves_at: int | None = None  # by command
        self._paused_for: int = saved["paused_for"] if saved else 0

    def state_dict(self) -> dict[str, int]:
        return {"listening": self.listening, "paused_for": self._paused_for, "stays_until": self._stays_until}

    def departure(self, round: int) -> ChurnEvent | None:
        """The leave or crash to carry out before `round`."""
        if self._is_asked_out(round):
            return ChurnEvent(node=self._me, round=round)
        return None if self.lingers(round) else self._timetable.departure(round, self._crashed_at)

    def _is_asked_out(self, round: int) -> bool:
        return self.leaves_at is not None and self.leaves_at <= round

    def _has_left(self, round: int) -> bool:
        due = self._timetable.departure(round, self._crashed_at)
        return (due is not None and due.kind == "leave") or self._is_asked_out(round)

    def lingers(self, round: int) -> bool:
        """Whether it has left as a learner, and is only there to hand its model and its sets on."""
        return round < self._stays_until and self._has_left(round)

    def stay_if_last(self, round: int, gone: frozenset[int]) -> list[int]:
        """Crashes can make a leaver the last, though the plan did not. Gives those it stays for."""
        due = self._has_left(round) and not self.lingers(round)
        if heirs := self._roster.heirs(self._me, round, gone) if due else []:
            self._stays_until = self._spec.joins[heirs[0]]
        return heirs

    def left_at(self, round: int) -> int:
        """The round that a peer which exits before `round` has left at, as a learner."""
        due = self._timetable.departure(round, self._crashed_at)
        return due.round if due and self._stays_until else round

    def away(self, round: int) -> bool:
        """Whether it gives notice that it will not train in `round`. A crash gives none."""
        return self._timetable.paused(round) or self._has_left(round)

    def listen(self) -> None:
        self.listening = MAX_LISTENING

    def begin_round(self, round: int, alone: bool, membership: Membership) -> Turn:
        has_listened = round > self._spec.first_round(self._me)
        if alone or (has_listened and self.finds_nobody(round, membership.departed)):
            self.listening = 0
        lingers = self.lingers(round)
        paused = self._timetable.paused(round) and not lingers
        self._paused_for = self._paused_for + 1 if paused else 0
        catch_up = self._spec.exchange.catch_up
        returning = bool(catch_up and self._paused_for >= catch_up and not self._timetable.paused(round + 1))
        longest = self._spec.longest_short_pause
        membership.declare(ABSENT if longest and self._paused_for > longest else PRESENT)
        idle: Idle | None = "paused" if paused else "catching up" if self.listening else None
        return Turn(
            round,
            "handing over" if lingers else idle,
            returning or self.listening > 0,
            self.away(round + 1),
            membership.carried,
            membership.gone,
            hands_over=round + 1 == self._stays_until and not self.listening,
            last=self._has_left(round + 1),
        )

    def finds_nobody(self, round: int, gone: frozenset[int]) -> bool:
        """Nobody is there who could have a model for this newcomer."""
        return self.is_newcomer(round) and not self._roster.model_can_reach(self._me, gone)

    def is_newcomer(self, round: int) -> bool:
        """Whether it has done nothing but wait for a model since it started."""
        waited = MAX_LISTENING - self.listening
        return self.listening > 0 and round + 1 == self._spec.joins.get(self._me, 0) + waited

    def end_round(self, took_model: bool) -> None:
        self.listening = 0 if took_model else max(0, self.listening - 1)
