"""Who talks to whom: the graph, its generators, and the round at which a schedule cuts it."""

import itertools
import math
import random
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from protocol.config.churn import Schedule
from protocol.config.names import GRAPHS
from protocol.errors import InputError

MAX_NODES = 10_000
MAX_EDGES = 200_000
DEFAULT_DEGREE = 3
REWIRED = 0.1  # the share of a small world's links that become shortcuts
_MAX_DRAWS = 2_000
_DRAW_BUDGET = 100_000  # nodes and edges over all draws; counted, not timed, so a seed means one graph

Edge = tuple[int, int]


@dataclass(frozen=True)
class Graph:
    """Undirected, on nodes 0 to `nodes` - 1. Edges are sorted, each once, with the lower node first."""

    nodes: int
    edges: tuple[Edge, ...]
    names: tuple[str, ...] | None = None

    @classmethod
    def of(cls, nodes: int, links: Iterable[Edge], names: tuple[str, ...] | None = None) -> Graph:
        """The graph of `links`, in any order and direction. Repeats and self-loops add nothing."""
        edges = {(a, b) if a < b else (b, a) for a, b in links if a != b}
        check_size(nodes, len(edges))
        return cls(nodes, tuple(sorted(edges)), names)


def check_size(nodes: int, edges: int = 0) -> None:
    if not 1 <= nodes <= MAX_NODES:
        raise InputError(f"a network has 1 to {MAX_NODES:,} nodes, not {nodes:,}")
    if edges > MAX_EDGES:
        raise InputError(f"a network has at most {MAX_EDGES:,} edges, not {edges:,}")


class _Components:
    """Union-find."""

    def __init__(self) -> None:
        self._parent: dict[int, int] = {}

    def root(self, node: int) -> int:
        parent = self._parent
        while node in parent:
            above = parent[node]
            parent[node] = node = parent.get(above, above)
        return node

    def link(self, a: int, b: int) -> bool:
        """Whether the link joined two components."""
        a, b = self.root(a), self.root(b)
        if a != b:
            self._parent[a] = b
        return a != b


def first_split(graph: Graph, schedule: Schedule) -> int | None:
    """The first round whose members are not connected. Paused and restarting peers stay members.

    Each edge lasts for one span of the rounds at which membership changes. The search halves that
    range, contracting the edges that last throughout, so it takes O(edges * log(events)).
    """
    joins = schedule.joins()
    exits = {event.node: event.round for event in schedule.events if event.is_final}
    rounds = sorted({0, *joins.values(), *exits.values()})
    step = {round: index for index, round in enumerate(rounds)}
    first = [step[joins.get(node, 0)] for node in range(graph.nodes)]
    end = [step[exits[node]] if node in exits else len(rounds) for node in range(graph.nodes)]
    change = [0] * (len(rounds) + 1)
    for since, until in zip(first, end, strict=True):
        change[since] += 1
        change[until] -= 1
    members = list(itertools.accumulate(change))

    def search(low: int, high: int, links: list[tuple[int, int, int, int]], merges: int) -> int | None:
        parts = _Components()
        merges += sum(parts.link(a, b) for a, b, since, until in links if since <= low and high <= until)
        if high - low == 1:
            return rounds[low] if members[low] - merges > 1 else None
        rest = [
            (left, right, since, until)
            for a, b, since, until in links
            if since < high and low < until and (left := parts.root(a)) != (right := parts.root(b))
        ]
        middle = (low + high) // 2
        early = search(low, middle, rest, merges)
        return search(middle, high, rest, merges) if early is None else early

    spans = [(a, b, max(first[a], first[b]), min(end[a], end[b])) for a, b in graph.edges]
    return search(0, len(rounds), spans, 0)


def with_reachable_ends(graph: Graph, dial_out: Collection[int]) -> Graph:
    """The graph with no edge between two nodes that only dial out, and still connected if it was.

    Each end of such an edge is linked instead to the least linked of the nodes that can be dialled.
    """
    hidden = set(dial_out)
    reachable = [node for node in range(graph.nodes) if node not in hidden]
    impossible = [edge for edge in graph.edges if hidden.issuperset(edge)]
    if impossible and not reachable:
        raise InputError(
            "every member only dials out; at least one needs an address that the others can reach"
        )
    linked: dict[int, set[int]] = {node: set() for node in range(graph.nodes)}
    parts = _Components()

    def link(a: int, b: int) -> None:
        linked[a].add(b)
        linked[b].add(a)
        parts.link(a, b)

    def least_linked(nodes: Iterable[int]) -> list[int]:
        return sorted(nodes, key=lambda node: len(linked[node]))[:1]

    for edge in set(graph.edges) - set(impossible):
        link(*edge)
    for end in itertools.chain.from_iterable(impossible):
        for anchor in least_linked(node for node in reachable if node not in linked[end]):
            link(end, anchor)
    for a, b in impossible:
        if parts.root(a) != parts.root(b):
            link(a, *least_linked(linked[b]))
    return Graph.of(graph.nodes, ((a, b) for a in linked for b in linked[a]), graph.names)


def _edge_count(nodes: int, degree: int) -> int:
    return (nodes * degree + 1) // 2


def _mended(nodes: int, edges: list[Edge], draws: random.Random) -> list[Edge]:
    """Move edges that close a cycle so that they join the components. Their number stays."""
    draws.shuffle(edges)
    parts = _Components()
    forest: list[Edge] = []
    spare: list[Edge] = []
    for edge in edges:
        (forest if parts.link(*edge) else spare).append(edge)
    order = draws.sample(range(nodes), nodes)
    bridges = [edge for edge in itertools.pairwise(order) if parts.link(*edge)]
    return forest + bridges + spare[len(bridges) :]


