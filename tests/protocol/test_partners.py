"""Partners that change each round, on the fake network."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import ROUNDS, make_spec, mixing_matrix, scenarios, seeds

from experiments.fake_network import FakeNetwork
from launcher.plan import request
from launcher.plan.planning import plan
from protocol.errors import InputError


def planned(**settings):
    return plan(request.layer({"method": "dpsgd", "rounds": ROUNDS, **settings})).spec


@given(st.integers(4, 12), st.integers(1, 3), seeds)
def test_each_round_has_a_new_regular_graph_among_those_who_are_left(nodes, count, seed):
    spec = planned(nodes=nodes + 1, seed=seed, churn={"0": 2}, **{"exchange.partners": f"random:{count}"})
    network = FakeNetwork(spec, seed).run()
    for round in range(3, ROUNDS):
        matrix = mixing_matrix(network, round)[1:, 1:]
        assert np.array_equal(matrix, matrix.T)
        degrees = sorted((matrix > 0).sum(1) - 1)
        assert degrees == [count - nodes * count % 2] + [count] * (nodes - 1)


@given(scenarios(("leave", "pause", "join")), st.sampled_from(["dpsgd", "relay"]), seeds)
def test_on_any_graph_the_choice_is_mutual_and_repeatable(scenario, method, seed):
    graph, events, random = scenario
    spec = make_spec(graph, method, events, random, exchange={"partners": "random:2", "codec": "dense"})
    first, second = FakeNetwork(spec, seed).run(), FakeNetwork(spec, seed + 1, delay=0.3).run()
    assert first.finished() == second.finished()
    trained = {
        (node, e["round"]): e["merged"]
        for node in graph
        for e in first.events(node, "round")
        if not e["idle"]
    }
    assert all(node in trained[other, round] for (node, round), merged in trained.items() for other in merged)


def test_the_exponential_graph_gives_the_exact_mean_after_log_n_rounds_with_one_partner_each():
    network = FakeNetwork(planned(nodes=8, **{"exchange.partners": "exponential"})).run()
    matrices = [mixing_matrix(network, round) for round in range(3)]
    assert np.linalg.multi_dot(matrices) == pytest.approx(np.full((8, 8), 1 / 8))
    assert [event["merged"] for event in network.events(0, "round")[:4]] == [[7], [6], [4], [7]]


def test_the_graph_follows_from_the_partners():
    assert nx.density(nx.Graph(planned(method="epidemic", degree=5).edges)) == 1
    assert planned(method="epidemic", degree=5).exchange.partners == "random:5"
    assert len(planned(degree=6, **{"exchange.partners": "random:2"}).edges) == 48
    assert "never change" in str(plan({"method": "epidemic", "topology": "ring"}))
    with pytest.raises(InputError, match="its own graph"):
        planned(topology="ring", **{"exchange.partners": "exponential"})
