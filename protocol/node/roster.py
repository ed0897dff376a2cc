"""What peers read from the plan about each other, so that a late member finds the network as it then stands.

That is when each member joins, and who has left by then. Others' pauses and crashes are never read.
"""

import math
from collections.abc import Collection, Iterator

from protocol.config.spec import RunSpec


class Roster:
    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        events = spec.churn.events if spec.joins else ()
        self._exits = {event.node: event.round for event in events if event.kind == "leave"}
        # The last to leave before a join, each with the round of that join. They stay to hand their model on.
        self.keepers: dict[int, int] = {}
        a_founder_stays = len(self._exits.keys() | spec.joins.keys()) < spec.members
        for join in () if a_founder_stays or not spec.edges else sorted(set(spec.joins.values())):
            exits = {node: self._exits.get(node, math.inf) for node in self._earlier_than(join)}
            if exits and (last := max(exits.values())) <= join:
                self.keepers |= {node: join for node in exits if exits[node] == last}
                self._exits |= self.keepers

    def _earlier_than(self, join: int) -> Iterator[int]:
        return (node for node in range(self._spec.members) if self._spec.joins.get(node, 0) < join)

    def left_before(self, round: int) -> set[int]:
        return {node for node, exit in self._exits.items() if exit < round}

    def last_to_leave_before(self, round: int) -> set[int]:
        exits = {node: self._exits[node] for node in self.left_before(round)}
        return {node for node in exits if exits[node] == max(exits.values())}

    def heirs(self, leaver: int, round: int, gone: Collection[int]) -> list[int]:
        """Those who join next after `round`, if the leaver knows all others to be gone by then."""
        joins = self._spec.joins
        join = min((join for join in joins.values() if join > round), default=0)
        others = (node for node in self._earlier_than(join) if node != leaver and node not in gone)
        if not self._spec.edges or any(self._exits.get(node, math.inf) > round for node in others):
            return []
        return [node for node in sorted(joins) if joins[node] == join > 0]

    def meet(self, one: int, other: int) -> bool:
        """Whether neither has left before the other starts."""
        start = max(map(self._spec.first_round, (one, other)))
        return all(self._exits.get(node, start) >= start for node in (one, other))

    def model_can_reach(self, joiner: int, gone: Collection[int]) -> bool:
        """Whether a member from before its join is still there, and has a path to it."""
        spec = self._spec
        earlier = (node for node in self._earlier_than(spec.joins[joiner]) if node not in gone)
        if spec.exchange.repair:
            return any(True for _ in earlier)
        seen, rim = {joiner}, {joiner}
        while rim := {node for near in rim for node in spec.neighbours[near] if node not in gone} - seen:
            seen |= rim
        return not seen.isdisjoint(earlier)
