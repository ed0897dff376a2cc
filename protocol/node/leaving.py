"""When a leaver may go: once those who stay have what would otherwise be lost with it."""

from protocol.config.spec import RunSpec
from protocol.node.links import Links
from protocol.node.open_neighbourhood import LONGEST_HOLD
from protocol.node.set_exchange import SetExchange


class Leaving:
    def __init__(self, spec: RunSpec, links: Links, sets: SetExchange | None) -> None:
        self._silence = spec.network.silence
        self._links = links
        self._sets = sets
        self._since = 0.0
        self.asked = False  # by command, and not by the schedule
        self.forget = False

    def begin(self) -> None:
        self._since = self._links.now

    def has_handed_over(self, heirs: list[int], others_remain: bool) -> bool:
        """An heir has its last set and, unless that takes long, all others. It waits only so long."""
        waited = (self._links.now - self._since) / self._silence
        if waited > LONGEST_HOLD or not others_remain:
            return True
        if not self._sets or self.forget:
            return bool(heirs)
        return any(self._sets.has_taken(peer, only_own=not self.asked or waited > 1) for peer in heirs)
