"""What a release stored opens in this one. Never remake an archive in released/: its release wrote it.

format-1.tar.xz is from ff665b3, format-2.tar.xz from d1ac493, and format-3.tar.xz from f5245cd. Each has one
run of three `relay` peers, one of which leaves: `finished` whole, and stopped near round 30 as a sweep, three
hosts' bundles, a Compose project and a Slurm job. The second also has two members' stopped bundles with their
own rows of Fisher's irises. The third has a stopped group of a founder and an invited member, who hold some
of the digits under a privacy budget.
"""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from running import COMMAND, events, launcher, start, states, summary, weights

from launcher import api
from launcher.runs.ports import reserve_ports
from peer.data.images import load
from protocol.record.folder import RunFolder

ARCHIVES = Path(__file__).with_name("released")


@pytest.fixture(params=[1, 2, 3], ids="format-{}".format)
def stored(request, tmp_path):
    with tarfile.open(ARCHIVES / f"format-{request.param}.tar.xz") as packed:
        packed.extractall(tmp_path)
    return tmp_path


@pytest.fixture
def addresses():
    held = reserve_ports(3)
    yield [{"host": "127.0.0.1", "port": holder.getsockname()[1]} for holder in held]
    for holder in held:
        holder.close()


def assert_went_on_as_the_release_would(run, stored, earliest=30):
    """Other processors round otherwise. Losing a link's drift term moves the weights by over 0.01.

    In format 3, the codec's coarse steps and whitening's random probe let the weights part a little further.
    """
    leeway = 1e-4 if RunFolder(run).read_spec().version < 3 else 5e-3
    assert states(run) == ["finished", "finished", "left"]
    assert events(run, 0, "start")[1]["round"] >= earliest
    assert len(events(run, 0, "condensed")) == 1 and len(events(run, 0, "set")) == 2
    for name, expected in weights(stored / "finished", 0).items():
        assert weights(run, 0)[name] == pytest.approx(expected, abs=leeway)


def test_a_stopped_sweep_is_reported_resumed_and_exported(stored):
    (run,) = (path.parent for path in stored.glob("runs/grid/*/run.json"))
    sets = {path: path.read_bytes() for path in run.rglob("*.npz")}
    assert "interrupted at round" in launcher("report", "runs/grid", cwd=stored).stderr
    assert "keep that release's defaults" in launcher("sweep", "grid.toml", cwd=stored).stderr
    assert "1 finished, 0 to run" in launcher("sweep", "grid.toml", "--dry-run", cwd=stored).stdout
    assert_went_on_as_the_release_would(run, stored)
    assert {path: path.read_bytes() for path in run.rglob("*.npz")} == sets
    launcher("export", run)
    about = json.loads((run / "export/model.json").read_text())
    del about["settings"], about["schema"]  # which the release did not write
    (run / "export/model.json").write_text(json.dumps(about))
    test = load("digits", cache=stored / "cache").test
    np.savez(stored / "test.npz", images=test.inputs)
    for source in (run, run / "export"):
        found = [int(row["prediction"]) for row in api.predict(source, stored / "test.npz")]
        reported = events(stored / "finished", 0, "evaluation")[-1]["accuracy"]
        assert 100 * np.mean(found == test.labels) == pytest.approx(reported, abs=0.3)


def test_a_finished_run_is_read_extended_and_continued(stored):
    run, before = stored / "finished", summary(stored / "finished")
    now = json.loads(launcher("status", run, "--json").stdout)
    assert [now[key] for key in ("accuracy", "bytes", "seconds")] == [
        before[key] for key in ("accuracy", "bytes", "seconds")
    ]
    launcher("report", run, "--out", stored / "report.html")
    start(stored / "next", "--from", run, "--rounds", 2, "--set", "synthetic.iterations=1")
    assert len(list(stored.glob("next/inherited/*.npz"))) == 1
    launcher("resume", run, "--rounds", 310)
    assert [peer["round"] for peer in summary(run)["peers"]] == [310, 310, 5]


def test_bundles_go_on_and_are_collected(stored, addresses):
    homes = sorted(stored.glob("hosts/machines/*"))
    for spec in stored.glob("hosts/**/run.json"):
        spec.write_text(json.dumps(json.loads(spec.read_text()) | {"addresses": addresses}))
    joining = [subprocess.Popen([*COMMAND, "join", home]) for home in homes]
    assert [process.wait() for process in joining] == [0, 0, 0]
    launcher("collect", stored / "hosts")
    assert_went_on_as_the_release_would(stored / "hosts/run", stored)


