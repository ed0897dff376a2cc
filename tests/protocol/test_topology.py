import itertools
from collections import Counter

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.config.churn import ChurnEvent, Schedule
from protocol.config.topology import FIXED, GENERATORS, MAX_NODES, Graph, first_split, generate
from protocol.errors import InputError

CALM = Schedule()
RANDOM = [kind for kind in GENERATORS if kind not in FIXED]


def connected(graph, members=None):
    whole = nx.empty_graph(graph.nodes)
    whole.add_edges_from(graph.edges)
    return nx.number_connected_components(whole if members is None else whole.subgraph(members)) <= 1


def degrees(graph):
    return Counter(itertools.chain(*graph.edges))


def leaving(rounds):
    return Schedule(events=[ChurnEvent(node=node, round=round) for node, round in rounds.items()])


@pytest.mark.parametrize("kind", GENERATORS)
def test_the_default_degree_fits_every_size(kind):
    for nodes in range(1, 20):
        graph = generate(kind, nodes, None, nodes, CALM)
        assert graph.nodes == nodes and connected(graph)
        assert list(graph.edges) == sorted(set(graph.edges))
        assert all(0 <= a < b < nodes for a, b in graph.edges)
    assert generate(kind, 1, 3, 0, CALM) == Graph(1, ())
    assert generate(kind, 2, None, 0, CALM) == Graph(2, ((0, 1),))


def test_fixed_shapes():
    assert generate("ring", 4, None, 0, CALM).edges == ((0, 1), (0, 3), (1, 2), (2, 3))
    assert generate("star", 4, None, 0, CALM).edges == ((0, 1), (0, 2), (0, 3))
    assert len(generate("full", 5, 3, 0, CALM).edges) == 10


@pytest.mark.parametrize("kind", RANDOM)
def test_every_possible_degree_is_met(kind):
    for nodes in range(3, 18):
        for degree in range(2, nodes):
            if kind == "regular" and nodes * degree % 2:
                continue
            graph = generate(kind, nodes, degree, degree, CALM)
            assert connected(graph)
            assert 2 * len(graph.edges) - nodes * degree in (0, 1)
            assert kind != "regular" or set(degrees(graph).values()) == {degree}


@pytest.mark.parametrize("kind", RANDOM)
@pytest.mark.parametrize(("nodes", "degree"), [(256, 2), (MAX_NODES, 3)])
def test_large_sparse_graphs_are_connected(kind, nodes, degree):
    graph = generate(kind, nodes, degree, 1, CALM)
    assert connected(graph) and len(graph.edges) == nodes * degree // 2


def test_each_family_has_its_character():
    graphs = {kind: generate(kind, 500, 5, 0, CALM) for kind in RANDOM}
    hubs = {kind: max(degrees(graph).values()) for kind, graph in graphs.items()}
    clustering = {kind: nx.transitivity(nx.Graph(graph.edges)) for kind, graph in graphs.items()}
    assert hubs["barabasi-albert"] > 2 * hubs["erdos-renyi"]
    assert clustering["small-world"] > 10 * clustering["erdos-renyi"]


@pytest.mark.parametrize("kind", RANDOM)
def test_the_seed_decides_the_graph(kind):
    first, again, other = (generate(kind, 32, 3, seed, CALM) for seed in (5, 5, 6))
    assert first == again != other


@pytest.mark.parametrize(
    ("kind", "nodes", "degree", "cause"),
    [
        ("regular", 5, 3, "5 nodes of degree 3.*even"),
        ("regular", 4, 4, "degree 4 is impossible with 4 nodes"),
        ("small-world", 8, 1, "degree 1 cannot connect"),
        ("erdos-renyi", 2, 0, "degree 0 cannot connect"),
        ("ring", 0, None, "1 to 10,000 nodes"),
        ("ring", 10**12, None, "1 to 10,000 nodes"),
        ("full", MAX_NODES, None, "at most 200,000 edges"),
        ("regular", MAX_NODES, 5000, "at most 200,000 edges"),
        ("torus", 9, None, "unknown topology 'torus'"),
    ],
)
def test_impossible_requests_name_the_cause(kind, nodes, degree, cause):
    with pytest.raises(InputError, match=cause):
        generate(kind, nodes, degree, 0, CALM)


def test_a_disconnected_regular_draw_is_redrawn(monkeypatch):
    real, calls = GENERATORS["regular"], []

    def two_cliques_first(nodes, degree, draws):
        calls.append(nodes)
        cliques = [*itertools.combinations(range(4), 2), *itertools.combinations(range(4, 8), 2)]
        return cliques if len(calls) == 1 else real(nodes, degree, draws)

    monkeypatch.setitem(GENERATORS, "regular", two_cliques_first)
    assert connected(generate("regular", 8, 3, 0, CALM)) and len(calls) > 1


@pytest.mark.parametrize("kind", RANDOM)
def test_a_graph_that_the_schedule_would_cut_is_redrawn(kind):
    schedule = leaving({node: node + 1 for node in (0, 1, 3, 6, 8, 12, 14, 15)})
    assert any(first_split(generate(kind, 16, 3, seed, CALM), schedule) for seed in range(5))
    assert all(first_split(generate(kind, 16, 3, seed, schedule), schedule) is None for seed in range(5))


def test_when_every_draw_splits_the_one_that_lasts_longest_is_kept():
    schedule = leaving({node: node + 1 for node in range(0, 400, 2)})
    first, best = (generate("regular", 400, 3, 0, plan) for plan in (CALM, schedule))
    assert connected(best)
    assert first_split(best, schedule) > first_split(first, schedule)


def test_only_lasting_absences_split():
    path = Graph(3, ((0, 1), (1, 2)))

    def split(**event):
        return first_split(path, Schedule(events=[ChurnEvent(node=1, round=4, **event)]))

    assert split(kind="leave") == split(kind="crash") == 4
    assert split(kind="join") == 0
    assert split(kind="pause", until=9) is split(kind="crash", restart_after=1) is None
    assert first_split(Graph(3, ((0, 1),)), CALM) == 0


@given(st.data())
def test_first_split_equals_checking_every_round(data):
    nodes = data.draw(st.integers(1, 9))
    graph = generate("erdos-renyi", nodes, None, data.draw(st.integers(0, 99)), CALM)
    stay = st.tuples(st.sampled_from([0, 0, 0, 0, 1, 3, 5]), st.integers(1, 12))
    spans = [(start, start + length) for start, length in (data.draw(stay) for _ in range(nodes))]
    events = [
        ChurnEvent(node=node, round=start, kind="join") for node, (start, _) in enumerate(spans) if start
    ]
    events += [ChurnEvent(node=node, round=end) for node, (_, end) in enumerate(spans) if end < 10]
    members = [
        [node for node, (start, end) in enumerate(spans) if start <= round < end] for round in range(10)
    ]
    expected = next((round for round in range(10) if not connected(graph, members[round])), None)
    assert first_split(graph, Schedule(events=events)) == expected


def test_first_split_with_thousands_of_events():
    ring = generate("ring", 5000, None, 0, CALM)
    rounds = {node: node + 1 for node in range(4000)}
    assert first_split(ring, leaving(rounds)) is None
    assert first_split(ring, leaving(rounds | {4500: 3210})) == 3210
