"""Steps that are taken while the round's messages travel, on the fake network."""

import networkx as nx
import pytest
from hypothesis import given, settings
from networks import ROUNDS, make_spec, scenarios, seeds

from experiments.fake_network import FakeNetwork


@settings(max_examples=15)
@given(scenarios(("leave", "pause", "join")), seeds)
def test_the_result_does_not_depend_on_timing(scenario, seed):
    spec = make_spec(scenario[0], "relay", *scenario[1:], exchange={"overlap": True})
    slow = FakeNetwork(spec, seed + 1)
    slow.slowness = {0: 20}
    assert FakeNetwork(spec, seed).run().finished() == slow.run().finished()


@pytest.mark.parametrize(("overlap", "seconds"), [(False, 1.6), (True, 1.0)])
def test_a_round_takes_the_longer_of_training_and_sending_and_not_their_sum(overlap, seconds):
    link = {"bandwidth": 1000, "latency": 0.6}
    network = FakeNetwork(
        make_spec(nx.cycle_graph(4), exchange={"overlap": overlap}, network=link), delay=1e-3
    )
    network.training_time = 1
    _, second, *_, last = network.run().events(0, "round")
    assert (last["time"] - second["time"]) / (ROUNDS - 2) == pytest.approx(seconds, abs=0.02)
