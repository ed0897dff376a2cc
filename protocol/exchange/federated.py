"""Federated averaging: synchronous rounds on a star, whose hub waits and averages before it sends."""

import random

from protocol.exchange import mixing
from protocol.exchange.rounds import Rounds
from protocol.node.actions import Merge, TrainSteps
from protocol.wire.messages import Model


class Client(Rounds):
    """Trains if it is sampled, and always ends the round with the aggregator's model."""

    def _begin(self) -> None:
        turn = self.turn
        if turn.idle or self._is_sampled():
            super()._begin()
        else:
            self._share(turn.churned("not sampled"))

    def _is_sampled(self) -> bool:
        """The founders are drawn together, and each invited member by itself."""
        spec, seed = self.spec, f"clients {self.spec.seed} {self.turn.round}"
        if spec.is_invited(self.me):
            return random.Random(f"{seed} {self.me}").random() < spec.exchange.fraction
        count = max(1, round(spec.exchange.fraction * spec.nodes))
        return count == spec.nodes or self.me in random.Random(seed).sample(range(spec.nodes), count)

    def _weigh(self, models: dict[int, Model]) -> Merge | None:
        return self._take_over(models)

    def obstacle(self) -> str | None:
        hub = self.links.get(self.spec.nodes)
        is_missing = hub is None and not self.spec.is_invited(self.me)  # who has no link until it is ready
        if is_missing or (hub and hub.state == "lost") or self.membership.has_left(self.spec.nodes):
            return "the aggregator is lost, and a federated run cannot go on without it"
        return None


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

    def is_left_behind(self, round: int) -> bool:
        return False  # no client gets ahead of the hub
