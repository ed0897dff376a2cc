"""The commands that read a run's folder, on a usual run and on one ten times as long.

Both are real runs of a one-layer model on digits, stopped shortly before their end.
"""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from experiments.benchmark.processes import environment
from experiments.benchmark.table import Table, ratio
from experiments.benchmark.work import LAUNCHER, Work
from launcher import api
from launcher.runs import supervisor
from launcher.runs.reading import Run
from protocol.record.events import Training

PEERS = 4
SPARE_ROUNDS = 1000  # in which the stop takes hold
MODEL = """
from torch import nn
from protocol.record.events import Training

def linear(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(shape[0] * shape[1] * shape[2], classes))
"""


def _stopped_run(work: Work, rounds: int) -> Path:
    out, model = work.new_folder(), work.scratch / "linear.py"
    model.write_text(MODEL)
    options = f"--method dpsgd --nodes {PEERS} --topology ring --local-steps 1 --device cpu --partition iid"
    options += f" --rounds {rounds + SPARE_ROUNDS} --set checkpoints.every=0 --detach"
    command = [*LAUNCHER, "start", "--out", str(out), "--model", f"{model}:linear", *options.split()]
    subprocess.run(command, env=environment({}), check=True, stdout=subprocess.DEVNULL)
    run = Run(out)
    try:
        while run.running and run.histories[0].round < rounds:
            time.sleep(0.02)
            run.refresh()
    finally:
        supervisor.stop(run)
    if Run(out).summary()["state"] != "interrupted":
        raise ChildProcessError(f"the run of {rounds} rounds ended before it could be stopped")
    return out


def _times(work: Work, rounds: int) -> dict[str, float]:
    out = _stopped_run(work, rounds)
    found = {"event logs, MiB": sum(log.stat().st_size for log in out.glob("peers/*/events.jsonl")) / 2**20}
    for command in ("status", "logs", "logs --json", "logs --peer 0 --round 50", "logs --event evaluation"):
        found[f"{command}, s"] = work.measure(*LAUNCHER, *command.split(), out).seconds
    found["report, s"] = work.measure(*LAUNCHER, "report", out, "--out", out.with_suffix(".html")).seconds
    found["Python: Run(path).summary(), s"] = work.time(lambda: Run(out).summary())
    began = work.measure(*LAUNCHER, "resume", out).began
    trained = max(first.time for history in Run(out).histories.values() if (first := history.last(Training)))
    found["resume, to its first round, s"] = trained - began
    found["resume of a finished run, s"] = work.measure(*LAUNCHER, "resume", out).seconds
    found["Python: resume of a finished run, s"] = work.time(api.resume, out)
    return found


def run(work: Work) -> Iterator[Table]:
    lengths = (work.long_rounds // 10, work.long_rounds)
    table = Table(f"a run's folder, {PEERS} peers", *(f"{n:,} rounds" for n in lengths), "long ÷ short")
    short, long = (_times(work, rounds) for rounds in lengths)
    for name in short:
        table.add(name, short[name], long[name], ratio(long[name], short[name]))
    yield table
