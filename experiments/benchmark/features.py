"""Each method and model, small and large, from the command line and from Python."""

import sys
from collections.abc import Iterator
from typing import Any

from experiments.benchmark.table import Table, ratio
from experiments.benchmark.work import LAUNCHER, SGD, Work
from launcher import api
from protocol.config.presets import PRESETS

PHASES = ("startup", "condense", "train", "evaluate")
SMALL_PEERS, LARGE_ROUNDS, LARGE_SAMPLES = 4, 5, 100
ITERATIONS = 5  # of condensation, whose time is proportional to them


def run(work: Work) -> Iterator[Table]:
    table = Table("commands that train nothing", "seconds", "÷ bare Python")
    commands: dict[str, tuple[object, ...]] = {
        "python -c pass": (sys.executable, "-c", "pass"),
        "launcher --help": (*LAUNCHER, "--help"),
        "launcher start --dry-run": (*LAUNCHER, "start", "--dry-run"),
        "import launcher.api": (sys.executable, "-c", "import launcher.api"),
        "import torch, which every run must": (sys.executable, "-c", "import os, torch; os._exit(0)"),
    }
    times = {name: min(work.measure(*words).seconds for _ in range(2)) for name, words in commands.items()}
    for name, seconds in times.items():
        table.add(name, seconds, ratio(seconds, times["python -c pass"]))
    yield table

    small: dict[str, Any] = {"dataset": "digits", "nodes": min(work.peers, SMALL_PEERS), "rounds": 2}
    rounds = min(work.rounds, LARGE_ROUNDS)
    large: dict[str, Any] = {"rounds": rounds, "eval_samples": work.eval_samples or LARGE_SAMPLES}
    work.warm_up(dataset="digits")
    work.warm_up()
    cases: dict[str, dict[str, Any]] = {method: {"method": method} for method in PRESETS}
    cases["dpsgd, resnet18"] = {"model": "resnet18", "nodes": min(work.peers, SMALL_PEERS)}
    table = Table(
        f"seconds a run. Small, from Python: digits, {small['nodes']} peers, 2 rounds. Large, by command: "
        f"{work.peers} peers (resnet18: {small['nodes']}), {rounds} rounds, {ITERATIONS} condensation steps",
        *("small", "large", *PHASES, "the rest"),
    )
    settings = {"synthetic.iterations": ITERATIONS}
    for seed, (name, case) in enumerate(cases.items()):
        # A seed of its own keeps each case from finding another's sets in the cache.
        flags: dict[str, Any] = {**SGD, **case, "seed": seed}
        by_api = work.time(api.start, out=work.new_folder(), settings=settings, **work.flags(**flags | small))
        done = work.start(*(f"{key}={value}" for key, value in settings.items()), **flags | large)
        phases = [done.summary["seconds"][phase] for phase in PHASES]
        table.add(name, by_api, done.measured.seconds, *phases, done.measured.seconds - sum(phases))
    yield table

    table = Table("the same run both ways", "command, s", "Python, s", "Python ÷ command")
    for name, size in {"small": small, "large": large}.items():
        by_command = work.start(**size).measured.seconds
        by_api = work.time(api.start, out=work.new_folder(), **work.flags(**size))
        table.add(f"dpsgd, {name}", by_command, by_api, ratio(by_api, by_command))
    yield table
