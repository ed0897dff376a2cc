"""Thousands of real state machines over the fake network: `relay` under churn."""

import gc
import random
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from experiments.benchmark.table import Table, ratio
from experiments.benchmark.work import Work
from experiments.fake_network import FakeNetwork, sizes_of
from launcher.plan.planning import plan
from protocol.config.spec import RunSpec
from protocol.wire import messages as m
from protocol.wire.encoding import Encoding

# LeNet on CIFAR-10. A set takes the bytes of 40 images, about what each of 16 peers makes of it.
SIZES = sizes_of((3, 32, 32), tuple("0123456789"), values=89_834)
SET_IMAGES = 40
ROUNDS = 20
JOIN_ROUND = 4
SHARES = {"leave": 0.1, "crash": 0.03, "pause": 0.05, "join": 0.02}  # of the peers


def churning(peers: int) -> RunSpec:
    draws = random.Random(0)
    nodes = iter(draws.sample(range(peers), peers))
    events: list[dict[str, Any]] = []
    for kind, share in SHARES.items():
        for _ in range(max(1, round(share * peers))):
            when = JOIN_ROUND if kind == "join" else draws.randrange(1, ROUNDS - 5)
            until = {"until": when + 3} if kind == "pause" else {}
            events.append({"node": next(nodes), "round": when, "kind": kind, **until})
    asked = {"method": "relay", "nodes": peers, "churn": {"events": events}, "train": {"rounds": ROUNDS}}
    return plan(asked | {"checkpoints": {"every": 0}}).spec


class Traffic:
    """Counts messages by kind: each header as the codec packs it, and each tensor at its real size."""

    def __init__(self, spec: RunSpec) -> None:
        self._codec = Encoding(spec, SIZES)
        self._model_bytes = SIZES.payload_bytes(spec)
        self.messages: Counter[str] = Counter()
        self.bytes: Counter[str] = Counter()
        self.facts = 0  # the most in one message

    def __call__(self, sender: int, message: m.Message) -> None:
        kind = "sets" if isinstance(message, m.Catalog | m.Want | m.SyntheticSet) else "rounds"
        header = len(self._codec.encode(sender, message)[0])
        self.messages[kind] += 1
        self.bytes[kind] += header + (message.size if isinstance(message, m.SyntheticSet) else 0)
        self.bytes["models"] += self._model_bytes * isinstance(message, m.Model)
        self.facts = max(self.facts, len(getattr(message, "facts", ())))


def _late_arrivals(network: FakeNetwork) -> Iterator[int]:
    """For each founder that took a late member's set, the rounds since that member started."""
    spec = network.spec
    for me in network.logs.keys() - spec.joins.keys():
        round = 0
        for event in network.logs[me]:
            if event["event"] == "round":
                round = event["round"] + 1
            elif event["event"] == "set" and event["origin"] in spec.joins:
                yield round - spec.first_round(event["origin"])


def study(peers: int) -> dict[str, float | None]:
    spec = churning(peers)
    network = FakeNetwork(spec, images=SET_IMAGES, sizes=SIZES)
    network.on_send = traffic = Traffic(spec)
    gc.collect()
    gc.disable()  # a real peer's collector does not walk every other peer's objects
    began, blocks = time.process_time(), sys.getallocatedblocks()
    try:
        network.run()
    finally:
        seconds, blocks = time.process_time() - began, sys.getallocatedblocks() - blocks
        gc.enable()
    survivors = network.finished()
    gone = [event.node for event in spec.churn.events if event.is_final]
    if len(survivors) + len(gone) != peers:
        raise ChildProcessError(f"of {peers} state machines, {len(gone)} went but {len(survivors)} finished")
    rounds = sum(len(network.events(me, "round")) for me in range(peers))
    stored = [pair for me in survivors for pair in network.sets[me].values()]
    held = [(kept.origin, hops) for kept, hops in stored if hops and kept.size]
    copies = Counter(origin for origin, _ in held)
    late = [copies[node] for node in spec.joins]
    return {
        "messages a peer and round": traffic.messages["rounds"] / rounds,
        "models, KiB a peer and round": traffic.bytes["models"] / rounds / 1024,
        "headers, bytes a peer and round": traffic.bytes["rounds"] / rounds,
        "most facts in a message": traffic.facts,
        "links a survivor made, at most": max(len(network.events(me, "linked")) for me in survivors),
        "spreading sets: messages a peer": traffic.messages["sets"] / peers,
        "spreading sets: KiB a peer": traffic.bytes["sets"] / peers / 1024,
        "others' sets that a survivor holds": len(held) / len(survivors),
        "hops of a set, mean": statistics.fmean(hops for _, hops in held),
        "hops of a set, at most": max(hops for _, hops in held),
        "rounds before founders' sets are used": max(
            trained
            for me in survivors
            for origin, trained in network.used[me].items()
            if origin not in spec.joins and me not in spec.joins
        ),
        "survivors with a departed set, mean": statistics.fmean(copies[node] for node in gone),
        "survivors with a departed set, at least": min(copies[node] for node in gone),
        "survivors with a late member's set, mean": statistics.fmean(late),
        "rounds until a late set arrives, at most": max(_late_arrivals(network), default=None),
        "memory blocks a peer, with its log": blocks / peers,
        "processor time a peer and round, µs": 1e6 * seconds / rounds,
    }


def run(work: Work) -> Iterator[Table]:
    title = f"relay over the fake network: degree 3, {ROUNDS} rounds, " + ", ".join(
        f"{share:.0%} {kind}" for kind, share in SHARES.items()
    )
    table = Table(title, *(f"{peers:,} peers" for peers in work.protocol_peers), "last ÷ first")
    studies = [study(peers) for peers in work.protocol_peers]
    for name in studies[0]:
        cells = [found[name] for found in studies]
        table.add(name, *cells, ratio(cells[-1], cells[0]))
    yield table
