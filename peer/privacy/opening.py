"""Finds out what a member has spent so far, when a life of its peer begins."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from peer.data.cache import writable_cache
from peer.privacy.account import Account
from peer.runtime.context import Context
from peer.runtime.store import Store
from protocol.privacy.accounting import Accountant, Release
from protocol.record import events as e
from protocol.record.ledger import InheritedLedgers, Ledger, keys_of

Warn = Callable[[str, str], None]  # takes a warning's kind and text


def open_account(context: Context, store: Store, warn: Warn, warn_locally: Warn) -> Account:
    privacy, copy = context.spec.privacy, _copy_in_cache(context, store)
    assert privacy.epsilon is not None
    paths = [path for path in (Ledger.path(store.folder), copy) if path]
    logged = store.history().last(e.Spent)
    # The log tells of a ledger that was deleted, or replaced by an older one. The copy may then stand in.
    found = filter(None, map(Ledger.read, paths if logged else paths[:1]))
    ledger = next((each for each in found if not logged or each.epsilon >= logged.epsilon), None)
    if logged and not ledger:
        warn("budget-spent", "its ledger is lost, so its whole privacy budget counts as spent")
        ledger = Ledger.presumed_spent(max(privacy.epsilon, logged.epsilon), privacy.delta)
    ledger = ledger or _first_ledger(context)
    account = Account(Accountant(privacy.epsilon, privacy.delta), ledger, paths, store.log)
    booked = {release.what for release in ledger.everything}
    account.book(*(each for each in _of_the_summary(context.sizes.preprocessing) if each.what not in booked))
    if copy and (text := _other_runs(account, copy)):
        warn_locally("other-runs", text)
    return account


def _first_ledger(context: Context) -> Ledger:
    spec = context.spec
    earlier = InheritedLedgers.of(context.run, spec).costliest(keys_of(spec, context.me))
    if not earlier or context.me == spec.hub:
        return Ledger(delta=spec.privacy.delta)
    return Ledger(delta=spec.privacy.delta, earlier=earlier.everything, samples=earlier.samples)


def _of_the_summary(preprocessing: dict[str, Any]) -> list[Release]:
    """What a table's summary cost. Under an encoder, the table's record is that of the reader."""
    record = preprocessing.get("reader", {}).get("preprocessing", preprocessing)
    return TypeAdapter(list[Release]).validate_python(record.get("releases", []))


def _copy_in_cache(context: Context, store: Store) -> Path | None:
    """Copies are filed under their samples, so that unrelated runs on the same ones find each other."""
    if not len(context.shard.train) or not (folder := writable_cache("ledgers")):
        return None
    place = hashlib.sha256(f"{context.spec.id} {store.folder.path.resolve()}".encode()).hexdigest()
    return folder / context.shard.digest[:32] / f"{place[:32]}.json"


def _other_runs(account: Account, copy: Path) -> str | None:
    others = [Ledger.read(path) for path in copy.parent.glob("*.json") if path != copy]
    counted = set(account.ledger.earlier)
    unrelated = [other for other in others if other and not counted.issuperset(other.releases)]
    if not unrelated:
        return None
    spent = account.accountant.spent([release for other in unrelated for release in other.releases])
    return (
        f"other runs on this machine ({len(unrelated)}) have spent ε = {spent:.3g} on the same samples. "
        "This run's budget comes on top, for whoever sees them all; --from shares one budget between runs"
    )
