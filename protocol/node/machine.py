"""One peer's life as a state machine without I/O: `handle(input, now)` returns what to do.

    preparing --> boundary <--> round
                     |--> departing (leave, crash) --> closing --> ended
                     '--> closing (finished, interrupted)

A peer applies its own schedule, and only at a boundary. Who its neighbours are is in `neighbourhood`,
and what happens inside a round is the strategy's business.
"""

from collections.abc import Sequence
from typing import Any, Literal

from protocol.config.churn import Timetable
from protocol.config.sizes import Sizes
from protocol.config.spec import RunSpec
from protocol.exchange.strategies import strategy_of
from protocol.exchange.strategy import Strategy, Turn
from protocol.node import actions as a
from protocol.node.links import Links
from protocol.node.membership import Membership
from protocol.node.neighbourhood import Neighbourhood
from protocol.node.set_exchange import SetExchange
from protocol.node.stopping import Stopping
from protocol.record import events as e
from protocol.wire.messages import Farewell, Status, SyntheticSet

MAX_LISTENING = 50  # rounds that a newcomer waits for a model before it trains from its own


class Node:
    def __init__(
        self,
        spec: RunSpec,
        sizes: Sizes,
        me: int,
        *,
        saved: dict[str, Any] | None = None,
        sets: Sequence[tuple[SyntheticSet, int]] = (),
        rejoining: bool = False,
        crashed_at: int = -1,
    ) -> None:
        """`saved` is a checkpoint's state; `rejoining` says that the others went on in the meantime."""
        self._spec = spec
        self._me = me
        self._stored_sets = sets
        self._rejoining = rejoining
        self._crashed_at = crashed_at
        self._checkpoint_every = sizes.checkpoint_every(spec)
        self._timetable = Timetable(spec.churn, me, spec.seed)
        self._out: a.Outbox = []
        self._links = Links(spec, self._out)
        self._membership = Membership(spec, me)
        self._strategy = strategy_of(spec, me)(spec, sizes, me, self._links, self._membership, self._out)
        self._sets = SetExchange(spec, sizes, self._links, self._out) if spec.spreads_sets else None
        self._neighbourhood = Neighbourhood(self._strategy, self._sets, self._status, self._out)
        # Each of these gives its own state to a checkpoint, under this key.
        self._parts: dict[str, Links | Membership | Strategy] = {
            "links": self._links,
            "facts": self._membership,
            "strategy": self._strategy,
        }
        self._stopping = Stopping(spec.members)
        self._stop_asked = False
        self._ready = False
        self._concluded = False
        self._ending: a.Exit | None = None
        self._phase: Literal["preparing", "boundary", "round", "departing", "closing", "ended"] = "preparing"
        self._saved = saved
        self.round: int = saved["round"] if saved else spec.first_round(me)
        # Rounds still to spend waiting for a model, and rounds paused so far.
        self._listening: int = saved["listening"] if saved else MAX_LISTENING * (spec.joins.get(me, 0) > 0)
        self._paused_for: int = saved["paused_for"] if saved else 0
        self._strategy.skip_to(self.round)
        self._alone = False
        self._now: float | None = None

    def handle(self, event: a.Input, now: float) -> list[a.Action]:
        self._links.set_clock(now)
        if self._now is None:
            self._start()
        elif now - self._now > self._spec.network.silence / 2:
            self._links.restart_deadlines()
            self._rejoining = True
        self._now = now
        if self._phase != "ended":
            self._take(event)
            while self._step():
                pass
        actions = list(self._out)
        self._out.clear()
        return actions

    def _start(self) -> None:
        if self._saved:
            for key, part in self._parts.items():
                part.load_state_dict(self._saved[key])
        else:
            self._neighbourhood.open_planned_links(self.round)

    def _take(self, event: a.Input) -> None:
        match event:
            case a.Tick() | a.Received() | a.Connected() | a.Disconnected():
                self._neighbourhood.take(event, self.round)
            case a.Ready():
                self._ready = True
                self._strategy.take_worker(event)
                if self._sets and event.own:
                    self._sets.begin(event.own, self._stored_sets)
            case a.Trained() if self._phase == "round":
                self._strategy.trained(event)
            case a.Concluded():
                self._concluded = True
            case a.Failed():
                self._out.append(e.Error(round=self.round, reason=event.reason, trace=event.trace))
                self._close("failed", event.reason)
            case a.StopAsked():
                self._stop_asked = True

    def _step(self) -> bool:
        """Make one transition, if one is possible."""
        if self._phase == "ended":
            return False
        if self._ending:
            if self._concluded and self._neighbourhood.farewell_heard:
                self._out.append(self._ending)
                self._phase = "ended"
            return False
        if self._sets:
            self._sets.advance(self.round)
        self._follow_stop()
        if obstacle := self._strategy.obstacle():
            stopped_early = self._stop_asked and self._phase == "preparing"
            return self._close("interrupted") if stopped_early else self._close("failed", obstacle)
        match self._phase:
            case "preparing":
                return self._prepare()
            case "boundary":
                return self._cross_boundary()
            case "round":
                return self._close_round()
        return self._depart()

    def _prepare(self) -> bool:
        if self._stopping.holds(self.round) and self._stopping.agreed:
            return self._close("interrupted")
        awaited = self._links.awaited(self.round)
        under_way = self._rejoining and any(link.round > self.round for link in awaited.values())
        if under_way or (self._stop_asked and self._spec.spans_machines):
            self._links.stop_waiting_for_starts()
        if not self._saved and any(link.through >= self.round for link in awaited.values()):
            self._links.expect_earlier_members_soon(self.round)
        if not self._ready or (self._sets and not self._sets.settled):
            return False
        for peer, link in awaited.items():
            early = not self._saved and link.round < self.round > self._spec.first_round(peer)
            if link.state != "alive" or early:  # a late member waits for those who came before it
                return False
        self._out.append(e.Training(round=self.round, neighbours=list(self._links.alive(self.round))))
        self._phase = "boundary"
        return True

    def _cross_boundary(self) -> bool:
        if self.round >= self._spec.train.rounds:
            return self._close("finished")
        self._jump()
        if self._stopping.holds(self.round):
            return self._stopping.agreed and self._close("interrupted")
        if self._timetable.departure(self.round, self._crashed_at):
            self._phase = "departing"
            self._neighbourhood.announce()
            return True
        self._neighbourhood.repair(self.round)
        alone = not self._links.awaited(self.round)
        if alone and not self._alone:
            self._out.append(e.Alone(round=self.round, reason="no neighbour is there; training alone"))
        self._alone = alone
        if alone:
            self._listening = 0
        if self._sets:
            self._sets.release(self.round)
        self._phase = "round"
        self._strategy.open(self._turn())
        self._neighbourhood.announce(only_to_leavers=True)
        return True

    def _turn(self) -> Turn:
        paused, paused_next = self._timetable.paused(self.round), self._timetable.paused(self.round + 1)
        self._paused_for = self._paused_for + 1 if paused else 0
        catch_up = self._spec.exchange.catch_up
        returning = catch_up is not None and self._paused_for >= catch_up and not paused_next
        return Turn(
            self.round,
            "paused" if paused else "catching up" if self._listening else None,
            returning or self._listening > 0,
            self._away(self.round + 1),
            self._membership.facts,
            self._membership.gone,
        )

    def _away(self, round: int) -> bool:
        """A crash gives no notice."""
        departure = self._timetable.departure(round, self._crashed_at)
        return self._timetable.paused(round) or (departure is not None and departure.kind == "leave")

    def _jump(self) -> None:
        """Skip to the neighbours' round, if they went on while this peer was down or cut off."""
        latest = max((link.round for link in self._links.alive(self.round).values()), default=-1)
        if (self._rejoining and latest > self.round + 1) or self._strategy.is_left_behind(self.round):
            target = min(latest, self._spec.train.rounds - 1)
            self._out.append(e.Jumped(round=target, skipped_from=self.round))
            self.round = target
            self._strategy.skip_to(target)
            self._listening = MAX_LISTENING
        self._rejoining = False

    def _close_round(self) -> bool:
        if self._sets and self._sets.pulling:
            return False
        merged = self._strategy.close()
        if merged is None:
            return False
        self._listening = 0 if merged else max(0, self._listening - 1)
        self.round += 1
        if self.round < self._spec.train.rounds:
            if self._spec.evaluation.every and self.round % self._spec.evaluation.every == 0:
                self._out.append(a.Evaluate(self.round - 1))
            if self._checkpoint_every and self.round % self._checkpoint_every == 0:
                self._checkpoint()
        self._phase = "boundary"
        return True

    def _depart(self) -> bool:
        """Wait until the neighbours have all that was sent to them, then go."""
        departure = self._timetable.departure(self.round, self._crashed_at)
        assert departure is not None
        if not self._strategy.may_depart(self.round, hands_over=departure.kind == "leave"):
            return False
        if departure.kind == "leave":
            return self._close("left")
        self._out.append(a.Crash(departure.round))
        self._phase = "ended"
        return False

    def _follow_stop(self) -> None:
        if self._stop_asked or self._neighbourhood.stop_heard:
            not_begun = self.round + (self._phase in ("round", "departing"))
            proposals = self._strategy.stop_proposals(self.round, not_begun)
            if self._stopping.update(not_begun, proposals):
                self._neighbourhood.announce()

    def _close(self, state: Farewell, reason: str | None = None) -> bool:
        if self._phase == "preparing" or state == "failed":
            self._concluded = True  # the worker has nothing to save, and may be busy or dead
        else:
            if state != "left":  # a finished run may be given more rounds
                self._checkpoint()
            self._out.append(a.Conclude(state, self.round))
        if not self._ending:
            self._neighbourhood.say_farewell(state, self.round)
        self._ending = a.Exit(state, self.round, reason)
        self._phase = "closing"
        return True

    def _checkpoint(self) -> None:
        state: dict[str, Any] = {key: part.state_dict() for key, part in self._parts.items()}
        state |= {"round": self.round, "listening": self._listening, "paused_for": self._paused_for}
        self._out.append(a.Checkpoint(self.round, state))

    def _status(self) -> Status:
        through = self._strategy.through
        away = self._away(through + 1) or (through < self.round and self._listening > 0)
        leaving = self._phase == "departing" and self._away(self.round)
        round = -1 if self._phase == "preparing" else self.round
        return Status(round, through, away, leaving, self._stopping.at, self._stopping.wave)
