"""A run's graph: the user's own, or one that is drawn from the seed."""

from pathlib import Path

from launcher.inputs.graphs import read_graph
from launcher.plan.warnings import PlanWarning
from protocol.config.churn import Schedule
from protocol.config.settings import Settings
from protocol.config.topology import GENERATORS, Graph, first_split, generate
from protocol.errors import InputError

REDRAWN = "graph-redrawn"  # a kind of warning


def given_graph(topology: str, nodes: int | None) -> Graph | None:
    if topology in GENERATORS:
        return None
    if not Path(topology).exists():
        raise InputError(f"--topology {topology}: no such file, and not one of {', '.join(GENERATORS)}")
    graph = read_graph(topology)
    if nodes not in (None, graph.nodes):
        raise InputError(f"--nodes is {nodes}, but {topology} has {graph.nodes} nodes")
    return graph


def drawn_graph(
    kind: str,
    nodes: int,
    degree: int | None,
    settings: Settings,
    schedule: Schedule,
    redraw: bool,
    warnings: list[PlanWarning],
) -> Graph:
    """The seed's graph, unless the schedule cuts it during a run that does not repair it."""
    graph = generate(kind, nodes, degree, settings.seed, Schedule())
    split = first_split(graph, schedule)
    if split is None or not (redraw or (split < settings.train.rounds and not settings.exchange.repair)):
        return graph
    sturdier = generate(kind, nodes, degree, settings.seed, schedule)
    if sturdier != graph:
        text = (
            f"the schedule would cut the graph of seed {settings.seed} at round {split}, so it was redrawn; "
            "the result is for a graph that was chosen to outlast the schedule"
        )
        warnings.append((REDRAWN, text))
    return sturdier


def check_partners(graph: Graph, settings: Settings) -> None:
    rule = settings.exchange.partners
    if rule == "exponential" and set(generate(rule, graph.nodes, None, 0, Schedule()).edges) - set(
        graph.edges
    ):
        raise InputError("exchange.partners=exponential brings its own graph; leave out --topology")
