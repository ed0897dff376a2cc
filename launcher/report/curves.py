"""What a run's evaluations say over time, reduced to a few small arrays."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from launcher.runs.reading import Run
from protocol.record import events as e
from protocol.record.history import GONE
from protocol.record.states import states_of

MAX_POINTS = 200


class Curve(NamedTuple):
    rounds: np.ndarray  # how many rounds lie behind each point
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Course:
    """A run's curves by kind, with bands between the quartiles over peers.

    A task's own metric is of the kind `test NAME`, and a method's `method NAME`.
    """

    curves: dict[str, Curve]
    departures: list[int]


def leavers(run: Run) -> list[int]:
    """The peers that are gone for good.

    In a run that broke off, a log that just ends is no departure. Nor is a log that is missing.
    """
    peers = {node: run.histories[node] for node in run.learners}
    over = any(history.phase == "finished" for history in peers.values()) and not run.running
    if over:
        return in_state(run, GONE)
    return [node for node, history in peers.items() if history.phase in ("left", "crashed")]


def in_state(run: Run, wanted: Collection[str]) -> list[int]:
    states = states_of(run.spec, run.histories, run.alive)
    return [node for node in run.learners if states[node] in wanted]


def course(run: Run) -> Course:
    gone = leavers(run)
    counted = set(run.learners).difference(gone, in_state(run, ["isolated"]))
    staying = [run.histories[node] for node in sorted(counted) or gone]
    by_round = defaultdict(list)
    for history in staying:
        for round, event in history.evaluations.items():
            by_round[round].append(event)
    rounds = _thinned(by_round)
    held = [ready.class_counts for node in gone if (ready := run.histories[node].last(e.Ready))]
    mix = np.sum(held, axis=0)
    values: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for round in rounds:
        for event in by_round[round]:
            # Of a classifier's usual scores, only its accuracy is drawn.
            for name, value in (
                {"accuracy": event.accuracy} | {f"test {k}": v for k, v in event.metrics.items()}
            ).items():
                values[name][round] += [] if value is None else [value]
        if held and by_round[round][0].class_recall:
            values["departed"][round] = _weighted_recall(by_round[round], mix)
        values["distance"][round] = _distances(by_round[round])
    for round in _thinned({round for history in staying for round in history.method_metrics}):
        for history in staying:
            for name, value in history.method_metrics.get(round, {}).items():
                values[f"method {name}"][round] += [] if value is None else [value]
    curves = {}
    for kind, at_round in values.items():
        points = [(r + 1, np.mean(v), *np.percentile(v, [25, 75])) for r, v in at_round.items() if len(v)]
        if points:
            curves[kind] = Curve(*np.array(points).T)
    return Course(curves, sorted({run.histories[node].active_until for node in gone}))


def _thinned(rounds: Collection[int]) -> list[int]:
    ordered = sorted(rounds)
    return [ordered[at] for at in np.linspace(0, len(ordered) - 1, min(len(ordered), MAX_POINTS), dtype=int)]


def _weighted_recall(events: Sequence[e.Evaluation], mix: np.ndarray) -> list[float]:
    """Each peer's test recall, weighted by `mix`, over the classes that its test samples have."""
    recall = np.array([event.class_recall for event in events], dtype=float)
    weights = np.where(np.isnan(recall), 0, mix)
    known = weights.sum(axis=1) > 0
    return list((np.nan_to_num(recall) * weights).sum(axis=1)[known] / weights.sum(axis=1)[known])


def _distances(events: Sequence[e.Evaluation]) -> list[float]:
    """Between each two peers' sketches."""
    sketches = np.array([event.sketch for event in events if event.sketch])
    if len(sketches) < 2:
        return []
    sketches -= sketches.mean(axis=0)  # or the large part that they share would cost precision
    products = sketches @ sketches.T
    squares = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    return np.sqrt(squares[np.triu_indices(len(sketches), 1)].clip(0)).tolist()


def over_seeds(courses: Sequence[Course], kind: str) -> Curve | None:
    """One run's own curve; or the mean of several, with a band of one standard deviation."""
    curves = [found.curves[kind] for found in courses if kind in found.curves]
    if len(curves) < 2:
        return curves[0] if curves else None
    by_round = defaultdict(list)
    for curve in curves:
        for round, value in zip(curve.rounds, curve.mean, strict=True):
            by_round[round].append(value)
    rounds = sorted(by_round)
    mean = np.array([np.mean(by_round[round]) for round in rounds])
    std = np.array([np.std(by_round[round], ddof=len(by_round[round]) > 1) for round in rounds])
    return Curve(np.array(rounds), mean, mean - std, mean + std)
