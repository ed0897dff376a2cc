"""Sweeps of real runs."""

import contextlib
import json
import re
import signal
import subprocess

from running import COMMAND, PLUGINS, events, kill_all, launcher, summary, wait_for, wait_for_round

BASE = 'method = "dpsgd"\nnodes = 2\npartition = "iid"\ndevice = "cpu"\neval_every = 0\n'


def grid(folder, text, model="linear", rounds=3):
    (folder / "grid.toml").write_text(f'{BASE}rounds = {rounds}\nmodel = "{PLUGINS}:{model}"\n{text}')
    return ["sweep", folder / "grid.toml", "--out", folder / "out"]


def run_of(folder, pattern):
    return next((folder / "out").glob(pattern), None)


@contextlib.contextmanager
def sweeping(folder, command):
    process = subprocess.Popen([*COMMAND, *map(str, command)], stdout=subprocess.PIPE, text=True)
    try:
        run = wait_for(lambda: run_of(folder, "*seed-0*"))
        wait_for_round(run, 0, 3)
        yield process, run
    finally:
        process.kill()
        process.communicate()
        for run in (folder / "out").iterdir():
            kill_all(run)


def test_a_failed_cell_stops_nothing_and_an_edited_grid_reuses_only_equal_runs(tmp_path):
    done = launcher(*grid(tmp_path, '[grid]\nchurn = [{ 0 = 1, 1 = 1 }, "none"]'), expect=1)
    assert "no peer is left" in done.stderr and "[1/2] dpsgd, 2 leave, seed=0: failed" in done.stdout
    kept = run_of(tmp_path, "*no-churn*")
    assert summary(kept)["state"] == "finished"
    before = (kept / "run.json").read_bytes()

    command = grid(tmp_path, "[grid]\nlr = [0.01, 0.02, 0.03]")
    shown = launcher(*command, "--jobs", 2).stdout
    assert "3 cells: 1 finished, 2 to run" in shown and re.search(r"about \d+:\d\d left", shown)
    assert (kept / "run.json").read_bytes() == before
    both = [run_of(tmp_path, f"*lr-{lr}*") for lr in (0.02, 0.03)]
    assert [json.loads((run / "run.json").read_text())["train"]["lr"] for run in both] == [0.02, 0.03]
    launched = [events(run, 0, "start")[0]["launched"] for run in both]
    assert max(launched) < min(events(run, 0, "end")[0]["time"] for run in both)
    assert "3 finished, 0 to run" in launcher(*command).stdout
    report = launcher("report", tmp_path / "out")
    assert "lr=0.01" in report.stdout and "no longer has them: 1" in report.stderr


def test_a_model_that_cannot_be_built_is_found_before_anything_starts(tmp_path):
    done = launcher(*grid(tmp_path, '[grid]\nmodel = ["cnn", "lenett"]'), expect=2)
    assert "lenett" in done.stderr
    assert not (tmp_path / "out").exists()


def test_ctrl_c_is_resumed(tmp_path):
    command = grid(tmp_path, "[grid]\nseed = [0, 1]", "paced", 80)
    with sweeping(tmp_path, command) as (process, run):
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert summary(run)["state"] == "interrupted" and not run_of(tmp_path, "*seed-1*")
    launcher(*command, "--only", "seed=0")
    assert summary(run)["state"] == "finished" and not run_of(tmp_path, "*seed-1*")
    assert events(run, 0, "start")[1]["round"] > 3
    assert "1, 1 not run" in launcher("report", tmp_path / "out").stdout


def test_a_run_that_outlives_its_sweep_is_waited_for(tmp_path):
    command = grid(tmp_path, "", "paced", 200)
    with sweeping(tmp_path, command) as (process, run):
        assert "another sweep is running" in launcher(*command, expect=2).stderr
        process.kill()
        process.wait()
        assert not (run / "summary.json").exists()
        launcher(*command)
        assert summary(run)["state"] == "finished" and len(events(run, 0, "start")) == 1
