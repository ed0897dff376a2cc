"""The slow link of the benchmark, and the time that a run's bytes take on it."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from launcher.runs.reading import Run
from protocol.record import events as e

MEGABITS, LATENCY = 20, 0.04
EMULATED = (f"network.bandwidth={MEGABITS}", f"network.latency={LATENCY}")


class Traffic(NamedTuple):
    bytes: int  # of all peers, sets included
    seconds: float


def traffic_by_round(path: Path) -> dict[int, Traffic]:
    """Up to the end of each round, in a run whose peers lived once.

    The time is computed, and leaves out the arithmetic: a round takes the latency,
    and the time in which its busiest peer sends its bytes.
    """
    run, sent = Run(path), defaultdict(list)
    for node in run.histories:
        before = 0
        for event in run.folder.peer(node).read_events():
            if isinstance(event, e.RoundClosed):
                sent[event.round].append(event.sent - before)
                before = event.sent
    found, total = {}, Traffic(0, 0)
    for round, counts in sorted(sent.items()):
        seconds = LATENCY + max(counts) * 8e-6 / MEGABITS
        found[round] = total = Traffic(total.bytes + sum(counts), total.seconds + seconds)
    return found
