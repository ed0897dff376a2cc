"""With which of its neighbours a peer trades models in a round (`exchange.partners`).

Every peer works the choice out for itself, from the run's seed and the round, so no message is needed.
"""

import random
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from protocol.config.spec import RunSpec


class Partners(NamedTuple):
    send_to: frozenset[int]
    take_from: frozenset[int]


def choose(spec: RunSpec, me: int, round: int, linked: Collection[int], gone: Collection[int]) -> Partners:
    """The choice among `linked`. A link that repair has made is used in every round."""
    everyone = frozenset(linked)
    rule = spec.exchange.partners
    if rule == "all":
        return Partners(everyone, everyone)
    if rule == "exponential":
        hop = 2 ** (round % max(1, (spec.nodes - 1).bit_length()))
        send_to, take_from = {(me + hop) % spec.nodes}, {(me - hop) % spec.nodes}
    else:
        send_to = take_from = _random_partners(spec, me, round, spec.exchange.most_partners, gone)
    repaired = everyone - spec.planned_neighbours(me)
    return Partners(everyone & send_to | repaired, everyone & take_from | repaired)


def _random_partners(spec: RunSpec, me: int, round: int, count: int, gone: Collection[int]) -> set[int]:
    """This peer's neighbours in a random graph of degree `count`, drawn among the members that are there."""
    draws = random.Random(f"partners {spec.seed} {round}")
    present = [
        node
        for node in range(spec.nodes)
        if node == me or (node not in gone and spec.joins.get(node, 0) <= round)
    ]
    if len(spec.edges) == spec.nodes * (spec.nodes - 1) // 2:
        draws.shuffle(present)
        return _around_the_ring(present, me, count)
    there, degrees, chosen = set(present), Counter[int](), set()
    for a, b in draws.sample(spec.edges, len(spec.edges)):
        if a in there and b in there and degrees[a] < count and degrees[b] < count:
            degrees.update((a, b))
            if me in (a, b):
                chosen.add(a + b - me)
    return chosen


def _around_the_ring(ring: list[int], me: int, count: int) -> set[int]:
    """The nearest on both sides and, for an odd count, the one opposite. On an odd ring one lacks that."""
    at, half = ring.index(me), len(ring) // 2
    places = {at + step for step in range(-(count // 2), count // 2 + 1)}
    if count % 2 and at < 2 * half:
        places.add(at + half if at < half else at - half)
    return {ring[place % len(ring)] for place in places} - {me}
