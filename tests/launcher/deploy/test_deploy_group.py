"""A group's life, by the commands that its members type."""

import contextlib
import csv
import json
import socket
import subprocess
import time

import numpy as np
import pytest
import running
from netns import network  # noqa: F401
from sklearn.datasets import load_digits
from test_docs import ROOT, blocks, shell

from experiments.group import DIGITS, Group, write_digits
from launcher import api
from launcher.runs.ports import reserve_ports
from protocol.errors import InputError
from protocol.record import events as e

# ruff: noqa: F811
QUICK = ["--model", "linear", "--epsilon", "none", "--eval-every", 0, "--set", "synthetic.iterations=0"]
ENDLESS = ["--rounds", 100_000, "--set", "network.pace=0.05", "--set", "network.silence=30"]


@contextlib.contextmanager
def two_ports():
    """The first of two free ones in a row."""
    while True:
        with reserve_ports(1)[0] as first, socket.socket() as second:
            try:
                second.bind(("0.0.0.0", first.getsockname()[1] + 1))
            except OSError:
                continue
            second.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            yield first.getsockname()[1]
            return


def states(member):
    return api.status(member.home).members


def test_invited_members_replace_every_founder_and_keep_their_classes(tmp_path):
    with Group(tmp_path) as group:
        lab, bo, cy = (group.member(name, listens=name == "bo") for name in ("lab", "bo", "cy"))
        port = group.enter_context(two_ports())
        (tmp_path / "hosts").write_text(f"localhost:{port} name=lab peers=2")
        own = json.dumps([str(write_digits(tmp_path / f"{n}.npz", [2 * n, 2 * n + 1])) for n in range(2)])
        options = [*QUICK, *ENDLESS, *DIGITS, "--eval-every", 50, "--set", f"data.folders={own}"]
        lab.run("hosts", "--hosts", tmp_path / "hosts", "--out", tmp_path / "plan", *options)
        (tmp_path / "plan/machines/lab").rename(lab.home)
        stale, for_bo = lab.invite("late", expires="1s"), lab.invite("bo")
        lab.start()
        bo.join(for_bo, range(4, 7)).until_it_mixes()
        assert "can reach lab-0" in bo.printed and f"can reach this machine at {bo.listen}" in bo.printed

        (altered := tmp_path / "altered").write_text(stale.read_text().replace('"late"', '"eve"'))
        for file, why in ((for_bo, "used"), (stale, "expired"), (altered, "altered")):
            with pytest.raises(InputError, match=why):
                api.join(file, out=tmp_path / "eve", say=len)
            assert not (tmp_path / "eve").exists()
            assert why == "altered" or any(why in each.reason for each in lab.events(e.Refused))

        for_cy, said = lab.invite("cy", rights=["invite"]), []
        api.leave(lab.home, say=said.append)
        assert "keep your set" in said[-1]
        lab.ends_with(0)
        cy.join(for_cy, range(7, 10)).until_it_mixes(110)  # by an inviter that is gone
        assert "cannot reach lab-0" in cy.printed and "on its side" in cy.printed
        assert cy.sets == {0, 1, bo.id, cy.id}
        assert np.mean(cy.events(e.Evaluation)[-1].class_recall[:4]) > 70
        assert states(cy) == {"lab-0": "left", "lab-1": "left", "bo": "present", "cy": "running"}
        for command in (api.stop, lambda home: api.remove(home, "bo")):
            with pytest.raises(InputError, match="lies with bo"):
                command(cy.home)
        api.stop(bo.home)
        for member in (bo, cy):
            member.ends_with(130)


def test_a_member_comes_back_with_other_data_and_has_forgotten_who_left_meanwhile(tmp_path):
    moments = ["--method", "moments", "--model", "linear", "--epsilon", "none", "--set", "data.min_count=1"]
    with Group(tmp_path) as group:
        hub, ada, bo = (group.member(name, listens=name == "hub") for name in ("hub", "ada", "bo"))
        group.found(hub, (), *moments, *ENDLESS)
        for member, classes in ((ada, range(5)), (bo, range(5, 8))):
            member.join(hub.invite(member.name), classes)
        bo.until_it_mixes()
        ada.until_it_mixes().until(lambda: bo.id in ada.sets)
        ada.interrupt()
        assert "only this machine" in ada.printed
        bo.until_it_mixes(3)

        said = []
        api.leave(bo.home, forget=True, say=said.append)
        assert "exactly" in said[-1]
        hub.until(lambda: bo.id not in hub.sets)
        write_digits(ada.data, [*range(5), 9])
        ada.start().until_it_mixes(3)
        hub.until(lambda: 9 in hub.events(e.SetArrived)[-1].classes)
        assert bo.id not in ada.sets
        hub.until_it_mixes(3)

        api.remove(hub.home, "ada", say=said.append)
        ada.ends_with(1)
        assert "removed" in ada.printed and "removed by hub" in ada.run("join", ada.home, expect=2)
        hub.interrupt()
        assert not any(each.topic == "limit" for each in ada.events(e.Warned))
        assert states(hub) == {"hub": "suspended", "ada": "removed", "bo": "left"}

    alone = ["--set", f"data.folders={json.dumps([str(ada.data)])}", "--rounds", 2]
    running.start(tmp_path / "never", *moments, *DIGITS, *alone)
    expected = running.weights(tmp_path / "never", 0)
    for member in (hub, ada):
        for name, found in running.weights(member.home / "run", member.id).items():
            assert np.abs(found).max() > 0 and np.allclose(found, expected[name], atol=1e-5)


