"""How many bytes of each offered synthetic set a peer asks for."""

from protocol.config.sizes import Sizes
from protocol.config.spec import RunSpec
from protocol.wire.messages import Offer

SHARERS = 16  # the nearest so many members are sure of a part of the budget, however large the others' sets


class SetBudget:
    """Sets are taken whole while there is room. The others are thinned, at worst to their class counts."""

    def __init__(self, spec: RunSpec, sizes: Sizes) -> None:
        self._budget = min(sizes.set_budget(spec), spec.network.max_message)
        late = len(spec.joins) / spec.members  # founders leave room for the sets of those who join later
        self._for_late = int(self._budget * min(0.5, max(late, 0.125))) if late else 0
        self._whole = spec.synthetic.use == "statistics"  # a part of them is wrong; the preflight makes room
        self._sharers = max(1, min(SHARERS, spec.nodes - 1))
        self._sure_part = self._budget // (4 * self._sharers)

    def allowance(self, offer: Offer, taken: list[int]) -> int:
        """`taken` are the sizes of the others' sets that the peer holds, or has asked for."""
        if self._whole:
            return offer.size
        room = max(0, self._budget - sum(taken) - (0 if offer.late else self._for_late))
        kept_free = self._sure_part * max(0, self._sharers - 1 - len(taken))
        return min(offer.size, room, max(room - kept_free, offer.least))
