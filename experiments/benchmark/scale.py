"""What a peer costs in a small and in a large network of real processes on one machine."""

from collections.abc import Iterator
from pathlib import Path

from experiments.benchmark.table import Table, ratio
from experiments.benchmark.work import Work
from protocol.record.folder import RunFolder
from protocol.record.history import History

ROUNDS, UNTIMED = 8, 3


def _in_second_round(run: Path) -> bool:
    """By now each peer has all it needs, and the timed rounds have not begun."""
    return History(RunFolder(run).peer(0).read_events()).round == 1


def run(work: Work) -> Iterator[Table]:
    table = Table("cost of a peer", *(f"{peers} peers" for peers in work.scale_peers), "last ÷ first")
    work.warm_up()
    for method in ("dpsgd", "relay"):
        # Even shards give every peer full batches at both sizes, and sets of any quality weigh the same.
        runs = {
            peers: work.start(
                "synthetic.iterations=1",
                method=method,
                nodes=peers,
                rounds=ROUNDS,
                partition="shards:2",
                eval_samples=1,
                sampling=_in_second_round,
            )
            for peers in work.scale_peers
        }
        costs: dict[str, list[float | None]] = {
            "a round, ms": [1000 * run.round_seconds(UNTIMED) / peers for peers, run in runs.items()],
            "start, ms": [1000 * run.start_seconds / peers for peers, run in runs.items()],
            "PSS, MiB": [ratio(run.measured.peak_mib, peers) for peers, run in runs.items()],
        }
        for name, cells in costs.items():
            table.add(f"{method}: {name}", *cells, ratio(cells[-1], cells[0]))
    yield table
