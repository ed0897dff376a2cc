"""From which checkpoint each peer of a stopped or killed run goes on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from protocol.config.spec import RunSpec
from protocol.node.roster import Roster
from protocol.record.history import GONE, History

KEPT_CHECKPOINTS = 2
MAX_KEPT_CHECKPOINTS = 10


@dataclass(frozen=True)
class LifeStart:
    """How a life of a peer begins."""

    checkpoint: int | None = None
    resumed: bool = False  # together with all the others
    rejoining: bool = False  # while the others went on
    warnings: tuple[str, ...] = ()  # about stored files that were damaged
    new_data: bool = False  # its samples have changed, so its set is made anew


def in_step(spec: RunSpec) -> bool:
    """Whether peers wait for each other in every round."""
    return spec.exchange.strategy != "gossip" and bool(spec.edges)


def kept_checkpoints(spec: RunSpec, node: int, every: int) -> int:
    """Peers d hops apart may be killed d rounds apart, and must still have a checkpoint in common."""
    if not every or not in_step(spec) or spec.is_invited(node):
        return KEPT_CHECKPOINTS
    hops = spec.hops_to_furthest(node)
    detours = sum(event.is_final for event in spec.churn.events) if spec.hub is None else 0
    return max(KEPT_CHECKPOINTS, min(1 + math.ceil((hops + detours) / every), MAX_KEPT_CHECKPOINTS))


def is_over(spec: RunSpec, node: int, history: History) -> bool:
    """Whether a peer's part has ended as planned."""
    if history.phase == "finished":
        return history.round >= spec.train.rounds  # or else the run has been given more rounds
    return history.phase in ("left", "removed") or any(
        event.node == node and event.kind == "crash" and event.is_final and event.round in history.crashes
        for event in spec.churn.events
    )


def awaits_scoring(spec: RunSpec, summary: Mapping[str, Any]) -> bool:
    """Whether a run finished, but its host was killed before it scored the models on the departed's data."""
    return (
        summary["state"] == "finished"
        and not spec.data.folders
        and not (summary["departed_accuracy"] or summary.get("departed_metrics"))
        and any(peer["state"] in GONE and peer["samples"] for peer in summary["peers"])
        and any(peer["state"] == "finished" for peer in summary["peers"])
    )


def first_starts(
    spec: RunSpec, histories: Mapping[int, History], checkpoints: Mapping[int, Sequence[int]], every: int
) -> dict[int, LifeStart]:
    """The peers that a host starts. Only one that has all members can take them back to a common round."""
    heard_of = {node for history in histories.values() for node in history.experience.members}
    if heard_of <= histories.keys() == set(range(spec.members)):
        resumed = any(history.lives for history in histories.values())
        rounds = resume_rounds(spec, histories, checkpoints, every)
        return {node: LifeStart(round, resumed) for node, round in rounds.items()}
    return {
        node: LifeStart(
            max(checkpoints[node], default=None), rejoining=history.phase not in ("waiting", "interrupted")
        )
        for node, history in histories.items()
        if not is_over(spec, node, history)
    }


def resume_rounds(
    spec: RunSpec, histories: Mapping[int, History], checkpoints: Mapping[int, Sequence[int]], every: int = 0
) -> dict[int, int | None]:
    """The peers to start, each with its checkpoint's round, or None to start from the beginning.

    They go back to the latest round that most of them have, and those whose part ended after it do that
    part again. Any who lack it (killed long before, or in a part of the graph of their own) agree on another.
    """
    over = {node: history.round for node, history in histories.items() if is_over(spec, node, history)}
    over |= {node: join for node, join in Roster(spec).keepers.items() if node in over}
    rest = {node for node in histories if node not in over}

    def can_go_on_where_it_stopped(node: int) -> bool:
        history = histories[node]
        is_saved = history.round in checkpoints[node] or history.round <= spec.first_round(node)
        return history.phase in ("interrupted", "waiting") and is_saved

    if not in_step(spec) or all(map(can_go_on_where_it_stopped, rest)):
        return {node: max(checkpoints[node], default=None) for node in sorted(rest)}
    young = {node for node in histories if len(checkpoints[node]) < kept_checkpoints(spec, node, every)}
    chosen: dict[int, int | None] = {}

    def needed(round: int) -> set[int]:
        return {node for node in histories if node not in chosen and over.get(node, round) >= round}

    def able(round: int) -> set[int]:
        return {
            node
            for node in needed(round)
            if round in checkpoints[node] or (node in young and round <= spec.first_round(node))
        }

    while rest:
        rounds = {0, *(round for node in (*rest, *over) for round in checkpoints[node])}
        common = min(
            (round for round in rounds if able(round) & rest),
            key=lambda round: (len(needed(round) - able(round)), -round),
        )
        chosen |= {node: common if common in checkpoints[node] else None for node in able(common)}
        rest -= chosen.keys()
    return dict(sorted(chosen.items()))
