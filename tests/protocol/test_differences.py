"""Who gets a difference and who the whole copy, on the fake network."""

from dataclasses import replace

import networkx as nx
from hypothesis import given, settings
from networks import ROUNDS, make_spec, scenarios, seeds

from experiments.fake_network import Difference, FakeNetwork
from protocol.node import actions as a
from protocol.wire.messages import Model

CODED, DENSE = ({"exchange": {"codec": codec}} for codec in ("quantized", "dense"))


def watched(spec, seed=0):
    """The network, and the sender and round of each whole copy that it carries."""
    network, wholes = FakeNetwork(spec, seed), []
    network.on_send = lambda sender, message: (
        isinstance(message, Model) and not message.difference and wholes.append((sender, message.round))
    )
    return network, wholes


def dropped(network):
    return [(node, e["sender"], e["round"]) for node in network.logs for e in network.events(node, "dropped")]


@settings(max_examples=25)
@given(scenarios(), seeds)
def test_planned_churn_loses_no_round_to_the_codec(scenario, seed):
    graph, events, random = scenario
    coded, dense = (
        FakeNetwork(make_spec(graph, "relay", events, random, **codec), seed + at).run()
        for at, codec in enumerate((CODED, DENSE))
    )
    assert coded.finished() == dense.finished()
    assert dropped(coded) == []


@settings(max_examples=25)
@given(scenarios(kinds=("crash", "restart", "pause")), seeds)
def test_a_sender_knows_of_a_restart_so_no_difference_misfits(scenario, seed):
    graph, events, random = scenario
    assert dropped(FakeNetwork(make_spec(graph, "relay", events, random, **CODED), seed).run()) == []


def test_nothing_goes_whole_at_the_start_or_for_a_pause_but_a_new_link_needs_it():
    events = [{"node": 0, "round": 2, "kind": "pause", "until": 5}, {"node": 3, "round": 8, "kind": "leave"}]
    network, wholes = watched(make_spec(nx.cycle_graph(6), "relay", events, **CODED))
    network.run()
    assert sorted(wholes) == [(2, 9), (4, 9)]
    assert [sorted(network.processes[node].held) for node in (2, 4)] == [[1, 4], [2, 5]]  # 3's is freed


def test_after_a_lost_message_no_difference_is_applied_until_one_whole_copy_has_come():
    network, wholes = watched(make_spec(nx.path_graph(2), "relay", **CODED))
    network.dishonest[0] = lambda message: (
        [] if isinstance(message, Model) and message.round == 4 else [message]
    )
    rounds = network.run().events(1, "round")
    ((_, mended),) = wholes
    assert mended in (6, 7) and dropped(network) == [(1, 0, round) for round in range(5, mended)]
    assert [event["round"] for event in rounds if not event["merged"]] == list(range(4, mended))
    assert rounds[5]["skipped"] == {"0": "dropped: a difference to copy 5, which is not held"}


def test_a_message_that_the_worker_cannot_decode_is_logged_and_both_ends_forget_the_link():
    network, wholes = watched(make_spec(nx.path_graph(2), "relay", **CODED))
    network.dishonest[0] = lambda message: [
        replace(message, payload=Difference(9, 9, 1))
        if isinstance(message, Model) and message.round == 4
        else message
    ]
    restarts, work = set(), network._work

    def note_restarts(me, process, job):
        if isinstance(job, a.Merge) and any(part.restart for part in job.parts):
            restarts.add(me)
        work(me, process, job)

    network._work = note_restarts
    network.run()
    assert len(wholes) == 1 and dropped(network) and restarts == {0, 1}
    assert network.processes[1].held[0] == network.processes[0].copy
    assert network.processes[0].sequence == ROUNDS
