"""From a tree of settings to the resolved run, with explicit edges and churn events."""

import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from launcher.inputs.schedules import parse_schedule, read_schedule
from launcher.plan.defaults import with_defaults
from launcher.plan.graph import check_partners, drawn_graph, given_graph
from launcher.plan.privacy import of_the_earlier_run, suited_to_budget, with_budget, with_stable_split
from launcher.plan.questions import Questions
from launcher.plan.warnings import PlanWarning, notes_on, with_warnings
from protocol.config.churn import Schedule
from protocol.config.names import follows_groups
from protocol.config.plugin import plugin_of
from protocol.config.presets import Tree, overlay
from protocol.config.settings import Settings
from protocol.config.spec import RunSpec
from protocol.config.strict import Strict
from protocol.config.topology import Graph, check_size
from protocol.errors import InputError
from protocol.record.code import check_apart
from protocol.record.folder import RunFolder

DEFAULT_NODES = 16
CURVE_POINTS, CURVE_SAMPLES = 10, 500
MOST_WHITENED_STEPS = 600
UNLINKED = ("standalone", "centralized")
MIRRORABLE = ("cifar10",)  # the data sets in colour whose classes are known to look the same in a mirror


class _Network(Strict):
    """The keys that decide who the members are, and that the plan replaces by edges and events."""

    nodes: int | None = None
    degree: int | None = None
    topology: str | None = None
    churn: str | dict[str, Any] | list[Any] | None = None


@dataclass(frozen=True)
class Plan:
    spec: RunSpec
    owners: Any  # an array, where the partition is a file
    notes: tuple[str, ...]  # worth knowing before it starts; what bears on the result is in `spec.warnings`

    def write(self, run: RunFolder) -> None:
        run.spec.write_text(self.spec.to_json())
        if self.owners is not None:
            import numpy as np

            np.save(run.owners, self.owners)


def plan(
    asked: Tree,
    questions: Questions | None = None,
    *,
    redraw: bool = False,
    plain: bool = False,
    apart: bool = False,
    names_for: Callable[[int], tuple[str, ...] | None] = lambda nodes: None,
) -> Plan:
    """With `redraw`, a generated graph must outlast the schedule even where repair is on.

    `names_for` names so many peers, where neither the graph nor the data does. `apart` says that the members
    will run on several machines, or in containers. `plain` takes `relay`'s defaults without whitening.
    """
    if isinstance(train := asked.get("train"), dict) and {"rounds", "epochs"} <= train.keys():
        raise InputError("give the run's length as --rounds or as --epochs, not both")
    questions = questions or Questions()
    asked = with_budget(asked, apart)
    tree = with_stable_split(with_defaults(asked, questions, plain), asked)
    method = tree["method"]
    network = _Network.checked({key: tree.pop(key) for key in _Network.model_fields if key in tree})
    settings = suited_to_budget(_with_mirroring(Settings.checked(tree), asked), asked, questions)
    _check_helpers(settings)
    topology = network.topology or "regular"
    if network.degree is not None and "topology" not in asked and settings.exchange.partners != "exponential":
        topology = "regular"
    given = given_graph(topology, network.nodes)
    nodes, names = (given.nodes, given.names) if given else (_count(network, settings), None)
    if follows_groups(settings.data.partition) and not settings.data.folders:
        nodes, names = _peer_a_group(settings, questions, given, network.nodes)
    if settings.data.folders and len(settings.data.folders) != nodes:
        raise InputError(f"data.folders names {len(settings.data.folders)} folders for {nodes} peers")
    names = names or names_for(nodes)
    warnings: list[PlanWarning] = []
    central = method == "centralized"
    if central and len(settings.data.folders) > 1:
        raise InputError("a centralized run would pool raw samples, so it does not go with data.folders")
    settings = _with_length(settings, 1 if central else nodes, questions)
    if not plain and _is_better_plain(settings, asked):
        return plan(asked, questions, redraw=redraw, plain=True, apart=apart, names_for=names_for)
    schedule = _schedule(network.churn, nodes, names, settings.train.rounds)
    owners = None
    if central:
        settings, schedule = _pooled(settings, schedule, nodes, warnings)
        nodes, names = 1, None
    elif Path(settings.data.partition).is_file() and not plugin_of(settings.data.partition):
        from launcher.inputs.owners import read_owners

        owners = read_owners(settings.data.partition, nodes, names)
    edges: tuple[tuple[int, int], ...] = ()
    if method in UNLINKED:
        topology = "none"
    elif settings.exchange.strategy == "federated":
        topology, edges = "star", tuple((node, nodes) for node in range(nodes))
    else:
        graph = given or drawn_graph(topology, nodes, network.degree, settings, schedule, redraw, warnings)
        edges = graph.edges
        check_partners(graph, settings)
    resolved = {"id": secrets.token_hex(8), "topology": topology, "nodes": nodes, "names": names}
    spec = RunSpec.checked(
        {**dict(settings), **resolved, "edges": edges, "churn": schedule, "warnings": warnings}
    )
    if spec.trades_statistics and (needed := 2 * spec.hops_to_furthest(0) + 1) > spec.synthetic.hops:
        spec = RunSpec.checked(overlay(spec.model_dump(), {"synthetic": {"hops": needed}}))  # all reach all
    spec = spec.model_copy(update={"warnings": (*spec.warnings, *of_the_earlier_run(spec))})
    return Plan(with_warnings(spec), owners, notes_on(spec))


