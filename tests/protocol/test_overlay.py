"""Links between members of whom some only dial out: as planned, and as an open run lays them."""

import random

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import graphs, make_spec, seeds

from protocol.config.topology import Graph, with_reachable_ends
from protocol.directory.overlay import most_neighbours, neighbours
from protocol.errors import InputError


@given(graphs(14), st.data())
def test_a_planned_graph_is_rewired_so_that_each_link_has_a_reachable_end(graph, data):
    dial_out = data.draw(st.sets(st.integers(0, len(graph) - 1), max_size=len(graph) - 1))
    rewired = with_reachable_ends(Graph.of(len(graph), graph.edges), dial_out)
    after = nx.Graph(rewired.edges)
    assert len(after) == len(graph) and nx.is_connected(after)
    assert all(after.has_edge(*edge) for edge in graph.edges if not dial_out.issuperset(edge))
    make_spec(after, open=True, dial_out=list(dial_out))


def test_a_link_that_nobody_can_dial_is_refused():
    with pytest.raises(InputError, match="0 and 1 only dial out"):
        make_spec(nx.path_graph(3), open=True, dial_out=[0, 1])
    with pytest.raises(InputError, match="at least one needs an address"):
        with_reachable_ends(Graph(2, ((0, 1),)), [0, 1])


@given(st.integers(1, 40), st.integers(0, 60), seeds)
def test_the_overlay_is_mutual_connected_and_of_bounded_degree(reachable, hidden, seed):
    ids = random.Random(seed).sample(range(2**47, 2**48), reachable + hidden)
    on_rings, off_rings = frozenset(ids[:reachable]), frozenset(ids[reachable:])
    links = {me: neighbours(me, on_rings, off_rings, founders=0) for me in ids}
    assert all(me in links[other] for me in ids for other in links[me])
    assert nx.is_connected(nx.Graph(links))
    assert max(map(len, links.values())) <= most_neighbours(reachable, hidden)
    assert all(len(links[me]) == min(2, reachable) and links[me] <= on_rings for me in off_rings)
