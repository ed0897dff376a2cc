"""What a newcomer takes from a door, and whom it blames. The member behind the door never trains."""

import os
import socket
import threading

import networkx as nx
import pytest
import running
from mock_peer import SIZES
from networks import make_spec

from experiments.group import DIGITS, Group
from launcher import api
from launcher.deploy.choices import Choices
from peer.net.door import Door
from peer.net.keys import make_keys
from peer.net.reach import Attempt, findings, try_all
from peer.net.transport import Transport
from peer.runtime.context import Context
from peer.runtime.members import Members
from protocol.config.spec import Address
from protocol.errors import InputError
from protocol.record import events as e
from protocol.record.bundle import Bundle
from protocol.record.folder import RunFolder
from protocol.wire.encoding import Encoding

MODEL = """
import os, pathlib
from torch import nn

pathlib.Path(os.environ["MARK"]).touch()

def model(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes))
"""


@pytest.fixture(scope="module")
def door(tmp_path_factory):
    """A founder whose model is code, and the events at its door. With no node behind it, it admits nobody."""
    folder = tmp_path_factory.mktemp("door")
    (folder / "mine.py").write_text(MODEL)
    with Group(folder) as group, pytest.MonkeyPatch.context() as patch:
        founder = group.member("ada")
        patch.setenv("MARK", str(folder / "tried"))
        place = ("--name", "ada", "--listen", founder.listen, "--out", founder.home)
        founder.run("found", *place, *DIGITS, "--model", f"{folder}/mine.py:model", "--epsilon", "none")
        patch.setenv("MARK", str(folder / "ran"))
        bundle = Bundle.at(founder.home)
        spec, heard, over, pipe = bundle.read_spec(), [], threading.Event(), os.pipe()
        members = Members(Context(spec, SIZES, bundle, 0, None, None, spec.addresses[0]))
        transport = Transport(
            spec, 0, members.secret, spec.addresses[0], Encoding(spec, SIZES), pipe[0], Door(members.desk())
        )

        def serve():
            while not over.is_set():
                heard.extend(transport.poll(1))

        (thread := threading.Thread(target=serve)).start()
        yield founder, heard
        over.set()
        thread.join()
        transport.close()


def test_code_is_fetched_to_be_read_and_neither_runs_nor_spends_the_invitation(door, tmp_path):
    founder, heard = door
    invitation = founder.invite("bo")
    assert invitation.stat().st_mode & 0o777 == 0o600 and invitation.stat().st_size < 4096
    with pytest.raises(InputError, match=r"the model is Python code: read .*bo/model.py"):
        api.join(invitation, out=tmp_path / "bo", say=len)
    assert (tmp_path / "bo/model.py").read_text() == MODEL
    assert (founder.group.folder / "tried").exists() and not (founder.group.folder / "ran").exists()
    assert heard == []
    secret = Bundle.at(founder.home).secret_key(0).read_bytes()
    assert all(secret not in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_files_other_than_the_signed_ones_are_not_kept(door, tmp_path):
    founder, _ = door
    invitation, code = founder.invite("cy"), founder.home / "model.py"
    code.write_text(MODEL.replace("64", "65"))
    try:
        with pytest.raises(InputError, match="other settings or files than the invitation names"):
            api.join(invitation, out=tmp_path / "cy", say=len)
    finally:
        code.write_text(MODEL)
    assert not (tmp_path / "cy").exists()


def test_another_runs_invitation_is_refused_and_logged(door, tmp_path):
    founder, heard = door
    path = Bundle.at(founder.home).spec
    own = path.read_text()
    path.write_text(own.replace('"id": "', '"id": "other'))
    invitation = founder.invite("di")
    path.write_text(own)
    with pytest.raises(InputError, match="for another run"):
        api.join(invitation, out=tmp_path / "di", say=len)
    assert isinstance(heard[-1], e.Refused) and "for another run" in heard[-1].reason


def test_a_dry_run_shows_the_terms_and_writes_nothing(door, tmp_path):
    invitation = door[0].invite("ed", rights=[])
    shown = running.launcher("join", invitation, "--out", tmp_path / "ed", "--dry-run").stdout
    for line in (
        "as ed",
        "no privacy guarantee",
        "model is Python code",
        "no data",
        "only dial out",
        "group: none",
    ):
        assert line in shown
    assert not (tmp_path / "ed").exists()


@pytest.mark.parametrize(
    ("outcomes", "blamed"),
    [
        (["silent", "open"], "on its side"),
        (["silent", "closed"], "on its side"),
        (["silent", "silent"], "probably on this side"),
        (["silent"], "on either side"),
        (["no route", "open"], "on this side"),
    ],
)
def test_the_right_side_is_blamed(outcomes, blamed):
    attempts = [Attempt("x", b"", Address(port=1), each, ip=str(n)) for n, each in enumerate(outcomes)]
    assert f"({blamed}:" in next(findings(attempts))


def test_an_open_port_is_told_from_a_closed_one():
    with socket.create_server(("127.0.0.1", 0)) as listening, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        attempts = [Attempt("x", b"", Address(port=each.getsockname()[1])) for each in (listening, closed)]
        try_all(attempts)
    assert [attempt.outcome for attempt in attempts] == ["open", "closed"]


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"listen": "lab.example"}, "has no port"),
        ({"listen": "lab.example:80"}, "not a port from 1024"),
        ({"bind": "0.0.0.0:7000"}, "goes with --listen"),
        ({"listen": "lab.example:7400", "bind": "lab.example"}, "own IP addresses"),
    ],
)
def test_a_bad_address_is_named(options, fault):
    with pytest.raises(InputError, match=fault):
        Choices.given(**options).address()


def test_only_a_planned_late_members_key_may_come_after_the_start(tmp_path):
    addresses = [{"port": 7400 + node} for node in range(3)]
    spec = make_spec(nx.path_graph(3), events=[{"node": 2, "round": 5, "kind": "join"}], addresses=addresses)
    make_keys(run := RunFolder(tmp_path), spec, range(3))
    late = run.public_key(2).rename(tmp_path / "late")
    members = Members(Context(spec, SIZES, run, 0, None, None))
    assert members.contacts().keys() == {0, 1} and not list(members.find_keys())
    late.rename(run.public_key(2))
    assert [found.member for found in members.find_keys()] == [2] and 2 in members.contacts()
    run.public_key(1).unlink()
    with pytest.raises(InputError, match=r"lacks 1\.key"):
        Members(Context(spec, SIZES, run, 0, None, None))
