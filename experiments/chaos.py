"""Kills, freezes and restarts the peers of real 16-peer runs, and checks what is left.

`python experiments/chaos.py` applies 200 faults. A seed fixes which faults hit whom from which round, but
not the moment at which each lands. `--stalls` measures how long one fault holds up the neighbours.
"""

import argparse
import contextlib
import json
import math
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import networkx
import numpy as np
import psutil
import safetensors.numpy

from launcher.runs.reading import Run
from protocol.record.events import as_dict

METHODS = ("relay", "dpsgd", "gossip", "federated")
NODES = 16
ROUNDS = 150
FAULTS_A_RUN, BURSTS = 25, 10
SILENCE = 2.0
PATIENCE = 120  # seconds without any peer closing a round, after which the run counts as hung
STEP_SECONDS = 0.1


def paced(shape: Sequence[int], classes: int) -> Any:
    """A linear model whose training step sleeps, so that a run lasts without needing the processor."""
    from torch import nn

    model = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), classes))
    model.register_forward_pre_hook(lambda module, _: time.sleep(STEP_SECONDS * module.training))
    return model


class Trial:
    """One run, which is killed whole if the experiment ends early."""

    def __init__(self, out: Path, method: str, rounds: int, *settings: str) -> None:
        self.out = out
        options = f"--nodes {NODES} --method {method} --rounds {rounds} --local-steps 1 --device cpu".split()
        sets = [word for setting in ("synthetic.iterations=1", *settings) for word in ("--set", setting)]
        self._launch("start", "--out", str(out), "--model", f"{__file__}:paced", *options, *sets)
        while not (out / "peers").exists():
            assert self.launcher.poll() is None, "the run did not start"
            time.sleep(0.1)
        self.run = Run(out)

    def _launch(self, *arguments: str) -> None:
        command = [sys.executable, "-P", "-m", "launcher", *arguments]
        self.launcher = subprocess.Popen(command, stdout=subprocess.DEVNULL)

    def watch(self) -> Iterator[None]:
        """Yield twenty times a second for as long as the launcher lives."""
        seen, since = None, time.monotonic()
        while self.launcher.poll() is None:
            self.run.refresh()
            now = [(history.round, history.lives) for history in self.run.histories.values()]
            if now != seen:
                seen, since = now, time.monotonic()
            assert time.monotonic() < since + PATIENCE, f"{self.out} hangs"
            yield
            time.sleep(0.05)

    def reach(self, round: int) -> None:
        for _ in self.watch():
            if all(history.round >= round for history in self.run.histories.values()):
                return

    def signal(self, node: int, number: int) -> bool:
        """False if the peer is not there to be hit."""
        self.run.refresh()
        if node not in self.run.alive or self.run.histories[node].ended:
            return False
        try:
            os.kill(int(self.run.folder.peer(node).pid.read_text()), number)
        except ProcessLookupError, ValueError:
            return False
        return True

    def processes(self) -> list[psutil.Process]:
        found = psutil.process_iter(["cmdline"])
        return [process for process in found if str(self.out) in (process.info["cmdline"] or ())]

    def kill(self) -> None:
        while (processes := self.processes()) or Run(self.out).running:
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.05)
        self.launcher.wait()

    def restart(self) -> None:
        self.kill()
        self._launch("resume", str(self.out))

    def events(self, node: int, kind: str) -> list[dict[str, Any]]:
        return [as_dict(event) for event in self.run.folder.peer(node).read_events() if event.kind() == kind]

    def check(self) -> Counter[str]:
        """Wait for the end, and look at every process and file."""
        for _ in self.watch():
            pass
        assert self.launcher.returncode == 0, f"exit status {self.launcher.returncode}"
        assert not self.processes(), f"stray processes: {self.processes()}"
        assert not self.run.folder.host_log.read_text(), f"see {self.run.folder.host_log}"
        peers = json.loads(self.run.folder.summary.read_text())["peers"]
        tally = Counter(f"peers {peer['state']}" for peer in peers)
        for path in self.out.rglob("*.*"):
            if path.suffix == ".safetensors":
                assert all(np.isfinite(array).all() for array in safetensors.numpy.load_file(path).values())
            elif path.suffix == ".npz":
                with np.load(path) as file:
                    assert dict(file)
            elif path.suffix == ".jsonl":
                assert all(json.loads(line) for line in path.read_text().splitlines())
            else:
                assert path.suffix != ".partial", f"{path} was left behind"
                continue
            tally["files read"] += 1
        return tally


