"""How synthetic sets travel: offered in catalogs, pulled once, nearest first, within a byte budget.

Before training, peers settle one hop at a time: a peer pulls the sets h + 1 hops away only when all its
neighbours have settled h. What each ends up with therefore does not depend on timing. Later, sets of late
members and new editions are pulled as they are offered, and are trained on from a round that their author
fixed. A set that does not fit is thinned by its sender, and its class counts come in any case.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from protocol.config.sizes import Sizes
from protocol.config.spec import RunSpec
from protocol.directory.credentials import Credentials
from protocol.node.actions import Outbox
from protocol.node.held_sets import HeldSets
from protocol.node.links import Links
from protocol.node.membership import HORIZON
from protocol.node.set_budget import SetBudget
from protocol.record import events as e
from protocol.wire import seals
from protocol.wire.messages import Catalog, Offer, SyntheticSet, Want

SetId = tuple[int, int]  # origin and edition


class Pull(NamedTuple):
    source: int
    offer: Offer
    limit: int  # bytes
    asked_at: float


class SetExchange:
    def __init__(
        self, spec: RunSpec, sizes: Sizes, me: int, credentials: Credentials | None, links: Links, out: Outbox
    ) -> None:
        self._sizes = sizes
        self._me = me
        self._credentials = credentials
        self._budget = SetBudget(spec, sizes)
        self._limit = spec.synthetic.hops
        self._links = links
        self._out = out
        self._held = HeldSets(spec, sizes, me, out)
        self._catalogs: dict[int, Catalog] = {}
        self._unread: set[int] = set()  # the neighbours whose catalogs may hold something to pull
        self._pulls: dict[SetId, Pull] = {}
        self._arrived: list[tuple[SyntheticSet, Pull]] = []  # and not yet stored
        self._refused: set[tuple[int, SetId]] = set()  # each set that came damaged, with its sender
        self._unreliable: set[int] = set()
        self._settled_hops = -1
        self._catalog_changed = False
        self._may_pull = False  # something happened that may allow a pull
        self._is_late = spec.is_late(me)
        self._living = False

    def leave_plan(self) -> None:
        if not self._living:
            self._living = True
            self._look_again()

    @property
    def settled(self) -> bool:
        return self._settled_hops == self._limit

    @property
    def sources(self) -> set[int]:
        """The neighbours from which a set is on its way."""
        return {pull.source for pull in self._pulls.values()}

    def begin(self, own: SyntheticSet, stored: Sequence[tuple[SyntheticSet, int]], round: int) -> None:
        self._held.restore(list(stored))
        self._settled_hops = 0
        self.follow_directory({held.origin for held, _ in stored})
        self.publish(own, round if self._me in self._held else own.since)
        self._catalog_changed = self._may_pull = True

    def publish(self, own: SyntheticSet, since: int) -> None:
        """Make this the peer's set from round `since` on, unless it is no new one."""
        self._held.publish(own, since, self._credentials)
        self._catalog_changed = self._may_pull = True

    def follow_directory(self, changed: Iterable[int]) -> None:
        """Drop the sets of those members who are to be forgotten. Others' may now be checked, and pulled."""
        for origin in sorted(changed):
            if self._is_forgotten(origin) and origin in self._held:
                self._held.drop(origin)
                self._out.append(e.SetDropped(origin=origin))
                self._catalog_changed = True
        self._look_again()

    def _is_forgotten(self, origin: int) -> bool:
        member = self._credentials.directory.members.get(origin) if self._credentials else None
        return member is not None and member.forgotten

    def _look_again(self) -> None:
        self._unread = set(self._catalogs)
        self._may_pull = True

    def has_heard(self, peer: int) -> bool:
        """Whether that neighbour has settled as far as this peer."""
        return peer in self._catalogs and self._catalogs[peer].settled >= self._settled_hops

    def has_taken(self, peer: int, only_own: bool) -> bool:
        """Whether that neighbour holds the latest edition of every set that it can get from this peer."""
        theirs = _latest(self._catalogs[peer].offers if peer in self._catalogs else ())
        reach = 1 if only_own else self._limit
        mine = _latest(offer for offer in self._held.offers.values() if offer.hops < reach)
        return all(theirs.get(origin, -1) >= edition for origin, edition in mine.items())

    def greet(self, peer: int) -> None:
        """Messages to or from `peer` may have been lost."""
        self._links.send(peer, self._catalog())
        self._ask(peer, self._pulls)

    def _ask(self, peer: int, pulls: dict[SetId, Pull]) -> None:
        if wanted := tuple((*name, pull.limit) for name, pull in pulls.items() if pull.source == peer):
            self._links.send(peer, Want(wanted))

    def forget(self, peer: int) -> None:
        self._catalogs.pop(peer, None)
        self._give_up_on(peer)

    def _give_up_on(self, peer: int, but: Iterable[Offer] = ()) -> None:
        """Stop waiting for the sets that it no longer offers."""
        self._may_pull = True
        if asked := {name for name, pull in self._pulls.items() if pull.source == peer}:
            for name in asked - {(offer.origin, offer.edition) for offer in but}:
                del self._pulls[name]
                self._look_again()

    def expire(self, patience: float) -> None:
        """A neighbour that offers a set and does not send it is asked for none again."""
        for peer in {p.source for p in self._pulls.values() if self._links.now > p.asked_at + patience}:
            self._out.append(e.Dropped(sender=peer, reason="it offered a set, and did not send it"))
            self._unreliable.add(peer)
            self._give_up_on(peer)

    def receive(self, peer: int, message: Catalog | Want | SyntheticSet, fault: str | None) -> None:
        if isinstance(message, Want):
            for name, limit in sorted({wanted[:2]: wanted[2] for wanted in message.sets}.items()):
                if held := self._held.get(*name):
                    self._links.send(peer, seals.thinned(held, limit, self._sizes))
        elif isinstance(message, Catalog):
            self._catalogs[peer] = message
            self._unread.add(peer)
            self._give_up_on(peer, but=message.offers)
        elif (name := (message.origin, message.edition)) in self._pulls and self._pulls[name].source == peer:
            pull = self._pulls.pop(name)
            self._may_pull = True
            if not fault and (fault := self._fault(message, pull)):
                self._out.append(e.Dropped(sender=peer, reason=fault))
            if fault:
                self._refused.add((peer, name))
                self._look_again()
            else:
                self._arrived.append((message, pull))

    def _fault(self, arrived: SyntheticSet, pull: Pull) -> str | None:
        if arrived.size > pull.limit:
            return "a set is larger than was asked for"
        if self._credentials and not seals.is_authentic(arrived, self._sizes, self._credentials):
            return f"a set of {self._credentials.directory.name(arrived.origin)} was forged or altered"
        return None

    def _store_arrivals(self) -> None:
        """One hop's sets are stored together, so that a resume shares the budget out in the same way."""
        if self._pulls and not self.settled:
            return
        for arrived, (source, offer, limit, _) in self._arrived:
            if self._held.lacks(arrived.origin, arrived.edition) and not self._is_forgotten(arrived.origin):
                self._held.take(arrived, offer.hops + 1, source, thinned=limit < offer.size)
                self._catalog_changed = True
        if self._arrived and self._living:
            self._held.thin(self._budget.even_share(self._held.sizes().values()))
        self._arrived.clear()

    def advance(self, round: int) -> None:
        if not self._may_pull or self._settled_hops < 0:
            return
        self._store_arrivals()
        self._may_pull = False
        awaited = [] if self.settled else list(self._links.awaited(round))
        while not self.settled and all(map(self.has_heard, awaited)):
            self._pull(awaited, self._settled_hops + 1)
            if self._pulls:
                break
            self._settled_hops += 1
            self._catalog_changed = True
        if self.settled and self._unread:
            self._pull(sorted(self._unread & self._catalogs.keys()), self._limit)
            self._unread.clear()
        if self._catalog_changed and (self.settled or not self._pulls):
            self._catalog_changed = False
            catalog = self._catalog()
            for peer in self._links:
                self._links.send(peer, catalog)

    def release(self, round: int) -> None:
        if self._held.release(round):
            self._catalog_changed = True
            self._look_again()

    def _wants(self, peer: int, offer: Offer, reach: int) -> bool:
        origin, name = offer.origin, (offer.origin, offer.edition)
        if not self._held.lacks(*name) or (peer, name) in self._refused or self._is_forgotten(origin):
            return False
        if origin in self._held:  # a new edition goes wherever an earlier one has gone
            return True
        if offer.hops >= reach or (self._credentials and not self._credentials.knows(origin)):
            return False
        # A new link is no shortcut for the founders' sets: when they came would be a matter of timing.
        is_shortcut = self.settled and self._links[peer].mixes_from > 0
        return not is_shortcut or offer.late or self._is_late or self._living

    def _pull(self, peers: list[int], reach: int) -> None:
        on_their_way = self._pulls | {(held.origin, held.edition): pull for held, pull in self._arrived}
        candidates = [
            (offer.hops, offer.origin, offer.edition, -offer.size, peer, offer)
            for peer in peers
            if peer not in self._unreliable
            for offer in self._catalogs[peer].offers
            if (offer.origin, offer.edition) not in self._held.offers and self._wants(peer, offer, reach)
        ]
        if not candidates:
            return
        taken = self._held.sizes()
        for (origin, _), pull in on_their_way.items():
            taken[origin] = max(taken.get(origin, 0), pull.limit)
        offered = {offer.origin: offer.size for *_, offer in sorted(candidates, reverse=True)}
        share = self._budget.even_share((taken | offered).values())
        new: dict[SetId, Pull] = {}
        for _, origin, edition, _, peer, offer in sorted(candidates):
            if (origin, edition) in on_their_way or (origin, edition) in new:
                continue
            limit = min(offer.size, share) if self._living else self._budget.allowance(offer, taken)
            # Counts alone are of use only as far as news of who is gone is kept.
            if origin in taken or len(taken) < HORIZON or limit >= max(1, offer.least):
                self._pulls[origin, edition] = new[origin, edition] = Pull(
                    peer, offer, limit, self._links.now
                )
                taken[origin] = max(taken.get(origin, 0), limit)
        for peer in dict.fromkeys(pull.source for pull in new.values()):
            self._ask(peer, new)

    def _catalog(self) -> Catalog:
        return Catalog(self._settled_hops, tuple(self._held.offers.values()))


def _latest(offers: Iterable[Offer]) -> dict[int, int]:
    return dict(sorted((offer.origin, offer.edition) for offer in offers))