def test_three_of_five_behind_nat_end_within_a_point_of_an_open_run(network, tmp_path):
    rounds, shares = 200, [range(2 * turn, 2 * turn + 2) for turn in range(5)]
    options = [*QUICK, "--rounds", rounds, "--batch-size", 64, "--set", "network.silence=30"]
    with Group(tmp_path, network) as group:
        behind, routers = zip(*(network.add_host_behind_nat() for _ in range(3)), strict=True)
        first, second, *hidden = members = [
            group.member(name, listens=isinstance(host, int), host=host)
            for name, host in zip("abcde", (0, 1, *behind), strict=True)
        ]
        hidden[0].listen = f"{network.address(routers[0])}:7400"  # which its router does not forward
        group.found(first, shares[0], *options, "--quorum", 5, "--set", "network.pace=0.03")
        for member, classes in zip(members[1:], shares[1:], strict=True):
            member.join(first.invite(member.name), classes)
        mover = hidden[-1].until_it_mixes(rounds // 2)
        network.move(routers[-1], "10.77.0.200")
        moved = time.time()

        def callers(host):
            return subprocess.check_output(
                network.command(host, "ss", "-Htn", "state", "established"), text=True
            )

        mover.until(lambda: "10.77.0.200" in callers(0) + callers(1))
        assert "192.168." not in callers(0) + callers(1)
        for member in members:
            member.ends_with(0)
        assert sum(bool(each.merged) for each in mover.events(e.RoundClosed, moved)) > rounds // 8
        assert "cannot reach this machine" in hidden[0].printed and "on this side" in hidden[0].printed
        assert all("counter packets 0 " not in network.nft(router, "list ruleset") for router in routers)

    running.launcher("collect", first.home, *(member.home for member in members))
    folders = json.dumps([str(member.data) for member in members])
    unhindered = running.start(tmp_path / "open", *options, *DIGITS, "--set", f"data.folders={folders}")
    result = running.summary(first.home / "run")
    assert [peer["state"] for peer in result["peers"]] == ["finished"] * 5
    assert result["accuracy"]["mean"] > max(80, unhindered["accuracy"]["mean"] - 1)
    assert second.sets == {member.id for member in members}


def test_the_manuals_page_on_groups(tmp_path):
    """Its text has the reader wait twice, for a member to train."""
    text = (ROOT / "docs/group.md").read_text()
    (tmp_path / "labs.py").write_text(blocks("docs/group.md", "python")[0])
    script = "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n" + "".join(blocks("docs/group.md", "sh"))
    for command, name in (("launcher invite south", "south"), ("launcher status", "east")):
        trains = (
            f"until grep -qs 'idle.:null' {name}/run/peers/*/events.jsonl; do kill -0 $!; sleep 0.2; done"
        )
        script = script.replace(command, f"{trains}\n{command}")
    assert "--epsilon none" not in text and "pace=0.5" in script
    script = script.replace("pace=0.5", "pace=0.25")  # no reader has to type meanwhile
    with reserve_ports(1)[0] as one, reserve_ports(1)[0] as other:
        for usual, holder in ((7400, one), (7401, other)):
            script = script.replace(f":{usual}", f":{holder.getsockname()[1]}")
        try:
            shell(script, tmp_path)
        finally:
            for name in ("north", "south", "east"):
                running.kill_all(tmp_path / name / "run")
    result = running.summary(tmp_path / "south/run")
    assert {peer["name"]: peer["state"] for peer in result["peers"]} == {
        "north": "left",
        "south": "finished",
        "east": "finished",
    }
    assert 7 < result["privacy"]["epsilon"] <= 8.001
    with open(tmp_path / "predictions.csv") as file:
        predicted = np.array([int(row["prediction"]) for row in csv.DictReader(file)])
    truth = load_digits().target[-100:]
    assert np.mean(predicted == truth) > 0.5 and np.mean((predicted == truth)[truth < 4]) > 0.4
