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
from protocol.config.spec import RunSpec, Sizes
from protocol.exchange.gossip import Gossip
from protocol.exchange.rounds import Client, Hub, Rounds
from protocol.exchange.strategy import Strategy, Turn
from protocol.node import actions as s
from protocol.node.neighbourhood import Neighbourhood
from protocol.node.stopping import Stopping
from protocol.wire.messages import Farewell, Status, SyntheticSet

MAX_LISTENING = 50  # rounds that a newcomer waits for a model before it trains from its own


def strategy_of(spec: RunSpec, me: int) -> type[Strategy]:
    if spec.hub is not None:
        return Hub if me == spec.hub else Client
    return Gossip if spec.exchange.strategy == "gossip" else Rounds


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
        self._out = s.Outbox()
        self._around = Neighbourhood(spec, sizes, me, strategy_of(spec, me), self._status, self._out)
        self._links, self._strategy = self._around.links, self._around.strategy
        self._stopping = Stopping(spec.members)
        self._stop_asked = False
        self._ready = False
        self._concluded = False
        self._ending: s.Exit | None = None
        self._phase: Literal["preparing", "boundary", "round", "departing", "closing", "ended"] = "preparing"
        self._saved = saved
        self.round: int = saved["round"] if saved else spec.first_round(me)
        # Rounds still to spend waiting for a model, and rounds paused so far.
        self._listening: int = saved["listening"] if saved else MAX_LISTENING * (spec.joins.get(me, 0) > 0)
        self._paused_for: int = saved["paused_for"] if saved else 0
        self._strategy.age = saved["age"] if saved else 0
        self._strategy.through = self.round - 1
        self._alone = False
        self._now: float | None = None

    def handle(self, event: s.Input, now: float) -> list[s.Action]:
        self._links.now = now
        if self._now is None:
            self._around.start(self.round, self._saved)
        elif now - self._now > self._spec.network.silence / 2:
            self._links.excuse()
            self._rejoining = True
        self._now = now
        if self._phase != "ended":
            self._take(event)
            while self._step():
                pass
        actions = list(self._out)
        self._out.clear()
        return actions

    def _take(self, event: s.Input) -> None:
        match event:
            case s.Tick() | s.Received() | s.Connected() | s.Disconnected():
                self._around.take(event, self.round)
            case s.Ready():
                self._ready = True
                self._strategy.worker = event
                if self._around.spread and event.own:
                    self._around.spread.begin(event.own, self._stored_sets)
            case s.Trained() if self._phase == "round":
                self._strategy.trained(event)
            case s.Concluded():
                self._concluded = True
            case s.Failed():
                self._out.log("error", round=self.round, reason=event.reason, trace=event.trace)
                self._close("failed", event.reason)
            case s.StopAsked():
                self._stop_asked = True

    def _step(self) -> bool:
        """Make one transition, if one is possible."""
        if self._phase == "ended":
            return False
        if self._ending:
            if self._concluded and self._around.farewell_heard:
                self._out.append(self._ending)
                self._phase = "ended"
            return False
        if self._around.spread:
            self._around.spread.advance(self.round)
        self._follow_stop()
        hub = self._spec.hub
        if hub not in (None, self._me) and (hub not in self._links or self._links[hub].state == "lost"):
            if self._stop_asked and self._phase == "preparing":
                return self._close("interrupted")
            return self._close(
                "failed", "the aggregator is lost, and a federated run cannot go on without it"
            )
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
            self._links.hurry()
        if not self._saved and any(link.through >= self.round for link in awaited.values()):
            self._links.doubt(self.round)
        spread = self._around.spread
        if not self._ready or (spread and not spread.settled):
            return False
        for peer, link in awaited.items():
            early = not self._saved and link.round < self.round > self._spec.first_round(peer)
            if link.state != "alive" or early:  # a late member waits for those who came before it
                return False
        self._out.log("training", round=self.round, neighbours=list(self._links.alive(self.round)))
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
            self._around.announce()
            return True
        self._around.repair(self.round)
        alone = not self._links.awaited(self.round)
        if alone and not self._alone:
            self._out.log("alone", round=self.round, reason="no neighbour is there; training alone")
        self._alone = alone
        if alone:
            self._listening = 0
        if self._around.spread:
            self._around.spread.release(self.round)
        self._phase = "round"
        self._strategy.open(self._turn())
        self._around.announce(only_to_leavers=True)
        return True

    def _turn(self) -> Turn:
        paused, paused_next = self._timetable.paused(self.round), self._timetable.paused(self.round + 1)
        self._paused_for = self._paused_for + 1 if paused else 0
        catch_up = self._spec.exchange.catch_up
        returning = catch_up is not None and self._paused_for >= catch_up and not paused_next
        membership = self._around.membership
        return Turn(
            self.round,
            "paused" if paused else "catching up" if self._listening else None,
            returning or self._listening > 0,
            self._away(self.round + 1),
            membership.facts,
            membership.gone,
        )

    def _away(self, round: int) -> bool:
        """A crash gives no notice."""
        departure = self._timetable.departure(round, self._crashed_at)
        return self._timetable.paused(round) or (departure is not None and departure.kind == "leave")

    def _jump(self) -> None:
        """Skip to the neighbours' round, if they went on while this peer was down or cut off."""
        ahead = [link.round > self.round + 1 for link in self._links.alive(self.round).values()]
        in_lockstep = isinstance(self._strategy, Rounds) and self._me != self._spec.hub
        if any(ahead) and (self._rejoining or (in_lockstep and all(ahead))):
            latest = max(link.round for link in self._links.alive(self.round).values())
            target = min(latest, self._spec.train.rounds - 1)
            self._out.log("jumped", round=target, skipped_from=self.round)
            self.round, self._strategy.through = target, target - 1
            self._listening = MAX_LISTENING
        self._rejoining = False

    def _close_round(self) -> bool:
        if self._around.spread and self._around.spread.pulling:
            return False
        merged = self._strategy.close()
        if merged is None:
            return False
        self._listening = 0 if merged else max(0, self._listening - 1)
        self.round += 1
        if self.round < self._spec.train.rounds:
            if self._spec.evaluation.every and self.round % self._spec.evaluation.every == 0:
                self._out.append(s.Evaluate(self.round - 1))
            if self._checkpoint_every and self.round % self._checkpoint_every == 0:
                self._checkpoint()
        self._phase = "boundary"
        return True

    def _depart(self) -> bool:
        """Wait until the neighbours have all that was sent to them, then go."""
        departure = self._timetable.departure(self.round, self._crashed_at)
        assert departure is not None
        waits = isinstance(self._strategy, Rounds)
        for peer, link in self._links.awaited(self.round).items():
            # Neighbours that leave in the same round hand over one after the other, lowest id first.
            if link.round < (self.round if waits else 0) or (
                waits and link.leaving and peer < self._me and departure.kind == "leave"
            ):
                return False
        if departure.kind == "leave":
            return self._close("left")
        self._out.append(s.Crash(departure.round))
        self._phase = "ended"
        return False

    def _follow_stop(self) -> None:
        if self._stop_asked or self._around.stop_heard:
            proposals = [link.stop for link in self._links.awaited(self.round).values()]
            not_begun = self.round + (self._phase in ("round", "departing"))
            if self._spec.exchange.strategy == "gossip":  # nothing to line up: each stops where it is
                proposals = [(not_begun, self._spec.members)]
            if self._stopping.update(not_begun, proposals):
                self._around.announce()

    def _close(self, state: Farewell, reason: str | None = None) -> bool:
        if self._phase == "preparing" or state == "failed":
            self._concluded = True  # the worker has nothing to save, and may be busy or dead
        else:
            if state == "interrupted":
                self._checkpoint()
            self._out.append(s.Conclude(state, self.round))
        if not self._ending:
            self._around.say_farewell(state, self.round)
        self._ending = s.Exit(state, self.round, reason)
        self._phase = "closing"
        return True

    def _checkpoint(self) -> None:
        state = {
            "round": self.round,
            "listening": self._listening,
            "paused_for": self._paused_for,
            "age": self._strategy.age,
            "links": self._links.snapshot(),
            "facts": self._around.membership.facts,
        }
        self._out.append(s.Checkpoint(self.round, state))

    def _status(self) -> Status:
        through = self._strategy.through
        away = self._away(through + 1) or (through < self.round and self._listening > 0)
        leaving = self._phase == "departing" and self._away(self.round)
        round = -1 if self._phase == "preparing" else self.round
        return Status(round, through, away, leaving, self._stopping.at, self._stopping.wave)
