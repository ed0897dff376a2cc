"""How long a neighbour that is alive may hold a peer up.

After that it is passed over: not waited for, until it has caught up. Each time, it stays so for twice as
many rounds. One that never sends a model thus costs one wait, and no neighbour more than about log2(rounds).
"""

from protocol.config.spec import RunSpec

SLOWER = 10  # a neighbour may always take so many times as long as this peer's own longest training


class Patience:
    def __init__(self, spec: RunSpec) -> None:
        self._limit = spec.patience
        self._startup = spec.startup_patience
        self._longest_training = 0.0
        self._training_since: float | None = None
        self._place: object = None
        self._there_since = 0.0

    def training_began(self, now: float) -> None:
        self._training_since = now

    def training_ended(self, now: float) -> None:
        if self._training_since is not None:
            self._longest_training = max(self._longest_training, now - self._training_since)
        self._training_since, self._place = None, None

    def is_spent(self, place: object, now: float, starting: bool) -> bool:
        """`place` is how far the peer has got. Neighbours that are `starting` may be condensing."""
        if place != self._place or self._training_since is not None:
            self._place, self._there_since = place, now
        if self._limit is None:
            return False
        limit = max(self._limit, self._startup if starting else SLOWER * self._longest_training)
        if now <= self._there_since + limit:
            return False
        self._there_since = now
        return True
