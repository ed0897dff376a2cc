"""Agreeing, with no coordinator, on the round at which an interrupted run stops.

Each peer proposes the first round that it has not begun, and takes over any later proposal. Its wave is
one more than the lowest among its neighbours: everyone within that many hops has the same proposal.
Once the wave is as long as the network can be, no later proposal exists.
"""

from collections.abc import Iterable

from protocol.directory.credentials import Credentials
from protocol.wire.messages import MAX_COUNT, StopOrder


class Stopping:
    def __init__(self) -> None:
        self._longest = 1
        self.at = -1
        self.wave = 0

    @property
    def agreed(self) -> bool:
        return self.wave >= self._longest

    def holds(self, round: int) -> bool:
        return 0 <= self.at <= round

    def update(self, not_begun: int, proposals: Iterable[tuple[int, int]], members: int) -> bool:
        """Take in the neighbours' (round, wave) pairs. True if they should hear of a change."""
        before = (self.at, self.wave)
        self._longest = members
        heard = list(proposals)
        self.at = max(self.at, not_begun, *(at for at, _ in heard))
        waves = [wave + 1 if at == self.at else 0 for at, wave in heard]
        self.wave = min([*waves, self._longest])
        return (self.at, self.wave) != before


class StopOrders:
    """An open run stops only on the signed order of a member with that right, and on each order once."""

    def __init__(self, credentials: Credentials, me: int) -> None:
        self._credentials = credentials
        self._me = me
        self._obeyed: set[bytes] = set()  # signatures, in earlier lives
        self._heard: dict[int, bytes] = {}  # in this one, by author
        self.current: StopOrder | None = None

    def give(self, now: float) -> None:
        number = int(now * 1e6) % MAX_COUNT
        self.accept(StopOrder(self._me, number, self._credentials.sign("stop", number)))

    def accept(self, order: StopOrder | None) -> bool:
        """Whether there is a good order now, be it this one or an earlier one."""
        if order and order.author not in self._heard and self._is_good(order):
            self._heard[order.author] = order.signature
            self.current = self.current or order
        return self.current is not None

    def _is_good(self, order: StopOrder) -> bool:
        is_signed = self._credentials.is_by(order.author, order.signature, "stop", order.number)
        is_new = order.signature not in self._obeyed
        return is_signed and is_new and not self._credentials.directory.lacks_right(order.author, "stop")

    def obey(self) -> StopOrder | None:
        self._obeyed.update(self._heard.values())
        return self.current

    def state_dict(self) -> list[str]:
        return sorted(signature.hex() for signature in self._obeyed)

    def load_state_dict(self, state: Iterable[str]) -> None:
        self._obeyed = set(map(bytes.fromhex, state))