@pytest.mark.parametrize("stored", [2], indirect=True)
def test_members_with_their_own_data_go_on_and_are_told_that_there_is_no_guarantee(stored, addresses):
    for spec in stored.glob("private/**/run.json"):
        spec.write_text(json.dumps(json.loads(spec.read_text()) | {"addresses": addresses[:2]}))
    joining = [
        subprocess.Popen(
            [*COMMAND, "join", home, "--data", stored / f"sites/{site}.csv"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for site, home in enumerate(sorted(stored.glob("private/machines/*")))
    ]
    assert all("no privacy guarantee" in process.communicate()[0].lower() for process in joining)
    assert [process.returncode for process in joining] == [0, 0]
    launcher("collect", stored / "private")
    result = summary(stored / "private/run")
    assert states(stored / "private/run") == ["finished"] * 2 and result["privacy"] is None
    assert events(stored / "private/run", 0, "start")[1]["round"] >= 30 and result["accuracy"]["mean"] > 80


@pytest.mark.parametrize("stored", [3], indirect=True)
def test_a_private_group_goes_on_and_pays_only_for_its_last_scores(stored):
    ledgers = {path: json.loads(path.read_text()) for path in stored.glob("group/*/run/peers/*/ledger.json")}
    joining = [
        subprocess.Popen([*COMMAND, "join", f"group/{name}", "--data", f"sites/{name}.npz"], cwd=stored)
        for name in ("north", "south")
    ]
    assert [process.wait() for process in joining] == [0, 0]
    assert len(ledgers) == 2
    for path, before in ledgers.items():
        now = json.loads(path.read_text())
        assert now["releases"][:-1] == before["releases"] and now["releases"][-1]["samples"] == "test"
        assert now["epsilon"] == before["epsilon"] <= 8
    launcher("collect", stored / "group/north", stored / "group/south/outbox")
    run = stored / "group/north/run"
    before, after = events(run, 0, "start")
    assert states(run) == ["finished"] * 2 and after["round"] >= 30
    assert after["run"] == before["run"]  # which ends in the digest that its members and invitations hold
    assert [event["origin"] for event in events(run, 0, "set")] == [summary(run)["peers"][1]["id"]]


@pytest.mark.parametrize(("stored", "damaged"), [(1, True), (2, False), (3, False)], indirect=["stored"])
def test_a_compose_files_commands_go_on(stored, addresses, damaged):
    services = yaml.safe_load((stored / "compose/compose.yaml").read_text())["services"]

    def command(name, *more):
        return [
            sys.executable,
            *(word.replace("/job", "compose") for word in services[name]["command"][1:]),
            *more,
        ]

    local = json.dumps({"addresses": addresses})
    if damaged:
        max(stored.glob("compose/run/peers/1/checkpoints/*"), key=lambda path: int(path.stem)).write_text("")
    commands = [command("summary"), *(command(f"peer-{node}", "--local", local) for node in range(3))]
    containers = [subprocess.Popen(words, cwd=stored) for words in commands]
    assert [process.wait() for process in containers] == [0, 0, 0, 0]
    assert_went_on_as_the_release_would(stored / "compose/run", stored, earliest=25 if damaged else 30)
    assert [warning["kind"] for warning in summary(stored / "compose/run")["warnings"]] == [
        "damaged"
    ] * damaged


def test_a_slurm_script_goes_on(stored):
    (stored / "sinfo").write_text("#!/bin/sh\necho node 127.0.0.1\n")
    (stored / "srun").write_text('#!/bin/bash\nwhile [[ $1 == --* ]]; do shift; done\nexec "$@"\n')
    for program in ("sinfo", "srun"):
        (stored / program).chmod(0o755)
    path = os.pathsep.join([str(stored), str(Path(sys.executable).parent), os.environ["PATH"]])
    slurm = {"SLURM_JOB_NODELIST": "node", "SLURMD_NODENAME": "node", "SLURM_JOB_NUM_NODES": "1"}
    environment = os.environ | slurm | {"PATH": path, "SLURM_JOB_ID": str(os.getpid())}
    labels = stored / "slurm/shards/1/labels.npy"
    whole = labels.read_bytes()
    labels.write_bytes(whole[:-8] + bytes([whole[-8] ^ 1]) + whole[-7:])
    assert subprocess.run(["bash", "slurm/job.sbatch"], cwd=stored, env=environment).returncode == 2
    assert len(events(stored / "slurm/run", 0, "start")) == 1
    labels.write_bytes(whole)
    subprocess.run(["bash", "slurm/job.sbatch"], cwd=stored, env=environment, check=True)
    assert_went_on_as_the_release_would(stored / "slurm/run", stored)
