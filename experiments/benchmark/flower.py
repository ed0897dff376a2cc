"""Federated averaging beside Flower, with the same weights, shards, steps and evaluations.

Every client and the aggregator score the last model, each on an equal part of one test set's worth of
images. Flower is handed its shards as arrays before its clock starts; Remnant deals them on the clock.
"""

import json
from collections.abc import Iterator
from pathlib import Path

from experiments.benchmark.processes import measure
from experiments.benchmark.table import Table, ratio
from experiments.benchmark.work import SGD, Work, round_seconds
from peer.host.dealing import deal
from protocol.record.folder import RunFolder

TEST_IMAGES = 10_000
NAMES = {
    "grpc": "Flower: gRPC clients, tuned",
    "simulation": "Flower: simulation engine, tuned",
    "simulation-plain": "Flower: simulation engine, plain PyTorch",
}


def _offline(home: Path) -> dict[str, str]:
    """Flower and Ray report usage and look for updates by default, and Ray listens on every interface."""
    home.mkdir()
    # Without this file, Ray asks the clouds' metadata services where it runs, even with reports off.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(home),
        "FLWR_HOME": str(home),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_LOG_LEVEL": "ERROR",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # which keeps it on loopback, on Linux too
    }


def run(work: Work) -> Iterator[Table]:
    python, variables = work.flower_python, _offline(work.new_folder())
    warm = "import flwr, flwr.simulation.legacy_app, torch; print(flwr.__version__)"
    version = measure([python, "-c", warm], variables).output.strip()
    samples = work.eval_samples or TEST_IMAGES // (work.peers + 1)
    table = Table(
        f"federated averaging beside Flower {version}: {work.peers} clients, {work.rounds} rounds, cpu",
        *("command, s", "start, s", "a round, s", "accuracy", "command ÷ ours"),
    )
    work.warm_up()
    ours = work.start(method="federated", device="cpu", eval_samples=samples, **SGD)
    seconds = ours.measured.seconds
    table.add("Remnant", seconds, ours.start_seconds, ours.round_seconds(), ours.summary["accuracy"]["mean"])
    folder, shards = RunFolder(ours.path), work.new_folder()
    deal(ours.spec, folder, range(work.peers), shards)
    for engine in work.flower_engines:
        task = [engine, shards, folder.initial, work.peers, work.rounds, samples]
        theirs = measure([python, "-m", "experiments.benchmark.flower_server", *task], variables)
        found = json.loads(theirs.output.splitlines()[-1])
        start, a_round = found["began"] - theirs.began, round_seconds(found["closings"], 1)
        cells = theirs.seconds, start, a_round, found["accuracy"], ratio(theirs.seconds, seconds)
        table.add(NAMES[engine], *cells)
    yield table
