"""The synthetic sets that a peer holds: of each origin, the edition in use and those that are not yet due."""

from dataclasses import replace

from protocol.config.sizes import Sizes
from protocol.config.spec import RunSpec
from protocol.directory.credentials import Credentials
from protocol.node.actions import AddSets, DeleteSet, DropSet, Outbox, StoreSet
from protocol.record import events as e
from protocol.wire import seals
from protocol.wire.messages import MAX_COUNT, MAX_EDITIONS, Offer, SyntheticSet


class HeldSets:
    def __init__(self, spec: RunSpec, sizes: Sizes, me: int, out: Outbox) -> None:
        self._sizes = sizes
        self._me = me
        self._spec = spec
        self._out = out
        self._editions: dict[int, dict[int, SyntheticSet]] = {}  # by origin, then edition
        self._hops: dict[int, int] = {}  # from each origin
        self._in_use: dict[int, int] = {}  # each origin's edition
        self._due: dict[tuple[int, int], int] = {}  # by origin and edition: the round, for those not yet used
        self.offers: dict[tuple[int, int], Offer] = {}  # by origin and edition

    def __contains__(self, origin: int) -> bool:
        return origin in self._editions

    def get(self, origin: int, edition: int) -> SyntheticSet | None:
        return self._editions.get(origin, {}).get(edition)

    def lacks(self, origin: int, edition: int) -> bool:
        """Whether it would take that edition."""
        held = self._editions.get(origin, {})
        return edition not in held and edition > self._in_use.get(origin, -1) and len(held) < MAX_EDITIONS

    def sizes(self) -> dict[int, int]:
        """What each origin but this peer takes of the budget."""
        others = (origin for origin in self._editions if self._hops[origin])
        return {origin: max(held.size for held in self._editions[origin].values()) for origin in others}

    def restore(self, stored: list[tuple[SyntheticSet, int]]) -> None:
        for held, hops in sorted(stored, key=lambda each: (each[0].origin, each[0].edition)):
            replaced_one = held.edition > 0 and held.origin not in self  # after the checkpoint, perhaps
            self._hold(held, hops, 0 if replaced_one else held.since)

    def publish(self, own: SyntheticSet, since: int, credentials: Credentials | None) -> None:
        earlier = self._editions.get(self._me, {})
        if not any(_content(own) == _content(held) for held in earlier.values()):
            edition = min(max(earlier, default=-1) + 1, MAX_COUNT)
            own = replace(own, origin=self._me, since=since, edition=edition, seal=b"")
            self._store(seals.sealed(own, self._sizes, credentials) if credentials else own, 0)

    def take(self, held: SyntheticSet, hops: int, sender: int, thinned: bool) -> None:
        """The hops to its origin stay as they were for the first edition."""
        self._store(held, self._hops.get(held.origin, hops))
        self._out.append(
            e.SetArrived(
                origin=held.origin,
                sender=sender,
                hops=self._hops[held.origin],
                images=sum(held.per_class),
                classes=held.classes,
                thinned=thinned or held.per_class != seals.whole_per_class(held),
                edition=held.edition,
            )
        )

    def thin(self, limit: int) -> None:
        """Cut the others' sets to this size. The log has each as coming from this peer itself."""
        for origin in [origin for origin, size in self.sizes().items() if size > limit]:
            for held in [held for held in self._editions[origin].values() if held.size > limit]:
                self.take(seals.thinned(held, limit, self._sizes), 0, self._me, thinned=True)

    def _store(self, held: SyntheticSet, hops: int) -> None:
        first = next(iter(self._editions.get(held.origin, ())), held.edition)
        self._out.append(StoreSet(held, hops, pending=held.edition != first))
        self._hold(held, hops, held.since)

    def _hold(self, held: SyntheticSet, hops: int, due: int) -> None:
        origin, key = held.origin, (held.origin, held.edition)
        has_nothing_else = self._spec.synthetic.use == "only" and not hops and origin not in self
        self._due[key] = 0 if has_nothing_else else due
        self._hops[origin] = hops
        self._editions.setdefault(origin, {})[held.edition] = held
        least = held.sample_bytes * len(held.classes)
        self.offers[key] = Offer(origin, hops, held.size, least, self._spec.is_late(origin), held.edition)

    def release(self, round: int) -> bool:
        """Hand the worker the sets that are due in `round`. True if any replaces an earlier edition."""
        latest = dict(sorted(key for key, due in self._due.items() if due <= round))
        replaced = False
        for origin, edition in latest.items():
            self._in_use[origin] = edition
            del self._due[origin, edition]
            if earlier := [other for other in self._editions[origin] if other < edition]:
                self._out.append(StoreSet(self._editions[origin][edition], self._hops[origin]))
                self._let_go(origin, earlier)
                replaced = True
        if latest:
            self._out.append(AddSets(tuple(self._editions[origin][at] for origin, at in latest.items())))
        return replaced

    def drop(self, origin: int) -> None:
        self._let_go(origin, list(self._editions[origin]))
        del self._editions[origin], self._hops[origin]
        self._out.append(DeleteSet(origin))
        if self._in_use.pop(origin, None) is not None:
            self._out.append(DropSet(origin))

    def _let_go(self, origin: int, editions: list[int]) -> None:
        for edition in editions:
            del self._editions[origin][edition], self.offers[origin, edition]
            self._due.pop((origin, edition), None)


def _content(held: SyntheticSet) -> tuple[object, ...]:
    return tuple(held.counts), tuple(held.per_class), tuple(held.shape), held.payload
