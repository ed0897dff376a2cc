"""Charts that compare groups of runs."""

import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from launcher.report.curves import Course, over_seeds
from launcher.report.drawing import ALARM, COLOURS, FAINT, WIDE, Chart, canvas, heatmap, name_ticks, short
from launcher.report.groups import PHASES, Group, titles_of
from launcher.sweep.facets import differing, names

MAX_PANELS, MAX_ROWS, MAX_MARKS = 24, 100, 60
_SCENE = ("dataset", "classes", "model", "pretrained", "partition", "nodes", "churn", "schedule")
_BANDS = (
    "A band is one standard deviation over seeds or, for a single run, the quartiles over {}. "
    "Red triangles mark departures; a dashed line has not finished."
)
_CURVES = {
    "accuracy": (
        "Test accuracy",
        "test accuracy, %",
        "The mean over the peers that stay. Points before the last may use a sample of the test set. "
        + _BANDS.format("peers"),
    ),
    "departed": (
        "Accuracy on what the departed knew",
        "weighted test recall, %",
        "Test recall weighted by the leavers' class mix. It stands in for the tables' departed accuracy, "
        "which is scored on the leavers' own samples after the run. " + _BANDS.format("peers"),
    ),
    "distance": (
        "Distance between models",
        "Euclidean distance",
        "The mean Euclidean distance between two staying peers' parameters, estimated to about 5% from a "
        "random projection of each model onto 256 numbers. " + _BANDS.format("pairs of peers"),
    ),
}
Panel = tuple[str, dict[str, Group]]  # its title, and its lines by name


def charts(groups: Sequence[Group], courses: Mapping[Path, Course]) -> Iterator[Chart]:
    """`courses` has every run that has been started."""
    panels = _panels([group for group in groups if any(trial.path in courses for trial in group.trials)])
    lines = list(dict.fromkeys(name for _, panel in panels for name in panel))
    own = [kind for found in courses.values() for kind in found.curves if kind not in _CURVES]
    for kind in dict.fromkeys([*(kind for kind in own if kind.startswith("test ")), *_CURVES, *own]):
        having = [
            (title, panel)
            for title, panel in panels
            if any(kind in found.curves for group in panel.values() for found in _drawn(group, courses))
        ]
        if having:
            yield _curves(kind, having, lines, courses)
    if done := [group for group in groups if group.finished]:
        yield from _recall(done)
        yield _cost(done)


def _drawn(group: Group, courses: Mapping[Path, Course]) -> list[Course]:
    """A group's finished runs, as in the tables; or, with none, those that are under way or broke off."""
    return [courses[trial.path] for trial in group.finished or group.trials if trial.path in courses]


def _panels(groups: Sequence[Group]) -> list[Panel]:
    """One panel for each scenario, so that its lines are the methods."""
    tables = [group.facets for group in groups]
    linked = all(table["degree"] != "none" for table in tables)
    scene = (*_SCENE, *("degree", "topology") * linked)
    keys = [key for key in differing(tables) if key in scene] if tables else []
    lines = titles_of([group.trials[0] for group in groups], apart=keys)
    scenes = defaultdict(list)
    for title, line, group in zip(names(tables, keys), lines, groups, strict=True):
        scenes[title].append((line, group))
    most = len(COLOURS)
    if len(scenes) == len(groups):  # nothing else differs, so the scenarios are what is compared
        parts = [groups[at : at + most] for at in range(0, len(groups), most)]
        return [("", {group.name: group for group in part}) for part in parts]
    return [
        (title, dict(alike[at : at + most]))
        for title, alike in scenes.items()
        for at in range(0, len(alike), most)
    ]


