"""Each member's state. Only a `finished` peer's model is the network's; two other kinds also reach the end.

A `paused` peer stopped training for good, and counts as departed. An `isolated` one trained on, cut off
from the main part of the network.
"""

from collections.abc import Collection, Mapping

from protocol.config.spec import RunSpec
from protocol.record import events as e
from protocol.record.history import GONE, Histories, History
from protocol.record.roster import latest_news, learners

LONG_PAUSE = 10  # rounds, or a tenth of the run if that is more


def states_of(spec: RunSpec, histories: Histories, alive: Collection[int] = ()) -> dict[int, str]:
    """`alive` are the members whose process is running now."""
    states = {node: _own_state(spec, history, node in alive) for node, history in histories.items()}
    states |= {node: news.state for node, news in latest_news(histories).items() if news.state in GONE}
    states |= dict.fromkeys(_paused(spec, histories, states), "paused")
    if (spec.edges or spec.open) and "running" not in states.values():
        states |= dict.fromkeys(_isolated(spec, histories, states), "isolated")
    return states


def _own_state(spec: RunSpec, history: History, alive: bool) -> str:
    """A peer that finished before the run was given more rounds has yet to do those."""
    state = history.state(alive)
    return "interrupted" if state == "finished" and history.round < spec.train.rounds else state


def logged_elsewhere(histories: Histories) -> set[int]:
    """The members who have no log here, though nobody has lost them."""
    lost = {neighbour for history in histories.values() for neighbour in history.experience.lost}
    lost |= {node for node, news in latest_news(histories).items() if news.state == "admitted"}
    return {node for node, history in histories.items() if not history.lives} - lost


def pauses_to_the_end(spec: RunSpec) -> set[int]:
    """Those whom the schedule pauses in the last round."""
    return {
        event.node for event in spec.churn.events if event.round < spec.train.rounds <= (event.until or 0)
    }


def _paused(spec: RunSpec, histories: Histories, states: Mapping[int, str]) -> list[int]:
    """Random churn pauses some peers in any round, so there only a long pause is a departure."""
    rounds, scheduled = spec.train.rounds, pauses_to_the_end(spec)
    since = {
        node: began
        for node, history in histories.items()
        if states[node] == "finished" and (began := history.experience.paused_since) is not None
        if node in scheduled or rounds - began >= max(LONG_PAUSE, rounds // 10)
    }
    if all(node in since or node == spec.hub or state in GONE for node, state in states.items()):
        return [node for node in since if since[node] < max(since.values())]  # the last have the newest model
    return list(since)


def _isolated(spec: RunSpec, histories: Histories, states: Mapping[int, str]) -> set[int]:
    """The main part has the most finished peers; of two such, the one with more samples."""
    finished = {node for node in learners(spec, histories) if states[node] == "finished"}

    def weight(part: set[int]) -> tuple[int, int, int]:
        samples = sum(ready.samples for node in part if (ready := histories[node].last(e.Ready)))
        return len(part), samples, -min(part)

    parts = [part & finished for part in _parts(spec, histories, states) if part & finished]
    return finished - max(parts, key=weight, default=set())


def _parts(spec: RunSpec, histories: Histories, states: Mapping[int, str]) -> list[set[int]]:
    """The groups within which models travelled at the end. A member whose log is elsewhere may join them."""
    links: dict[int, set[int]] = {node: set() for node, state in states.items() if state not in GONE}
    for node in links:
        own = histories[node].experience
        for other in (spec.planned_neighbours(node) | own.contacts) & links.keys():
            if other not in own.lost and node not in histories[other].experience.lost:
                links[node].add(other)
                links[other].add(node)
    parts, unseen = [], set(links)
    while unseen:
        part = rim = {unseen.pop()}
        while rim := {other for node in rim for other in links[node]} & unseen:
            part |= rim
            unseen -= rim
        parts.append(part)
    return parts
