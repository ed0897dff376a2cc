"""A long pause counts as being gone, for the method and for repair, until it ends."""

from collections import defaultdict
from functools import partial

import networkx as nx
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import closed_rounds, graphs, make_spec, mixing_matrix, seeds

from experiments.fake_network import FakeNetwork
from protocol.node import actions


def watched(spec, seed=0, delay=0.02):
    network = FakeNetwork(spec, seed, delay)
    network.gone = defaultdict(dict)
    network.on_train = lambda me, job: network.gone[me].update({job.round: job.gone})
    return network


def pause(node, round, until):
    return {"node": node, "round": round, "kind": "pause", "until": until}


def test_the_method_hears_of_a_long_pause_and_of_its_end_but_not_of_a_short_one():
    spec = make_spec(nx.path_graph(5), "relay", [pause(1, 2, 20), pause(4, 2, 7)], rounds=30)
    network = watched(spec).run()
    assert [round for round, gone in network.gone[0].items() if gone] == list(range(8, 21))
    assert set(network.gone[0].values()) == {frozenset(), frozenset({1})}
    assert [round for round in range(30) if 2 in closed_rounds(network, round)[0]["merged"]] == list(
        range(9, 20)
    )
    assert not any(watched(spec.checked(spec.model_dump() | {"version": 2})).run().gone[0].values())


@settings(max_examples=25)
@given(graphs(), st.data(), seeds)
def test_those_who_train_stay_one_network(graph, data, seed):
    absent = data.draw(st.sets(st.integers(1, len(graph) - 1)))
    events = [pause(node, data.draw(st.integers(0, 2)), 99) for node in absent]
    network = FakeNetwork(make_spec(graph, "relay", events, rounds=26, exchange={"catch_up": 1}), seed).run()
    present = sorted(set(graph) - absent)
    mixed = nx.from_numpy_array(mixing_matrix(network, 25)[np.ix_(present, present)])
    assert nx.is_connected(mixed)


@settings(max_examples=50)
@given(graphs(), st.data(), st.floats(0.1, 0.8), seeds)
def test_detours_are_repeatable_and_symmetric(graph, data, when, seed):
    events = [
        {"node": node, "round": data.draw(st.integers(1, 12)), "kind": kind}
        for node in range(1, len(graph))
        if (kind := data.draw(st.sampled_from([None, None, "leave", "leave", "join"])))
    ]
    churn = {"stay": 0.7, "rejoin": 0.2}
    spec = make_spec(graph, "relay", events, churn, rounds=20, exchange={"catch_up": 1})
    first, slow, stopped = watched(spec, seed).run(), watched(spec, seed + 1, 0.3).run(), watched(spec, seed)
    for node in graph:
        stopped.at(when, partial(stopped.tell, node, actions.StopAsked()))
    assert first.finished() == slow.finished() == stopped.run().run().finished()
    assert first.gone == slow.gone == stopped.gone
    assert not any(first.events(node, "lost") for node in graph)
    for round in range(20):
        training = [node for node, event in closed_rounds(first, round).items() if not event["idle"]]
        matrix = mixing_matrix(first, round)[np.ix_(training, training)]
        assert np.array_equal(matrix, matrix.T)
