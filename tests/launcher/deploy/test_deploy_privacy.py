"""Members who do not trust each other, by default: from planning to the collector, and on to the next run."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from running import COMMAND, events, launcher, summary

from launcher.deploy import outbox
from launcher.plan import request
from launcher.plan.planning import plan
from launcher.runs.ports import reserve_ports
from protocol.errors import InputError
from protocol.record import events as e
from protocol.record.bundle import Bundle

NAMES = ("north", "south")
PATIENT = ["--set", "network.silence=120", "--device", "cpu", "--eval-every", 0]


def write_table(path, seed):
    random = np.random.default_rng(seed)
    rows = [f"{random.normal(100 + 40 * ill, 8):.1f},{['no', 'yes'][ill]}\n" for ill in [0, 1] * 300]
    path.write_text("pulse,ill\n" + "".join(rows) + "99.5,\n")


def test_a_group_has_a_budget_unasked_and_keeps_its_ledgers(tmp_path):
    ports = reserve_ports(2)
    seats = (f"{name},localhost:{port.getsockname()[1]}\n" for name, port in zip(NAMES, ports, strict=True))
    (tmp_path / "list").write_text("name,host\n" + "".join(seats))
    for seed, name in enumerate(NAMES):
        write_table(tmp_path / f"{name}.csv", seed)
    launcher("summarize", "north.csv", "--label", "ill", "--out", "north.json", cwd=tmp_path)
    hosts = ["hosts", "--hosts", "list", "--private", "--label", "ill", "--rounds", 60, *PATIENT]
    planned = launcher(*hosts, "--set", "data.summaries=north.json", "--out", "out", cwd=tmp_path)
    assert "privacy budget of ε = 8" in planned.stderr
    homes = [tmp_path / "out/machines" / name for name in NAMES]
    for home, other in (homes, homes[::-1]):
        launcher("keys", home)
        shutil.copytree(home / "public-keys", other / "public-keys", dirs_exist_ok=True)
    assert "has spent nothing" in launcher("disclose", homes[0]).stdout

    joins = [["join", home, "--data", tmp_path / f"{home.name}.csv"] for home in homes]
    refused = launcher(*joins[0], "--epsilon", 3, expect=2)
    assert "ε = 8" in refused.stdout and "you accept at most 3" in refused.stderr
    assert not (homes[0] / "run/peers/0/events.jsonl").exists()
    members = [subprocess.Popen([*COMMAND, *join], stdout=subprocess.PIPE, text=True) for join in joins]
    said = [member.communicate(timeout=240)[0] for member in members]
    assert [member.returncode for member in members] == [0, 0]
    assert (
        "privacy: ε = 8" in said[0] and "north.csv: left out" in said[0]
    )  # the member alone hears of its rows

    handed = sorted(path for path in (homes[0] / "outbox").rglob("*") if path.is_file())
    assert [path.name for path in handed] == [
        "events.jsonl",
        "ledger.json",
        "model.safetensors",
        "synthetic.npz",
    ]
    assert not any(
        os.fsencode(tmp_path) in path.read_bytes() or b".csv" in path.read_bytes() for path in handed
    )
    page = launcher("disclose", homes[0]).stdout
    assert all(words in page for words in ("`south at ", "the table's summary", "| test |", "of 8, at"))

    for home in homes:
        shutil.move(home, tmp_path / home.name)
    launcher("collect", tmp_path / "out", *(tmp_path / name / "outbox" for name in NAMES))
    result = summary(tmp_path / "out/run")
    assert 7.7 < result["privacy"]["epsilon"] <= 8 and result["privacy"]["delta"] == 1e-5
    assert result["accuracy"]["mean"] > 90 and not result["warnings"]

    # A later run on the same samples: the ledger and the sets go with the member.
    later = launcher(*hosts, "--from", "out/run", "--out", "later", cwd=tmp_path)
    assert "2 of the earlier run's members have spent ε = 8" in later.stderr
    spent = events(tmp_path / "out/run", 1, "spent")[-1]["epsilon"]
    home = tmp_path / "later/machines/south"
    assert f"Earlier runs have spent ε = {spent:.4g}" in launcher("disclose", home).stdout
    assert len(list(home.glob("run/inherited/*.npz"))) == 2


@pytest.mark.parametrize(
    ("flags", "apart", "epsilon"),
    [
        ({"data.folders": "a,b"}, True, 8),
        ({"data.folders": "a,b", "epsilon": "none"}, True, None),
        ({"data.folders": "a,b", "epsilon": "0.5"}, True, 0.5),
        ({"data.folders": "a,b"}, False, None),
        ({}, True, None),
        ({"epsilon": 3}, False, 3),
    ],
)
def test_the_default_budget(flags, apart, epsilon):
    spec = plan(request.gather(**flags), apart=apart).spec
    assert spec.privacy.epsilon == epsilon
    assert (spec.data.holdout == "content") == bool(epsilon and spec.data.folders)


@pytest.mark.parametrize("epsilon", ["0", "-1", "nan", "inf", "off", "", False])
def test_nothing_but_none_turns_it_off(epsilon):
    with pytest.raises(InputError, match="epsilon"):
        plan(request.gather(epsilon=epsilon, **{"data.folders": "a,b"}), apart=True)


@pytest.mark.parametrize("epsilon", [8, "none"])
def test_an_outbox_holds_no_path_and_nothing_of_another_members_set(tmp_path, epsilon):
    bundle = Bundle.at(tmp_path)
    bundle.peer(0).sets.mkdir(parents=True)
    plan(request.gather(epsilon=epsilon)).write(bundle)
    (bundle.peer(0).sets / "1.npz").touch()
    reason = "/home/ann/my code/task.py, line 3: KeyError: 'Jones'"
    logged = [
        e.Warned(topic="method", text="peer 0: ~/ward 7/scans.csv: 3/4 of the rows"),
        e.SetArrived(origin=1, sender=1, hops=1, images=20, classes=[3]),
        e.Error(round=0, reason=reason, trace='File "/home/ann/task.py"'),
        e.End(state="failed", round=0, reason=reason),
    ]
    bundle.peer(0).events.write_bytes(b"".join(map(e.encode, logged)))
    (path,) = (path for path in outbox.fill(bundle, [0, 1]).rglob("*") if path.is_file())
    text = path.read_text()
    assert not any(words in text for words in ("ann", "ward", "[3]")) and len(text.splitlines()) == 4
    assert ("Jones" in text) == (epsilon == "none")
