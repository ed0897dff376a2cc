"""Follows the hosts of a run's containers through the files that they lock and write."""

import contextlib
import os
import signal
import time

from peer.host.forking import hold
from peer.runtime.store import Store
from protocol.config.spec import RunSpec
from protocol.errors import InputError
from protocol.record.bundle import Bundle
from protocol.record.files import is_locked, take_lock
from protocol.record.resume import is_over

LOOK_EVERY = 0.25  # seconds


def is_claimed(bundle: Bundle, node: int) -> bool:
    """Whether the member's host or its peer is running."""
    return is_locked(bundle.claim(node)) or is_locked(bundle.peer(node).pid)


def claim(bundle: Bundle, spec: RunSpec, node: int) -> None:
    """Of two hosts that ask for a member at once, one is refused."""
    bundle.peer(node).path.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(BlockingIOError):
        if not is_claimed(bundle, node):
            return hold(take_lock(bundle.claim(node), wait=False))
    raise InputError(f"peer {spec.name(node)} is already running from {bundle.home}")


def wait_for_hosts(bundle: Bundle, spec: RunSpec) -> None:
    """Until every host has come and gone. A signal goes to them too, so it only ends the wait for more."""
    stores = {node: Store(bundle.peer(node)) for node in range(spec.members)}
    expected = {
        node
        for node, store in stores.items()
        if not is_over(spec, node, store.history()) and not bundle.closed(node).exists()
    }
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    deadline = time.monotonic() + spec.startup_patience
    while True:
        claimed = {node for node in stores if is_claimed(bundle, node)}
        expected -= claimed
        if not claimed and (not expected or signals or time.monotonic() > deadline):
            return
        if spec.edges and not expected and _only_restarts_remain(stores, claimed):
            close(bundle, spec)
        time.sleep(LOOK_EVERY)


def _only_restarts_remain(stores: dict[int, Store], claimed: set[int]) -> bool:
    """Then there is nobody to rejoin, and the crashed peers stay down, as on one machine."""
    return (
        len(claimed) < len(stores)
        and all(stores[node].history().phase == "crashed" for node in claimed)
        and any(store.history().phase == "finished" for store in stores.values())
    )


def close(bundle: Bundle, spec: RunSpec) -> None:
    """The run has finished. Started again, a peer that it lost would train alone and spoil the result."""
    for node in range(spec.members):
        if bundle.peer(node).events.exists():
            bundle.closed(node).touch()


def exit_once_closed(bundle: Bundle, nodes: list[int]) -> None:
    """By a timer, since a process that forks must have no threads. Its container ends with it."""

    def look(*_: object) -> None:
        if all(bundle.closed(node).exists() for node in nodes):
            os._exit(0)

    signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, LOOK_EVERY, LOOK_EVERY)
