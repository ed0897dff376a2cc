"""D-PSGD with LeNet, beside the plain loop and the bare arithmetic."""

import json
import sys
from collections.abc import Iterator

from experiments.benchmark.steps import BATCH, STEPS
from experiments.benchmark.table import Table, ratio
from experiments.benchmark.work import SGD, Work

SHORT_ROUNDS = 30  # of the plain loop, and of runs that are there only for the time of a round
PLAIN_SAMPLES = {"cpu": 2048, "cuda": 10_000}


def run(work: Work) -> Iterator[Table]:
    on_gpu, short = work.device == "cuda", min(work.rounds, SHORT_ROUNDS)
    table = Table(
        f"dpsgd on {work.device}: {work.peers} peers, {work.rounds} rounds of {STEPS} steps of {BATCH}",
        *("Remnant", "plain loop", "arithmetic", "÷ plain", "÷ arithmetic"),
    )
    # A first run fills the caches for the timed one.
    if on_gpu:
        relay = work.start(method="relay", rounds=1, eval_samples=100)
        table.add("relay's condensation, nothing cached, s", relay.condensation_seconds)
    else:
        table.add(
            "peak PSS of all processes, MiB", work.start(sampling=lambda _: True, **SGD).measured.peak_mib
        )
    ours = work.start(**SGD)
    table.add("whole command, s", ours.measured.seconds)
    table.add("start to first round, s", ours.start_seconds)

    samples = min(PLAIN_SAMPLES[work.device], work.eval_samples or sys.maxsize)
    module = (sys.executable, "-m", "experiments.benchmark.plain")
    plain = json.loads(work.measure(*module, work.dataset, work.device, work.peers, short, samples).output)
    ways = plain["ways"].values()
    rate = max(way["flops a second"] for way in ways)

    def compare(name: str, seconds: float, unit: str, units: int, flops: int) -> None:
        best, bare = units * min(way[unit] for way in ways), flops / rate
        table.add(name, seconds, best, bare, ratio(seconds, best), ratio(seconds, bare))

    round_flops = work.peers * STEPS * plain["flops"]["step"]
    compare("a round, s", ours.round_seconds(), "round", 1, round_flops)
    images = work.peers * min(plain["test samples"], work.eval_samples or sys.maxsize)
    flops = images * plain["flops"]["image"]
    compare(f"evaluation of {images:,} images, s", ours.evaluation_seconds, "image", images, flops)
    if on_gpu:
        eager = work.start("cuda_graphs=false", rounds=short, eval_samples=100, **SGD)
        compare("a round without CUDA graphs, s", eager.round_seconds(), "round", 1, round_flops)
    for processes, way in plain["ways"].items():
        table.add(f"a plain round in {processes} process(es), s", None, way["round"])
    table.add("matrix products, GFLOP/s", None, None, rate / 1e9)
    yield table
