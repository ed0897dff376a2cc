"""Curves as TensorBoard event files, a folder for each run."""

from collections.abc import Sequence
from pathlib import Path

from tensorboard.summary import Writer

from launcher.report.trials import Trial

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
        name, again = trial.name, taken.count(trial.name)
        taken.append(name)
        writer = Writer(str(out / (f"{name}-{again + 1}" if again else name)))
        for kind, curve in trial.course.curves.items():
            for point in curve:  # a step counts the rounds done
                writer.add_scalar(TAGS.get(kind, kind.replace(" ", "/", 1)), point.mean, point.round + 1)
        writer.close()