def _curves(kind: str, panels: list[Panel], lines: list[str], courses: Mapping[Path, Course]) -> Chart:
    own = (
        kind.capitalize(),
        kind.partition(" ")[2],
        "The mean over the peers that stay. " + _BANDS.format("peers"),
    )
    title, unit, caption = _CURVES.get(kind, own)
    caption += _cut(len(panels), MAX_PANELS, "panels")
    panels = panels[:MAX_PANELS]
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = canvas(WIDE, 3.8 if rows == 1 else 0.5 + 2.6 * rows)
    grid = figure.subplots(rows, columns, squeeze=False, sharey=kind != "distance").flatten()
    one_legend = len(lines) <= len(COLOURS)
    handles: dict[str, Line2D] = {}
    for place, (axes, (heading, panel)) in enumerate(zip(grid, panels, strict=False)):
        drawn = {}
        for order, (name, group) in enumerate(panel.items()):
            colour = COLOURS[lines.index(name) if one_legend else order]
            if _line(axes, kind, _drawn(group, courses), colour, "-" if group.finished else "--"):
                drawn[name] = Line2D([], [], color=colour, linewidth=2)
        _mark(axes, [found for group in panel.values() for found in _drawn(group, courses)])
        axes.set_title(textwrap.fill(short(heading, 130), 140 // columns))
        axes.set_xlabel("rounds" if place + columns >= len(panels) else "")
        axes.set_ylabel("" if place % columns else unit)
        if not one_legend:
            axes.legend(drawn.values(), [short(name, 130 // columns) for name in drawn], fontsize=7)
        handles |= drawn
    for axes in grid[: len(panels)] if kind in _CURVES else ():
        low, high = axes.get_ylim()
        axes.set_ylim((0, high) if kind == "distance" else (max(low, -1), min(max(high, 5), 101)))
    for axes in grid[len(panels) :]:
        axes.remove()
    if one_legend:
        labels = [short(name, 110) for name in handles]
        across = max(1, min(5, 140 // (max(map(len, labels)) + 8)))
        figure.legend(handles.values(), labels, loc="outside upper left", ncols=across)
    return Chart(re.sub(r"[^A-Za-z0-9_]+", "-", kind), title, caption, figure)


def _line(axes: Axes, kind: str, courses: list[Course], colour: str, dashes: str) -> bool:
    curve = over_seeds(courses, kind)
    if curve:
        marker = "o" if len(curve.rounds) <= 25 else None
        axes.fill_between(curve.rounds, curve.low, curve.high, color=colour, alpha=0.15, linewidth=0)
        axes.plot(curve.rounds, curve.mean, color=colour, linestyle=dashes, marker=marker, markersize=3)
    return bool(curve)


def _mark(axes: Axes, courses: list[Course]) -> None:
    rounds = sorted({round for found in courses for round in found.departures})
    rounds = rounds[:: math.ceil(len(rounds) / MAX_MARKS) or 1]
    across = axes.get_xaxis_transform()
    if rounds:
        axes.vlines(rounds, 0, 1, transform=across, color=FAINT, linewidth=0.7, linestyle=":", zorder=1)
        axes.plot(
            rounds, [0.015] * len(rounds), "^", transform=across, color=ALARM, markersize=5, clip_on=False
        )
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")


def _cut(count: int, most: int, things: str) -> str:
    return f" Only the first {most} of {count} {things} are drawn." if count > most else ""


def _recall(groups: Sequence[Group]) -> Iterator[Chart]:
    by_classes: dict[tuple[str, ...], dict[str, np.ndarray]] = defaultdict(dict)
    for group in groups:
        scored = [t.summary for t in group.finished if t.summary and t.summary["class_recall"]]
        if scored:
            recall = np.ma.masked_invalid(np.array([found["class_recall"] for found in scored], dtype=float))
            by_classes[tuple(scored[0]["classes"])][group.name] = recall.mean(axis=0).filled(np.nan)
    for number, (classes, rows) in enumerate(by_classes.items()):
        shown = list(rows)[:MAX_ROWS]
        figure = canvas(WIDE, 1.2 + 0.25 * len(shown))
        axes = figure.subplots()
        heatmap(axes, np.array([rows[name] for name in shown]), 100, "YlGnBu", "recall, %")
        name_ticks(axes, "x", classes)
        name_ticks(axes, "y", shown, 64, MAX_ROWS)
        caption = "Final test recall, as the mean over peers and seeds." + _cut(len(rows), MAX_ROWS, "groups")
        yield Chart("recall" + f"-{number + 1}" * (number > 0), "Recall by class", caption, figure)


def _cost(groups: Sequence[Group]) -> Chart:
    caption = "Seconds are the mean over peers; condensing includes exchanging the sets, and training "
    caption += "includes waiting. Bytes are those that all members sent." + _cut(
        len(groups), MAX_ROWS, "groups"
    )
    groups = groups[:MAX_ROWS]
    figure = canvas(WIDE, 1.2 + 0.25 * len(groups))
    time, traffic = figure.subplots(1, 2, sharey=True, width_ratios=[3, 2])
    places, left = range(len(groups)), np.zeros(len(groups))
    for phase, colour in zip(PHASES, (FAINT, COLOURS[1], COLOURS[0], COLOURS[2]), strict=True):
        seconds = np.array([np.mean(group.values(f"seconds_{phase}")) for group in groups])
        time.barh(places, seconds, 0.7, left=left, color=colour, label=phase)
        left = left + seconds
    traffic.barh(places, [np.mean(group.values("megabytes_sent")) for group in groups], 0.7, color=COLOURS[4])
    name_ticks(time, "y", [group.name for group in groups], 64, MAX_ROWS)
    for axes, unit in ((time, "seconds"), (traffic, "MB sent")):
        axes.set(xlabel=unit, ylim=(len(groups) - 0.4, -0.6))
        axes.grid(axis="x")
    figure.legend(loc="outside upper center", ncols=len(PHASES))
    return Chart("cost", "Time by phase, and bytes", caption, figure)
