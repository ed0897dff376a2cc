"""The states and warnings that a summary draws from the logs of a fake network."""

from functools import partial

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import ROUNDS, histories_of, make_spec, outcome, scenarios, seeds

from experiments.fake_network import FakeNetwork
from protocol.node import actions
from protocol.record import events as e
from protocol.record.history import History
from protocol.wire.messages import Status

RING, F = nx.cycle_graph(4), "finished"


def pause(node, round, until):
    return {"node": node, "round": round, "kind": "pause", "until": until}


@settings(max_examples=60)
@given(scenarios(("leave", "pause", "join")), st.sampled_from(["relay", "federated"]), seeds)
def test_churn_as_scheduled_gives_no_warning(scenario, method, seed):
    graph, events, random = scenario
    states, warnings = outcome(FakeNetwork(make_spec(graph, method, events, random, rounds=40), seed).run())
    assert not warnings and set(states) <= {F, "left"}


@pytest.mark.parametrize("method", ["relay", "dpsgd", "gossip"])
@pytest.mark.parametrize(("apart", "when"), [({2}, 0), ({0}, 0.1), ({1, 2}, 0.1), ({0, 1, 2}, 0)])
def test_the_lesser_side_of_a_split_is_isolated(method, apart, when):
    network = FakeNetwork(make_spec(nx.cycle_graph(6), method, rounds=1500 if method == "gossip" else 20))
    network.at(when, partial(network.apart.update, apart))
    states, warnings = outcome(network.run())
    assert states == ["isolated" if node in apart else F for node in range(6)]
    assert ", ".join(map(str, sorted(apart))) in warnings["isolated"]


@pytest.mark.parametrize("method", ["relay", "dpsgd", "gossip"])
def test_a_peer_that_wakes_after_the_others_have_ended_is_isolated(method):
    network = FakeNetwork(make_spec(RING, method))
    network.at(0.03, partial(network.freeze, 1, 100))
    assert outcome(network.run())[0] == [F, "isolated", F, F]


def test_a_peer_that_comes_back_in_time_is_only_named():
    network = FakeNetwork(make_spec(RING, "dpsgd", rounds=300, network={"silence": 1}))
    network.at(1, partial(network.freeze, 1, 2))
    states, warnings = outcome(network.run())
    assert states == [F] * 4 and list(warnings) == ["outage"] and "peer 1 " in warnings["outage"]


@pytest.mark.parametrize("event", [{"node": 1, "round": 3}, pause(1, 3, 99)])
def test_a_schedule_can_split_a_static_graph(event):
    network = FakeNetwork(make_spec(nx.path_graph(4), events=[event])).run()
    assert outcome(network)[0] == ["isolated", "paused" if "until" in event else "left", F, F]


@pytest.mark.parametrize(
    ("graph", "method", "events"),
    [
        (nx.empty_graph(3), "standalone", []),
        (nx.empty_graph(1), "relay", []),
        (nx.path_graph(3), "dpsgd", [{"node": 1, "round": 2}, {"node": 2, "round": 3, "kind": "crash"}]),
    ],
)
def test_to_be_alone_is_no_fault_where_nobody_else_is(graph, method, events):
    states, warnings = outcome(FakeNetwork(make_spec(graph, method, events)).run())
    assert states[0] == F and "isolated" not in states and not warnings


def test_logs_that_are_elsewhere_split_nothing():
    network = FakeNetwork(make_spec(RING, "relay")).run()
    states, warnings = outcome(network, histories_of(network) | {1: History(), 3: History()})
    assert states[::2] == [F, F] and list(warnings) == ["no-log"]


@pytest.mark.parametrize(("until", "state"), [(ROUNDS - 1, F), (ROUNDS, "paused"), (999, "paused")])
@pytest.mark.parametrize("method", ["relay", "gossip", "federated"])
def test_a_pause_to_the_end_is_a_departure(method, until, state):
    network = FakeNetwork(make_spec(RING, method, [pause(1, ROUNDS - 3, until)])).run()
    assert outcome(network) == ([F, state, F, F], {})


def test_if_all_pause_the_last_to_train_give_the_result():
    network = FakeNetwork(make_spec(nx.path_graph(2), events=[pause(0, 3, 99), pause(1, 5, 99)])).run()
    assert outcome(network)[0] == ["paused", F]


def test_only_a_long_random_pause_is_a_departure():
    spec = make_spec(nx.complete_graph(8), random={"stay": 0.95, "rejoin": 0.03}, rounds=40)
    network = FakeNetwork(spec).run()
    idle = [[event["idle"] for event in network.events(node, "round")] for node in range(8)]
    states, warnings = outcome(network)
    assert states == ["paused" if all(rounds[-10:]) else F for rounds in idle]
    assert {state for state, rounds in zip(states, idle, strict=True) if rounds[-1]} == {"paused", F}
    assert list(warnings) == ["paused"]


@pytest.mark.parametrize("method", ["relay", "augment"])
def test_a_crash_at_the_start_takes_the_set_with_it(method):
    network = FakeNetwork(make_spec(RING, method, [{"node": 3, "round": 0, "kind": "crash"}])).run()
    states, warnings = outcome(network)
    assert states == [F, F, F, "crashed"] and not any(3 in held for held in network.sets.values())
    assert list(warnings) == ["set-lost"] and "classes a (3), b (1)" in warnings["set-lost"]


def test_a_set_comes_with_the_restart_after_such_a_crash():
    crash = [{"node": 3, "round": 0, "kind": "crash", "restart_after": 2}]
    network = FakeNetwork(make_spec(RING, "relay", crash, rounds=150)).run()
    assert outcome(network) == ([F] * 4, {}) and all(3 in network.used[node] for node in RING)


def test_a_class_that_only_a_leaver_held_needs_a_set():
    network = FakeNetwork(make_spec(RING, "relay", [{"node": 3, "round": 2}])).run()
    histories = histories_of(network)
    for node, history in histories.items():  # every set has class a alone
        counts = [50, 25 * (node == 3)]
        history.add(e.Ready(samples=sum(counts), class_counts=counts, classes=["a", "b"], shape=[]))
    made = e.Condensed(images=1, bytes=1, withheld=2, nearest=1, classes=[0], cached=False, seconds=0)
    histories[3] = History(
        [histories[3].last(e.Start), histories[3].last(e.Ready), made, histories[3].last(e.End)]
    )
    text = outcome(network, histories)[1]["unprotected"]
    assert "peer 3" in text and "class b (25)" in text and "withheld 2" in text


def test_a_kill_and_dropped_messages_are_told():
    network = FakeNetwork(make_spec(RING))
    network.at(0.2, partial(network.tell, 0, actions.Received(1, Status(0, -1), "non-finite model")))
    network.at(0.3, partial(network.kill, 2))
    _, warnings = outcome(network.run())
    assert "peer 1" in warnings["dropped"] and "non-finite" in warnings["dropped"]
    assert "peer 2" in warnings["crashed"]
