"""A user's method or task, through the real command."""

import csv
import json
import subprocess
from pathlib import Path

import pytest
from running import COMMAND, LINEAR, SMALL, events, launcher, same_models, start, states, summary

from launcher.runs.ports import reserve_ports

OWN = Path(__file__).parents[2] / "own_methods.py"
TOP_K = [*SMALL, *LINEAR, "--method", f"{OWN}:TopK"]


def test_several_tensors_and_state_go_through_churn_and_a_resume_bit_for_bit(tmp_path):
    churn = [{"node": 1, "round": 30}, {"node": 2, "round": 8, "kind": "pause", "until": 14}]
    churn += [{"node": 3, "round": 6, "kind": "join"}]
    whole = start(tmp_path / "whole", *TOP_K, "--rounds", 40, "--set", "method.k=100", churn=churn)
    start(tmp_path / "parts", *TOP_K, "--rounds", 13, "--set", "method.k=100", churn=churn)
    launcher("resume", tmp_path / "parts", "--rounds", 40)
    assert same_models(tmp_path / "whole", tmp_path / "parts", range(4))
    assert events(tmp_path / "parts", 0, "start")[1]["round"] == 13
    assert whole["accuracy"]["mean"] > 60 and whole["method_metrics"]["partners"]["mean"] == pytest.approx(
        4 / 3
    )
    assert json.loads((tmp_path / "whole/run.json").read_text())["method_settings"] == {"K": 100}
    for node, listened_in in ((3, 5), (2, 13)):  # each got whole models once
        (taken,) = [
            event for event in events(tmp_path / "whole", node, "round") if event["idle"] and event["merged"]
        ]
        assert taken["round"] == listened_in
    assert whole["bytes"] < 40 * 8 * 650 * 4 / 2


def test_a_crashed_peer_catches_up_though_its_method_never_shares_the_model(tmp_path):
    crash = [{"node": 1, "round": 30, "kind": "crash", "restart_after": 0.3}]
    options = ["--rounds", 130, "--set", "network.pace=0.05", "--set", "method.K=20", "--lr", 0.01]
    result = start(tmp_path / "run", *TOP_K, *options, churn=crash)
    assert events(tmp_path / "run", 1, "crash") and events(tmp_path / "run", 1, "jumped")
    assert [event for event in events(tmp_path / "run", 1, "round") if event["idle"] and event["merged"]]
    assert [peer["state"] for peer in result["peers"]] == ["finished"] * 4


MISTAKES = {
    "syntax": ("def mix(self, received)\n        pass", [], "line 4: SyntaxError"),
    "mix": ("def mix(self, received):\n        received[0]['modle']", [], "line 5: KeyError: 'modle'"),
    "alone": ("def mix(self, received):\n        1 / len(received)", [], "line 5: ZeroDivisionError"),
    "state": (
        "def begin_round(self):\n        self.file = open(__file__)",
        [],
        "self.file is a TextIOWrapper",
    ),
    "shape": (
        "def share(self):\n        return {'x': torch.zeros(1 + self.round.index)}\n    def mix(*_): ...",
        [],
        "same tensors",
    ),
    "key": ("pass", ["--set", "method.trm=1"], "method.trm: unknown key"),
    "value": (
        "class Settings(api.Settings):\n        k: int = 1",
        ["--set", "method.k=a"],
        "k: Input should be",
    ),
    "default": ("defaults = {'train.lrr': 1}", [], "train.lrr: unknown key"),
    "ignored": ("def step(self): ...", ["--set", "train.optimizer=adam"], "train.optimizer does not go with"),
    "drift": ("def mix(self, received): ...", ["--set", "train.drift=0.5"], "train.drift does not go with"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_before_any_peer_starts(tmp_path, mistake):
    body, options, cause = MISTAKES[mistake]
    (tmp_path / "mine.py").write_text(
        f"import torch\nfrom peer import api\nclass Mine(api.Method):\n    {body}\n"
    )
    done = launcher(
        "start", *SMALL, "--method", "mine.py:Mine", *options, "--out", "run", expect=2, cwd=tmp_path
    )
    assert cause in done.stderr and ("mine.py" in done.stderr or "line" not in cause)
    assert not (tmp_path / "run").exists()


def test_a_task_has_its_own_metrics_a_peer_a_group_and_sets_that_keep_a_leaver(tmp_path):
    (tmp_path / "grid.toml").write_text(
        f'task = "{OWN}:Sines"\n"task.noise" = 0.1\nrounds = 400\nchurn = {{ d = 0 }}\n'
        '[grid]\nmethod = ["relay", "dpsgd"]'
    )
    launcher("sweep", "grid.toml", cwd=tmp_path)
    runs = {
        run["method"]: run for run in (summary(path.parent) for path in tmp_path.glob("runs/grid/*/run.json"))
    }
    assert [(peer["name"], peer["state"]) for peer in runs["relay"]["peers"]][2:] == [
        ("c", "finished"),
        ("d", "left"),
    ]
    assert list(runs["relay"]["metrics"]) == ["r2", "rmse", "mae", "worst", "loss"]
    assert runs["relay"]["metrics"]["r2"]["mean"] > 0.85 and runs["relay"]["accuracy"] is None
    errors = {method: run["departed_metrics"]["rmse"]["mean"] for method, run in runs.items()}
    assert errors["relay"] < 0.7 * errors["dpsgd"]
    launcher("report", "runs/grid", "--out", "report.html", "--out", "table.csv", cwd=tmp_path)
    rows = csv.DictReader((tmp_path / "table.csv").read_text(encoding="utf-8-sig").splitlines())
    assert {"worst", "departed rmse"} <= {row["metric"] for row in rows}
    assert "Test worst" in (tmp_path / "report.html").read_text()


def test_a_private_bundle_runs_only_the_code_that_its_member_names(tmp_path):
    ports = reserve_ports(2)
    (tmp_path / "hosts.txt").write_text("".join(f"127.0.0.1:{holder.getsockname()[1]}\n" for holder in ports))
    code = ["--method", f"{OWN}:TopK", "--task", f"{OWN}:Sines", "--dataset", "example", "--rounds", 3]
    launcher("hosts", "--hosts", "hosts.txt", "--private", *code, "--out", "group", cwd=tmp_path)
    homes = sorted(tmp_path.glob("group/machines/*"))
    for home in homes:
        launcher("keys", home)
    for key in list(tmp_path.glob("group/machines/*/public-keys/*")):
        for home in homes:
            (home / "public-keys" / key.name).write_bytes(key.read_bytes())
    assert "the method is Python code" in launcher("join", homes[0], "--data", "mine", expect=2).stderr
    named = ["--data", "mine", "--method", str(OWN)]
    assert "the task is Python code" in launcher("join", homes[0], *named, expect=2).stderr
    for home in homes:
        for copy in home.glob("*.py"):
            copy.write_text("raise SystemExit('the bundle ran its own code')")
    joining = [subprocess.Popen([*COMMAND, "join", home, *named, "--task", OWN]) for home in homes]
    assert [process.wait() for process in joining] == [0, 0]
    launcher("collect", tmp_path / "group")
    assert states(tmp_path / "group/run") == ["finished"] * 2
    assert events(tmp_path / "group/run", 0, "round")[-1]["merged"] == [1]
    for holder in ports:
        holder.close()
