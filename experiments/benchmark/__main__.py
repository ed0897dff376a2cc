"""The command. Run it from the checkout's root, on a machine that does nothing else."""

import importlib
import json
import os
import platform
import signal
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click

from experiments.benchmark.work import Work

FORMAT = 1
PARTS = {
    "rounds": "rounds",
    "links": "links",
    "shaped": "shaped",
    "flower": "flower",
    "scale": "scale",
    "protocol": "machines",
    "features": "features",
    "uses": "uses",
    "readers": "readers",
    "long-run": "long_run",
}
ENGINES = ("grpc", "simulation", "simulation-plain")
SIZES = ("small", "large")
positive = click.IntRange(min=1)


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("parts", nargs=-1, required=True, type=click.Choice(list(PARTS)))
@click.option("--dataset", default="cifar10", help="As for `launcher start`.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu")
@click.option("--json", "json_path", type=click.Path(dir_okay=False, path_type=Path), help="Save the tables.")
@click.option("--peers", type=click.IntRange(min=3), default=16)
@click.option("--rounds", type=click.IntRange(min=2), default=100, help="Of `rounds`, `links` and `flower`.")
@click.option("--eval-samples", type=positive, help="A cap on each evaluation of those.")
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="For each `launcher start`.")
@click.option(
    "--inputs", "input_sizes", type=click.Choice(SIZES), multiple=True, default=SIZES, help="Of `uses`."
)
@click.option("--scale-peers", type=positive, multiple=True, default=(32, 256))
@click.option("--protocol-peers", type=click.IntRange(min=8), multiple=True, default=(100, 1000, 10_000))
@click.option("--reader-samples", type=click.IntRange(min=100), default=12_000, help="Of a large data set.")
@click.option("--long-rounds", type=click.IntRange(min=100), default=30_000)
@click.option("--flower-python", default=sys.executable, help="A Python that has Flower and PyTorch.")
@click.option("--flower-engine", "flower_engines", type=click.Choice(ENGINES), multiple=True, default=ENGINES)
def main(parts: tuple[str, ...], json_path: Path | None, **choices: Any) -> None:
    """Measure Remnant, and print a table for each of PARTS.

    \b
    rounds    D-PSGD beside a plain PyTorch loop and the bare arithmetic
    links     relay's codec beside dense exchange, on loopback and on a slow link
    shaped    the emulated slow link beside a real one; it needs root
    flower    federated averaging beside Flower
    scale     the cost of a peer in a small and a large network
    protocol  thousands of state machines over the fake network, under churn
    features  each method and model, from the command line and from Python
    uses      tables, text, privacy, own code, groups, prediction and export
    readers   each data format, cold and cached
    long-run  status, logs, report and resume on a long run's folder
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that peers and scratch files go too
    machine = {
        "system": platform.platform(),
        "cores": len(os.sched_getaffinity(0)),
        "load": round(os.getloadavg()[0], 2),
        "python": platform.python_version(),
        "torch": version("torch"),
    }
    print(", ".join(f"{name} {value}" for name, value in machine.items()))
    results: dict[str, Any] = {"version": FORMAT, "machine": machine}
    with tempfile.TemporaryDirectory(prefix="remnant-benchmark-") as scratch:
        work = Work(**choices, scratch=Path(scratch))
        os.environ["REMNANT_CACHE"] = str(work.cache)
        for part in parts:
            began = time.monotonic()
            try:
                tables = list(importlib.import_module(f"experiments.benchmark.{PARTS[part]}").run(work))
            except ChildProcessError as error:
                raise click.ClickException(f"{part}: {error}") from None
            print(f"({part} took {time.monotonic() - began:.0f} s)", flush=True)
            results[part] = [table.as_json() for table in tables]
            if json_path:
                json_path.write_text(json.dumps(results, indent=2) + "\n")


main()
