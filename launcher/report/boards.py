"""Curves as TensorBoard event files, a folder for each run."""

from collections.abc import Sequence
from pathlib import Path

from tensorboard.summary import Writer

from launcher.report.curves import course
from launcher.report.trials import Trial
from launcher.runs.reading import Run

TAGS = {
    "accuracy": "accuracy/test",
    "departed": "accuracy/test_recall_weighted_by_leavers_classes",
    "distance": "models/distance",
}


def export(trials: Sequence[Trial], out: Path) -> None:
    taken: list[str] = []
    for trial in trials:
        if not trial.summary:
            continue
        name, again = trial.path.name, taken.count(trial.path.name)
        taken.append(name)
        writer = Writer(str(out / (f"{name}-{again + 1}" if again else name)))
        for kind, curve in course(Run(trial.path)).curves.items():
            for round, value in zip(curve.rounds, curve.mean, strict=True):
                writer.add_scalar(TAGS.get(kind, kind.replace(" ", "/", 1)), value, int(round))
        writer.close()
