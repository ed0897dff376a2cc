"""Members join, move, leave and are removed, one situation at a time."""

from functools import partial

import networkx as nx
import pytest
from groups import group_of, join_at, last_mixing, longest_round, split_during, tell_at, view_of
from hypothesis import given, settings
from networks import make_spec, scenarios, seeds

from experiments.fake_group import FakeGroup
from experiments.fake_network import FakeNetwork
from protocol.directory.invitations import return_request
from protocol.node import actions as a


@settings(max_examples=20)
@given(scenarios(("leave", "pause", "join")), seeds)
def test_an_open_run_that_nobody_changes_equals_the_planned_one(scenario, seed):
    spec = make_spec(scenario[0], "relay", *scenario[1:])
    assert FakeGroup(spec, seed).run().finished() == FakeNetwork(spec, seed + 1).run().finished()


@pytest.mark.parametrize("method", ["relay", "dpsgd", "gossip", "federated"])
def test_a_newcomer_gets_the_model_and_the_sets_and_stalls_nobody(method):
    group = group_of(nx.cycle_graph(4), method, rounds=60)
    join_at(group, 4, "eve", listens=False)
    group.run()
    eve = group.ids["eve"]
    rounds = group.events(eve, "round")
    first = next(index for index, event in enumerate(rounds) if not event["idle"])
    assert rounds[0]["round"] > 5 and rounds[first - 1]["merged"] and rounds[first]["time"] < 4 + 1 + 3
    assert len(group.finished()) == group.spec.members + 1 and nx.is_connected(last_mixing(group, 20))
    assert max(longest_round(group, node) for node in range(4)) < 1
    assert not any(group.events(node, "lost") for node in group.finished())
    if method == "relay":
        assert all(held.keys() == group.finished().keys() for held in group.in_use.values())


def test_one_founder_waits_for_its_quorum_and_can_serve_a_group_that_only_dials_out():
    group = group_of(nx.empty_graph(1), rounds=20, quorum=4)
    for index, name in enumerate("abc"):
        join_at(group, 20 * (index + 1), name, listens=False)
    group.run()
    assert [group.events(me, "round")[0]["round"] for me in group.finished()] == [0] * 4
    assert group.events(0, "round")[0]["time"] > 61 and last_mixing(group).degree[0] == 3


def test_invited_members_replace_every_founder_and_invite_in_their_turn():
    group = group_of(nx.cycle_graph(3))
    group.on_train = lambda me, job: group.set_of(me, 77) if job.last else None
    join_at(group, 1, "a")
    join_at(group, 1, "b", inviter=2, listens=False)
    for founder in range(3):
        tell_at(group, 8, founder, a.LeaveAsked())
    join_at(group, 14, "c", inviter="b")
    group.run()
    assert [group.endings[founder].state for founder in range(3)] == ["left"] * 3
    assert group.finished().keys() == set(group.ids.values()) and nx.is_connected(last_mixing(group))
    for me in group.finished():
        assert view_of(group, me) == dict.fromkeys("012", "left") | dict.fromkeys("abc", "present")
        assert [group.in_use[me][founder].counts for founder in range(3)] == [(0, 77), (1, 77), (2, 77)]


def test_newcomers_get_an_even_share_of_a_budget_that_the_founders_had_filled():
    group = group_of(nx.cycle_graph(3), rounds=60, images=30, synthetic={"budget": 60 * 64})
    for index in range(4):
        join_at(group, 1 + index, f"m{index}")
    group.run()
    for me in group.finished():
        assert group.in_use[me] == {origin: held for origin, (held, _) in group.sets[me].items()}
        kept = [sum(held.per_class) for origin, held in group.in_use[me].items() if origin != me]
        assert len(kept) == 6 and min(kept) >= 9 and sum(kept) <= 60 and not group.events(me, "dropped")


def test_an_invitation_holds_while_its_inviter_is_down():
    group = group_of(nx.cycle_graph(3), rounds=60)
    invitation = group.invite(0, "eve")
    group.at(1, partial(group.kill, 0))
    group.at(4, lambda: group.ids.update(eve=group.join(invitation)))
    assert group.run().finished().keys() == {1, 2, group.ids["eve"]}


def test_forgetting_reaches_a_member_that_was_down():
    group = group_of(nx.cycle_graph(4))
    group.at(2, partial(group.kill, 2, restart_after=10))
    tell_at(group, 5, 0, a.LeaveAsked(forget=True))
    join_at(group, 16, "eve", inviter=1)
    group.run()
    assert len(group.finished()) == 4 and group.events(2, "forgot")[0]["time"] > 12
    assert all(
        group.sets[me].keys() == group.in_use[me].keys() == group.finished().keys() for me in group.finished()
    )


