"""Stopping, killing and resuming whole runs."""

import json
import signal
import time

import pytest
import running
from faults import Trial, pace

from launcher.runs.reading import Run

CHURN = [
    {"node": 2, "round": 4, "kind": "leave"},
    {"node": 3, "round": 5, "kind": "pause", "until": 13},
    {"node": 5, "round": 14, "kind": "leave"},
    {"node": 1, "round": 15, "kind": "pause", "until": 17},
    {"node": 6, "round": 11, "kind": "join"},
]
OVERLAPPING = ["exchange.overlap=true", "exchange.retention=0.2"]
RUNS = {
    "dpsgd": ("dpsgd", 8, {"settings": ["checkpoints.every=1"]}),
    "relay with churn": ("relay", 7, {"settings": ["checkpoints.every=3"], "churn": CHURN}),
    "federated": ("federated", 3, {"settings": ["checkpoints.every=2"]}),
    "batchnorm and dropout": ("relay", 3, {"model": "normalized", "settings": OVERLAPPING}),
}


def interrupt(trial, *faults, step=7, command=None):
    """Ctrl-C, while peer 0 is in this step."""
    waiting = {"do": "wait", "peer": 0, "step": step}
    with trial.during(*faults, waiting, command=command, expect=130) as launcher:
        trial.until_waiting(0)
        launcher.send_signal(signal.SIGINT)
        trial.until((trial.out / "peers/0/stop").exists)
        trial.go()
    assert f"launcher resume {trial.out}" in trial.stdout
    assert running.summary(trial.out)["state"] == "interrupted"


def resume_and_kill(trial, step):
    """Kill every process, once those far from peer 0 have got rounds ahead of it."""
    with trial.during(pace(0.02), {"do": "wait", "peer": 0, "step": step}, command=trial.resume, expect=-9):
        trial.until_waiting(0)
        size = None
        while size != (size := sum(path.stat().st_size for path in trial.out.glob("peers/*/events.jsonl"))):
            time.sleep(0.2)
        trial.kill()
    assert Run(trial.out).summary()["peers"][0]["state"] == "crashed"


@pytest.mark.parametrize("name", RUNS)
def test_a_resumed_run_equals_the_unbroken_one_bit_for_bit(tmp_path, name):
    method, nodes, options = RUNS[name]
    unbroken, trial = (Trial(tmp_path / out, method, 24, "--nodes", nodes, **options) for out in "ab")
    unbroken.run()
    interrupt(trial)
    stops = {peer["round"] for peer in running.summary(trial.out)["peers"] if peer["state"] == "interrupted"}
    assert len(stops - {0}) == 1 and 8 <= max(stops) <= 13
    resume_and_kill(trial, step=15 - max(stops))
    trial.run(command=trial.resume)
    starts = [event["round"] for event in trial.events(0, "start")]
    assert len(starts) == 3 and starts[1] == max(stops) and starts[2] >= 8
    assert trial.states == unbroken.states
    assert running.same_models(unbroken.out, trial.out, range(nodes))
    assert running.summary(trial.out)["accuracy"] == running.summary(unbroken.out)["accuracy"]


@pytest.mark.parametrize("method", ["gossip", "federated", "standalone", "centralized"])
def test_every_method_comes_through_a_stop_and_a_crash(tmp_path, method):
    churn = [{"node": 0, "round": 22, "kind": "crash", "restart_after": 0.1}]
    trial = Trial(tmp_path / "run", method, 80, churn=churn)
    interrupt(trial, pace(0.03))
    trial.run(pace(0.03), command=trial.resume)
    assert set(trial.states) == {"finished"}
    assert [event["round"] for event in trial.events(0, "crash")] == [22]
    starts = [event["round"] for event in trial.events(0, "start")]
    assert starts[0] == 0 and starts[1] >= 8 and starts[2:] == [20]
    if method in ("gossip", "federated"):
        assert any(event["merged"] for round, event in trial.rounds(0).items() if round > 22)


def test_a_detached_run_is_stopped_and_then_outlives_its_launcher(tmp_path):
    trial = Trial(tmp_path / "run", "dpsgd", 100_000)
    try:
        running.launcher(*trial.start, "--detach", env=trial.environment([pace(0.02)]))
        running.wait_for_round(trial.out, 0, 3)
        assert "still running" in running.launcher(*trial.resume, expect=2).stderr
        assert "interrupted" in running.launcher("stop", trial.out).stdout
    finally:
        running.kill_all(trial.out)
    (stopped,) = {peer["round"] for peer in running.summary(trial.out)["peers"]}
    assert trial.states == ["interrupted"] * 4 and not Run(trial.out).running

    spec = json.loads((trial.out / "run.json").read_text())
    spec["train"]["rounds"] = stopped + 10
    (trial.out / "run.json").write_text(json.dumps(spec))
    with trial.during({"do": "wait", "step": 2}, command=trial.resume, expect=-9) as launcher:
        trial.until_waiting(0, 1, 2, 3)
        launcher.kill()
        launcher.wait()
        trial.go()
    assert trial.states == ["finished"] * 4
    assert "already finished" in running.launcher(*trial.resume).stdout


def test_a_stop_while_peers_start_or_join_loses_nobody(tmp_path):
    churn = [{"node": 5, "round": 9, "kind": "join"}]  # it starts at round 8, where the second stop falls
    unbroken, trial = (Trial(tmp_path / out, "federated", 12, "--nodes", 12, churn=churn) for out in "ab")
    with trial.during({"do": "wait", "step": 0}, expect=130) as launcher:
        trial.until((trial.out / "peers/0/events.jsonl").exists)
        launcher.send_signal(signal.SIGINT)
        trial.until(lambda: (trial.out / "peers/0/stop").exists() or trial.events(0, "end"))
        trial.go()
    interrupt(trial, step=7 - len(trial.rounds(0)), command=trial.resume)
    assert running.summary(trial.out)["peers"][0]["round"] in (8, 9)
    trial.run(command=trial.resume)
    assert not any(trial.lost(node) for node in range(13))
    assert running.same_models(unbroken.run().out, trial.out, range(12))


def test_a_stop_before_a_due_restart_is_resumable(tmp_path):
    churn = [{"node": 0, "round": 12, "kind": "crash", "restart_after": 600}]
    trial = Trial(tmp_path / "run", "centralized", 20, churn=churn)
    with trial.during(expect=130):
        trial.until(lambda: trial.events(0, "crash"))
        running.launcher("stop", trial.out)
    assert trial.states == ["interrupted"]
