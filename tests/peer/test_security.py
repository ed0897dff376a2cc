"""Only members are admitted, each as itself, and no message of theirs crashes a peer."""

import contextlib
import json
import random
import socket
from dataclasses import replace

import numpy as np
import psutil
import running
import zmq
from faults import Trial
from mock_peer import SIZES, mocked, model

from experiments.fuzz import absurd
from peer.runtime.loop import MAX_COMPLAINTS
from protocol.wire import messages as m
from protocol.wire.encoding import Encoding

POISON = 1e6
PLAIN_GREETING = (
    b"\xff\0\0\0\0\0\0\0\1\x7f\3\1NULL".ljust(64, b"\0") + b"\4\x1a\5READY\x0bSocket-Type\0\0\0\4PUSH"
)


def finish(mock):
    mock.send(m.Churned(mock.spec.train.rounds, "finished"))
    assert mock.host.wait(100) == 0
    assert all(np.abs(array).max() < 10 for array in running.weights(mock.out, 0).values())


def reasons(events):
    return [event["reason"] for event in events]


def test_only_members_are_heard_and_each_only_as_itself(tmp_path):
    with mocked(tmp_path / "run", "dpsgd", 1) as mock:
        poison = mock.codec.encode(1, model(0, POISON))
        address = ("127.0.0.1", mock.spec.addresses[0].port)
        with socket.create_connection(address) as raw:  # by hand, since ZeroMQ's client would hang up first
            raw.sendall(PLAIN_GREETING + bytes([0, len(poison[0])]) + poison[0])
            assert "no key" in mock.wait_for("refused")[0]["reason"]
        stranger, other_server = zmq.curve_keypair(), zmq.curve_keypair()[0]
        for keys, server, reason in [
            (stranger, None, "not a member's"),
            (mock.keys(0), None, "not a member's"),
            (stranger, other_server, "another run"),
            ((mock.keys(1)[0], stranger[1]), None, "another run"),  # a member's public key is not enough
        ]:
            before = len(mock.events("refused"))
            push = mock.dial(keys, server)
            with contextlib.suppress(zmq.Again):
                push.send_multipart(poison)
            mock.wait_for("refused", before + 1)
            push.close(linger=0)
            running.wait_for(lambda: reason in reasons(mock.events("refused"))[-1])  # noqa: B023
        with socket.create_connection(address) as raw:
            raw.sendall(b"\x01\x00" + bytes([len(poison[0]) + 1, 0]) + poison[0])  # ZMTP 1 has no handshake

        mock.dial(mock.keys(2)).send_multipart(poison)
        mock.wait_for("dropped")
        mock.send(Encoding(mock.spec.model_copy(update={"id": "earlier"}), SIZES).encode(1, model(0, POISON)))
        false, stale = mock.wait_for("dropped", 2)
        assert (false["sender"], false["reason"]) == (2, "false sender: member 2 spoke as 1")
        assert (stale["sender"], stale["reason"]) == (1, "the message belongs to another run")
        assert not mock.events("training")

        mock.send(model(0))
        assert mock.wait_for("round")[0]["merged"] == [1]
        finish(mock)


def test_bad_models_are_dropped_and_logged_and_the_run_goes_on(tmp_path):
    bad = [
        (replace(model(0, POISON), payload=model(0, POISON).payload[:-1]), "wrong-shaped model: 2599 bytes"),
        (model(1, POISON, values=651), "wrong-shaped model: 2604 bytes"),
        (model(2, values=0), "wrong-shaped model: 0 bytes"),
        (model(3, np.nan), "non-finite model"),
        (model(4, -np.inf), "non-finite model"),
    ]
    with mocked(tmp_path / "run", "dpsgd", len(bad) + 1) as mock:
        for round, (message, reason) in enumerate(bad):
            mock.send(message)
            closed = mock.wait_for("round", round + 1)[round]
            assert closed["merged"] == [] and reason in closed["skipped"]["1"]
            assert reason in mock.events("dropped")[round]["reason"]

        header, payload = mock.codec.encode(1, model(5, POISON))
        oversized = mock.dial(mock.keys(1))
        cut_off = oversized.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        oversized.send_multipart([header, bytes(2 * mock.codec.max_frame)])
        assert cut_off.poll(100_000)
        mock.send([header[:-3], payload], [header], [header, *[payload] * 1000])
        found = reasons(mock.wait_for("dropped", len(bad) + 3)[len(bad) :])
        assert "not msgpack" in found[0] and "frames" in found[1] and "frames" in found[2]

        mock.send(*[[b"junk"]] * 3 * MAX_COMPLAINTS, model(5))
        assert mock.wait_for("round", 6)[5]["merged"] == [1]
        assert MAX_COMPLAINTS <= len(mock.events("dropped")) <= 2 * MAX_COMPLAINTS
        finish(mock)


