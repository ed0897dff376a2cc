"""Synchronous rounds: train, send, wait for the neighbours, average.

Every link carries one message each way in every round: a model, or `churned` in its place. So
neighbours are never more than a round apart, and what a round merges does not depend on timing.
Federated averaging is the same on a star, except that the hub waits and averages before it sends.
"""

import random
from dataclasses import replace
from typing import Any

from protocol.exchange import mixing
from protocol.exchange.strategy import Strategy, Turn
from protocol.node.actions import Merge, Part, Trained, TrainSteps
from protocol.wire.messages import Churned, Model


class Rounds(Strategy):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._inbox: dict[int, dict[int, Model | Churned | str]] = {}  # a string says why it was dropped
        self._sent: dict[int, Model | Churned] = {}  # the last two rounds, for neighbours that reconnect
        self._streaks: dict[int, dict[int, int]] = {}
        self._partners: tuple[int, ...] = ()
        self._degree = 0
        self._loss: float | None = None

    def open(self, turn: Turn) -> None:
        self.turn = turn
        self._loss = None
        self._inbox = {round: held for round, held in self._inbox.items() if round >= turn.round}
        awaited = self.links.awaited(turn.round)
        self._partners = tuple(peer for peer, link in awaited.items() if link.mixes_from <= turn.round)
        steady = self.spec.exchange.mixing in mixing.STEADY
        self._degree = sum(steady or turn.round not in awaited[peer].away for peer in self._partners)
        self._begin()

    def _begin(self) -> None:
        turn = self.turn
        if turn.idle:
            self._share(Churned(turn.round, turn.idle, turn.away_next, turn.facts))
        else:
            self.out.append(
                TrainSteps(turn.round, self.worker.steps, bool(self.links), self._partners, turn.gone)
            )

    def trained(self, result: Trained) -> None:
        turn = self.turn
        self._loss = result.loss
        if result.payload is None:
            self._share(Churned(turn.round, "new link", turn.away_next, turn.facts))
            return
        degree, samples = self._degree, self.worker.samples
        self._share(
            Model(turn.round, turn.away_next, degree, samples, facts=turn.facts, payload=result.payload)
        )

    def _share(self, message: Model | Churned) -> None:
        round = self.through = message.round
        for old in [old for old in self._sent if old < round - 1]:
            del self._sent[old], self._streaks[old]
        self._sent[round] = message
        self._streaks[round] = {peer: link.streak for peer, link in self.links.items()}
        for peer in self.links.awaited(round):
            self._send(peer, round)

    def _send(self, peer: int, round: int) -> None:
        message = self._sent[round]
        if isinstance(message, Model):
            if self.links[peer].mixes_from > round:
                message = Churned(round, "new link", message.away, message.facts)
            else:
                message = replace(message, streak=self._streaks[round].get(peer, 0))
        self.links.send(peer, message)

    def greet(self, peer: int) -> None:
        for round in self._sent:
            if self.links[peer].awaited(round):
                self._send(peer, round)

    def receive(self, peer: int, message: Model | Churned, fault: str | None, round: int) -> None:
        link = self.links[peer]
        link.passed(message.round, message.away)
        link.round = max(link.round, message.round)
        if message.round >= round:
            self._inbox.setdefault(message.round, {})[peer] = f"dropped: {fault}" if fault else message
            for stale in sorted(held for held in self._inbox if peer in self._inbox[held])[:-3]:
                del self._inbox[stale][peer]
                if not self._inbox[stale]:
                    del self._inbox[stale]

    def close(self) -> bool | None:
        if self.through < self.turn.round or not self.all_passed():
            return None
        return self._merge()

    def _merge(self) -> bool:
        round = self.turn.round
        inbox = dict(sorted(self._inbox.pop(round, {}).items()))
        models: dict[int, Model] = {}
        skipped = {
            peer: "lost" if link.state == "lost" else "no model came"
            for peer, link in self.links.items()
            if link.since <= round and peer not in inbox
        }
        for peer, message in inbox.items():
            if isinstance(message, str):
                skipped[peer] = message
                continue
            self.membership.learn(message.facts)
            if isinstance(message, Churned):
                skipped[peer] = message.reason
            elif peer in self.links and self.links[peer].mixes_from <= round:
                models[peer] = message
            else:
                skipped[peer] = "new link"
        merge = self._weigh(models)
        if merge:
            self.out.append(merge)
        merged = [part.peer for part in merge.parts] if merge else []
        skipped |= {peer: self.turn.idle or "no data" for peer in models if peer not in merged}
        self.out.log(
            "round",
            round=round,
            loss=self._loss,
            idle=self.turn.idle,
            merged=merged,
            weights=[part.weight for part in merge.parts] if merge else [],
            skipped={str(peer): why for peer, why in sorted(skipped.items())},
        )
        return bool(merged)

    def _weigh(self, models: dict[int, Model]) -> Merge | None:
        if self.turn.idle:
            return self._take_over(models) if self.turn.listens else None
        if isinstance(self._sent[self.turn.round], Churned):
            models = {}  # the neighbours got no model, so mixing would be one-sided
        parts = []
        for peer, weight in mixing.RULES[self.spec.exchange.mixing](self._degree, models).items():
            link, model = self.links[peer], models[peer]
            restart = link.streak != model.streak
            link.streak = 1 if restart else link.streak + 1
            link.degree = model.degree
            parts.append(Part(peer, weight, model.payload, restart))
        return Merge(self.turn.round, tuple(parts))

    def _take_over(self, models: dict[int, Model], weights: dict[int, float] | None = None) -> Merge | None:
        weights = {peer: 1 / len(models) for peer in models} if weights is None else weights
        parts = tuple(Part(peer, weight, models[peer].payload) for peer, weight in weights.items())
        return Merge(self.turn.round, parts, replace=True) if parts else None


class Client(Rounds):
    """Trains if it is sampled, and always ends the round with the aggregator's model."""

    def _begin(self) -> None:
        turn, spec = self.turn, self.spec
        count = max(1, round(spec.exchange.fraction * spec.nodes))
        sample = random.Random(f"clients {spec.seed} {turn.round}").sample
        if turn.idle or count == spec.nodes or self.me in sample(range(spec.nodes), count):
            super()._begin()
        else:
            self._share(Churned(turn.round, "not sampled", turn.away_next, turn.facts))

    def _weigh(self, models: dict[int, Model]) -> Merge | None:
        return self._take_over(models)


class Hub(Rounds):
    """The aggregator: it has no data, and sends only once it has averaged."""

    def _begin(self) -> None:
        self._averaged = False

    def close(self) -> bool | None:
        if not self._averaged and self.all_passed():
            self._averaged = True
            self._merge()
            self.out.append(TrainSteps(self.turn.round, steps=0))
        return True if self.through >= self.turn.round else None

    def _weigh(self, models: dict[int, Model]) -> Merge | None:
        return self._take_over(models, mixing.by_samples(models))
