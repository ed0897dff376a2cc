"""Runs that differ only in their seed, and their figures over seeds."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from launcher.report.trials import Trial
from launcher.sweep.facets import Facets, differing, names

Summary = dict[str, Any]
_SCENE = ("dataset", "classes", "model", "pretrained", "partition", "nodes", "churn", "schedule")


class Figure(NamedTuple):
    mean: float
    std: float | None = None


class Measure(NamedTuple):
    heading: str
    read: Callable[[Summary], float | None]
    digits: int = 2


def _over_peers(metric: str, statistic: str = "mean") -> Callable[[Summary], float | None]:
    return lambda summary: summary[metric] and summary[metric][statistic]


def _quartile(index: int) -> Callable[[Summary], float | None]:
    return lambda summary: summary["accuracy_quartiles"] and summary["accuracy_quartiles"][index]


def _seconds(phase: str) -> Callable[[Summary], float | None]:
    return lambda summary: summary["seconds"][phase]


def _worst_class(summary: Summary) -> float | None:
    return min((recall for recall in summary.get("class_recall", ()) if recall is not None), default=None)


PHASES = ("startup", "condense", "train", "evaluate")
MEASURES = {
    "accuracy": Measure("test %", _over_peers("accuracy")),
    "accuracy_std": Measure("test SD", _over_peers("accuracy", "std")),
    "departed_accuracy": Measure("departed %", _over_peers("departed_accuracy")),
    "departed_accuracy_std": Measure("departed SD", _over_peers("departed_accuracy", "std")),
    "accuracy_q1": Measure("Q1", _quartile(0), 1),
    "accuracy_median": Measure("median", _quartile(1), 1),
    "accuracy_q3": Measure("Q3", _quartile(2), 1),
    "balanced_accuracy": Measure("balanced", _over_peers("balanced_accuracy"), 1),
    "precision": Measure("precision", _over_peers("precision"), 1),
    "recall": Measure("recall", _over_peers("recall"), 1),
    "specificity": Measure("specificity", _over_peers("specificity"), 1),
    "f1": Measure("F1", _over_peers("f1"), 1),
    "worst_class_recall": Measure("worst class", _worst_class, 1),
    "epsilon": Measure("epsilon", lambda summary: (summary.get("privacy") or {}).get("epsilon")),
    "loss": Measure("loss", _over_peers("loss"), 3),
    "megabytes_sent": Measure("sent MB", lambda summary: summary["bytes"] / 1e6, 1),
    "seconds": Measure("seconds", _seconds("total"), 1),
    **{f"seconds_{phase}": Measure(phase, _seconds(phase), 1) for phase in PHASES},
}


# The summary's sections of named metrics, with the words that head them in a table.
_NAMED = {"metrics": "", "departed_metrics": "departed ", "method_metrics": "method."}


def measure(key: str) -> Measure:
    """One of `MEASURES`, or a task's or method's own metric, such as `r2`, `departed r2` or `method.gap`."""
    if key in MEASURES:
        return MEASURES[key]
    return Measure(key, lambda summary: _own_metrics(summary).get(key), 4)


def _own_metrics(summary: Summary) -> dict[str, float]:
    return {
        prefix + name: figure["mean"]
        for section, prefix in _NAMED.items()
        for name, figure in summary.get(section, {}).items()
        if section == "method_metrics" or name not in MEASURES
    }


def own_measures(groups: Sequence[Group]) -> list[str]:
    trials = (trial for found in groups for trial in found.finished)
    return list(dict.fromkeys(key for trial in trials for key in _own_metrics(trial.summary or {})))


@dataclass(frozen=True)
class Group:
    name: str
    trials: list[Trial]

    @property
    def facets(self) -> Facets:
        return self.trials[0].entry.facets

    @property
    def finished(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state == "finished"]

    @property
    def status(self) -> str:
        """How many runs finished, as in `3` or `2, 1 failed`."""
        others = Counter(trial.state for trial in self.trials if trial.state != "finished")
        if len(others) == 1 and not self.finished:
            return next(iter(others))
        return ", ".join([str(len(self.finished)), *(f"{count} {state}" for state, count in others.items())])

    def values(self, key: str) -> list[float]:
        found = (measure(key).read(trial.summary or {}) for trial in self.finished)
        return [value for value in found if value is not None]

    def figure(self, key: str) -> Figure | None:
        """The mean over finished runs, with the sample standard deviation if there are several."""
        values = self.values(key)
        if not values:
            return None
        return Figure(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


def group(trials: Sequence[Trial]) -> list[Group]:
    by_setup = defaultdict(list)
    for trial in trials:
        by_setup[trial.entry.setup].append(trial)
    members = list(by_setup.values())
    titles = titles_of([alike[0] for alike in members])
    return [Group(title, alike) for title, alike in zip(titles, members, strict=True)]


def titles_of(trials: Sequence[Trial], apart: Sequence[str] = ()) -> list[str]:
    """A distinct name for each: its label, if it has one, and the settings in which it differs.

    The settings in `apart` are shown elsewhere, so trials that differ in them may share a name.
    """
    titles = [""] * len(trials)
    for label in {trial.entry.label for trial in trials}:
        places = [at for at, trial in enumerate(trials) if trial.entry.label == label]
        tables = [trials[at].entry.facets for at in places]
        keys = [key for key in differing(tables) if key not in apart]
        if label and len({table["method"] for table in tables}) == 1:
            keys.remove("method")
        for at, name in zip(places, names(tables, keys), strict=True):
            titles[at] = ", ".join(filter(None, [label, name]))
    scenes = names([trial.entry.facets for trial in trials], apart)
    counts = Counter(zip(titles, scenes, strict=True))
    return [
        title if counts[title, scene] == 1 else f"{title} ({trial.name})"
        for title, scene, trial in zip(titles, scenes, trials, strict=True)
    ]


def scenarios(groups: Sequence[Group]) -> list[tuple[str, dict[str, Group]]]:
    """The groups that may be compared with each other: each scenario's title, and its groups by name."""
    tables = [group.facets for group in groups]
    linked = all(table["degree"] != "none" for table in tables)
    scene = (*_SCENE, *("degree", "topology") * linked)
    keys = [key for key in differing(tables) if key in scene] if tables else []
    lines = titles_of([group.trials[0] for group in groups], apart=keys)
    found: dict[str, dict[str, Group]] = defaultdict(dict)
    for title, line, group in zip(names(tables, keys), lines, groups, strict=True):
        found[title][line] = group
    if len(found) == len(groups):  # nothing else differs, so the scenarios are what is compared
        return [("", {group.name: group for group in groups})]
    return list(found.items())


def common_settings(groups: Sequence[Group]) -> str:
    """The main settings that all runs share."""
    keys = ("dataset", "classes", "model", "pretrained", "partition", "nodes", "topology", "degree", "churn")
    tables = [trial.entry.facets for found in groups for trial in found.trials]
    shared = {
        key: {table.get(key, "none") for table in tables} for key in (*keys, "epochs", "rounds", "seed")
    }
    return ", ".join(
        f"{key}={min(values)}" for key, values in shared.items() if len(values) == 1 and values != {"none"}
    )