def _is_better_plain(settings: Settings, asked: Tree) -> bool:
    """Whitened steps have gone unstable late in long runs, and are slower on an encoder's vectors."""
    train = settings.train
    is_long = train.local_steps is None or train.rounds * train.local_steps > MOST_WHITENED_STEPS
    is_default = bool(train.whiten) and "whiten" not in asked.get("train", {})
    return is_default and (is_long or settings.model.has_encoder)


def asks_mirroring(asked: Tree) -> bool:
    """Whether the user gave `train.flip` any value, `none` included."""
    return "flip" in asked.get("train", {})


def _with_mirroring(settings: Settings, asked: Tree) -> Settings:
    """A method's own wish to mirror colour pictures holds only where direction is known to be no label."""
    data = settings.data
    is_allowed = data.source in MIRRORABLE and not data.folders
    if settings.train.flip is not None or asks_mirroring(asked) or is_allowed:
        return settings
    return settings.model_copy(update={"train": settings.train.model_copy(update={"flip": False})})


def _check_helpers(settings: Settings) -> None:
    reading = (settings.task, settings.data.source, settings.data.partition)
    for plugins in (settings.plugins.values(), filter(None, map(plugin_of, reading))):
        check_apart(Path(plugin.file) for plugin in plugins)


def _count(network: _Network, settings: Settings) -> int:
    nodes = (len(settings.data.folders) or DEFAULT_NODES) if network.nodes is None else network.nodes
    check_size(nodes)
    return nodes


def _with_length(settings: Settings, nodes: int, questions: Questions) -> Settings:
    """Turn epochs into rounds, and spread the evaluations over them."""
    train, tree = settings.train, settings.model_dump()
    if train.epochs and train.local_steps is None:
        tree["train"]["rounds"] = train.epochs
    elif train.epochs and train.local_steps:
        if settings.data.folders:
            raise InputError(
                "with private folders nobody knows the length of an epoch of this method; use --rounds"
            )
        a_round = nodes * train.local_steps * train.batch_size
        tree["train"]["rounds"] = math.ceil(train.epochs * questions.survey(settings).samples / a_round)
    if settings.evaluation.every is None:
        tree["evaluation"]["every"] = math.ceil(tree["train"]["rounds"] / CURVE_POINTS)
        tree["evaluation"]["curve_samples"] = settings.evaluation.curve_samples or CURVE_SAMPLES
    return Settings.checked(tree)


def _peer_a_group(
    settings: Settings, questions: Questions, given: Graph | None, asked: int | None
) -> tuple[int, tuple[str, ...]]:
    """The number of peers and their names, where the data says who owns what."""
    rule = settings.data.partition
    by_file = (
        rule == "groups"
        and settings.task in ("tables", "text")
        and questions.identify(settings.data.source).sites
    )
    groups = by_file or questions.survey(settings).groups
    if groups is None:
        raise InputError(f"--partition {rule}: this data does not say which group each sample belongs to")
    if (nodes := given.nodes if given else asked) not in (None, len(groups)):
        raise InputError(
            f"--partition {rule} gives a peer to each of {len(groups)} groups, but the run has {nodes}; "
            "leave out --nodes, or name another --partition"
        )
    check_size(len(groups))
    return len(groups), given.names if given and sorted(given.names or ()) == sorted(groups) else tuple(
        groups
    )  # type: ignore[return-value]


def _schedule(churn: Any, nodes: int, names: tuple[str, ...] | None, rounds: int) -> Schedule:
    if churn is None:
        return Schedule()
    if isinstance(churn, str):
        schedule = read_schedule(churn, nodes, names, rounds)
    else:
        schedule = parse_schedule(churn, nodes, names, "churn")
    for event in schedule.events:
        if event.kind == "join" and event.round >= rounds:
            raise InputError(
                f"node {event.node} joins at round {event.round}, but the run has {rounds} rounds"
            )
    return schedule


def _pooled(
    settings: Settings, schedule: Schedule, nodes: int, warnings: list[PlanWarning]
) -> tuple[Settings, Schedule]:
    """One peer with all the data. It cannot leave as one member of many could."""
    kept = [e for e in schedule.events if nodes == 1 or (e.node == 0 and not e.is_final and e.kind != "join")]
    if len(kept) < len(schedule.events):
        text = "a centralized run has one peer with all the data; others' events and departures are left out"
        warnings.append(("events-left-out", text))
    rule = settings.data.partition  # a column that names the owners must still be no feature
    data = settings.data.model_copy(update={"partition": rule if follows_groups(rule) else "iid"})
    return settings.model_copy(update={"data": data}), schedule.model_copy(update={"events": tuple(kept)})
