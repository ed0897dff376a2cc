"""Tables, text, moments, own code, privacy, groups, prediction and export, in processor seconds.

Each is done by command and then from Python, on generated inputs. Every run begins with an empty cache.
It needs the `text` extra.
"""

import io
import os
import resource
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from experiments.benchmark import inputs
from experiments.benchmark.processes import ROOT
from experiments.benchmark.table import Table
from experiments.benchmark.work import LAUNCHER, Work
from launcher import api
from launcher.runs.ports import reserve_ports

RUN: dict[str, Any] = {"nodes": 4, "rounds": 20, "eval_every": 0, "device": "cpu"}
OWN_METHOD = f"{ROOT}/experiments/examples/trimmed_mean.py:TrimmedMean"
OWN_TASK = f"{ROOT}/experiments/benchmark/own_task.py:Rows"


class ByCommand:
    """The calls of `launcher.api` that are timed, as commands."""

    def __init__(self, work: Work) -> None:
        self._work = work

    def __getattr__(self, command: str) -> Callable[..., object]:
        def call(*arguments: object, settings: dict[str, Any] | None = None, **flags: object) -> None:
            options = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
            options += [f"--set={key}={value}" for key, value in (settings or {}).items()]
            self._work.measure(*LAUNCHER, command, *arguments, *options)

        return call


def processor_seconds() -> float:
    """Of this process, and of all its descendants that have ended."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def _runs(files: inputs.Files) -> dict[str, dict[str, Any]]:
    table = {"dataset": files.table, "label": "label"}
    pictures = {"dataset": files.pictures, "eval_samples": 1000, "settings": {"synthetic.iterations": 5}}
    return {
        "table": table,
        "table, moments": table | {"method": "moments"},
        "table, ε = 8": table | {"epsilon": 8},
        "text, moments": {"dataset": files.texts, "text": "text", "label": "label", "method": "moments"}
        | {"model": files.encoder},
        "pictures": pictures,
        "pictures, ε = 8": pictures | {"epsilon": 8},
        "pictures, DP-SGD": pictures | {"epsilon": 8, "method": "dpsgd"},
        "pictures, own method": pictures | {"method": OWN_METHOD},
        "own task": {"task": OWN_TASK, "dataset": files.rows},
    }


def _group(way: Any, folder: Path, files: inputs.Files) -> None:
    """Found a group, invite one member, and train until both have finished."""
    with reserve_ports(1)[0] as holder:
        listen = f"127.0.0.1:{holder.getsockname()[1]}"
    home, invitation = folder / "founder", folder / "invitation"
    settings = {"data.size": inputs.SIDE, "data.channels": 1, "synthetic.iterations": 5}
    classes = ",".join(map(str, range(inputs.CLASSES)))
    way.found(out=home, name="founder", listen=listen, classes=classes, rounds=20, settings=settings)
    way.invite(home, name="second", out=invitation)
    with redirect_stdout(io.StringIO()), ThreadPoolExecutor() as threads:
        founder = threads.submit(way.join, home, data=files.pictures)
        way.join(invitation, out=folder / "second", data=files.pictures)
        founder.result()


def _uses(way: Any, folder: Path, files: inputs.Files) -> Iterator[str]:
    """Does each, and then yields its name."""
    folder.mkdir()
    for name, flags in _runs(files).items():
        os.environ["REMNANT_CACHE"] = str(folder / f"cache of {name}")
        way.start(out=folder / name, **RUN | flags)
        yield f"start: {name}"
    for name, new in {"table": files.table, "text, moments": files.texts, "pictures": files.pictures}.items():
        os.environ["REMNANT_CACHE"] = str(folder / f"cache of {name}")
        way.export(folder / name, out=(exported := folder / f"export of {name}"))
        yield f"export: {name}"
        for kind, source in {"run": folder / name, "export": exported}.items():
            way.predict(source, new, out=folder / f"{name} by its {kind}.csv")
            yield f"predict by its {kind}: {name}"
    _group(way, folder, files)
    yield "a group of two: found, invite, join"


def _timed(uses: Iterator[str]) -> Iterator[tuple[str, float]]:
    began = processor_seconds()
    for name in uses:
        yield name, processor_seconds() - began
        began = processor_seconds()


def run(work: Work) -> Iterator[Table]:
    warnings.simplefilter("ignore", api.RunWarning)
    for size in work.input_sizes:
        files = inputs.write(work.new_folder(), large=size == "large")
        table = Table(f"{size} inputs: {files.description}", "command, CPU s", "Python, CPU s")
        ways = [_uses(way, work.new_folder(), files) for way in (ByCommand(work), api)]
        for (name, by_command), (_, by_api) in zip(*map(_timed, ways), strict=True):
            table.add(name, by_command, by_api)
        yield table
    os.environ["REMNANT_CACHE"] = str(work.cache)
