"""Who is linked to whom in one run, as its logs last had it."""

from collections import defaultdict
from functools import lru_cache

import networkx as nx

from launcher.report import charts as c
from launcher.report.followed import APART, DEPARTED, UNFINISHED, UNSEEN, FollowedRun
from launcher.report.labels import labels

MAX_LABELS, MAX_LINKS = 40, 3000
Link = tuple[int, int]
_COLOURS = {
    **dict.fromkeys(DEPARTED, "#f0948b"),
    **dict.fromkeys(APART, "#f2cb75"),
    **dict.fromkeys(UNSEEN, "#d5dae1"),
    "crashed": "#e2655b",
    "failed": "#e2655b",
    UNFINISHED: "#c6b9ea",
    "interrupted": "#c6b9ea",
}
_PRESENT = "#a5cdeb"


def network(run: FollowedRun) -> c.Network:
    spec, nodes = run.spec, list(run.histories)
    planned, now = {_link(*edge) for edge in spec.edges}, current_links(run)
    places = _layout(tuple(nodes), tuple(sorted(planned | now if spec.open else planned)))
    names, place_of = [spec.name(node) for node in nodes], {node: at for at, node in enumerate(nodes)}
    written = labels(names, c.SHORT_LABEL_LENGTH) if len(nodes) <= MAX_LABELS else [""] * len(nodes)
    members = [
        c.Member(name, label, run.states[node], *places[node])
        for node, name, label in zip(nodes, names, written, strict=True)
    ]
    in_state = defaultdict(list)
    for node in nodes:
        in_state[run.states[node]].append(place_of[node])
    states = [(c.Key(state, _COLOURS.get(state, _PRESENT), "circle"), at) for state, at in in_state.items()]
    kinds = {
        c.Key("link", c.GREY, "solid"): now & planned,
        c.Key("later link", c.GREEN, "solid"): now - planned,
        c.Key("planned link, not in use", "#808a9688", "dot"): planned - now,
    }
    step = len(planned | now) // MAX_LINKS + 1
    links = [
        (key, [(place_of[a], place_of[b]) for a, b in sorted(pairs)[::step]])
        for key, pairs in kinds.items()
        if pairs
    ]
    caption = f"Links: {len(now):,} {'now' if run.running else 'at the end'}, {len(planned):,} planned. "
    caption += f"{len(run.leavers)} of {len(run.learners)} peers are gone."
    caption += f" One link in {step} is drawn." * (step > 1)
    legend = [key for key, _ in (*states, *links)]
    return c.Network(
        name="topology",
        title="Network",
        caption=caption,
        legend=legend,
        members=members,
        states=states,
        links=links,
    )


def current_links(run: FollowedRun) -> set[Link]:
    """As either end tells. Between two members whose logs are elsewhere, the plan is taken to hold."""
    there = {node for node, state in run.states.items() if state not in (*DEPARTED, "not joined", "lost")}
    told = {node: story.links for node, story in run.stories.items() if story.links is not None}
    links = {_link(node, other) for node, others in told.items() for other in others}
    links |= {_link(a, b) for a, b in run.spec.edges if a not in told and b not in told}
    return {link for link in links if there.issuperset(link)}


def _link(a: int, b: int) -> Link:
    return (a, b) if a < b else (b, a)


@lru_cache(maxsize=32)
def _layout(nodes: tuple[int, ...], links: tuple[Link, ...]) -> dict[int, tuple[float, float]]:
    graph = nx.empty_graph(nodes)
    graph.add_edges_from(links)
    if nx.density(graph) > 0.6 or not nx.is_connected(graph):
        places = nx.circular_layout(graph)
    elif len(nodes) <= 100:
        places = nx.kamada_kawai_layout(graph)
    else:
        places = nx.spring_layout(graph, seed=0)
    return {node: (round(float(x), 3), round(float(y), 3)) for node, (x, y) in places.items()}
