"""Charts that compare groups of runs, and the numbers behind their curves."""

import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from launcher.report import charts as c
from launcher.report.curves import MAX_POINTS, Course, Curve, Point, over_seeds, thinned
from launcher.report.groups import PHASES, Group, scenarios
from launcher.report.tables import Value
from launcher.report.trials import Trial

MAX_PANELS, MAX_ROWS = 24, 200
_BANDS = " A band is one standard deviation over seeds or, for a single run, the quartiles over {}."
_WORDS = {  # the title, the unit and the caption of each kind of curve
    "accuracy": (
        "Test accuracy",
        "test accuracy, %",
        "The mean over the peers that stay. Points before the last may use a sample of the test set.",
    ),
    "departed": (
        "Accuracy on what the departed knew",
        "weighted test recall, %",
        "Test recall weighted by the leavers' class mix. It stands in for the tables' departed accuracy, "
        "which is scored on the leavers' own samples after the run.",
    ),
    "distance": (
        "Distance between models",
        "Euclidean distance",
        "The mean Euclidean distance between two staying peers' parameters, estimated to about 5% from a "
        "random projection of each model onto 256 numbers.",
    ),
}
_COSTS: dict[str, tuple[str, str, Callable[[Point], float]]] = {  # the unit, the caption, and a point's x
    "bytes sent": (
        "MB",
        "All that the members whose logs are here had sent by the end of each round, sets included.",
        lambda point: (point.bytes or 0) / 1e6,
    ),
    "time": (
        "s",
        "How long the slowest member had run by the end of each round, with its start and its condensing.",
        lambda point: point.seconds or 0,
    ),
}


def charts(groups: Sequence[Group]) -> Iterator[c.Chart]:
    mains = {course.main for group in groups for course in _courses(group)}
    for kind in _kinds(groups):
        yield (by_round := _curves(kind, groups))
        if kind in mains:
            yield from filter(None, (_against(cost, by_round) for cost in _COSTS))
    if done := [group for group in groups if group.finished]:
        yield from _recall(done)
        yield from _cost(done)


def curve_rows(groups: Sequence[Group], chosen: Callable[[Curve], Curve] = list) -> list[list[Value]]:
    """A header, and a row for each `chosen` point of each group's curves."""
    rows: list[list[Value]] = [["group", "curve", "round", "rounds_done", "mean", "low", "high", "count"]]
    rows[0] += ["count_of", "bytes_sent", "seconds"]
    for kind in _kinds(groups):
        for group in groups:
            among = _among(group, kind)
            for p in chosen(over_seeds(_courses(group), kind)):
                figures: list[Value] = [p.mean, p.low, p.high, p.among, among, p.bytes, p.seconds]
                rows.append([group.name, kind, p.round, p.round + 1, *figures])
    return rows


def _courses(group: Group) -> list[Course]:
    """A group's finished runs, as in the tables; or, with none, those that are under way or broke off."""
    return [trial.course for trial in group.finished or group.trials if trial.summary]


def _kinds(groups: Sequence[Group]) -> list[str]:
    found = dict.fromkeys(kind for group in groups for course in _courses(group) for kind in course.curves)
    order = [*(kind for kind in found if kind.startswith("test ")), *_WORDS, *found]
    return [kind for kind in dict.fromkeys(order) if kind in found]


def _among(group: Group, kind: str) -> str:
    several = sum(kind in course.curves for course in _courses(group)) > 1
    return "runs" if several else "pairs of peers" if kind == "distance" else "peers"


def _curves(kind: str, groups: Sequence[Group]) -> c.Curves:
    """One panel for each scenario, so that its lines are the methods."""
    scenes, most = scenarios(groups), len(c.COLOURS)
    names = list(dict.fromkeys(name for _, alike in scenes for name in alike))
    panels, longest = [], 0
    for heading, alike in scenes:
        lines = []
        for name, group in alike.items():
            if whole := over_seeds(_courses(group), kind):
                key = c.Key(name, c.COLOURS[names.index(name) % most], "solid")
                curve, longest = thinned(whole), max(longest, len(whole))
                lines.append(
                    c.Line(key, bool(group.finished), _among(group, kind), [p.round for p in curve], curve)
                )
        for part in _of_distinct_colours(lines):
            rounds = {
                r for line in part for found in _courses(alike[line.key.name]) for r in found.departures
            }
            panels.append(c.Panel(heading, part, sorted(rounds)))
    own = (kind.capitalize(), kind.partition(" ")[2], "The mean over the peers that stay.")
    title, unit, caption = _WORDS.get(kind, own)
    caption += _BANDS.format("pairs of peers" if kind == "distance" else "peers")
    caption += " Red triangles mark departures." * any(panel.departures for panel in panels)
    caption += " A dashed line has not finished." * any(not x.finished for p in panels for x in p.lines)
    caption += f" Of up to {longest:,} points a line, only some are drawn." * (longest >= MAX_POINTS)
    caption += c.only_first(len(panels), MAX_PANELS, "panels")
    panels = panels[:MAX_PANELS]
    return c.Curves(
        name=re.sub(r"[^A-Za-z0-9_]+", "-", kind),
        title=title,
        caption=caption,
        legend=_common_keys(panels),
        x_label="round",
        y_label=unit,
        y_range=_percent_range(panels) if kind in ("accuracy", "departed") else None,
        panels=panels,
    )