def _ring(nodes: int, degree: int, draws: random.Random) -> Iterable[Edge]:
    return [(node, (node + 1) % nodes) for node in range(nodes)]


def _full(nodes: int, degree: int, draws: random.Random) -> Iterable[Edge]:
    check_size(nodes, math.comb(nodes, 2))
    return itertools.combinations(range(nodes), 2)


def _star(nodes: int, degree: int, draws: random.Random) -> Iterable[Edge]:
    return [(0, node) for node in range(1, nodes)]


def _regular(nodes: int, degree: int, draws: random.Random) -> Iterable[Edge]:
    import networkx as nx

    if degree == 2:  # only a ring is connected, and a large draw is almost never one
        return _ring(nodes, degree, draws)
    if 2 * degree >= nodes:  # pairing stubs at random stalls on dense graphs
        return nx.complement(nx.random_regular_graph(nodes - 1 - degree, nodes, draws)).edges
    return nx.random_regular_graph(degree, nodes, draws).edges


def _erdos_renyi(nodes: int, degree: int, draws: random.Random) -> Iterable[Edge]:
    import networkx as nx

    return _mended(nodes, list(nx.gnm_random_graph(nodes, _edge_count(nodes, degree), draws).edges), draws)


def _barabasi_albert(nodes: int, degree: int, draws: random.Random) -> Iterable[Edge]:
    """Preferential attachment. networkx's gives each newcomer the same count, so misses the mean."""
    edges: list[Edge] = []
    ends: list[int] = []
    for node in range(1, nodes):
        wanted = round((_edge_count(nodes, degree) - len(edges)) / (nodes - node))
        targets = set(range(node)) if wanted >= node else set()
        while len(targets) < min(wanted, node):
            targets.add(draws.choice(ends))
        for target in sorted(targets):
            edges.append((target, node))
            ends += target, node
    return edges


def _small_world(nodes: int, degree: int, draws: random.Random) -> Iterable[Edge]:
    """Watts-Strogatz. For an odd degree, which networkx rounds down, every other node reaches further."""
    edges: set[Edge] = set()
    for reach in range(1, degree // 2 + 2):
        for node in [*range(0, nodes, 2), *range(1, nodes, 2)]:
            if len(edges) < _edge_count(nodes, degree):
                other = (node + reach) % nodes
                edges.add((min(node, other), max(node, other)))
    for edge in sorted(edges):
        if draws.random() < REWIRED:
            kept, other = draws.choice(edge), draws.randrange(nodes)
            shortcut = (min(kept, other), max(kept, other))
            if kept != other and shortcut not in edges:
                edges.remove(edge)
                edges.add(shortcut)
    return _mended(nodes, sorted(edges), draws)


def _exponential(nodes: int, degree: int, draws: random.Random) -> Iterable[Edge]:
    """Each node is linked to those 1, 2, 4 and so on places after it."""
    hops = [2**power for power in range((nodes - 1).bit_length())]
    return [(node, (node + hop) % nodes) for node in range(nodes) for hop in hops]


GENERATORS: dict[str, Callable[[int, int, random.Random], Iterable[Edge]]] = dict(
    zip(
        GRAPHS,
        (_regular, _ring, _full, _star, _exponential, _erdos_renyi, _barabasi_albert, _small_world),
        strict=True,
    )
)
FIXED = ("ring", "full", "star", "exponential")  # one graph for each size: no degree, no seed


def _fitting_degree(kind: str, nodes: int, degree: int | None) -> int:
    if degree is None:
        return min(DEFAULT_DEGREE + (kind == "regular" and nodes % 2), nodes - 1)
    if degree >= nodes:
        raise InputError(f"degree {degree} is impossible with {nodes} nodes: the most is {nodes - 1}")
    if degree < (least := min(2, nodes - 1)):
        raise InputError(f"degree {degree} cannot connect {nodes} nodes: the least is {least}")
    if kind == "regular" and nodes * degree % 2:
        raise InputError(
            f"no regular graph has {nodes} nodes of degree {degree}: nodes times degree must be even"
        )
    check_size(nodes, _edge_count(nodes, degree))
    return degree


def generate(kind: str, nodes: int, degree: int | None, seed: int, schedule: Schedule) -> Graph:
    """A connected graph: the first draw that `schedule` never splits, or else the one that lasts longest."""
    if kind not in GENERATORS:
        raise InputError(f"unknown topology {kind!r}: choose from {', '.join(GENERATORS)}")
    check_size(nodes)
    draws = random.Random(f"topology {seed}")
    if nodes == 1:
        return Graph(1, ())
    if kind in FIXED:
        return Graph.of(nodes, GENERATORS[kind](nodes, 0, draws))
    degree = _fitting_degree(kind, nodes, degree)
    tries = min(_MAX_DRAWS, _DRAW_BUDGET // (nodes + _edge_count(nodes, degree)))
    best, longest = None, -1
    while tries > 0 or best is None:  # all but a rare regular draw are connected
        tries -= 1
        place = draws.sample(range(nodes), nodes)  # or hubs and ring order would be the same in each draw
        graph = Graph.of(nodes, ((place[a], place[b]) for a, b in GENERATORS[kind](nodes, degree, draws)))
        if first_split(graph, Schedule()) is not None:
            continue
        split = first_split(graph, schedule)
        if split is None:
            return graph
        if split > longest:
            best, longest = graph, split
    return best
