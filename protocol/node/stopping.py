"""Agreeing, with no coordinator, on the round at which an interrupted run stops.

Each peer proposes the first round that it has not begun, and takes over any later proposal. Its wave is
one more than the lowest among its neighbours: everyone within that many hops has the same proposal.
Once the wave is as long as the network can be, no later proposal exists.
"""

from collections.abc import Iterable


class Stopping:
    def __init__(self, members: int) -> None:
        self._longest = members
        self.at = -1
        self.wave = 0

    @property
    def agreed(self) -> bool:
        return self.wave >= self._longest

    def holds(self, round: int) -> bool:
        return 0 <= self.at <= round

    def update(self, not_begun: int, proposals: Iterable[tuple[int, int]]) -> bool:
        """Take in the neighbours' (round, wave) pairs. True if they should hear of a change."""
        before = (self.at, self.wave)
        heard = list(proposals)
        self.at = max(self.at, not_begun, *(at for at, _ in heard))
        waves = [wave + 1 if at == self.at else 0 for at, wave in heard]
        self.wave = min([*waves, self._longest])
        return (self.at, self.wave) != before
