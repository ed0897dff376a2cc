"""The command line and the Python interface, as users call them."""

import json
import os
import pty
import subprocess
import sys

import pytest
from click.testing import CliRunner
from running import COMMAND, LINEAR, SMALL, background, launcher, wait_for_round

from launcher import api
from launcher.cli.commands import main
from launcher.plan import request
from launcher.plan.planning import plan
from protocol.errors import InputError


def invoke(*arguments, expect=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return result


def planned(*arguments):
    return json.loads(invoke("start", "--dry-run", *arguments).stdout)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_defaults_then_the_file_then_flags_then_set(tmp_path):
    (tmp_path / "study").mkdir()
    (tmp_path / "study/churn.json").write_text('{"2": 3}')
    (tmp_path / "study/run.toml").write_text(
        'method = "augment"\nnodes = 6\nchurn = "churn.json"\nepochs = 3\nlr = 0.5\n[train]\nbatch_size = 4\n'
    )
    spec = planned("study/run.toml", "--rounds", 9, "--lr", 0.2, "--nodes", 8, "--set", "train.lr=0.3")
    assert (spec["nodes"], len(spec["edges"]), spec["synthetic"]["use"]) == (8, 12, "merge")
    assert [spec["train"][key] for key in ("rounds", "epochs", "lr", "batch_size")] == [9, None, 0.3, 4]
    assert [(event["node"], event["round"]) for event in spec["churn"]["events"]] == [(2, 3)]
    assert os.listdir(tmp_path) == ["study"]


def test_each_method_has_its_own_graph():
    edges = {
        m: len(planned("--method", m, "--nodes", 6)["edges"])
        for m in ("relay", "gossip", "federated", "standalone")
    }
    assert edges == {"relay": 9, "gossip": 15, "federated": 6, "standalone": 0}
    assert planned("--method", "centralized", "--nodes", 6)["nodes"] == 1
    assert len(planned("--method", "gossip", "--nodes", 6, "--degree", 2)["edges"]) == 6


def test_epochs_become_rounds():
    assert planned("--method", "federated", "--epochs", 7)["train"]["rounds"] == 7
    assert planned("--method", "dpsgd", "--nodes", 4, "--epochs", 2)["train"]["rounds"] == 30  # of 96 samples


def test_a_users_graph_is_kept_and_its_split_is_announced(tmp_path):
    (tmp_path / "line.txt").write_text("0 1\n1 2\n")
    (tmp_path / "churn.json").write_text('{"1": 6}')
    result = invoke(
        "start", "--dry-run", "--topology", "line.txt", "--churn", "churn.json", "--method", "dpsgd"
    )
    assert "splits at round 6" in result.stderr
    assert json.loads(result.stdout)["edges"] == [[0, 1], [1, 2]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--nodes 5 --degree 3", "degree"),
        ("--nodes 0", "nodes"),
        ("--nodes 100000000", "10,000"),
        ("--rounds 0", "rounds"),
        ("--rounds 5 --epochs 5", "not both"),
        ("--lr nan", "train.lr"),
        ("--churn far.json", "99"),
        ("--churn absent.json", "absent.json"),
        ("--topology torus", "torus"),
        ("--method magic", "magic"),
        ("--device gpu", "device"),
        ("--set train.speed=3", "train.speed: unknown key; there are rounds, epochs"),
        ("grid.toml", "launcher sweep"),
        ("--set train=3", "train"),
        ("--set lr", "section.key=value"),
        ("--set synthetic.source=real --set data.folders=a,b", "raw samples"),
        ("absent.toml", "absent.toml"),
        ("--dataset absent", "absent"),
        ("--classes 3,zebra", "zebra"),
        ("--partition dirichlet:-1", "dirichlet"),
        ("--partition few.txt", "3 samples"),
        ("--model vgg", "vgg"),
        ("--pretrained absent.pt", "absent.pt"),
        ("--device cuda:99", "--device cuda:99"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_leaves_nothing(tmp_path, arguments, cause):
    (tmp_path / "far.json").write_text('{"99": 4}')
    (tmp_path / "grid.toml").write_text("[grid]\nseed = [0, 1]")
    (tmp_path / "few.txt").write_text("0\n1\n2\n")
    done = launcher("start", "--out", "run", *arguments.split(), expect=2)
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert not (tmp_path / "run").exists()


@pytest.fixture(scope="module")
def named_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    (folder / "graph.txt").write_text("alba brno\nbrno cork\ncork alba\n")
    (folder / "churn.json").write_text('{"Cork": 2}')
    options = [
        "--topology",
        "graph.txt",
        "--churn",
        "churn.json",
        "--method",
        "dpsgd",
        "--rounds",
        5,
        *LINEAR,
    ]
    return folder / "run", launcher("start", "--out", "run", *options, cwd=folder).stdout


def test_start_prints_plain_progress_and_a_closing_table(named_run):
    out, printed = named_run
    assert "\x1b" not in printed
    assert "peers alive" in printed
    accuracy = json.loads((out / "summary.json").read_text())["accuracy"]["mean"]
    assert f"{accuracy:.2f}%" in printed


def test_an_earlier_run_is_never_overwritten(named_run):
    before = (named_run[0] / "summary.json").read_bytes()
    assert "already exists" in invoke("start", "--out", named_run[0], expect=2).stderr
    assert "already finished" in invoke("resume", named_run[0]).stdout
    assert (named_run[0] / "summary.json").read_bytes() == before


def test_status_agrees_with_the_summary(named_run):
    out = named_run[0]
    assert json.loads(invoke("status", out, "--json").stdout) == json.loads(
        (out / "summary.json").read_text()
    )
    assert any(
        line.split()[:3] == ["cork", "left", "2"] for line in invoke("status", out).stdout.splitlines()
    )
    refusal = invoke("status", out.parent, expect=2).stderr
    assert "not a run folder" in refusal and f"runs lie below it, such as {out}" in refusal


def test_logs_filter_by_peer_event_and_round(named_run):
    out = named_run[0]
    (line,) = invoke("logs", out, "--peer", "ALBA", "--event", "round", "--round", 2).stdout.splitlines()
    assert '{"cork": "left"}' in line
    found = [
        json.loads(line)
        for line in invoke("logs", out, "--event", "round", "--round", "1-2", "--json").stdout.splitlines()
    ]
    assert sorted((event["round"], event["peer"]) for event in found) == [
        (1, 0),
        (1, 1),
        (1, 2),
        (2, 0),
        (2, 1),
    ]
    assert "no such peer" in invoke("logs", out, "--peer", 9, expect=2).stderr


def test_logs_follow_a_run_to_its_end(tmp_path):
    with background(
        out := tmp_path / "run",
        *SMALL,
        "--method",
        "dpsgd",
        "--rounds",
        60,
        "--model",
        LINEAR[1].replace("linear", "paced"),
    ):
        wait_for_round(out, 0, 0)
        assert (
            len(launcher("logs", out, "--follow", "--peer", 0, "--event", "round").stdout.splitlines()) == 60
        )


def test_progress_redraws_itself_on_a_terminal():
    screen, terminal = pty.openpty()
    arguments = ["start", *SMALL, *LINEAR, "--method", "dpsgd", "--rounds", "3"]
    process = subprocess.Popen([*COMMAND, *arguments], stdout=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    while b"run folder" not in shown:
        shown += os.read(screen, 65_536)
    assert process.wait() == 0
    assert b"\x1b[2K" in shown


def test_the_python_interface_returns_the_result(tmp_path):
    result = api.start(
        method="standalone", nodes=2, partition="iid", model=LINEAR[1], epochs=5, settings={"train.lr": 0.3}
    )
    assert result.accuracy > 85
    assert result.departed_accuracy is None
    assert api.resume(result.path).summary == result.summary
    with pytest.raises(InputError, match="speed"):
        api.start(speed=3)


def test_help_imports_nothing_heavy():
    script = "import sys, launcher.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "click" in loaded
    assert not {"torch", "numpy", "pydantic", "networkx", "rich", "matplotlib"} & set(loaded)


def test_the_default_rate_follows_the_optimizer():
    def rate(**settings):
        return plan(request.layer(settings)).spec.train.lr

    adam, heavy = {"train.optimizer": "adam"}, {"train.momentum": 0.9}
    assert [rate(**adam), rate(method="dpsgd", **adam), rate(lr=0.5, **adam)] == [0.003, 0.001, 0.5]
    assert [rate(**heavy), rate(method="dpsgd", **heavy)] == [pytest.approx(0.006, abs=1e-4), 0.01]