def test_a_removed_member_is_told_and_stays_out():
    group = group_of(nx.cycle_graph(4), rounds=60)
    tell_at(group, 3, 0, a.RemoveAsked(2))
    answers, identity = [], group.identities[2]
    group.at(
        6, lambda: answers.append(group.knock(3, return_request(group.directories[2], identity), identity))
    )
    group.run()
    assert (group.endings[2].state, group.endings[2].reason) == ("removed", "it was removed by 0")
    assert answers[0].refusal == "2 is no longer a member: it was removed by 0"
    assert sorted(last_mixing(group)) == [0, 1, 3] and nx.is_connected(last_mixing(group))


def test_removing_and_stopping_need_the_right():
    group = group_of(nx.path_graph(2), rounds=60)
    join_at(group, 1, "eve", rights=["invite"])
    tell_at(group, 5, "eve", a.RemoveAsked(0))
    tell_at(group, 5, "eve", a.StopAsked())
    assert len(group.run().finished()) == 3
    assert [event["reason"] for event in group.events(group.ids["eve"], "refused")] == [
        f"eve was invited without the right to {right}" for right in ("remove", "stop")
    ]


def test_an_invited_member_stops_everyone_at_one_round_and_all_resume():
    group = group_of(nx.cycle_graph(3), rounds=80)
    for index in range(6):
        join_at(group, 1, f"m{index}", listens=index % 2)
    tell_at(group, 8, "m0", a.StopAsked())
    group.run()
    assert (
        len({(ending.state, ending.round) for ending in group.endings.values()}) == 1 and not group.finished()
    )
    assert len(group.run().finished()) == 9 and nx.is_connected(last_mixing(group))
    assert not any(group.events(me, "lost") for me in group.finished())


@pytest.mark.parametrize("listens", [False, True])
def test_a_suspended_member_holds_nobody_up_and_comes_back_from_another_address(listens):
    group = group_of(nx.cycle_graph(3))
    join_at(group, 1, "eve", listens=listens)
    tell_at(group, 6, "eve", a.SuspendAsked())
    group.at(6 - 1e-6, lambda: group.slowness.update({group.ids["eve"]: 200}))  # its checkpoint takes a while
    group.at(15, group.slowness.clear)
    group.at(10, lambda: group.move(group.ids["eve"]))
    group.at(20, lambda: group.start(group.ids["eve"], rejoining=True))
    group.run()
    eve = group.ids["eve"]
    assert [event["state"] for event in group.events(eve, "end")] == ["suspended", "finished"]
    backs = [event["time"] for node in range(3) for event in group.events(node, "back")]
    states = [event["state"] for event in group.events(0, "member") if event["member"] == eve]
    assert min(backs) > 20 and states.count("lost") == 1
    assert max(longest_round(group, node) for node in range(3)) < 1 and last_mixing(group).degree[eve] >= 2
    assert all(
        directory.members[eve].address == group.addresses[eve] for directory in group.directories.values()
    )


def test_a_member_whose_connections_die_does_not_run_off_alone():
    group = group_of(nx.star_graph(3), dial_out=[1, 2, 3])
    group.at(5, partial(group.move, 2))
    group.run()
    assert group.events(2, "back") and not group.events(2, "alone") and last_mixing(group).degree[0] == 3


def test_of_two_who_use_one_invitation_across_a_partition_the_first_stays():
    group = group_of(nx.cycle_graph(4), rounds=250)
    invitation = group.invite(0, "eve")
    split_during(group, 1, 25, [2, 3])
    group.at(2, lambda: group.ids.update(first=group.join(invitation)))
    group.at(4, lambda: group.ids.update(second=group.join(invitation)))
    group.run()
    assert group.endings[group.ids["second"]].reason == "its invitation had been used already"
    assert group.finished().keys() == {0, 1, 2, 3, group.ids["first"]} and nx.is_connected(last_mixing(group))


def test_a_newcomer_that_comes_after_the_end_says_so():
    group = group_of(nx.path_graph(2), rounds=10, network={"startup": 20})
    group.at(1, lambda: group.ids.update(eve=group.join(group.invite(0, "eve"), condensing=30)))
    assert "the run may have ended" in group.run().endings[group.ids["eve"]].reason