def havoc(trial: Trial, draws: random.Random, faults: int) -> Counter[str]:
    """Apply the faults in bursts, so that they overlap. The host restarts whoever is killed."""
    tally: Counter[str] = Counter()
    thaws: dict[int, float] = {}
    kinds = draws.choices(("kill", "short freeze", "long freeze"), (3, 1, 1), k=faults - 1)
    kinds.insert(draws.randrange(faults), "restart of all")
    rounds = sorted(draws.choices(draws.sample(range(ROUNDS * 3 // 4), BURSTS), k=faults))
    plan = [
        (*fault, draws.randrange(NODES), draws.expovariate(3)) for fault in zip(kinds, rounds, strict=True)
    ]
    due = 0.0
    for _ in trial.watch():
        now = time.monotonic()
        for node in [node for node, when in thaws.items() if when <= now]:
            trial.signal(node, signal.SIGCONT)
            del thaws[node]
        if not plan or now < due:
            continue
        kind, round, node, pause = plan[0]
        if max(history.round for history in trial.run.histories.values()) < round:
            continue
        if kind == "restart of all":
            if any(history.phase == "finished" for history in trial.run.histories.values()):
                continue
            trial.restart()
        elif not trial.signal(node, signal.SIGKILL if kind == "kill" else signal.SIGSTOP):
            continue
        elif kind != "kill":
            thaws[node] = now + SILENCE * (0.3 if kind == "short freeze" else 1.5)
        tally[kind] += 1
        due = now + pause
        del plan[0]
    return tally


def is_one_network(trial: Trial) -> bool:
    """Whether the merges of everyone's last rounds join all members."""
    merged = {
        node: [other for event in trial.events(node, "round")[-10:] for other in event["merged"]]
        for node in trial.run.histories
    }
    return bool(networkx.is_connected(networkx.Graph(merged)))


def chaos(folder: Path, faults: int, seed: int) -> None:
    total: Counter[str] = Counter()
    for index in count():
        if not faults:
            break
        method = METHODS[index % len(METHODS)]
        settings = (f"network.silence={SILENCE}", "network.restart_after=1", f"seed={seed + index}")
        trial = Trial(folder / f"{index}-{method}", method, ROUNDS, "checkpoints.every=10", *settings)
        try:
            tally = havoc(trial, random.Random(f"{seed} {index}"), min(faults, FAULTS_A_RUN))
            faults -= tally.total()
            tally += trial.check()
            assert tally["peers finished"] == NODES and is_one_network(trial)
        finally:
            trial.kill()
        for kind in ("lost", "back", "jumped", "linked"):
            tally[kind] = sum(len(trial.events(node, kind)) for node in trial.run.histories)
        print(trial.out.name, dict(tally), flush=True)
        total += tally
    print("in all", dict(total))


def stalls(folder: Path, repeats: int, seed: int) -> None:
    """Under default settings: the longest round of the victim's neighbours, less their median round."""
    for number in (signal.SIGKILL, signal.SIGSTOP):
        found = []
        for index in range(repeats):
            trial = Trial(folder / f"{number.name}-{index}", "relay", 40, f"seed={seed + index}")
            try:
                trial.reach(15)
                assert trial.signal(0, number)
                trial.check()
            finally:
                trial.kill()
            stall = 0.0
            for node in trial.run.spec.neighbours[0]:
                gaps = [b["time"] - a["time"] for a, b in pairwise(trial.events(node, "round")[10:])]
                assert sum(gap > 0.9 for gap in gaps) <= 1, "one fault stalled a neighbour twice"
                stall = max(stall, max(gaps) - statistics.median(gaps))
            found.append(round(stall, 2))
        print(f"{number.name}: neighbours stalled for {found} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--stalls", type=int, metavar="REPEATS")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="remnant-chaos-")).resolve()
    print(f"runs are in {folder}", flush=True)
    if arguments.stalls:
        stalls(folder, arguments.stalls, arguments.seed)
    else:
        chaos(folder, arguments.faults, arguments.seed)


if __name__ == "__main__":
    main()
