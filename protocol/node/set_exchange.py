"""How synthetic sets travel: offered in catalogs, pulled once, nearest first, within a byte budget.

Before training, peers settle one hop at a time: a peer pulls the sets h + 1 hops away only when all its
neighbours have settled h. What each ends up with therefore does not depend on timing. Later, sets of
late members are pulled as they are offered, and are trained on from a round that their author fixed.
A set that does not fit is thinned by its sender, and its class counts come in any case.
"""

from collections.abc import Iterable
from typing import NamedTuple

from protocol.config.sizes import Sizes
from protocol.config.spec import RunSpec
from protocol.node.actions import AddSets, Outbox, StoreSet
from protocol.node.links import Links
from protocol.node.membership import HORIZON
from protocol.node.set_budget import SetBudget
from protocol.record import events as e
from protocol.wire.messages import Catalog, Offer, SyntheticSet, Want
from protocol.wire.payload import thinned


class Pull(NamedTuple):
    source: int
    offer: Offer
    limit: int  # bytes


class SetExchange:
    def __init__(self, spec: RunSpec, sizes: Sizes, links: Links, out: Outbox) -> None:
        self._sizes = sizes
        self._budget = SetBudget(spec, sizes)
        self._own_at_once = spec.synthetic.use == "only"  # a peer has nothing else to train on
        self._limit = spec.synthetic.hops
        self._links = links
        self._out = out
        self._held: dict[int, SyntheticSet] = {}
        self._unused: dict[int, SyntheticSet] = {}
        self._catalogs: dict[int, Catalog] = {}
        self._pulls: dict[int, Pull] = {}  # by origin
        self._arrived: list[tuple[SyntheticSet, Pull]] = []  # and not yet stored
        self._offers: dict[int, Offer] = {}  # one for each set that is held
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
        self._ask(peer, self._pulls)

    def _ask(self, peer: int, pulls: dict[int, Pull]) -> None:
        if wanted := tuple((origin, pull.limit) for origin, pull in pulls.items() if pull.source == peer):
            self._links.send(peer, Want(wanted))

    def forget(self, peer: int) -> None:
        self._catalogs.pop(peer, None)
        self._pulls = {origin: pull for origin, pull in self._pulls.items() if pull.source != peer}
        self._may_pull = True

    def receive(self, peer: int, message: Catalog | Want | SyntheticSet, fault: str | None) -> None:
        if isinstance(message, Want):
            for origin, limit in sorted(dict(message.sets).items()):
                if origin in self._held:
                    self._links.send(peer, thinned(self._held[origin], limit, self._sizes))
            return
        self._may_pull = True
        if isinstance(message, Catalog):
            self._catalogs[peer] = message
        elif message.origin in self._pulls and self._pulls[message.origin].source == peer:
            pull = self._pulls.pop(message.origin)
            if fault or message.size > pull.limit:
                self._refused.add((peer, message.origin))
                if not fault:
                    self._out.append(e.Dropped(sender=peer, reason="a set is larger than was asked for"))
            else:
                self._arrived.append((message, pull))

    def _store_arrivals(self) -> None:
        """One hop's sets are stored together, so that a resume shares the budget out in the same way."""
        if self._pulls and not self.settled:
            return
        for arrived, (source, offer, limit) in self._arrived:
            self._out.append(StoreSet(arrived, offer.hops + 1))
            self._out.append(
                e.SetArrived(
                    origin=arrived.origin,
                    sender=source,
                    hops=offer.hops + 1,
                    images=sum(arrived.per_class),
                    classes=arrived.classes,
                    thinned=limit < offer.size,
                )
            )
            self._hold(arrived, offer.hops + 1)
        self._arrived.clear()

    def advance(self, round: int) -> None:
        if not self._may_pull or self._settled_hops < 0:
            return
        self._store_arrivals()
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
        due = sorted(
            origin
            for origin, held in self._unused.items()
            if held.since <= round or (self._own_at_once and not self._offers[origin].hops)
        )
        if due:
            self._out.append(AddSets(tuple(self._unused.pop(origin) for origin in due)))

    def _has_settled(self, peer: int) -> bool:
        return peer in self._catalogs and self._catalogs[peer].settled >= self._settled_hops

    def _pull(self, peers: list[int], reach: int) -> None:
        taken = [offer.size for offer in self._offers.values() if offer.hops]
        taken += [pull.limit for pull in (*self._pulls.values(), *(pull for _, pull in self._arrived))]
        in_hand = self._held.keys() | {arrived.origin for arrived, _ in self._arrived}
        candidates = [
            (offer.hops, offer.origin, -offer.size, peer, offer)
            for peer in peers
            for offer in self._catalogs[peer].offers
            if offer.hops < reach and offer.origin not in in_hand
            # A new link is no shortcut for the founders' sets: when they came would be a matter of timing.
            if not self.settled or offer.late or self._late or self._links[peer].mixes_from == 0
        ]
        new: dict[int, Pull] = {}
        for _, origin, _, peer, offer in sorted(candidates):
            if origin not in self._pulls and (peer, origin) not in self._refused:
                limit = self._budget.allowance(offer, taken)
                # Counts alone are of use only as far as news of who is gone is kept.
                if len(taken) < HORIZON or limit >= max(1, offer.least):
                    self._pulls[origin] = new[origin] = Pull(peer, offer, limit)
                    taken.append(limit)
        for peer in dict.fromkeys(pull.source for pull in new.values()):
            self._ask(peer, new)

    def _hold(self, held: SyntheticSet, hops: int) -> None:
        self._held[held.origin] = self._unused[held.origin] = held
        least = held.sample_bytes * len(held.classes)
        self._offers[held.origin] = Offer(held.origin, hops, held.size, least, held.since > 0)
        self._catalog_changed = self._may_pull = True

    def _catalog(self) -> Catalog:
        return Catalog(self._settled_hops, tuple(self._offers.values()))
