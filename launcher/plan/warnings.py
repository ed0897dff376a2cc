"""What a run's settings alone tell of its result: warnings, which stay with the run, and notes."""

from collections import Counter
from collections.abc import Iterator

from protocol.config.churn import Schedule
from protocol.config.spec import RunSpec
from protocol.config.topology import Graph, first_split
from protocol.privacy.terms import NO_GUARANTEE

PlanWarning = tuple[str, str]  # its kind and text
_OF_THE_SETTINGS = ("late-events", "graph-splits", "fixed-partners", "raw-samples")


def with_warnings(spec: RunSpec) -> RunSpec:
    """The run with the warnings that its settings call for, in place of those of earlier settings."""
    others = [warning for warning in spec.warnings if warning[0] not in _OF_THE_SETTINGS]
    return spec.model_copy(update={"warnings": (*others, *_warnings(spec))})


def notes_on(spec: RunSpec) -> tuple[str, ...]:
    """What is worth knowing, though it leaves the result sound."""
    notes, privacy = [], spec.privacy
    if (split := _split(spec)) is not None and _is_repaired(spec):
        notes.append(f"the schedule cuts the graph at round {split}; overlay repair will link the parts")
    if privacy.epsilon is not None:
        notes.append(f"each member has a privacy budget of ε = {privacy.epsilon:g}, δ = {privacy.delta:g}")
        if spec.data.folders and "private" not in spec.data.folders:
            notes.append("warnings about a member's data, and its exact scores, are in its own local.jsonl")
    elif "private" in spec.data.folders:
        notes.append(NO_GUARANTEE)
    return tuple(notes)


def _warnings(spec: RunSpec) -> Iterator[PlanWarning]:
    rounds, partners = spec.train.rounds, spec.exchange.partners
    if late := sum(event.round >= rounds for event in spec.churn.events):
        yield "late-events", f"{late} of the schedule's events lie beyond the last round, {rounds - 1}"
    if (split := _split(spec)) is not None and not _is_repaired(spec):
        yield "graph-splits", f"the graph splits at round {split}, and its parts train apart"
    most = max(Counter(node for edge in spec.edges for node in edge).values(), default=0)
    if partners.startswith("random") and 0 < most <= spec.exchange.most_partners:
        text = f"no peer has more than {most} neighbours, so with {partners} its partners never change"
        yield "fixed-partners", text
    if spec.synthetic.source == "real":
        yield "raw-samples", "synthetic.source=real is a control experiment: peers share raw samples"


def _split(spec: RunSpec) -> int | None:
    """The round of the run at which its planned graph is first disconnected."""
    if spec.topology == "none" or spec.hub is not None:
        return None
    split = first_split(Graph(spec.nodes, spec.edges), spec.churn)
    return split if split is not None and split < spec.train.rounds else None


def _is_repaired(spec: RunSpec) -> bool:
    """Repair replaces lost links. It cannot join parts that were never linked."""
    return spec.exchange.repair and first_split(Graph(spec.nodes, spec.edges), Schedule()) is None
