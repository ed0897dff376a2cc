"""What a run's evaluations say over time. A point's round is that of its events in the log."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from launcher.report.story import Cost
from protocol.record import events as e

MAX_POINTS = 200  # that are drawn of a curve


class Point(NamedTuple):
    round: int
    mean: float
    low: float
    high: float
    among: int  # the peers, pairs of peers or runs behind the mean
    bytes: float | None = None  # what the run had cost by then; only on the curve of the main metric
    seconds: float | None = None


Curve = list[Point]


@dataclass(frozen=True)
class Course:
    """A run's curves by kind, with bands between the quartiles over peers.

    A task's own metric is of the kind `test NAME`, and a method's `method NAME`.
    """

    curves: dict[str, Curve]
    departures: list[int]

    @property
    def main(self) -> str | None:
        """The kind of the task's main metric."""
        return next((kind for kind in self.curves if kind == "accuracy" or kind.startswith("test ")), None)


class Scores:
    """All that the peers have scored. A round's points are worked out again only when it has gained some."""

    def __init__(self) -> None:
        self._evaluations: dict[int, dict[int, e.Evaluation]] = defaultdict(dict)  # by round and peer
        self._logged: dict[int, dict[int, e.Scores]] = defaultdict(dict)  # by the method
        self._points: dict[int, dict[str, Point]] = {}
        self._basis: tuple[list[int], list[list[int]]] = ([], [])

    def add(self, node: int, event: e.Event) -> None:
        match event:
            case e.Evaluation():
                self._evaluations[event.round][node] = event
                self._points.pop(event.round, None)
            case e.MethodMetrics():
                self._logged[event.round][node] = event.metrics
                self._points.pop(event.round, None)
            case e.Start(resumed=True):
                for by_round in (self._evaluations, self._logged):
                    for round in [round for round in by_round if round >= event.round]:
                        by_round[round].pop(node, None)
                        self._points.pop(round, None)

    def course(
        self, counted: list[int], held: list[list[int]], departures: list[int], cost: Callable[[int], Cost]
    ) -> Course:
        """Over the `counted` peers. `held` has each leaver's samples by class."""
        if self._basis != (counted, held):
            self._basis, self._points = (counted, held), {}
        curves: dict[str, Curve] = defaultdict(list)
        for round in sorted(self._evaluations.keys() | self._logged.keys()):
            if round not in self._points:
                self._points[round] = self._points_at(round)
            for kind, point in self._points[round].items():
                curves[kind].append(point)
        course = Course(dict(curves), departures)
        if main := course.main:
            costs = (cost(point.round) for point in curves[main])
            course.curves[main] = [
                point._replace(bytes=spent.bytes, seconds=spent.seconds)
                for point, spent in zip(curves[main], costs, strict=True)
            ]
        return course

    def _points_at(self, round: int) -> dict[str, Point]:
        counted, held = self._basis
        evaluations, logged = self._evaluations.get(round, {}), self._logged.get(round, {})
        events = [evaluations[node] for node in counted if node in evaluations]
        # Of a classifier's usual scores, only its accuracy is drawn.
        named = [{"accuracy": x.accuracy} | {f"test {k}": v for k, v in x.metrics.items()} for x in events]
        named += [{f"method {k}": v for k, v in logged[node].items()} for node in counted if node in logged]
        values: dict[str, list[float]] = defaultdict(list)
        for scores in named:
            for kind, value in scores.items():
                values[kind] += [] if value is None else [value]
        if held and events and events[0].class_recall:
            values["departed"] = _weighted_recall(events, np.sum(held, axis=0))
        values["distance"] = _distances(events)
        return {kind: _over_peers(round, found) for kind, found in values.items() if found}


def _over_peers(round: int, values: list[float]) -> Point:
    low, _, high = statistics.quantiles(values * 2 if len(values) == 1 else values, method="inclusive")
    return Point(round, statistics.fmean(values), low, high, len(values))


def _weighted_recall(events: Sequence[e.Evaluation], mix: np.ndarray) -> list[float]:
    """Each peer's test recall, weighted by `mix`, over the classes that its test samples have."""
    recall = np.array([event.class_recall for event in events], dtype=float)
    weights = np.where(np.isnan(recall), 0, mix)
    known = weights.sum(axis=1) > 0
    return ((np.nan_to_num(recall) * weights).sum(axis=1)[known] / weights.sum(axis=1)[known]).tolist()


def _distances(events: Sequence[e.Evaluation]) -> list[float]:
    """Between each two peers' sketches."""
    sketches = np.array([event.sketch for event in events if event.sketch])
    if len(sketches) < 2:
        return []
    sketches -= sketches.mean(axis=0)  # or the large part that they share would cost precision
    products = sketches @ sketches.T
    squares = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    return np.sqrt(squares[np.triu_indices(len(sketches), 1)].clip(0)).tolist()


def over_seeds(courses: Sequence[Course], kind: str) -> Curve:
    """One run's own curve; or the mean of several, with a band of one standard deviation."""
    curves = [found.curves[kind] for found in courses if kind in found.curves]
    if len(curves) < 2:
        return curves[0] if curves else []
    by_round = defaultdict(list)
    for curve in curves:
        for point in curve:
            by_round[point.round].append(point)
    return [_over_runs(by_round[round]) for round in sorted(by_round)]


def _over_runs(points: list[Point]) -> Point:
    means = [point.mean for point in points]
    mean, std = statistics.fmean(means), float(np.std(means, ddof=len(means) > 1))
    costs = [(point.bytes, point.seconds) for point in points if point.bytes is not None]
    sent, seconds = np.mean(np.array(costs), axis=0).tolist() if costs else (None, None)
    return Point(points[0].round, mean, mean - std, mean + std, len(points), sent, seconds)


def thinned(curve: Curve) -> Curve:
    """Every second point, or fourth, and so on, and the last. A growing curve thus keeps its points."""
    step = 1
    while len(curve) > step * (MAX_POINTS - 1):
        step *= 2
    return curve[:-1:step] + curve[-1:]
