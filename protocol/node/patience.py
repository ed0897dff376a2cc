"""How long a neighbour that is alive may hold a peer up.

After that it is passed over: not waited for, until it has caught up. Each time, it stays so for twice as
many rounds. One that never sends a model thus costs one wait, and no neighbour more than about log2(rounds).
"""

from protocol.node.parts import Parts
from protocol.node.startup import Startup
from protocol.node.stopping import Stopping

SLOWER = 10  # a neighbour may always take so many times as long as this peer's own longest training


class Patience:
    def __init__(self, parts: Parts, startup: Startup, stopping: Stopping) -> None:
        self._parts = parts
        self._startup = startup
        self._stopping = stopping
        self._longest_training = 0.0
        self._training_since: float | None = None
        self._place: object = None  # how far the peer has got
        self._there_since = 0.0

    def training_began(self) -> None:
        self._training_since = self._parts.links.now

    def training_ended(self) -> None:
        if self._training_since is not None:
            self._longest_training = max(self._longest_training, self._parts.links.now - self._training_since)
        self._training_since = self._place = None

    def watch(self, phase: str, round: int) -> None:
        parts, spec, now = self._parts, self._parts.strategy.spec, self._parts.links.now
        if spec.patience is None:
            return
        if parts.sets:
            parts.sets.expire(spec.patience)
        if (phase, round) != self._place or self._training_since is not None:
            self._place, self._there_since = (phase, round), now
        may_be_condensing = phase == "preparing"
        limit = spec.startup_patience if may_be_condensing else SLOWER * self._longest_training
        if now > self._there_since + max(spec.patience, limit):
            self._there_since = now
            for peer in self._holding_up(phase, round):
                parts.neighbourhood.pass_over(peer, round)

    def _holding_up(self, phase: str, round: int) -> list[int]:
        """The neighbours for which this peer is waiting."""
        alive, stopping = self._parts.links.alive(round), self._stopping
        match phase:
            case "preparing":
                return [peer for peer in self._startup.unready(round) if peer in alive]
            case "round":
                return [peer for peer, link in alive.items() if link.through < round or link.lags]
            case "boundary" if stopping.holds(round):
                return [peer for peer, link in alive.items() if link.stop < (stopping.at, stopping.wave)]
            case "departing":
                return [peer for peer, link in alive.items() if link.round < round or link.leaving]
        return self._parts.neighbourhood.unheard
