"""Gossip learning: merge whatever has come, take a step, and send to one random neighbour.

A training peer waits for nobody. Its rounds only count its own steps, for schedules and curves. A peer
that cannot train (it is paused, or has no data) has no clock of its own, so it follows its neighbours'.
"""

import random
from typing import Any

from protocol.exchange import mixing
from protocol.exchange.strategy import Strategy, Turn
from protocol.node.actions import Contribution, Merge, Trained, TrainSteps
from protocol.record import events as e
from protocol.wire.messages import MAX_COUNT, Ack, Churned, Model

MAX_INBOX = 4  # models, the newest of each sender
MAX_IN_FLIGHT = 3  # unacknowledged models, one a link
MAX_AGE_RATIO = (
    3  # in a guarded run, a neighbour's model counts as at most so many times as old as the peer's
)


class Gossip(Strategy):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._draws = random.Random(f"gossip {self.spec.seed} {self.me}")
        self._inbox: dict[int, Model] = {}
        self._in_flight: set[int] = set()
        self._busy = False
        self._merged: list[int] = []
        self._skipped: dict[str, str] = {}
        self._losses: list[float] = []
        self._steps_left = 0
        self._heirs: list[int] = []  # joining neighbours that are still to get this leaver's model
        self._age = 0  # the steps behind this peer's model

    def state_dict(self) -> dict[str, Any]:
        return {"age": self._age}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._age = state["age"]

    def is_left_behind(self, round: int) -> bool:
        return False  # each peer counts its own rounds

    def may_depart(self, round: int, hands_over: bool) -> bool:
        return all(link.round >= 0 for link in self.links.awaited(round).values())

    def stop_proposals(self, round: int, not_begun: int) -> list[tuple[int, int]]:
        """There are no rounds to line up, so each peer stops where it is, as if all had agreed."""
        return [(not_begun, MAX_COUNT)]

    @property
    def _trains(self) -> bool:
        return not self.turn.idle and self.worker.samples > 0

    def open(self, turn: Turn) -> None:
        self.turn = turn
        self._merged, self._skipped, self._losses = [], {}, []
        self._steps_left = self.worker.steps if self._trains else 0
        self._heirs = self.joining() if turn.hands_over else []
        if not self._trains and not self._heirs:
            self._pass()

    def _pass(self) -> None:
        turn = self.turn
        self.through = turn.round
        for peer in self.links.awaited(turn.round):
            self.links.send(peer, turn.churned(turn.idle or "no data"))

    def receive(self, peer: int, message: Model | Churned, fault: str | None, round: int) -> None:
        link = self.links[peer]
        link.round = max(link.round, message.round)
        self.learn(peer, message.facts, max(round, message.round))
        if isinstance(message, Churned):
            link.passed(message.round, message.away)
            return
        link.passed(message.round - 1, away=False)
        self.links.send(peer, Ack("model"))
        if fault:
            self._skipped[str(peer)] = f"dropped: {fault}"
            return
        self._inbox.pop(peer, None)
        self._inbox[peer] = message
        if len(self._inbox) > MAX_INBOX:
            oldest = next(iter(self._inbox))
            del self._inbox[oldest]
            self._skipped[str(oldest)] = "inbox full"

    def acknowledged(self, peer: int) -> None:
        self._in_flight.discard(peer)

    def greet(self, peer: int) -> None:
        self._in_flight.discard(peer)

    def _targets(self) -> list[int]:
        if len(self._in_flight) >= MAX_IN_FLIGHT:
            return []
        alive = self.links.alive(self.turn.round)
        return [peer for peer, link in alive.items() if link.connected and peer not in self._in_flight]

    def trained(self, result: Trained) -> None:
        self._busy = False
        if result.loss is not None:
            self._losses.append(result.loss)
        targets = self._targets()
        model = Model(self.turn.round, age=self._age, facts=self.membership.carried, payload=result.payload)
        if self._heirs and not self._steps_left and result.payload is not None:
            for peer in filter(self.links.__contains__, self._heirs):
                self.links.send(peer, model)
            self._heirs = []
            if not self._trains:
                self._pass()
        elif targets and result.payload is not None:
            peer = self._draws.choice(targets)
            self._in_flight.add(peer)
            self.links.send(peer, model)

    def close(self) -> bool | None:
        turn = self.turn
        if self._busy or any(link.state == "expected" for link in self.links.awaited(turn.round).values()):
            return None
        if self._heirs and not all(link.connected for link in self.links.alive(turn.round).values()):
            return None
        passes_on = self._merge_inbox() and not turn.idle and not self._trains and not self.all_passed()
        if self._steps_left or self._heirs or passes_on:
            steps = min(self._steps_left, self.spec.exchange.every)
            self._steps_left -= steps
            self._age = min(self._age + steps, MAX_COUNT)
            self._busy = True
            share = bool(self._heirs or self._targets())
            last = turn.last and steps > 0 and not self._steps_left
            self.out.append(TrainSteps(turn.round, steps, share, gone=self.membership.gone, last=last))
            return None
        if not self._trains and not self.all_passed():
            return None
        self.through = turn.round
        loss = sum(self._losses) / len(self._losses) if self._losses else None
        self.out.append(
            e.RoundClosed(
                round=turn.round,
                loss=loss,
                idle=turn.idle,
                merged=sorted(set(self._merged)),
                merges=len(self._merged),
                skipped=self._skipped,
                age=self._age,
            )
        )
        return bool(self._merged)

    def _credible(self, age: int) -> int:
        """A peer that does not train has nothing of its own to outweigh."""
        return min(age, MAX_AGE_RATIO * self._age) if self.spec.is_guarded and self._trains else age

    def _merge_inbox(self) -> bool:
        inbox, self._inbox = self._inbox, {}
        if self.turn.idle and not self.turn.listens:
            return False
        if self.turn.idle and self._merged:
            return False  # one model is enough to catch up from
        for peer, model in inbox.items():
            age = self._credible(model.age)
            weight = 1.0 if self.turn.idle else mixing.by_age(self._age, age)
            self.out.append(
                Merge(self.turn.round, (Contribution(peer, weight, model.payload),), replace=weight == 1)
            )
            self._age = max(self._age, age)
            self._merged.append(peer)
        return bool(inbox)
