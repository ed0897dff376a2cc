"""Who took part when, and who was linked to whom, in one run."""

from dataclasses import dataclass, field

import networkx as nx
import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from launcher.report.curves import in_state, leavers
from launcher.report.drawing import ALARM, COLOURS, FAINT, HALF, INK, Chart, canvas, name_ticks, short
from launcher.runs.reading import Run
from protocol.record import events as e

MAX_COLUMNS, MAX_LABELS, MAX_EDGES = 600, 40, 3000
TRAINING, PAUSED, AWAY = "#5b9fd0", COLOURS[1], "#f1f3f6"
_MARKS = {
    "left": (">", ALARM),
    "removed": ("x", ALARM),
    "suspended": ("d", INK),
    "crashed": ("X", ALARM),
    "failed": ("s", INK),
    "interrupted": ("D", INK),
    "isolated": ("P", ALARM),
    "restarted": ("o", COLOURS[2]),
}


@dataclass
class Story:
    """What a peer's `History` does not keep."""

    idle: list[int] = field(default_factory=list)
    gaps: list[slice] = field(default_factory=list)  # rounds that it jumped over
    marks: list[tuple[str, int]] = field(default_factory=list)
    linked: set[int] = field(default_factory=set)


def story(run: Run, node: int) -> Story:
    told = Story()
    for event in run.folder.peer(node).read_events():
        match event:
            case e.RoundClosed(idle=str()):
                told.idle.append(event.round)
            case e.Start() if event.incarnation and not event.resumed:
                told.marks.append(("restarted", event.round))
            case e.Jumped():
                told.gaps.append(slice(event.skipped_from, event.round))
                back = ("restarted", event.skipped_from)
                told.marks = [(mark[0], event.round) if mark == back else mark for mark in told.marks]
            case e.Crash():
                told.marks.append(("crashed", event.round))
            case e.Linked():
                told.linked.add(event.neighbour)
    history = run.histories[node]
    if (state := history.state(node in run.alive)) in _MARKS:
        told.marks.append((state, history.round))
    return told


def timeline(run: Run, stories: dict[int, Story]) -> Chart:
    spec, rounds = run.spec, run.spec.train.rounds
    edges = np.linspace(0, rounds, min(rounds, MAX_COLUMNS) + 1, dtype=int)
    palette = np.array([to_rgb(colour) for colour in (AWAY, TRAINING, PAUSED)])
    rows = []
    for node, told in stories.items():
        doing = np.zeros(rounds, int)
        doing[spec.joins.get(node, 0) : run.histories[node].round] = 1
        doing[[round for round in told.idle if round < min(rounds, run.histories[node].round)]] = 2
        for gap in told.gaps:
            doing[gap] = 0
        rows.append(np.add.reduceat(palette[doing], edges[:-1]) / np.diff(edges)[:, None])
    figure = canvas(HALF, 4.4)
    axes = figure.subplots()
    extent = (0, rounds, len(rows) - 0.5, -0.5)
    axes.imshow(np.clip(rows, 0, 1), extent=extent, aspect="auto", interpolation="none")
    few = len(rows) <= MAX_LABELS
    if few:
        axes.hlines(np.arange(len(rows) - 1) + 0.5, 0, rounds, color="white", linewidth=40 / len(rows))
    handles: list[Patch | Line2D] = [Patch(color=TRAINING, label="active")]
    if any(told.idle for told in stories.values()):
        handles.append(Patch(color=PAUSED, label="paused"))
    row_of = {node: row for row, node in enumerate(stories)}
    marks = [(mark, at, row_of[node]) for node, told in stories.items() for mark, at in told.marks]
    marks += [("isolated", rounds, row_of[node]) for node in in_state(run, ["isolated"])]
    for kind, (marker, colour) in _MARKS.items():
        points = [(at, node) for mark, at, node in marks if mark == kind]
        if points:
            x, y = zip(*points, strict=True)
            size = 6 if few else 3
            handles += axes.plot(x, y, marker, color=colour, markersize=size, label=kind, clip_on=False)
    name_ticks(axes, "y", [spec.name(node) for node in stories], most=24)
    axes.set(xlabel="round", ylabel="peer", xlim=extent[:2], ylim=extent[2:])
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    figure.legend(handles=handles, loc="outside upper center", ncols=5, columnspacing=1, handlelength=1.2)
    caption = "What each peer did in each round. A round spent catching up counts as paused."
    return Chart("timeline", "Timeline", caption, figure)


def topology(run: Run, stories: dict[int, Story]) -> Chart:
    spec, gone = run.spec, set(leavers(run))
    graph = nx.empty_graph(run.histories)
    graph.add_edges_from(spec.edges)
    members = len(graph)
    links = {(min(a, b), max(a, b)) for a, told in stories.items() for b in told.linked if b in graph}
    laid_out = nx.compose(graph, nx.Graph(sorted(links))) if spec.open else graph
    if nx.density(laid_out) > 0.6 or not nx.is_connected(laid_out):
        places = nx.circular_layout(laid_out)
    elif members <= 100:
        places = nx.kamada_kawai_layout(laid_out)
    else:
        places = nx.spring_layout(laid_out, seed=0)
    added = [link for link in sorted(links) if not graph.has_edge(*link) and gone.isdisjoint(link)]
    figure = canvas(HALF, 4.4)
    axes = figure.subplots()
    thinned = spec.edges[:: len(spec.edges) // MAX_EDGES + 1]
    later = "later link" if spec.open else "repair"
    for pairs, colour, dashes, label in ((thinned, FAINT, "-", "link"), (added, COLOURS[2], "--", later)):
        if pairs:
            segments = [(places[a], places[b]) for a, b in pairs]
            width = 1.2 if len(spec.edges) <= 150 else 0.4
            axes.add_collection(
                LineCollection(segments, colors=colour, linestyles=dashes, linewidths=width, label=label)
            )
    unknown = {node for node, history in run.histories.items() if history.phase == "waiting"}
    few = members <= MAX_LABELS
    size = (300 if members <= 20 else 190) if few else 6000 / members
    apart = set(in_state(run, ["isolated"]))
    kinds = {
        "stayed": set(graph) - gone - unknown - apart,
        "gone": gone,
        "isolated": apart,
        "no log": unknown,
    }
    for (label, nodes), colour in zip(kinds.items(), ("#b9d8ee", "#f0a59d", "#f5d99a", AWAY), strict=True):
        if nodes:
            x, y = np.array([places[node] for node in sorted(nodes)]).T
            rim = ALARM if label == "gone" else COLOURS[0] if label == "stayed" else FAINT
            axes.scatter(x, y, size, colour, edgecolors=rim, linewidths=0.8, zorder=2, label=label)
    for node in graph if few else ():
        x, y = places[node]
        axes.text(x, y, short(spec.name(node), 14), ha="center", va="center", size=8)
    axes.margins(0.1)
    axes.autoscale_view()
    axes.set_axis_off()
    figure.legend(loc="outside upper center", ncols=5, markerscale=7 / size**0.5, columnspacing=1)
    caption = (
        f"{len(spec.edges):,} links at the start; {len(gone)} of {len(run.learners)} peers gone at the end."
    )
    caption += f" {len(thinned):,} of the links are drawn." * (len(thinned) < len(spec.edges))
    return Chart("topology", "Topology", caption, figure)
