"""Later editions of a set, and the seal that stays good through thinning."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import make_spec, scenarios, seeds

from experiments.fake_network import SIZES, FakeNetwork, identity_of
from protocol.directory.credentials import Credentials
from protocol.directory.directory import Directory
from protocol.node import actions
from protocol.wire.messages import SyntheticSet
from protocol.wire.seals import is_authentic, sealed, thinned

DIRECTORY = Directory(make_spec(nx.path_graph(2)), {node: identity_of(node).key for node in range(2)})
AUTHOR, OTHER = (Credentials(identity_of(node), DIRECTORY) for node in range(2))
WHOLE = SyntheticSet(0, 0, (50, 60), (9, 5), (1, 8, 8), np.arange(14, dtype="u1").repeat(64).tobytes())


def with_editions(spec, seed, delay=0.02):
    """Everyone makes a new set in every fourth round, and before it leaves. Notes what each step used."""
    network = FakeNetwork(spec, seed, delay)
    network.trained_on = defaultdict(dict)

    def train(me, job):
        network.trained_on[me][job.round] = {
            origin: held.counts for origin, held in network.in_use[me].items()
        }
        return network.set_of(me, 100 + job.round) if job.last or (job.round + me) % 4 == 0 else None

    network.on_train = train
    return network


@settings(max_examples=20)
@given(scenarios(), st.sampled_from([2, 8]), st.floats(0.1, 0.6), seeds)
def test_editions_come_into_use_in_the_same_round_in_every_repeat(scenario, hops, when, seed):
    graph, events, random = scenario
    spec = make_spec(graph, "relay", events, random, rounds=18, synthetic={"hops": hops})
    first, slow = with_editions(spec, seed).run(), with_editions(spec, seed + 1, 0.3).run()
    stopped = with_editions(spec, seed)
    for node in graph:
        stopped.at(when, partial(stopped.tell, node, actions.StopAsked()))
    assert first.trained_on == slow.trained_on
    if hops >= len(graph) - 1:  # else a resume fetches the sets that repair has brought within reach
        assert first.trained_on == stopped.run().run().trained_on


@pytest.mark.parametrize("method", ["relay", "gossip"])
def test_a_parting_set_replaces_the_first_everywhere(method):
    sets = {"use": "replay", "hops": 6}
    spec = make_spec(nx.path_graph(6), method, [{"node": 0, "round": 3}], rounds=40, synthetic=sets)
    network = FakeNetwork(spec)
    network.on_train = lambda me, job: network.set_of(me, 77) if job.last else None
    network.run()
    for node in range(1, 6):
        stored, hops = network.sets[node][0]
        assert (stored.edition, stored.since, stored.counts, hops) == (1, 9, (0, 77), node)
        assert network.in_use[node][0] == stored and not network.pending_sets[node]


def test_a_member_that_restarts_with_other_data_replaces_its_set():
    network = FakeNetwork(make_spec(nx.path_graph(4), "relay", rounds=200))
    network.at(1, lambda: network.new_data.update({3: network.set_of(3, 30)}))
    network.at(1, partial(network.kill, 3, restart_after=0.5))
    network.run()
    assert [network.in_use[node][3].counts for node in range(4)] == [(3, 30)] * 4
    assert [network.in_use[3][origin].edition for origin in range(4)] == [0, 0, 0, 1]


@given(st.lists(st.integers(0, 14 * 64), max_size=3))
def test_a_seal_outlasts_any_thinning(limits):
    held = whole = sealed(WHOLE, SIZES, AUTHOR)
    for limit in limits:
        held = thinned(held, limit, SIZES)
    assert is_authentic(held, SIZES, OTHER)
    assert held == thinned(whole, min(limits, default=whole.size), SIZES)


@pytest.mark.parametrize(
    "change",
    [
        {"origin": 1},
        {"edition": 1},
        {"since": 9},
        {"counts": (5000, 60)},
        {"per_class": (2, 4)},
        {"per_class": (3, 2), "payload": thinned(WHOLE, 6 * 64, SIZES).payload[:-64]},
        {"payload": thinned(WHOLE, 6 * 64, SIZES).payload[:-1] + b"x"},
        {"seal": b""},
        {"seal": thinned(sealed(WHOLE, SIZES, OTHER), 6 * 64, SIZES).seal},
    ],
    ids=lambda change: " and ".join(change),
)
def test_any_other_change_breaks_it(change):
    assert not is_authentic(
        replace(thinned(sealed(WHOLE, SIZES, AUTHOR), 6 * 64, SIZES), **change), SIZES, OTHER
    )
