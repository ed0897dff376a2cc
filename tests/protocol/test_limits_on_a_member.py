"""What one dishonest member cannot do to the others, on the fake network. Member 1 is that one."""

from dataclasses import replace

import networkx as nx
import pytest
from groups import group_of, join_at, tell_at
from networks import make_spec

from experiments.fake_network import FakeNetwork
from protocol.directory.credentials import Credentials
from protocol.directory.directory import Directory
from protocol.node import actions
from protocol.wire import messages as m


def changing(kind, **fields):
    return lambda message: [replace(message, **fields) if isinstance(message, kind) else message]


def drops(network, me):
    return {event["reason"] for event in network.events(me, "dropped") if event["sender"] == 1}


def signed_by_1(network, *parts):
    return Credentials(network.identities[1], Directory(network.spec, {})).sign(*parts)


def test_an_altered_set_is_refused_and_comes_by_another_way():
    network = FakeNetwork(make_spec(nx.cycle_graph(4), "relay"))
    network.dishonest[1] = lambda sent: [
        replace(sent, counts=(9, 9)) if isinstance(sent, m.SyntheticSet) and sent.origin == 2 else sent
    ]
    network.run()
    assert drops(network, 0) == {"a set of 2 was forged or altered"}
    assert network.in_use[0][2] == network.in_use[2][2]


@pytest.mark.parametrize(
    ("fact", "author", "reason"),
    [
        ((2, 1, m.LEFT), 2, "news of 2 is not signed by 2, its author"),
        ((2, 1, m.LEFT), 1, "1 says that 2 has gone, which only that one can say"),
        ((2, 1, m.ABSENT), 1, "1 says that 2 has gone, which only that one can say"),
        ((2, m.MAX_COUNT, m.LOST), 1, "1's news of 2 has an impossible version"),
        ((2, 1, m.LOST), 1, None),
    ],
)
def test_false_news_is_refused_or_gainsaid(fact, author, reason):
    network, gone = FakeNetwork(make_spec(nx.cycle_graph(4), "relay")), []
    network.dishonest[1] = changing(
        m.Model, facts=(m.Fact(*fact, author, signed_by_1(network, "fact", *fact)),)
    )
    network.on_train = lambda me, job: gone.append(job.gone) if me == 0 else None
    network.run()
    assert drops(network, 0) == {reason} - {None}
    assert any(gone) == (reason is None) and not any(gone[5:])


STALLS = {
    "sends no model": lambda sent: (
        [replace(sent, through=-1)]
        if isinstance(sent, m.Status)
        else []
        if isinstance(sent, m.Model)
        else [sent]
    ),
    "never settles its sets": changing(m.Catalog, settled=-1),
    "offers a set that it never sends": lambda sent: [] if isinstance(sent, m.SyntheticSet) else [sent],
}


@pytest.mark.parametrize("stall", STALLS)
def test_a_neighbour_that_stalls_is_passed_over(stall):
    group = group_of(nx.complete_graph(3), rounds=30, network={"patience": 20, "startup": 20})
    group.dishonest[1] = STALLS[stall]
    group.run(seconds=200)
    for me in (0, 2):
        blamed = [event["neighbour"] for event in group.events(me, "lost")]
        assert set(blamed) == {1} or (
            not blamed and drops(group, me) == {"it offered a set, and did not send it"}
        )
        assert 2 - me in group.events(me, "round")[-1]["merged"] and group.events(me, "end")[0]["time"] < 100


def test_a_neighbour_that_stalls_again_and_again_is_waited_for_ever_less():
    group = group_of(nx.complete_graph(3), rounds=64, network={"patience": 5})
    group.slowness[1] = 10**3
    group.run(seconds=2000)
    assert 2 <= len(group.events(0, "lost")) <= 6 and group.events(0, "back")


def test_a_neighbour_cannot_hold_up_a_stop():
    group = group_of(nx.complete_graph(3), network={"patience": 20})
    group.dishonest[1] = changing(m.Status, stop_at=-1)
    group.at(3, lambda: group.dishonest.update({1: lambda sent: [m.Status(99, 99)]}))
    tell_at(group, 3, 0, actions.StopAsked())
    group.at(100, lambda: group.kill(1))
    group.run()
    assert [(event["state"], event["time"] < 60) for me in (0, 2) for event in group.events(me, "end")] == [
        ("interrupted", True)
    ] * 2


def test_a_member_without_the_right_cannot_stop_the_run():
    group = group_of(nx.path_graph(2), rounds=60)
    join_at(group, 1, "eve", rights=[])

    def lie():
        eve = group.ids["eve"]
        order = m.StopOrder(
            eve, 1, Credentials(group.identities[eve], group.directories[eve]).sign("stop", 1)
        )
        group.dishonest[eve] = changing(m.Status, stop_at=20, wave=9, order=order)

    group.at(3, lie)
    assert len(group.run().finished()) == 3


@pytest.mark.parametrize("degree", [0, m.MAX_COUNT])
def test_a_false_degree_wins_no_more_than_a_true_leaf_has(degree):
    network = FakeNetwork(make_spec(nx.complete_graph(4), "relay"))
    network.dishonest[1] = changing(m.Model, degree=degree)
    weights = [event["weights"][0] for event in network.run().events(0, "round")]
    assert set(weights) == {1.5 / (3 + max(1, degree))}


def test_a_false_age_does_not_replace_a_neighbours_model():
    group = group_of(nx.path_graph(2), "gossip", rounds=20)
    group.dishonest[1] = changing(m.Model, age=m.MAX_COUNT)
    merges, carry_out = [], group._work
    group._work = lambda me, process, job: (merges.append((me, job)), carry_out(me, process, job))
    group.run()
    weights = [job.parts[0].weight for me, job in merges if me == 0 and isinstance(job, actions.Merge)]
    assert len(weights) > 10 and max(weights) == 0.75
