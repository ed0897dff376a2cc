"""Late members, and those who left before them."""

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import graphs, histories_of, make_spec, outcome, scenarios, seeds

from experiments.fake_network import FakeNetwork
from protocol.record.resume import resume_rounds


def shifts(leavers, joiners, gap, kind="leave"):
    events = [{"node": node, "round": 6, "kind": kind} for node in leavers]
    return events + [{"node": node, "round": 6 + gap, "kind": "join"} for node in joiners]


def first_training(network, node):
    return next(event["round"] for event in network.events(node, "round") if not event["idle"])


@given(scenarios(("join", "leave", "pause")), seeds)
def test_joins_among_leaves_are_repeatable_and_lose_nobody(scenario, seed):
    graph, events, random = scenario
    spec = make_spec(graph, "relay", events, random)
    first, second = FakeNetwork(spec, seed).run(), FakeNetwork(spec, seed + 1, delay=0.3).run()
    assert first.finished() == second.finished()
    assert not any(first.events(node, "lost") for node in graph)


@settings(max_examples=60)
@given(graphs(), st.sampled_from(["relay", "gossip"]), st.integers(0, 9), st.data(), seeds)
def test_the_last_leavers_hand_on_their_model_and_all_sets(graph, method, gap, data, seed):
    order = data.draw(st.permutations(list(graph)))
    cut = data.draw(st.integers(1, len(graph) - 1))
    events = shifts(order[:cut], order[cut:], gap)
    for event in events[1:cut]:
        event["round"] = data.draw(st.integers(0, 6))
    spec = make_spec(graph, method, events, rounds=40, synthetic={"use": "replay"})
    network = FakeNetwork(spec, seed).run()
    states, warnings = outcome(network)
    assert [states[node] for node in order] == ["left"] * cut + ["finished"] * (len(graph) - cut)
    assert not warnings
    assert all(network.endings[event["node"]].round == event["round"] for event in events[:cut])
    if method == "relay":
        assert min(first_training(network, node) for node in order[cut:]) == 6 + gap
        assert all(len(network.sets[node]) == len(graph) for node in order[cut:])


@pytest.mark.parametrize("gap", [1, 2, 7])
def test_a_joiner_takes_the_very_model_that_was_left(gap):
    spec = make_spec(nx.path_graph(2), "dpsgd", shifts([0], [1], gap), rounds=7 + gap)
    network = FakeNetwork(spec).run()
    left = FakeNetwork(make_spec(nx.empty_graph(1), rounds=6)).run().finished()[0]
    assert network.finished()[1] == pytest.approx(left + 0.1 * (1 + (6 + gap) % 3 - left))


@pytest.mark.parametrize("method", ["relay", "gossip", "dpsgd"])
@pytest.mark.parametrize("gap", [1, 5])
def test_a_leaver_that_a_crash_has_made_the_last_hands_over_too(method, gap):
    events = [{"node": 4, "round": 1, "kind": "crash"}, *shifts([0, 1], [2, 3], gap)]
    spec = make_spec(nx.cycle_graph(5), method, events, rounds=30)
    network = FakeNetwork(spec)
    network.slowness = {0: 50, 1: 50}  # gossip peers do not wait, and must be there to notice the crash
    states, warnings = outcome(network.run())
    assert states == ["left", "left", "finished", "finished", "crashed"] and not warnings
    assert network.endings[1].round == 6


def test_a_resume_after_a_kill_brings_the_last_leaver_back_for_the_joiner():
    network = FakeNetwork(make_spec(nx.path_graph(2), "relay", shifts([0], [1], 4))).run()
    network.logs[1].pop()  # its end
    assert resume_rounds(network.spec, histories_of(network), {0: [6, 9], 1: []}, 3) == {0: 9, 1: None}


@pytest.mark.parametrize("method", ["relay", "dpsgd"])
def test_joiners_who_find_everyone_dead_begin_at_once_and_say_so(method):
    spec = make_spec(nx.cycle_graph(4), method, shifts([0, 1], [2, 3], 3, "crash"), rounds=70)
    network = FakeNetwork(spec).run()
    assert all(first_training(network, node) <= 11 for node in (2, 3))
    assert "peers 2, 3" in outcome(network)[1]["no-model"]


def test_a_network_of_joiners_alone_begins_at_their_round():
    network = FakeNetwork(make_spec(nx.cycle_graph(3), "relay", shifts([], range(3), 0))).run()
    assert [first_training(network, node) for node in range(3)] == [6] * 3
    assert not outcome(network)[1]
