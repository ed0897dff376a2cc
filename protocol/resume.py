"""From which checkpoint each peer of a stopped or killed run goes on."""

from collections.abc import Mapping, Sequence

from protocol.history import History
from protocol.spec import RunSpec

KEPT_CHECKPOINTS = 2  # peers are killed a few rounds apart, and must still have one in common


def is_over(spec: RunSpec, node: int, history: History) -> bool:
    """Whether a peer's part has ended as planned."""
    return history.phase in ("left", "finished") or any(
        event.node == node and event.kind == "crash" and event.is_final and event.round in history.crashes
        for event in spec.churn.events
    )


def resume_rounds(
    spec: RunSpec, histories: Mapping[int, History], checkpoints: Mapping[int, Sequence[int]]
) -> dict[int, int | None]:
    """The peers to start, each with its checkpoint's round, or None to start from the beginning."""
    over = {node: history.round for node, history in histories.items() if is_over(spec, node, history)}
    rest = [node for node in histories if node not in over]
    in_step = spec.exchange.strategy != "gossip" and bool(spec.edges)
    agreed = all(histories[node].phase in ("interrupted", "waiting") for node in rest)
    if not rest or not in_step or agreed:
        return {node: max(checkpoints[node], default=None) for node in rest}

    def needed(round: int) -> list[int]:
        return [node for node in histories if over.get(node, round) >= round]

    def lacking(round: int) -> int:
        return sum(
            round not in checkpoints[node]
            and (round > spec.first_round(node) or len(checkpoints[node]) >= KEPT_CHECKPOINTS)
            for node in needed(round)
        )

    candidates = {0, *(round for node in rest for round in checkpoints[node])}
    common = min(candidates, key=lambda round: (lacking(round), -round))
    return {
        node: max((round for round in checkpoints[node] if round <= common), default=None)
        for node in needed(common)
    }