def _of_distinct_colours(lines: list[c.Line]) -> list[list[c.Line]]:
    parts: list[list[c.Line]] = [[]] if lines else []
    for line in lines:
        if any(other.key.colour == line.key.colour for other in parts[-1]):
            parts.append([])
        parts[-1].append(line)
    return parts


def _common_keys(panels: list[c.Panel]) -> list[c.Key]:
    """None if a colour stands for several lines. Each panel then has its own legend."""
    keys = list(dict.fromkeys(line.key for panel in panels for line in panel.lines))
    return keys if len({key.colour for key in keys}) == len(keys) else []


def _percent_range(panels: list[c.Panel]) -> tuple[float, float]:
    points = [point for panel in panels for line in panel.lines for point in line.points]
    low, high = min(min(p.low, p.mean) for p in points), max(max(p.high, p.mean) for p in points)
    return max(low - 3, -2), min(high + 3, 102)


def _against(cost: str, by_round: c.Curves) -> c.Curves | None:
    """The same lines over what they had cost. A run that logged no bytes, or sent none, has no such line."""
    unit, caption, read = _COSTS[cost]
    panels = []
    for panel in by_round.panels:
        lines = [replace(line, x=[read(point) for point in line.points]) for line in panel.lines]
        if lines := [line for line in lines if line.x[-1] > 0]:
            panels.append(c.Panel(panel.title, lines))
    if not panels:
        return None
    ends = [[line.x[-1] for line in panel.lines] for panel in panels]
    positive = all(line.x[0] > 0 for panel in panels for line in panel.lines)
    return replace(
        by_round,
        name=f"{by_round.name}-by-{cost.split()[0]}",
        title=f"{by_round.title} against {cost}",
        caption=caption,
        legend=_common_keys(panels),
        x_label=f"{cost}, {unit}",
        x_unit=unit,
        log_x=positive and any(max(found) > 8 * min(found) for found in ends),
        panels=panels,
    )


def _recall(groups: Sequence[Group]) -> Iterator[c.Chart]:
    """Seeds are not averaged, since each loses other classes."""
    by_classes: dict[tuple[str, ...], list[tuple[str, list[float | None]]]] = defaultdict(list)
    for group in groups:
        for trial in group.finished:
            if trial.summary and trial.summary["class_recall"]:
                row = (run_title(group, trial), trial.summary["class_recall"])
                by_classes[tuple(trial.summary["classes"])].append(row)
    for number, (classes, rows) in enumerate(by_classes.items()):
        caption = "Final test recall of each run, as the mean over its peers. Lost classes are red."
        yield c.recall_grid(
            c.Axis.of("run", [name for name, _ in rows[:MAX_ROWS]]),
            c.Axis.of("class", classes),
            [recall for _, recall in rows[:MAX_ROWS]],
            name="recall" + f"-{number + 1}" * (number > 0),
            title="Recall by class",
            caption=caption + c.only_first(len(rows), MAX_ROWS, "runs"),
        )


def run_title(group: Group, trial: Trial) -> str:
    return f"{group.name}, seed={trial.entry.facets['seed']}"


def _cost(groups: Sequence[Group]) -> Iterator[c.Chart]:
    cut, groups = c.only_first(len(groups), MAX_ROWS, "groups"), groups[:MAX_ROWS]
    rows = c.Axis.of("group", [group.name for group in groups])

    def means(key: str) -> list[float]:
        return [statistics.fmean(group.values(key)) for group in groups]

    keys = [c.Key(*pair) for pair in zip(PHASES, (c.GREY, c.AMBER, c.BLUE, c.GREEN), strict=True)]
    caption = "The mean over peers. Condensing includes exchanging the sets, and training includes waiting."
    stacks = [(key, means(f"seconds_{key.name}")) for key in keys]
    yield c.Bars(
        name="time",
        title="Time by phase",
        caption=caption + cut,
        legend=keys,
        rows=rows,
        unit="seconds",
        stacks=stacks,
    )
    stacks = [(c.Key("sent", c.SKY), means("megabytes_sent"))]
    yield c.Bars(
        name="bytes", title="Bytes sent", caption="By all members." + cut, rows=rows, unit="MB", stacks=stacks
    )
