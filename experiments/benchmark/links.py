"""`relay` with its codec beside dense exchange: on loopback, and on the emulated slow link."""

from collections.abc import Callable, Iterator

from experiments.benchmark.link import EMULATED, LATENCY, MEGABITS, traffic_by_round
from experiments.benchmark.table import Table, ratio
from experiments.benchmark.work import Finished, Work

WAYS = {"dense": ("exchange.codec=dense",), "codec": ()}


def run(work: Work) -> Iterator[Table]:
    def start(way: str, *settings: str) -> Finished:
        return work.start(*WAYS[way], *settings, method="relay")

    table = Table(f"relay: {work.peers} peers, {work.rounds} rounds", *WAYS, "dense ÷ codec")

    def add(name: str, figure: Callable[[str], float | None]) -> None:
        dense, codec = map(figure, WAYS)
        table.add(name, dense, codec, ratio(dense, codec))

    fast = {way: start(way) for way in WAYS}
    add("MB, sets included", lambda way: fast[way].summary["bytes"] / 1e6)
    for metric in ("accuracy", "departed_accuracy"):
        table.add(metric.replace("_", " "), *((fast[way].summary[metric] or {}).get("mean") for way in WAYS))
    add("a round on loopback, s", lambda way: fast[way].round_seconds())
    link = f"{MEGABITS} Mbit/s, {1000 * LATENCY:g} ms"
    traffic = {way: max(traffic_by_round(fast[way].path).values()) for way in WAYS}
    add(f"the run at {link}, from its bytes, s", lambda way: traffic[way].seconds)
    slow = {way: start(way, *EMULATED).round_seconds() for way in WAYS}
    add(f"a round at {link}, s", slow.get)
    add("the same less a round on loopback, s", lambda way: slow[way] - fast[way].round_seconds())
    yield table
