"""All that makes a run's result other than it seems, gathered for its summary."""

from collections.abc import Mapping

from protocol.config.spec import RunSpec
from protocol.privacy.terms import NO_GUARANTEE, brings_own_data
from protocol.record.history import Histories, History
from protocol.record.roster import latest_news
from protocol.record.set_warnings import (
    classes_without_set,
    thinned_sets,
    unprotected_classes,
    untrained_classes,
)
from protocol.record.states import logged_elsewhere, pauses_to_the_end
from protocol.record.wording import Warnings, peers, what_stays


def warnings_of(
    spec: RunSpec, histories: Histories, states: Mapping[int, str], over: bool
) -> list[dict[str, str]]:
    """Those of the plan, those that peers logged, and those that their logs imply. Each stands once.

    What a resume could still change is told only when the run is `over`.
    """
    found = [*spec.warnings, *(warning for history in histories.values() for warning in history.warnings)]
    found += [*_dropped(spec, histories), *thinned_sets(spec, histories), *untrained_classes(spec, histories)]
    found += classes_without_set(spec, histories)
    if spec.privacy.epsilon is None and brings_own_data(spec):
        found.append(("no-privacy", NO_GUARANTEE))
    found += _forgotten(spec, histories)
    if over and "finished" in states.values():
        found += [*_outside_the_means(spec, histories, states), *_outages(spec, histories)]
        found += [*_joiners_without_model(spec, histories), *unprotected_classes(spec, histories, states)]
    return [{"kind": kind, "text": text} for kind, text in dict.fromkeys(found)]


def before_training(spec: RunSpec, histories: Histories) -> Warnings:
    """Those that are worth stopping a run for, so that they are shown without waiting for its end."""
    for history in histories.values():
        yield from (warning for warning in history.warnings if warning[0] == "too-small")
    yield from classes_without_set(spec, histories)


def _dropped(spec: RunSpec, histories: Histories) -> Warnings:
    logs = [history.experience for history in histories.values()]
    for sender in sorted({sender for log in logs for sender in log.drops}):
        count = sum(log.drops[sender] for log in logs)
        reason = next(log.drop_reasons[sender] for log in logs if sender in log.drops)
        yield "dropped", f"{count:,} of peer {spec.name(sender)}'s messages were dropped; the first: {reason}"


def _forgotten(spec: RunSpec, histories: Histories) -> Warnings:
    if nodes := [node for node, news in latest_news(histories).items() if news.forgotten]:
        yield "forgotten", f"{peers(spec, nodes)} went with --forget: {what_stays(spec, 'their', True)}"


def _outside_the_means(spec: RunSpec, histories: Histories, states: Mapping[int, str]) -> Warnings:
    """Departures that the schedule names are the experiment itself, and need no warning."""
    elsewhere = logged_elsewhere(histories)
    planned = {e.node for e in spec.churn.events if e.is_final and e.round in histories[e.node].crashes}
    planned |= pauses_to_the_end(spec) & {node for node, state in states.items() if state == "paused"}
    causes = {
        "isolated": "cut off from the main part of the network at the end, and trained apart",
        "paused": "paused by random churn for the last part of the run, and counted as departed",
        "crashed": "killed or frozen before the last round, and counted as departed",
        "suspended": "taken out before the last round, and counted as departed",
        "absent": "never heard by the others, and no log is here",
        "no-log": "no log is here",
    }
    kinds = {
        node: state if histories[node].lives else "no-log" if node in elsewhere else "absent"
        for node, state in states.items()
        if node not in planned and state not in ("left", "removed")
    }
    for kind, cause in causes.items():
        if nodes := [node for node in kinds if kinds[node] == kind]:
            yield kind, f"the means leave out {peers(spec, nodes)}: {cause}"


def _outages(spec: RunSpec, histories: Histories) -> Warnings:
    crashers = {node for node, history in histories.items() if history.crashes}
    outages = [
        (neighbour, since, until)
        for node, history in histories.items()
        for neighbour, since, until in history.experience.outages
        if crashers.isdisjoint((node, neighbour))
    ]
    if outages:
        nodes, lost, back = zip(*outages, strict=True)
        when = f"between rounds {min(lost)} and {max(back)}"
        yield "outage", f"{when}, neighbours went on without {peers(spec, nodes)} for a time"


def _joiners_without_model(spec: RunSpec, histories: Histories) -> Warnings:
    start = min(spec.joins.get(node, 0) for node in range(spec.members))

    def began_anew(history: History) -> bool:
        merge, training = history.experience.first_merge, history.experience.first_training
        return history.lives > 0 and (merge is None or (training is not None and training <= merge))

    nodes = [node for node, join in spec.joins.items() if join > start and began_anew(histories[node])]
    if nodes and spec.edges:
        yield (
            "no-model",
            f"no model reached {peers(spec, nodes)} on joining, so the initial weights were used",
        )
