"""How synthetic sets travel: offered in catalogs, pulled once, nearest first, within a byte budget.

Before training, peers settle one hop at a time: a peer pulls the sets h + 1 hops away only when all its
neighbours have settled h. What each ends up with therefore does not depend on timing. Later, sets of
late members are pulled as they are offered, and are trained on from a round that their author fixed.
"""

from collections.abc import Iterable

from protocol.config.sizes import Sizes
from protocol.config.spec import RunSpec
from protocol.node.actions import AddSets, Outbox, StoreSet
from protocol.node.links import Links
from protocol.record import events as e
from protocol.wire.messages import Catalog, Offer, SyntheticSet, Want


class SetExchange:
    def __init__(self, spec: RunSpec, sizes: Sizes, links: Links, out: Outbox) -> None:
        budget = min(sizes.set_budget(spec), spec.network.max_message)
        late = len(spec.joins) / spec.members  # founders leave room for the sets of those who join later
        self._reserved = int(budget * min(0.5, max(late, 0.125))) if late else 0
        self._limit = spec.synthetic.hops
        self._room = budget
        self._links = links
        self._out = out
        self._held: dict[int, tuple[SyntheticSet, int]] = {}
        self._unused: dict[int, SyntheticSet] = {}
        self._catalogs: dict[int, Catalog] = {}
        self._pulls: dict[int, tuple[int, Offer]] = {}  # origin: (from whom, on what offer)
        self._refused: set[tuple[int, int]] = set()  # (neighbour, origin) of each set that came damaged
        self._settled_hops = -1
        self._late = False
        self._catalog_changed = False
        self._may_pull = False  # something happened that may allow a pull

    @property
    def settled(self) -> bool:
        return self._settled_hops == self._limit

    @property
    def pulling(self) -> bool:
        return bool(self._pulls)

    def begin(self, own: SyntheticSet, stored: Iterable[tuple[SyntheticSet, int]]) -> None:
        for held, hops in stored:
            self._hold(held, hops)
        if own.origin not in self._held:
            self._out.append(StoreSet(own, 0))
            self._hold(own, 0)
        self._settled_hops = 0
        self._late = own.since > 0

    def greet(self, peer: int) -> None:
        """Messages to or from `peer` may have been lost."""
        self._links.send(peer, self._catalog())
        origins = tuple(origin for origin, (source, _) in self._pulls.items() if source == peer)
        if origins:
            self._links.send(peer, Want(origins))

    def forget(self, peer: int) -> None:
        self._catalogs.pop(peer, None)
        self._pulls = {origin: pull for origin, pull in self._pulls.items() if pull[0] != peer}
        self._may_pull = True

    def receive(self, peer: int, message: Catalog | Want | SyntheticSet, fault: str | None) -> None:
        if isinstance(message, Want):
            for origin in sorted(self._held.keys() & set(message.origins)):
                self._links.send(peer, self._held[origin][0])
            return
        self._may_pull = True
        if isinstance(message, Catalog):
            self._catalogs[peer] = message
        elif message.origin in self._pulls and self._pulls[message.origin][0] == peer:
            _, (origin, hops, size, _) = self._pulls.pop(message.origin)
            if fault or message.size != size:
                self._refused.add((peer, origin))
                if not fault:
                    self._out.append(e.Dropped(sender=peer, reason="a set is not of the size offered"))
                return
            self._out.append(StoreSet(message, hops + 1))
            self._out.append(
                e.SetArrived(origin=origin, sender=peer, hops=hops + 1, images=sum(message.per_class))
            )
            self._hold(message, hops + 1)

    def advance(self, round: int) -> None:
        if not self._may_pull or self._settled_hops < 0:
            return
        self._may_pull = False
        awaited = list(self._links.awaited(round))
        while not self.settled and all(self._has_settled(peer) for peer in awaited):
            self._pull(awaited, self._settled_hops + 1)
            if self._pulls:
                break
            self._settled_hops += 1
            self._catalog_changed = True
        if self.settled:
            self._pull(sorted(self._catalogs), self._limit)
        if self._catalog_changed and (self.settled or not self._pulls):
            self._catalog_changed = False
            catalog = self._catalog()
            for peer in self._links:
                self._links.send(peer, catalog)

    def release(self, round: int) -> None:
        """Hand the worker the sets that are due in `round`."""
        due = sorted(origin for origin, held in self._unused.items() if held.since <= round)
        if due:
            self._out.append(AddSets(tuple(self._unused.pop(origin) for origin in due)))

    def _has_settled(self, peer: int) -> bool:
        return peer in self._catalogs and self._catalogs[peer].settled >= self._settled_hops

    def _pull(self, peers: list[int], reach: int) -> None:
        candidates = [
            (offer.hops, offer.origin, peer, offer)
            for peer in peers
            for offer in self._catalogs[peer].offers
            if offer.hops < reach and offer.origin not in self._held
            # A new link is no shortcut for the founders' sets: when they came would be a matter of timing.
            if not self.settled or offer.late or self._late or self._links[peer].mixes_from == 0
        ]
        room = self._room - sum(offer.size for _, offer in self._pulls.values())
        wants: dict[int, list[int]] = {}
        for _, origin, peer, offer in sorted(candidates):
            fits = offer.size <= room - (0 if offer.late else self._reserved)
            if fits and origin not in self._pulls and (peer, origin) not in self._refused:
                room -= offer.size
                self._pulls[origin] = (peer, offer)
                wants.setdefault(peer, []).append(origin)
        for peer, origins in wants.items():
            self._links.send(peer, Want(tuple(origins)))

    def _hold(self, held: SyntheticSet, hops: int) -> None:
        self._held[held.origin] = (held, hops)
        self._unused[held.origin] = held
        self._room -= held.size if hops else 0
        self._catalog_changed = self._may_pull = True

    def _catalog(self) -> Catalog:
        offers = [Offer(held.origin, hops, held.size, held.since > 0) for held, hops in self._held.values()]
        return Catalog(self._settled_hops, tuple(offers))
