"""Hypothesis drives whole networks of state machines over the fake network."""

import json
from collections import Counter
from functools import partial

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import ROUNDS, graphs, is_one_network, make_spec, mixing_matrix, scenarios, seeds

from experiments.fake_network import FakeNetwork, train
from protocol.config.churn import Timetable
from protocol.node import actions
from protocol.wire.messages import SyntheticSet


@given(scenarios(), st.sampled_from(["metropolis", "uniform"]), seeds)
def test_rounds_equal_the_mixing_matrix_of_those_present(scenario, mixing, seed):
    graph, events, random = scenario
    spec = make_spec(graph, events=events, random=random, exchange={"mixing": mixing})
    network = FakeNetwork(spec, seed).run()
    tables = [Timetable(spec.churn, node, spec.seed) for node in range(spec.nodes)]
    values = np.zeros(spec.nodes)
    for round in range(ROUNDS):
        active = graph.subgraph(
            node
            for node, table in enumerate(tables)
            if not (table.paused(round) or table.departure(round, -1))
        )
        matrix = np.eye(spec.nodes)
        for a in active:
            values[a] = train(values[a], a, round)
            for b in active[a]:
                rival = active.degree[b] if mixing == "metropolis" else 0
                matrix[a, b] = 1 / (1 + max(active.degree[a], rival))
            matrix[a, a] -= matrix[a].sum() - 1
        assert mixing_matrix(network, round) == pytest.approx(matrix)
        values = matrix @ values
    leavers = {event["node"] for event in events if event["kind"] == "leave"}
    assert network.finished() == pytest.approx({node: values[node] for node in graph if node not in leavers})
    assert not any(network.events(node, "lost") for node in graph)


@settings(max_examples=150)
@given(scenarios(), seeds)
def test_repair_is_repeatable_symmetric_and_keeps_one_network(scenario, seed):
    graph, events, random = scenario
    spec = make_spec(graph, "relay", events, random, exchange={"catch_up": None, "mixing": "metropolis"})
    first, second = FakeNetwork(spec, seed).run(), FakeNetwork(spec, seed + 1, delay=0.3).run()
    assert first.finished() == second.finished()
    for round in range(ROUNDS):
        matrix = mixing_matrix(first, round)
        assert np.array_equal(matrix, mixing_matrix(second, round))
        assert np.array_equal(matrix, matrix.T)
        assert matrix.min() >= 0
    assert not any(first.events(node, "lost") for node in graph)
    assert random or is_one_network(first, [ROUNDS - 1])


@given(scenarios(("join", "pause")), st.sampled_from(["relay", "augment", "federated"]), seeds)
def test_joins_are_repeatable(scenario, method, seed):
    graph, events, random = scenario
    spec = make_spec(graph, method, events, random, rounds=20)
    first, second = FakeNetwork(spec, seed).run(), FakeNetwork(spec, seed + 1, delay=0.3).run()
    assert first.finished() == second.finished()
    assert first.used == second.used
    assert len(first.finished()) == spec.members
    if method == "relay":
        assert all(len(first.sets[node]) == spec.nodes for node in graph)


@given(
    scenarios(("leave", "pause", "crash", "restart", "join")),
    st.sampled_from(["relay", "dpsgd", "gossip", "federated"]),
    st.lists(
        st.tuples(st.floats(0.3, 3), st.integers(0, 8), st.sampled_from([0, 2, 12]), st.booleans()),
        max_size=4,
    ),
    seeds,
)
def test_nothing_hangs_whatever_happens(scenario, method, faults, seed):
    graph, events, random = scenario
    network = FakeNetwork(make_spec(graph, method, events, random, rounds=30), seed, delay=0.1)
    for when, node, seconds, kill in faults:
        network.at(when, partial(network.kill if kill else network.freeze, node % len(graph), seconds))
    network.run()
    gone = {event["node"] for event in events if event["kind"] in ("leave", "crash")}
    restarted = {event["node"] for event in events if "restart_after" in event}
    if method != "federated":  # there, a client that comes back after the end finds no aggregator
        assert set(network.finished()) == set(graph) - (gone - restarted)


@given(seeds, st.integers(1, 12))
@settings(max_examples=40)
def test_survivors_of_a_mass_kill_finish_as_one_network(seed, killed):
    graph = nx.random_regular_graph(3, 16, seed)
    if not nx.is_connected(graph):
        graph = nx.cycle_graph(16)
    network = FakeNetwork(make_spec(graph, "relay", rounds=60), seed)
    victims = np.random.default_rng(seed).permutation(16)[:killed].tolist()
    for victim in victims:
        network.at(0.6, partial(network.kill, victim))
    assert set(network.run().finished()) == set(graph) - set(victims)
    assert is_one_network(network, [59])


