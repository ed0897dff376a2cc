"""A large model on slow links in a living run, on the fake network."""

from functools import partial

import networkx as nx
from groups import join_at, last_mixing, longest_round, tell_at
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import make_spec, seeds

from experiments.fake_group import FakeGroup
from experiments.fake_network import sizes_of
from protocol.exchange import backlogs
from protocol.node import actions as a
from protocol.wire.messages import Ack, Lagging


def slow_group(rounds, seed=0, training=0.4):
    """Three founders and a newcomer. A whole copy takes 3.2 s on an idle uplink, and a difference 0.1 s."""
    settings = {"exchange": {"codec": "quantized"}, "network": {"bandwidth": 20, "latency": 0.02}}
    spec = make_spec(nx.cycle_graph(3), "relay", rounds=rounds, open=True, **settings)
    group = FakeGroup(spec, seed, sizes=sizes_of((1, 8, 8), "ab", values=2_000_000))
    group.training_time, group.ids = training, {}
    join_at(group, 2, "eve")
    return group


def complaints(group):
    return [event for log in group.logs.values() for event in log if event["event"] in ("dropped", "lost")]


def test_a_newcomer_trades_whole_copies_without_stalling_the_others(monkeypatch):
    group = slow_group(60).run()
    assert max(longest_round(group, node) for node in range(3)) < 2
    assert last_mixing(group).degree[group.ids["eve"]] == 3 and not complaints(group)
    assert "lagging" in {why for event in group.events(0, "round") for why in event["skipped"].values()}
    monkeypatch.setattr(backlogs, "LARGE_COPY", 2**40)
    assert longest_round(slow_group(15).run(), 0) > 9


def test_a_newcomer_that_is_still_loading_when_the_run_ends_gets_the_model():
    group = slow_group(10).run()
    (*_, last) = group.events(group.ids["eve"], "round")
    assert (last["round"], last["idle"]) == (9, "catching up") and last["merged"]


def test_a_member_that_acknowledges_nothing_gets_a_bounded_backlog():
    group, ends = slow_group(150, training=0.05), []
    group.at(
        2.5, lambda: group.dishonest.update({group.ids["eve"]: lambda m: [] if m == Ack("model") else [m]})
    )
    group.on_send = lambda sender, message: (
        sender == 0
        and isinstance(message, Lagging)
        and ends.append((message.on, group.processes[0].node.round))
    )
    group.run()
    began = next(at for at, (on, _) in enumerate(ends) if on)
    assert ends[began + 1] == (False, ends[began][1] + 96)  # differences, in three times the copy's bytes
    assert len(group.finished()) == 4


@settings(max_examples=8)
@given(
    st.sampled_from(["kill", "restart", "leave", "move", "stop"]),
    st.integers(0, 3),
    st.floats(3.5, 20),
    seeds,
)
def test_nobody_hangs_whatever_happens_during_a_backlog(fault, who, when, seed):
    group = slow_group(45, seed)
    act = {
        "kill": group.kill,
        "restart": partial(group.kill, restart_after=1),
        "leave": lambda me: tell_at(group, when, me, a.LeaveAsked()),
        "move": group.move,
        "stop": lambda me: tell_at(group, when, 0, a.StopAsked()),
    }[fault]
    group.at(when, lambda: act([0, 1, 2, group.ids["eve"]][who]))
    group.run()
    if fault == "stop":
        group.run()
    assert len(group.finished()) == (3 if fault in ("kill", "leave") else 4)
