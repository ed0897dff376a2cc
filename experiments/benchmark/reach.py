"""What a run had cost when it first reached given accuracies."""

import statistics
from collections import defaultdict
from pathlib import Path

import click

from experiments.benchmark.link import LATENCY, MEGABITS, traffic_by_round
from experiments.benchmark.table import Table
from launcher.runs.reading import Run
from protocol.record import events as e


def first_reached(path: Path, targets: tuple[float, ...]) -> Table:
    run, traffic = Run(path), traffic_by_round(path)
    began = min(start.launched for history in run.histories.values() if (start := history.last(e.Start)))
    scored = defaultdict(list)
    for node in run.learners:
        for round, evaluation in run.histories[node].evaluations.items():
            scored[round].append(evaluation)
    means = {round: statistics.fmean(x.accuracy or 0 for x in scored[round]) for round in sorted(scored)}
    table = Table(
        f"{path}: the first evaluation at which the peers' mean accuracy was at least",
        *("accuracy", "rounds", "MB", "s since start", f"s computed for {MEGABITS} Mbit/s, {LATENCY} s"),
    )
    for target in targets:
        first = next((round for round, mean in means.items() if mean >= target), None)
        if first is None:
            table.add(f"{target:g}: never; the best was", max(means.values(), default=None))
        else:
            elapsed, cost = max(x.time for x in scored[first]) - began, traffic[first]
            table.add(f"{target:g}", means[first], first + 1, cost.bytes / 1e6, elapsed, cost.seconds)
    return table


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("run", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("accuracies", type=click.FloatRange(0, 100), nargs=-1, required=True)
def main(run: Path, accuracies: tuple[float, ...]) -> None:
    """Print the bytes and the time at which RUN first reached each of ACCURACIES.

    The computed time leaves out the arithmetic. `--eval-every` decides how fine the answer is.
    """
    first_reached(run, accuracies)


if __name__ == "__main__":
    main()
