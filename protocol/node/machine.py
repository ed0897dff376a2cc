"""One peer's life as a state machine without I/O: `handle(input, now)` returns what to do.

    preparing --> boundary <--> round
                     |--> departing (leave, crash) --> closing --> ended
                     '--> closing (finished, interrupted; from anywhere: suspended, removed, failed)

A peer applies its own schedule, and only at a boundary. Who its neighbours are is in `neighbourhood`,
and what happens inside a round is the strategy's business.
"""

from collections.abc import Sequence
from typing import Any, Literal

from protocol.config.sizes import Sizes
from protocol.config.spec import RunSpec
from protocol.directory.credentials import Credentials
from protocol.node import actions as a
from protocol.node.attendance import Attendance
from protocol.node.leaving import Leaving
from protocol.node.parts import Parts
from protocol.node.patience import Patience
from protocol.node.roster import Roster
from protocol.node.startup import Startup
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
        self._parts = parts = Parts(spec, sizes, me, credentials, self._status)
        self._out, self._links, self._membership = parts.out, parts.links, parts.membership
        self._strategy, self._sets = parts.strategy, parts.sets
        self._neighbourhood, self._group = parts.neighbourhood, parts.group
        self._startup = Startup(spec, me, self._links, self._sets, saved is not None)
        self._leaving = Leaving(parts, self._attendance)
        self._stopping = Stopping()
        self._patience = Patience(parts, self._startup, self._stopping)
        self._stop_asked = False
        self._ready = False
        self._concluded = False
        self._ending: a.Exit | None = None
        self._phase: Literal["preparing", "boundary", "round", "departing", "closing", "ended"] = "preparing"
        self._saved = saved
        self.round: int = saved["round"] if saved else spec.first_round(me)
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
        if any(isinstance(action, a.TrainSteps) for action in actions):
            self._patience.training_began()
        return actions

    def _start(self) -> None:
        if self._saved:
            self._parts.load_state_dict(self._saved)
        else:
            self._neighbourhood.open_planned_links(self.round, self._roster)
        if self._group:
            self._group.start(self._rejoining)

    def _take(self, event: a.Input) -> None:
        match event:
            case a.Received() | a.Connected() | a.Disconnected():
                self._neighbourhood.take(event, self.round)
            case a.Tick():
                self._neighbourhood.take(event, self.round)
                self._patience.watch(self._phase, self.round)
            case a.Ready():
                self._ready = True
                self._strategy.take_worker(event)
                if self._sets and event.own and not self._crash_due():
                    self._sets.begin(event.own, self._stored_sets, self.round)
                self._stored_sets = ()
                if self._group:
                    self._group.appear(self.round)
            case a.Trained():
                self._take_trained(event)
            case a.Undecodable():
                self._strategy.undecodable(event, self.round)
            case a.Concluded():
                self._concluded = True
            case a.Failed():
                self._out.append(e.Error(round=self.round, reason=event.reason, trace=event.trace))
                self._close("failed", event.reason)
            case a.StopAsked():
                self._stop_asked |= not self._group or self._group.order_stop()
            case a.SuspendAsked() if not self._ending:
                self._close("suspended")
            case a.LeaveAsked():
                self._leaving.ask(event.forget, self.round, in_round=self._phase == "round")
            case a.RemoveAsked() | a.Knocked() | a.KeyFound():
                assert self._parts.registrar, "these need credentials"
                self._parts.registrar.take(event, self._links.now)
                if self._group:
                    self._group.repair(self.round)

    def _take_trained(self, result: a.Trained) -> None:
        if not result.is_ahead:
            self._patience.training_ended()
        if self._phase != "round":
            return
        if self._sets and result.own and not self._leaving.forget:
            due = self.round + 1 if self._neighbourhood.living else self._spec.edition_due(self.round)
            self._sets.publish(result.own, due)
            self._sets.advance(self.round)  # so that it is offered before this round's message goes
        self._strategy.trained(result)

    def _step(self) -> bool:
        """Make one transition, if one is possible."""
        if self._phase == "ended":
            return False
        if self._ending:
            if self._concluded and not self._neighbourhood.unheard:
                self._out.append(self._ending)
                self._phase = "ended"
            return False
        if self._group and (standing := self._group.own_standing).state != "member":
            if standing.state != "left":
                return self._close("removed", standing.why)
            self._leaving.ask(standing.forgotten, self.round, in_round=False)  # it was killed as it left
        if self._sets:
            self._sets.advance(self.round)
        self._follow_stop()
        if self._run_stopped_before_join():
            self.round, self._phase = self._spec.first_round(self._me), "preparing"
            farewell = self._neighbourhood.prepare_farewell("interrupted", self.round - 1)
            self._neighbourhood.say_farewell(farewell)  # later joiners go back too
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
        self._startup.shorten_waits(self.round, self._rejoining, self._stop_asked)
        if not self._ready:
            return False
        if self._crash_due():  # its set never leaves it
            awaited = self._links.awaited(self.round).values()
            return all(link.state == "alive" for link in awaited) and self._crash()
        if self._leaving.asked:
            return self._begin_departure()
        if self._startup.is_newcomer and (obstacle := self._startup.obstacle()):
            return self._close("failed", obstacle)
        if not self._neighbourhood.is_ready and not self._startup.has_sets():
            return False
        self._neighbourhood.get_ready(self.round)
        first = self._startup.first_round(self.round)
        if first is None or (self._group and not self._saved and not self._group.has_quorum()):
            return False
        self.round = first
        self._strategy.skip_to(first)
        self._out.append(e.Training(round=first, neighbours=list(self._links.alive(first))))
        self._phase = "boundary"
        if self._neighbourhood.living:
            self._neighbourhood.announce()
        return True

    def _begin_departure(self) -> bool:
        self._phase = "departing"
        self._leaving.begin()
        self._neighbourhood.announce()
        return True

    def _cross_boundary(self) -> bool:
        if self.round >= self._spec.train.rounds:
            return self._close("finished")
        self._jump()
        if self._stopping.holds(self.round):
            return self._stopping.agreed and self._close("interrupted")
        self._neighbourhood.expect(self._attendance.stay_if_last(self.round, self._membership.departed))
        if self._attendance.departure(self.round):
            return self._begin_departure()
        self._neighbourhood.begin_round(self.round)
        alone = not self._links.awaited(self.round)
        if self._group and self._group.holds(alone):
            return False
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
        is_free = self._rejoining or (self._neighbourhood.living and self._attendance.listening > 0)
        if (is_free and latest > self.round + 1) or self._strategy.is_left_behind(self.round):
            target = min(latest, self._spec.train.rounds - 1)
            self._out.append(e.Jumped(round=target, skipped_from=self.round))
            self.round = target
            self._strategy.skip_to(target)
            self._attendance.listen()
        self._rejoining &= self._neighbourhood.living and latest < 0

    def _close_round(self) -> bool:
        if self._sets and self._sets.sources and not self._neighbourhood.living:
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
        """Wait until the neighbours have all that they need from this peer, then go."""
        if self._crash_due():
            return self._strategy.may_depart(self.round, hands_over=False) and self._crash()
        return self._leaving.go(self.round) and self._close("left")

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
            if self._stopping.update(not_begun, proposals, self._parts.members_ever):
                self._neighbourhood.announce()

    def _run_stopped_before_join(self) -> bool:
        """A newcomer that was started early then has nothing to save, and begins anew on a resume."""
        first = self._spec.first_round(self._me)
        if not first or self._saved or not self._attendance.is_newcomer(self.round):
            return False
        unanswered = self._phase == "preparing" and any(link.state == "lost" for link in self._links.values())
        return self._neighbourhood.first_stop < first or (self._stop_asked and unanswered)

    def _close(self, state: Farewell, reason: str | None = None) -> bool:
        farewell = None if self._ending else self._neighbourhood.prepare_farewell(state, self.round)
        if self._phase == "preparing" or state == "failed":
            self._concluded = True  # the worker has nothing to save, and may be busy or dead
        else:
            if state not in ("left", "removed"):  # a finished run may be given more rounds
                self._checkpoint()
            self._out.append(a.Conclude(state, self.round))
        if farewell:
            self._neighbourhood.say_farewell(farewell)
        last = self._attendance.left_at(self.round) if state == "left" else self.round
        self._ending = a.Exit(state, last, reason)
        self._phase = "closing"
        return True

    def _checkpoint(self) -> None:
        state = {**self._parts.state_dict(), "round": self.round, **self._attendance.state_dict()}
        self._out.append(a.Checkpoint(self.round, state))

    def _status(self) -> Status:
        through = self._strategy.through
        away = self._attendance.away(through + 1)
        leaving = self._phase == "departing" and not self._crash_due()
        round = -1 if self._phase == "preparing" else self.round
        return Status(round, through, away, leaving, self._stopping.at, self._stopping.wave)
