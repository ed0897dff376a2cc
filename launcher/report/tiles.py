"""The headline figures of a run, or of several."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from launcher.cli.progress import Snapshot, clock
from launcher.cli.summary_table import number
from launcher.report.followed import APART, DEPARTED, UNSEEN
from launcher.report.trials import Trial


class Tile(NamedTuple):
    """One headline figure."""

    label: str
    value: str
    note: str = ""
    share: float | None = None  # of a bar


def amount(size: float) -> str:
    unit, scale = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6) if size >= 1e6 else ("kB", 1e3)
    return f"{size / scale:,.1f} {unit}"


def run_tiles(trial: Trial) -> Iterator[Tile]:
    run, summary = trial.run, trial.summary or {}
    now = Snapshot.of(run) if run.running else None
    rounds, done = run.spec.train.rounds, now.round if now else run.furthest
    yield Tile("Rounds done", f"{done:,} of {rounds:,}", now.phase if now else trial.state, done / rounds)
    elapsed = clock(summary["seconds"]["total"])
    if now:
        left = "not known yet" if now.seconds_left is None else clock(now.seconds_left)
        yield Tile("Time left", left, f"{elapsed} so far")
    else:
        yield Tile("Time", elapsed)
    states = [run.states[node] for node in run.learners]
    others = [state for state in states if state in (*DEPARTED, *APART, *UNSEEN)]
    words = Counter("departed" if state == "left" else state for state in others)  # "2 left" would mislead
    note = ", ".join(f"{count} {state}" for state, count in words.items())
    yield Tile("Peers", f"{len(states) - len(others)} of {len(states)}", note)
    for name, values in list(run.last_scores().items())[:1]:
        mean = statistics.fmean(values)
        written = f"{mean:.2f}%" if name == "accuracy" else number(mean)
        yield Tile(
            f"Test {name}", written, f"mean of the {len(values)} that stay" if values[1:] else "one peer"
        )
    yield Tile("Sent", amount(summary["bytes"]), "by the members logged here" * bool(run.logless))
    if (spent := summary.get("privacy")) and (budget := run.spec.privacy.epsilon):
        note = f"of {budget:g} at δ = {spent['delta']:g}; the most of any member"
        yield Tile("Privacy spent", f"ε = {spent['epsilon']:.3g}", note, spent["epsilon"] / budget)
    else:
        yield Tile("Privacy", "no budget", "no formal guarantee")


def sweep_tiles(trials: Sequence[Trial]) -> Iterator[Tile]:
    """How several runs stand together."""
    states = Counter(trial.state for trial in trials)
    finished = states.pop("finished", 0)
    note = ", ".join(f"{count} {state}" for state, count in states.items())
    yield Tile("Runs finished", f"{finished:,} of {len(trials):,}", note, finished / len(trials))
    summaries = [trial.summary for trial in trials if trial.summary]
    if running := states["running"]:
        under_way = (Snapshot.of(trial.run) for trial in trials if trial.state == "running")
        lefts = [now.seconds_left for now in under_way if now.seconds_left is not None]
        took = [found["seconds"]["total"] for found in summaries if found["state"] == "finished"]
        if took:
            to_do = sum(lefts) + statistics.fmean(took) * (states["not run"] + running - len(lefts))
            yield Tile("Time left", clock(to_do / running), "if every cell is run, and takes as long")
        else:
            yield Tile("Time left", "not known yet", "until a run has finished")
    yield Tile("Sent", amount(sum(found["bytes"] for found in summaries)), "by all runs")
    if spent := [found["privacy"]["epsilon"] for found in summaries if found.get("privacy")]:
        yield Tile("Privacy spent", f"ε = {max(spent):.3g}", "the most of any member in one run")
