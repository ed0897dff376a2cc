"""A run's result (`summary.json`), worked out from its peers' histories alone."""

import statistics
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from protocol.config.spec import FORMAT, RunSpec
from protocol.record import events as e
from protocol.record.history import History
from protocol.record.resume import is_over
from protocol.record.roster import latest_news, learners, whole_roster
from protocol.record.states import states_of
from protocol.record.warnings import warnings_of

METRICS = (*e.CLASS_METRICS, "loss")  # those with a key of their own in the summary
EXIT_STATUS = {"finished": 0, "failed": 1, "interrupted": 130}


def mean_and_std(values: Iterable[float | None]) -> dict[str, float] | None:
    known = [value for value in values if value is not None]
    return {"mean": statistics.fmean(known), "std": statistics.pstdev(known)} if known else None


def summarize(
    spec: RunSpec, histories: Mapping[int, History], alive: Collection[int] = (), hosted: bool = False
) -> dict[str, Any]:
    """`alive` are the members whose process is running now; `hosted` says that their host still is."""
    spec, histories = whole_roster(spec, histories)
    states = states_of(spec, histories, alive)
    state, error = ("running", None) if hosted else _outcome(spec, histories, states)
    if state != "running":
        never = "interrupted" if state == "interrupted" else "crashed"
        states = {node: never if found == "waiting" else found for node, found in states.items()}
    peers = [_peer(spec, node, histories[node], states[node]) for node in learners(spec, histories)]
    finished = [histories[node] for node in learners(spec, histories) if states[node] == "finished"]
    finals = [history.evaluation for history in finished if history.evaluation]
    metrics = _by_name([final.scores for final in finals])
    recalls = zip(*(final.class_recall for final in finals), strict=True)
    started = [ready for history in histories.values() if (ready := history.last(e.Ready))]
    departed = [found for history in finished if (found := history.last(e.Departed))]
    logged = [last for history in finished if (last := history.last(e.MethodMetrics))]
    return {
        "version": FORMAT,
        "state": state,
        "error": error,
        "method": spec.method_label,
        "warnings": warnings_of(spec, histories, states, over=state in ("finished", "failed")),
        "privacy": _privacy(spec, histories),
        **{metric: metrics.get(metric) for metric in METRICS},
        "metrics": metrics,
        "departed_metrics": _by_name([found.metrics for found in departed]),
        "method_metrics": _by_name([found.metrics for found in logged]),
        "departed_accuracy": mean_and_std(peer["departed_accuracy"] for peer in peers),
        "accuracy_quartiles": _quartiles([final.accuracy for final in finals if final.accuracy is not None]),
        "classes": started[0].classes if started else [],
        "class_recall": [found and found["mean"] for found in map(mean_and_std, recalls)],
        "bytes": sum(history.bytes["sent"] for history in histories.values()),
        "seconds": _seconds(finished or list(histories.values())),
        "peers": peers,
        "members": [_member(news) for node, news in latest_news(histories).items() if node in histories],
        "aggregator": None if spec.hub is None else {"id": spec.hub, "state": states[spec.hub]},
    }


def _privacy(spec: RunSpec, histories: Mapping[int, History]) -> dict[str, float] | None:
    """The most that any member has spent."""
    spent = [last.epsilon for history in histories.values() if (last := history.last(e.Spent))]
    if spec.privacy.epsilon is None:
        return None
    return {"epsilon": max(spent, default=0.0), "delta": spec.privacy.delta}


def _by_name(peers: list[e.Scores]) -> dict[str, dict[str, float]]:
    names = dict.fromkeys(name for scores in peers for name in scores)
    return {name: found for name in names if (found := mean_and_std(scores.get(name) for scores in peers))}


def _outcome(
    spec: RunSpec, histories: Mapping[int, History], states: Mapping[int, str]
) -> tuple[str, str | None]:
    if "running" in states.values():
        return "running", None
    causes: dict[str, list[str]] = {}
    for node, state in states.items():
        if state == "failed" and (end := histories[node].last(e.End)):
            causes.setdefault(str(end.reason), []).append(spec.name(node))
    if causes:
        return "failed", "; ".join(f"{_who(names)}: {cause}" for cause, names in causes.items())
    if "interrupted" in states.values() or set(states.values()) == {"waiting"}:
        return "interrupted", None
    if any(states[node] == "finished" for node in learners(spec, histories)):
        return "finished", None
    if "suspended" in states.values():
        return "interrupted", None
    if not all(is_over(spec, node, histories[node]) for node in learners(spec, histories)):
        return "failed", "the peers were killed, or could not write, before the last round; `resume` goes on"
    cause = "left or were removed" if spec.open and not spec.churn.events else "left or crashed"
    return "failed", f"no peer is left: all {cause} before the last round" + ", as scheduled" * bool(
        spec.churn.events
    )


def _who(names: list[str]) -> str:
    if len(names) > 4:
        return f"{len(names)} peers"
    return ("peer " if len(names) == 1 else "peers ") + ", ".join(names)


def _peer(spec: RunSpec, node: int, history: History, state: str) -> dict[str, Any]:
    evaluation, departed, ready = history.evaluation, history.last(e.Departed), history.last(e.Ready)
    return {
        "id": node,
        "name": spec.name(node),
        "state": state,
        "round": history.round,
        "accuracy": evaluation and evaluation.accuracy,
        "departed_accuracy": departed and departed.accuracy,
        "metrics": evaluation.scores if evaluation else {},
        "samples": ready and ready.samples,
    }


def _member(news: e.Member) -> dict[str, Any]:
    known = ("name", "state", "rights", "forgotten", "round")
    return {"id": news.member, **{key: getattr(news, key) for key in known}}


def _quartiles(values: list[float]) -> list[float] | None:
    if len(values) < 2:
        return values * 3 or None
    return statistics.quantiles(values, method="inclusive")


def _seconds(histories: list[History]) -> dict[str, float]:
    """Each phase is the mean over peers; the total is that of the longest-lived, and the scoring after it."""
    histories = [history for history in histories if history.lives] or histories
    scoring = max((found.seconds for history in histories if (found := history.last(e.Departed))), default=0)
    phases = {
        phase: statistics.fmean(history.seconds[phase] for history in histories)
        for phase in ("startup", "condense", "train", "evaluate")
    }
    phases["evaluate"] += scoring
    total = max(sum(history.seconds.values()) for history in histories) + scoring
    return {phase: round(seconds, 3) for phase, seconds in {"total": total, **phases}.items()}
