"""Emulated slow links and stragglers."""

import math

import networkx as nx
import pytest
from networks import make_spec
from running import LINEAR, SMALL, events, same_models, start, states

from peer.net.uplink import Uplink
from protocol.errors import InputError

MEGABYTE = 10**6


def arrivals(uplink):
    found = {}
    while (now := uplink.next_arrival) < math.inf:
        found |= {item: now for _, item in uplink.arrived(now)}
    return found


def test_links_share_the_rate_and_each_keeps_its_order():
    uplink = Uplink(megabits=8, latency=0.25)
    uplink.put("a", "large", 3 * MEGABYTE, now=10)
    uplink.put("a", "behind it", 0, now=10)
    uplink.put("b", "small", MEGABYTE, now=11)
    assert uplink.is_sending("b", now=12.9)
    found = arrivals(uplink)
    assert list(found) == ["small", "large", "behind it"]
    assert list(found.values()) == pytest.approx([13.25, 14.25, 14.25])

    uplink.put("b", "after a rest", MEGABYTE, now=100)
    assert arrivals(uplink) == {"after a rest": pytest.approx(101.25)}


def test_latency_alone_delays_each_message_once():
    uplink = Uplink(megabits=None, latency=1)
    for now in (0, 0.5):
        uplink.put("a", now, MEGABYTE, now)
    assert uplink.arrived(0.9) == []
    assert arrivals(uplink) == {0: 1, 0.5: 1.5}


def test_a_link_that_goes_leaves_nothing_behind():
    uplink = Uplink(megabits=8, latency=5)
    for link, item in (("a", 1), ("a", 2), ("b", 3)):
        uplink.put(link, item, MEGABYTE, now=0)
    assert uplink.arrived(2.5) == []
    assert uplink.take("a") == [1, 2]
    assert arrivals(uplink) == {3: pytest.approx(7)}


@pytest.mark.parametrize(
    ("network", "complaint"),
    [({"latency": 40}, "network.silence of 320"), ({"stragglers": ["2"]}, "no member '2'")],
)
def test_settings_that_cannot_be_meant_are_refused(network, complaint):
    with pytest.raises(InputError, match=complaint):
        make_spec(nx.path_graph(2), network=network)


def test_slow_links_and_a_straggler_change_only_the_time(tmp_path):
    fast, slow = tmp_path / "fast", tmp_path / "slow"
    run = [*SMALL, *LINEAR, "--method", "dpsgd", "--rounds", 8]
    churn = [{"kind": "crash", "node": 2, "round": 3}, {"kind": "leave", "node": 3, "round": 5}]
    start(fast, *run, churn=churn)
    slowly = ("bandwidth=0.5", "latency=0.02", "stragglers=1", "slowdown=2")
    start(slow, *run, *(f"--set=network.{setting}" for setting in slowly), churn=churn)
    assert states(slow) == states(fast) == ["finished", "finished", "crashed", "left"]
    assert same_models(fast, slow, (0, 1))
    first, *_, last = events(slow, 0, "round")
    assert last["time"] - first["time"] > (last["sent"] - first["sent"]) * 8 / 0.5e6 / 2
