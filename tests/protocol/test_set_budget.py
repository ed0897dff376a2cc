"""Synthetic sets that do not fit."""

from functools import partial

import networkx as nx
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import graphs, make_spec, outcome, seeds

from experiments.fake_network import SIZES, FakeNetwork, sizes_of
from protocol.config.sizes import ArrayForm
from protocol.node import actions
from protocol.wire.encoding import Encoding
from protocol.wire.messages import SyntheticSet
from protocol.wire.payload import set_arrays
from protocol.wire.seals import thinned


@given(st.lists(st.integers(0, 9), min_size=2, max_size=6), st.integers(0, 4000))
def test_a_thinned_set_fits_and_keeps_its_classes_even(per_class, limit):
    sizes = sizes_of((1, 8, 8), "abcdef"[: len(per_class)], 1)
    pixels = np.arange(sum(per_class), dtype=np.uint8).repeat(64).tobytes()
    whole = SyntheticSet(0, 0, (7,) * len(per_class), tuple(per_class), (1, 8, 8), pixels)
    thin = thinned(whole, limit, sizes)
    assert Encoding(make_spec(nx.path_graph(2), "relay"), sizes).fault(thin) is None
    assert thin.size == min(whole.size, limit // 64 * 64) and thin.counts == whole.counts
    inputs, labels = set_arrays(thin, sizes)
    rows = inputs[:, 0, 0, 0]
    assert len(set(rows)) == len(rows) and np.array_equal(set_arrays(whole, sizes)[1][rows], labels)
    assert all(
        kept >= min(had, max(thin.per_class) - 1) for kept, had in zip(thin.per_class, per_class, strict=True)
    )


def test_without_classes_labels_stay_with_their_samples():
    sets = SIZES.sets._replace(dtype="float32")
    sizes = SIZES.model_copy(update={"classes": (), "label": ArrayForm("float32", ()), "sets": sets})
    values = np.arange(10, dtype="f4")
    whole = SyntheticSet(0, 0, (99,), (10,), (1,), values.tobytes() + (-values).tobytes())
    inputs, labels = set_arrays(thinned(whole, 43, sizes), sizes)
    assert inputs[:, 0].tolist() == (-labels).tolist() == [0, 2, 4, 6, 8]


@settings(max_examples=40)
@given(graphs(), st.integers(0, 200), st.floats(0.02, 0.2), seeds)
def test_large_sets_share_the_budget_and_counts_always_come(graph, room, when, seed):
    spec = make_spec(graph, "relay", rounds=2, synthetic={"budget": 64 * room})
    network, stopped = FakeNetwork(spec, seed, images=60).run(), FakeNetwork(spec, seed + 1, images=60)
    for node in graph:
        stopped.at(when, partial(stopped.tell, node, actions.StopAsked()))
    assert stopped.run().run().sets == network.sets
    for node in graph:
        others = [held for held, hops in network.sets[node].values() if hops]
        assert sorted(held.counts for held in others) == [
            (other, 1) for other in sorted(graph) if other != node
        ]
        assert sum(held.size for held in others) <= 64 * room
        assert room < 4 * len(graph) or all(held.size for held in others)
    assert ("set-thinned" in outcome(network)[1]) == (60 * (len(graph) - 1) > room)


def test_a_late_member_that_trains_on_its_set_alone_has_it_at_once():
    join = [{"node": 1, "round": 4, "kind": "join"}]
    network = FakeNetwork(make_spec(nx.path_graph(2), "relay", join, synthetic={"use": "only"})).run()
    assert network.used[1][1] == 0
