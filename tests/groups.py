"""Open runs on the fake network, and what to read off them."""

from functools import partial
from itertools import pairwise

import networkx as nx
from networks import make_spec

from experiments.fake_group import FakeGroup


def group_of(graph, method="relay", rounds=150, seed=0, events=(), images=1, **more):
    """Its rounds take a fifth of a second."""
    group = FakeGroup(make_spec(graph, method, events, rounds=rounds, open=True, **more), seed, images=images)
    group.training_time = 0.2
    group.ids = {}
    return group


def join_at(group, when, name, inviter=0, listens=True, rights=None):
    """Afterwards `group.ids[name]` is the newcomer's id. An inviter may be given by name too."""

    def join():
        group.ids[name] = group.join(group.invite(group.ids.get(inviter, inviter), name, rights), listens)

    group.at(when, join)


def tell_at(group, when, member, event):
    group.at(when, lambda: group.tell(group.ids.get(member, member), event() if callable(event) else event))


def split_during(group, start, end, members):
    group.at(start, lambda: group.apart.update(group.ids.get(member, member) for member in members))
    group.at(end, partial(group.apart.clear))


def last_mixing(group, rounds=3):
    """Who took in whose model in the last rounds, among those that finished."""
    graph = nx.empty_graph(group.finished())
    for me in group.finished():
        for event in group.events(me, "round")[-rounds:]:
            graph.add_edges_from((me, other) for other in event["merged"])
    return graph


def longest_round(group, me):
    times = [event["time"] for event in group.events(me, "round")]
    return max(later - earlier for earlier, later in pairwise(times))


def view_of(group, me):
    """Each member's state by name, as that member's log has it."""
    return {event["name"]: event["state"] for event in group.events(me, "member")}
