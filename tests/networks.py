"""Scenarios for the fake network, and what to read off it."""

import msgspec
import networkx as nx
import numpy as np
from hypothesis import strategies as st

from protocol.config.presets import overlay, preset_of
from protocol.config.spec import RunSpec
from protocol.record.events import AnyEvent
from protocol.record.history import History
from protocol.record.summary import summarize

ROUNDS = 14
seeds = st.integers(0, 2**16)


def make_spec(graph, method="dpsgd", events=(), random=None, rounds=ROUNDS, **more):
    nodes = len(graph)
    edges = [(node, nodes) for node in range(nodes)] if method == "federated" else list(graph.edges)
    run = {"id": "t", "topology": "t", "nodes": nodes, "edges": edges, "train": {"rounds": rounds}}
    run |= {"churn": {"events": events, "random": random}, "checkpoints": {"every": 3}}
    return RunSpec.checked(overlay(preset_of(method), run, more))


@st.composite
def graphs(draw, most=9):
    """Connected, and irregular: a random tree with a few more edges."""
    nodes = draw(st.integers(2, most))
    graph = nx.Graph([(node, draw(st.integers(0, node - 1))) for node in range(1, nodes)])
    pairs = st.tuples(st.integers(0, nodes - 1), st.integers(0, nodes - 1))
    graph.add_edges_from((a, b) for a, b in draw(st.lists(pairs, max_size=nodes)) if a != b)
    return graph


@st.composite
def scenarios(draw, kinds=("leave", "pause")):
    """Node 0 stays throughout. Rounds are few, so that events often coincide."""
    graph, events = draw(graphs()), []
    for node in range(1, len(graph)):
        if kind := draw(st.sampled_from([None, *kinds])):
            event = {"node": node, "round": draw(st.integers(0, 5)), "kind": kind}
            if kind == "pause":
                event["until"] = event["round"] + draw(st.integers(1, 7))
            if kind == "restart":
                event |= {"kind": "crash", "restart_after": draw(st.sampled_from([0, 0.1, 1.5]))}
            events.append(event)
    return graph, events, draw(st.sampled_from([None, {"stay": 0.7}]))


def closed_rounds(network, round):
    return {
        node: event
        for node in range(network.spec.members)
        for event in network.events(node, "round")
        if event["round"] == round
    }


def mixing_matrix(network, round):
    matrix = np.eye(network.spec.members)
    for node, event in closed_rounds(network, round).items():
        matrix[node, event["merged"]] = event["weights"]
        matrix[node, node] -= sum(event["weights"])
    return matrix


def is_one_network(network, rounds):
    graph = nx.empty_graph(network.finished())
    for round in rounds:
        for node, event in closed_rounds(network, round).items():
            graph.add_edges_from((node, other) for other in event["merged"])
    return nx.is_connected(graph)


def histories_of(network):
    logs = {node: msgspec.convert(network.logs[node], list[AnyEvent]) for node in range(network.spec.members)}
    return {node: History(log) for node, log in logs.items()}


def outcome(network, histories=None):
    """The summary's state of each peer, and its warnings by kind."""
    summary = summarize(network.spec, histories or histories_of(network))
    assert summary["state"] == "finished"
    return [peer["state"] for peer in summary["peers"]], {w["kind"]: w["text"] for w in summary["warnings"]}