def offer(mock, held):
    """Have peer 0 ask for a set, and answer with `held`."""
    mock.send(m.Catalog(64, ((held.origin, 0, held.size, 0, False),)))
    mock.hear(lambda message: message == m.Want(((held.origin, 0, held.size),)))
    mock.send(held)


def test_bad_sets_are_dropped_and_absurd_values_crash_nobody(tmp_path):
    good = m.SyntheticSet(1, 0, (m.MAX_COUNT,) * 10, (1,) * 10, (1, 2, 7), bytes(140))
    with mocked(tmp_path / "run", "relay", 100) as mock:
        offer(mock, replace(good, origin=2, payload=bytes(139)))
        assert "wrong-shaped set" in mock.wait_for("dropped")[0]["reason"]
        offer(mock, mock.sealed(good))
        assert mock.wait_for("set")[0]["origin"] == 1
        mock.send(
            replace(good, shape=(3, 2, 7)),
            replace(good, shape=(1, 2**40, 2**40), per_class=(0,) * 10, payload=b""),
            replace(good, counts=(1,)),
            m.Catalog(64, ((99, 0, 1, 1, False),)),
        )
        assert len(mock.wait_for("dropped", 5)) == 5
        assert sorted(path.name for path in (mock.out / "peers/0/sets").iterdir()) == ["0.npz", "1.npz"]

        draws = random.Random(0)
        for round in range(95):
            facts = ((0, 1, m.LOST), (2, 1, m.LOST), (7, 1, m.LEFT))
            wild = absurd(replace(model(round), facts=facts), draws)
            mock.send(
                replace(wild, round=round, trailer=0),
                absurd(m.Want(((0, 0, 1), (1, 0, 1))), draws),
                absurd(good, draws),
            )
            mock.send(m.Status(round, round))
            mock.wait_for("round", round + 1)
        assert sum(bool(event["merged"]) for event in mock.events("round")) > 20
        mock.send(m.Status(2**31 - 1, 2**31 - 1))
        finish(mock)


def test_two_runs_share_a_machine_each_on_loopback_with_keys_of_its_own(tmp_path):
    first, second = (Trial(tmp_path / name, "dpsgd", 20) for name in "ab")
    with first.during({"do": "wait", "step": 5}):
        first.until_waiting(0, 1, 2, 3)
        sockets = [found for process in first.processes() for found in process.net_connections()]
        listening = [found.laddr for found in sockets if found.status == psutil.CONN_LISTEN]
        addresses = json.loads((first.out / "run.json").read_text())["addresses"]
        assert set(listening) == {("127.0.0.1", address["port"]) for address in addresses}
        second.run()
        first.go()
    assert running.same_models(first.out, second.out, range(4))
    secrets = set()
    for trial in (first, second):
        assert (trial.out / "keys").stat().st_mode & 0o777 == 0o700
        written = [path for path in trial.out.rglob("*") if path.is_file() and path.parent.name != "keys"]
        everything = b"".join(path.read_bytes() for path in written) + (trial.stdout + trial.stderr).encode()
        for path in (trial.out / "keys").iterdir():
            assert path.read_bytes().strip() not in everything
            if path.suffix == ".key_secret":
                assert path.stat().st_mode & 0o777 == 0o600
                secrets.add(path.read_bytes())
    assert len(secrets) == 8
