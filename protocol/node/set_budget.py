"""How many bytes of each offered synthetic set a peer asks for."""

from collections.abc import Mapping

from protocol.config.sizes import Sizes
from protocol.config.spec import RunSpec
from protocol.directory.directory import Directory
from protocol.wire.messages import Offer

SHARERS = 16  # the nearest so many members are sure of a part of the budget, however large the others' sets


class SetBudget:
    """Sets are taken whole while there is room. The others are thinned, at worst to their class counts."""

    def __init__(self, spec: RunSpec, sizes: Sizes, directory: Directory | None) -> None:
        self._spec = spec
        self._directory = directory
        self._budget = min(sizes.set_budget(spec), spec.network.max_message)
        late = len(spec.joins) / spec.members  # founders leave room for the sets of those who join later
        self._for_late = int(self._budget * min(0.5, max(late, 0.125))) if late else 0
        self._whole = spec.synthetic.use == "statistics"  # a part of them is wrong; the preflight makes room

    def allowance(self, offer: Offer, taken: Mapping[int, int]) -> int:
        """`taken` are the sizes of the others' sets that the peer holds, or has asked for, by origin."""
        if self._whole:
            return offer.size
        earlier = taken.get(offer.origin)  # a new edition has at least the room of the one that it replaces
        others = len(taken) - (earlier is not None)
        room = self._budget - sum(taken.values()) + (earlier or 0) - (0 if offer.late else self._for_late)
        sharers = self._sharers()
        kept_free = self._budget // (4 * sharers) * max(0, sharers - 1 - others)
        return min(offer.size, max(earlier or 0, min(room, max(room - kept_free, offer.least))))

    def _sharers(self) -> int:
        """Once a run has taken in a member, it keeps parts free for those who may follow."""
        invited = self._directory and any(
            each.inviter is not None for each in self._directory.members.values()
        )
        return SHARERS if invited else max(1, min(SHARERS, self._spec.nodes - 1))