@pytest.mark.parametrize(("fault", "longest"), [("kill", 1.5), ("freeze", 8.5)])
def test_one_fault_stalls_the_neighbours_once(fault, longest):
    network = FakeNetwork(make_spec(nx.cycle_graph(6), "relay", rounds=800))
    network.at(1, partial(getattr(network, fault), 2, 15))
    network.run()
    gaps = np.diff([event["time"] for event in network.events(1, "round")])
    assert [gap < longest for gap in gaps if gap > 0.6] == [True]
    assert [event["neighbour"] for event in network.events(1, "lost")] == [2]
    assert network.events(2, "jumped")
    assert 2 in network.events(1, "round")[-1]["merged"]


@given(
    scenarios(("leave", "pause", "join")),
    st.sampled_from(["relay", "federated"]),
    st.floats(0.05, 0.7),
    seeds,
)
def test_a_stopped_run_resumes_to_the_same_models(scenario, method, when, seed):
    graph, events, random = scenario
    spec = make_spec(graph, method, events, random)
    unbroken, broken = FakeNetwork(spec, seed).run(), FakeNetwork(spec, seed)
    for node in range(spec.members):
        broken.at(when + node * 0.01, partial(broken.tell, node, actions.StopAsked()))
    broken.run()
    stops = {
        e.round for node, e in broken.endings.items() if e.state == "interrupted" and node not in spec.joins
    }
    assert len(stops) <= 1
    assert broken.run().finished() == unbroken.finished()


@given(graphs(14), st.integers(1, 5), st.integers(0, 14), seeds)
def test_sets_come_once_nearest_first_within_hops_and_budget(graph, hops, room, seed):
    size = 64
    network = FakeNetwork(
        make_spec(graph, "relay", rounds=2, synthetic={"hops": hops, "budget": room * size}), seed
    )
    sent = Counter()
    network.on_send = lambda _, message: sent.update([type(message)])
    network.run()
    for node in graph:
        distances = nx.single_source_shortest_path_length(graph, node, hops)
        nearest = sorted(distances, key=lambda other: (distances[other], other))[: room + 1]
        assert network.used[node] == dict.fromkeys(nearest, 0)
        assert network.sets[node].keys() == distances.keys()  # the others' counts
    assert sent[SyntheticSet] == sum(len(network.sets[node]) - 1 for node in graph)


def whole_sets(network, node):
    return {origin for origin, (held, _) in network.sets[node].items() if held.size}


def test_founders_leave_room_for_a_late_members_set():
    join = [{"node": 0, "round": 3, "kind": "join"}]
    network = FakeNetwork(make_spec(nx.cycle_graph(12), "relay", join, synthetic={"budget": 8 * 64})).run()
    assert all(len(kept) == 9 and 0 in kept for kept in map(partial(whole_sets, network), range(1, 12)))


def test_a_leavers_set_and_the_news_reach_everyone():
    spec = make_spec(nx.path_graph(7), "relay", [{"node": 0, "round": 0}], exchange={"repair": False})
    network = FakeNetwork(spec).run()
    for node in range(1, 7):
        assert 0 in network.used[node]
        assert [fact[:4] for fact in json.loads(network.checkpoints[node][1])["facts"]] == [[0, 1, 2, 0]]


@given(st.integers(1, 6), st.sampled_from([0.5, 1]), seeds)
@settings(max_examples=20)
def test_federated_rounds_average_the_sampled_clients_by_their_samples(nodes, fraction, seed):
    network = FakeNetwork(
        make_spec(nx.empty_graph(nodes), "federated", exchange={"fraction": fraction}), seed
    ).run()
    value = 0
    for index, event in enumerate(network.events(nodes, "round")):
        assert len(event["merged"]) == max(1, round(fraction * nodes))
        trained = [train(value, node, index) for node in event["merged"]]
        value = np.average(trained, weights=[1 + node for node in event["merged"]])
    assert network.finished() == pytest.approx(dict.fromkeys(range(nodes + 1), value))


def test_gossip_does_not_wait_for_a_slow_peer():
    network = FakeNetwork(make_spec(nx.complete_graph(4), "gossip", rounds=50))
    network.slowness[3] = 50
    network.run()
    ends = [network.events(node, "round")[-1]["time"] for node in range(4)]
    assert max(ends[:3]) < ends[3] / 20
    assert "inbox full" not in str(network.logs[0])
    assert network.events(0, "round")[-1]["age"] >= 100
    assert all(sum(event["merges"] for event in network.events(node, "round")) for node in range(4))


def test_a_peer_whose_neighbours_left_says_that_it_trains_alone():
    network = FakeNetwork(make_spec(nx.path_graph(2), events=[{"node": 1, "round": 4}])).run()
    assert [event["round"] for event in network.events(0, "alone")] == [5]
    assert network.events(0, "round")[4]["skipped"] == {"1": "left"}
