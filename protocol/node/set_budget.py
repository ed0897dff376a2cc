"""How many bytes of each offered synthetic set a peer asks for."""

from collections.abc import Collection, Mapping

from protocol.config.sizes import Sizes
from protocol.config.spec import RunSpec
from protocol.wire.messages import MAX_COUNT, Offer

SHARERS = 16  # the nearest so many members are sure of a part of the budget, however large the others' sets
REFILL = 0.9  # sets that have outgrown the budget are thinned to this share of it, so that it is seldom done


class SetBudget:
    """Sets are taken whole while there is room. The others are thinned, at worst to their class counts."""

    def __init__(self, spec: RunSpec, sizes: Sizes) -> None:
        self._budget = min(sizes.set_budget(spec), spec.network.max_message)
        late = len(spec.joins) / spec.members  # founders leave room for the sets of those who join later
        self._for_late = int(self._budget * min(0.5, max(late, 0.125))) if late else 0
        self._whole = spec.synthetic.use == "statistics"  # a part of them is wrong; the preflight makes room
        self._sharers = max(1, min(SHARERS, spec.nodes - 1))
        self._sure_part = self._budget // (4 * self._sharers)

    def allowance(self, offer: Offer, taken: Mapping[int, int]) -> int:
        """In a planned run. `taken` are the sizes of the sets that the peer holds or has asked for."""
        if self._whole:
            return offer.size
        earlier = taken.get(offer.origin)  # a new edition has at least the room of the one that it replaces
        others = len(taken) - (earlier is not None)
        room = self._budget - sum(taken.values()) + (earlier or 0) - (0 if offer.late else self._for_late)
        kept_free = self._sure_part * max(0, self._sharers - 1 - others)
        return min(offer.size, max(earlier or 0, min(room, max(room - kept_free, offer.least))))

    def even_share(self, sizes: Collection[int]) -> int:
        """In a living run, where nobody knows who is to come: the size to which the larger sets are cut."""
        if self._whole or sum(sizes) <= self._budget:
            return MAX_COUNT
        room, sharers = int(REFILL * self._budget), len(sizes)
        for size in sorted(sizes):
            if size * sharers > room:
                break
            room, sharers = room - size, sharers - 1
        return room // sharers
