"""Runs 16 peers for 3,000 rounds, and checks that memory, descriptors and threads stay flat.

Run `python experiments/soak.py`. Arguments are passed on to `launcher start`.
"""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil

from launcher.runs.reading import Run

ROUNDS, WINDOW = 3000, 500
OPTIONS = f"--rounds {ROUNDS} --local-steps 1 --device cpu --set synthetic.iterations=1".split()
MEASURES = {"MiB": 2.0, "descriptors": 0, "threads": 0}  # and by how much each may grow in a peer


def watch(out: Path) -> dict[int, dict[int, list[tuple[float, int, int]]]]:
    """Samples of the measures, by window of rounds and by peer."""
    command = [sys.executable, "-P", "-m", "launcher", "start", "--out", str(out), *OPTIONS, *sys.argv[1:]]
    launcher = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while not (out / "peers").exists() and launcher.poll() is None:
        time.sleep(0.1)
    run = Run(out)
    samples: dict[int, dict[int, list[tuple[float, int, int]]]] = defaultdict(lambda: defaultdict(list))
    while launcher.poll() is None:
        run.refresh()
        for node in run.alive:
            if run.histories[node].phase == "training" and run.histories[node].round < ROUNDS:
                with contextlib.suppress(psutil.Error):
                    process = psutil.Process(int(run.folder.peer(node).pid.read_text()))
                    sample = process.memory_info().rss / 2**20, process.num_fds(), process.num_threads()
                    samples[run.histories[node].round // WINDOW][node].append(sample)
        time.sleep(0.5)
    assert launcher.returncode == 0
    return samples


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="remnant-soak-") as folder:
        samples = watch(Path(folder, "run"))
    grew = False
    for index, (name, allowed) in enumerate(MEASURES.items()):
        windows = [
            {node: statistics.median_low(sample[index] for sample in taken) for node, taken in peers.items()}
            for _, peers in sorted(samples.items())
        ]
        growth = max(windows[-1][node] - windows[1][node] for node in windows[-1].keys() & windows[1].keys())
        means = [round(statistics.fmean(window.values()), 1) for window in windows]
        print(f"{name} a peer, by {WINDOW} rounds: {means}; most growth after the first: {growth:.2f}")
        grew |= growth > allowed
    raise SystemExit(grew)


if __name__ == "__main__":
    main()
