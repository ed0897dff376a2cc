"""Real connections between transports in one process, on loopback."""

import os

import networkx as nx
import psutil
import pytest
import zmq
from mock_peer import SIZES, model
from networks import make_spec
from running import wait_for

from launcher.runs.ports import reserve_ports
from peer.net.connections import Contact
from peer.net.transport import Transport
from protocol.config.spec import Address
from protocol.node import actions as a
from protocol.record import events as e
from protocol.wire.encoding import Encoding
from protocol.wire.messages import Model, Pulse, Status

SPEC = make_spec(nx.path_graph(2))


class Pair:
    def __init__(self):
        self._ports, self._pipe = reserve_ports(3), os.pipe()
        self.addresses = [Address(port=holder.getsockname()[1]) for holder in self._ports]
        self._keys = [zmq.curve_keypair() for _ in range(2)]
        self.ends, self.heard, self.contacts = {}, {0: [], 1: []}, {}

    def start(self, node, address, tell=True, spec=SPEC):
        if node in self.ends:
            self.ends[node].close()
        public, secret = self._keys[node]
        self.contacts[node] = Contact(public, address)
        self.ends[node] = Transport(spec, node, secret, address, Encoding(spec, SIZES), self._pipe[0])
        for other in self.ends if tell else [node]:
            self.ends[other].know(dict(self.contacts))

    def poll(self):
        for node, end in self.ends.items():
            self.heard[node] += end.poll(0)

    def hear(self, node, kind):
        def found():
            self.poll()
            return next((i + 1 for i, each in enumerate(self.heard[node]) if isinstance(each, kind)), 0)

        count = wait_for(found, 30)
        event, self.heard[node] = self.heard[node][count - 1], self.heard[node][count:]
        return event

    def talk(self):
        for node in (0, 1):
            self.hear(node, a.Connected)
        for node in (0, 1):
            self.ends[node].send(1 - node, model(node))
            assert self.hear(1 - node, a.Received).message.round == node

    def connections(self):
        self.poll()
        ports = {address.port for address in self.addresses}
        mine = psutil.Process().net_connections()
        return sum(each.status == psutil.CONN_ESTABLISHED and each.laddr.port in ports for each in mine)

    def close(self):
        for each in (*self.ends.values(), *self._ports):
            each.close()
        for descriptor in self._pipe:
            os.close(descriptor)


@pytest.fixture
def pair():
    made = Pair()
    yield made
    made.close()


@pytest.mark.parametrize("listening", [(0,), (1,), (0, 1)])
def test_one_reachable_end_is_enough_and_one_connection_carries_both_ways(pair, listening):
    for node in (0, 1):
        pair.start(node, pair.addresses[node] if node in listening else None)
    for node in (0, 1):
        pair.ends[node].dial(1 - node)
    pair.talk()
    wait_for(lambda: pair.connections() == 1, 30)
    assert not any(isinstance(each, a.Disconnected) for heard in pair.heard.values() for each in heard)


@pytest.mark.parametrize("comes_back_at", [None, 2])
def test_a_member_comes_back_from_an_address_that_the_other_has_not_heard_of(pair, comes_back_at):
    for node in (0, 1):
        pair.start(node, pair.addresses[node])
    for node in (0, 1):
        pair.ends[node].dial(1 - node)
    pair.talk()
    pair.start(1, comes_back_at and pair.addresses[comes_back_at], tell=False)
    pair.hear(0, a.Disconnected)
    pair.ends[1].dial(0)
    pair.talk()


def test_a_pulse_overtakes_a_model_on_a_slow_uplink_and_hanging_up_loses_nothing(pair):
    slow = make_spec(nx.path_graph(2), network={"bandwidth": 0.01})
    pair.start(0, None, spec=slow)
    pair.start(1, pair.addresses[1])
    pair.ends[0].dial(1)
    pair.hear(0, a.Connected)
    for message in (Model(0, payload=bytes(200_000)), Status(0, 0)):
        pair.ends[0].send(1, message)
    assert pair.hear(1, a.Received).message == Pulse()
    pair.ends[0].hang_up(1)
    assert [type(pair.hear(1, a.Received).message) for _ in range(2)] == [Model, Status]


def test_a_key_is_admitted_and_revoked_while_a_peer_runs(pair):
    pair.start(0, pair.addresses[0])
    pair.start(1, None, tell=False)
    pair.ends[1].dial(0)
    assert "not a member's" in pair.hear(0, e.Refused).reason

    pair.ends[0].know(pair.contacts)
    for node in (0, 1):
        pair.ends[node].dial(1 - node)
    pair.talk()

    pair.ends[0].know(pair.contacts | {1: pair.contacts[1]._replace(is_member=False)})
    pair.ends[1].hang_up(0)
    pair.hear(0, a.Disconnected)
    pair.ends[1].dial(0)
    assert "not a member's" in pair.hear(0, e.Refused).reason
