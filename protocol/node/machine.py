"""One peer's life as a state machine without I/O: `handle(input, now)` returns what to do.

    preparing --> boundary <--> round
                     |--> departing (leave, crash) --> closing --> ended
                     '--> closing (finished, interrupted)

A peer applies its own schedule, and only at a boundary. Who its neighbours are is in `neighbourhood`,
and what happens inside a round is the strategy's business.
"""

from collections.abc import Sequence
from typing import Any, Literal

from protocol.config.sizes import Sizes
from protocol.config.spec import RunSpec
from protocol.directory.credentials import Credentials
from protocol.exchange.strategies import strategy_of
from protocol.exchange.strategy import Strategy
from protocol.node import actions as a
from protocol.node.attendance import Attendance
from protocol.node.links import Links
from protocol.node.membership import Membership
from protocol.node.neighbourhood import Neighbourhood
from protocol.node.roster import Roster
from protocol.node.set_exchange import SetExchange
from protocol.node.stopping import Stopping
from protocol.record import events as e
from protocol.wire.messages import Farewell, Status, SyntheticSet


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
        credentials: Credentials | None = None,
    ) -> None:
        """`saved` is a checkpoint's state; `rejoining` says that the others went on in the meantime."""
        self._spec = spec
        self._me = me
        self._stored_sets = sets
        self._rejoining = rejoining
        self._checkpoint_every = sizes.checkpoint_every(spec)
        self._roster = Roster(spec)
        self._attendance = Attendance(spec, me, self._roster, crashed_at, saved)
        self._out: a.Outbox = []
        self._links = Links(spec, self._out)
        self._membership = Membership(spec, me, credentials)
        self._strategy = strategy_of(spec, me)(spec, sizes, me, self._links, self._membership, self._out)
        self._sets = None
        if spec.spreads_sets:
            self._sets = SetExchange(spec, sizes, me, credentials, self._links, self._out)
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
        self._strategy.skip_to(self.round)
        self._alone = False
        self._departing_since = 0.0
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
            self._neighbourhood.open_planned_links(self.round, self._roster)

    def _take(self, event: a.Input) -> None:
        match event:
            case a.Tick() | a.Received() | a.Connected() | a.Disconnected():
                self._neighbourhood.take(event, self.round)
            case a.Ready():
                self._ready = True
                self._strategy.take_worker(event)
                if self._sets and event.own and not self._crash_due():
                    self._sets.begin(event.own, self._stored_sets, self.round)
            case a.Trained() if self._phase == "round":
                if self._sets and event.own:  # it is offered before this round's message is sent
                    self._sets.publish(event.own, self._spec.edition_due(self.round))
                    self._sets.advance(self.round)
                self._strategy.trained(event)
            case a.Concluded():
                self._concluded = True
            case a.Failed():
                self._out.append(e.Error(round=self.round, reason=event.reason, trace=event.trace))
                self._close("failed", event.reason)
            case a.StopAsked():
                self._stop_asked = True
            case a.SuspendAsked() if not self._ending:
                self._close("suspended")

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
        if self._run_stopped_before_join():
            self.round, self._phase = self._spec.first_round(self._me), "preparing"
            self._neighbourhood.say_farewell("interrupted", self.round - 1)  # later joiners go back too
            self._ending, self._concluded = a.Exit("interrupted", self.round), True
            return True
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
        if self._attendance.finds_nobody(self.round, self._membership.departed):
            self._neighbourhood.look_for_last_leavers(self.round)
        awaited = self._links.awaited(self.round)
        under_way = self._rejoining and any(link.round > self.round for link in awaited.values())
        if under_way or (self._stop_asked and self._spec.spans_machines):
            self._links.stop_waiting_for_starts()
        if not self._saved and any(link.through >= self.round for link in awaited.values()):
            self._links.expect_earlier_members_soon(self.round)
        if self._ready and self._crash_due():  # its set never leaves it
            return all(link.state == "alive" for link in awaited.values()) and self._crash()
        if not self._ready or (self._sets and not self._sets.settled):
            return False
        for peer, link in awaited.items():
            early = not self._saved and link.round < self.round > self._spec.first_round(peer)
            if link.state != "alive" or not link.reported or early:  # a joiner waits for its elders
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
        self._neighbourhood.expect(self._attendance.stay_if_last(self.round, self._membership.departed))
        if self._attendance.departure(self.round):
            self._phase, self._departing_since = "departing", self._links.now
            self._neighbourhood.announce()
            return True
        self._neighbourhood.repair(self.round)
        alone = not self._links.awaited(self.round)
        if alone and not self._alone and not self._attendance.lingers(self.round):
            self._out.append(e.Alone(round=self.round, reason="no neighbour is there; training alone"))
        self._alone = alone
        if self._sets:
            self._sets.release(self.round)
        self._phase = "round"
        self._strategy.open(self._attendance.begin_round(self.round, alone, self._membership))
        self._neighbourhood.announce(only_to_leavers=True)
        return True

    def _jump(self) -> None:
        """Skip to the neighbours' round, if they went on while this peer was down or cut off."""
        latest = max((link.round for link in self._links.alive(self.round).values()), default=-1)
        if (self._rejoining and latest > self.round + 1) or self._strategy.is_left_behind(self.round):
            target = min(latest, self._spec.train.rounds - 1)
            self._out.append(e.Jumped(round=target, skipped_from=self.round))
            self.round = target
            self._strategy.skip_to(target)
            self._attendance.listen()
        self._rejoining = False

    def _close_round(self) -> bool:
        if self._sets and self._sets.sources:
            return False
        merged = self._strategy.close()
        if merged is None:
            return False
        self._attendance.end_round(merged)
        self.round += 1
        if self.round < self._spec.train.rounds:
            every = self._spec.evaluation.every
            if every and self.round % every == 0 and not self._attendance.lingers(self.round - 1):
                self._out.append(a.Evaluate(self.round - 1))
            if self._checkpoint_every and self.round % self._checkpoint_every == 0:
                self._checkpoint()
        self._phase = "boundary"
        return True

    def _depart(self) -> bool:
        """Wait until the neighbours have all that was sent to them, then go."""
        if not self._strategy.may_depart(self.round, hands_over=not self._crash_due()):
            return False
        if not self._crash_due() and not self._has_handed_over():
            return False
        return self._crash() if self._crash_due() else self._close("left")

    def _has_handed_over(self) -> bool:
        """Whether a neighbour holds this peer's last set. In synchronous rounds, all do by now."""
        alive = self._links.alive(self.round)
        if (
            not self._sets
            or not alive
            or self._links.now > self._departing_since + self._spec.network.silence
        ):
            return True
        return any(self._sets.has_taken(peer, only_own=True) for peer in alive)

    def _crash_due(self) -> bool:
        departure = self._attendance.departure(self.round)
        return departure is not None and departure.kind == "crash"

    def _crash(self) -> bool:
        departure = self._attendance.departure(self.round)
        assert departure is not None
        self._out.append(a.Crash(departure.round))
        self._phase = "ended"
        return False

    def _follow_stop(self) -> None:
        if self._stop_asked or self._neighbourhood.stop_heard:
            not_begun = self.round + (self._phase in ("round", "departing"))
            proposals = self._strategy.stop_proposals(max(self.round, self._stopping.at), not_begun)
            if self._stopping.update(not_begun, proposals):
                self._neighbourhood.announce()

    def _run_stopped_before_join(self) -> bool:
        """A newcomer that was started early then has nothing to save, and begins anew on a resume."""
        first = self._spec.first_round(self._me)
        if not first or self._saved or not self._attendance.is_newcomer(self.round):
            return False
        unanswered = self._phase == "preparing" and any(link.state == "lost" for link in self._links.values())
        return self._neighbourhood.first_stop < first or (self._stop_asked and unanswered)

    def _close(self, state: Farewell, reason: str | None = None) -> bool:
        if self._phase == "preparing" or state == "failed":
            self._concluded = True  # the worker has nothing to save, and may be busy or dead
        else:
            if state != "left":  # a finished run may be given more rounds
                self._checkpoint()
            self._out.append(a.Conclude(state, self.round))
        if not self._ending:
            self._neighbourhood.say_farewell(state, self.round)
        last = self._attendance.left_at(self.round) if state == "left" else self.round
        self._ending = a.Exit(state, last, reason)
        self._phase = "closing"
        return True

    def _checkpoint(self) -> None:
        state: dict[str, Any] = {key: part.state_dict() for key, part in self._parts.items()}
        state |= {"round": self.round, **self._attendance.state_dict()}
        self._out.append(a.Checkpoint(self.round, state))

    def _status(self) -> Status:
        through = self._strategy.through
        away = self._attendance.away(through + 1)
        leaving = self._phase == "departing" and not self._crash_due()
        round = -1 if self._phase == "preparing" else self.round
        return Status(round, through, away, leaving, self._stopping.at, self._stopping.wave)
