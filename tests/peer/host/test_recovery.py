"""Resuming a run whose stored files or data are not as they were, and refusing without loss."""

import errno
import fcntl
import os
import shutil
import signal

import numpy as np
import pytest
import running
from click.testing import CliRunner
from faults import Trial
from sklearn.datasets import load_digits
from test_resume import interrupt

from launcher import api
from launcher.cli import main
from peer.host import gates, recovery
from peer.runtime.formats import DamagedFileError, read_set, read_tensors, write_tensors
from protocol.errors import InputError
from protocol.record.bundle import Bundle
from protocol.record.files import take_lock
from protocol.record.folder import RunFolder

LEAVE = [{"node": 3, "round": 4, "kind": "leave"}]


def files_in(folder):
    kept = (path for path in folder.rglob("*") if path.is_file() and path.name != "host.log")
    return {path: path.read_bytes() for path in kept}


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def flip(path, where=-9):
    content = bytearray(path.read_bytes())
    content[where] ^= 1
    path.write_bytes(content)


def write_digits(path, changed_row=None):
    digits = load_digits()
    images = (digits.images * 15).astype(np.uint8)[:500]
    if changed_row is not None:
        images[changed_row, 4, 4] ^= 1
    labels = digits.target[:500]
    np.savez(path, x_train=images[:400], y_train=labels[:400], x_test=images[400:], y_test=labels[400:])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """An unbroken run, and the same one stopped after its checkpoint of round 10."""
    home = tmp_path_factory.mktemp("recovery")
    write_digits(home / "data.npz")
    unbroken, stopped = (
        Trial(home / name, "relay", 24, "--dataset", home / "data.npz", churn=LEAVE) for name in "ab"
    )
    interrupt(stopped, step=12)
    return unbroken.run(), stopped


def copy_of(trial, tmp_path):
    return Trial(shutil.copytree(trial.out, tmp_path / "run"), "relay", 24)


def warnings_of(trial):
    """These shards are too small for sets, which is beside the point here."""
    return [each["kind"] for each in running.summary(trial.out)["warnings"] if each["kind"] != "no-set"]


def newest_checkpoint(out, node):
    return max(out.glob(f"peers/{node}/checkpoints/*"), key=lambda path: int(path.stem))


def test_damaged_files_are_mended_and_a_second_resume_is_refused(runs, tmp_path):
    trial = copy_of(runs[1], tmp_path)
    flip(newest_checkpoint(trial.out, 1))
    truncate(trial.out / "peers/0/sets/3.npz")  # of the member who left
    (trial.out / "peers/2/sets/0.npz").unlink()
    for path in trial.out.glob("peers/*/sets/1.npz"):  # so that it is made and fetched again
        truncate(path)
    with trial.during({"do": "wait", "step": 0}, command=trial.resume):
        trial.until(lambda: list(trial.out.glob(".run.*")) or trial.fired("wait"))
        assert "still running" in running.launcher(*trial.resume, expect=2).stderr
        trial.go()
    assert [trial.events(node, "start")[-1]["round"] for node in range(3)] == [10] * 3
    assert running.same_models(runs[0].out, trial.out, range(4))
    assert warnings_of(trial) == ["damaged"] * 7
    assert "the rounds from 10 on were done again" in trial.stderr
    assert not warnings_of(runs[0])


@pytest.mark.parametrize(("split", "row"), [("training", 0), ("test", 499)])
def test_changed_data_is_refused_and_nothing_is_lost(runs, tmp_path, split, row):
    trial = copy_of(runs[0], tmp_path)
    truncate(newest_checkpoint(trial.out, 1))
    before, data = files_in(trial.out), runs[0].out.with_name("data.npz")
    write_digits(data, changed_row=row)
    try:
        trial.run(command=[*trial.resume, "--rounds", 30], expect=2)
    finally:
        write_digits(data)
    assert f"has other {split} samples" in trial.stderr and files_in(trial.out) == before


def test_a_damaged_initial_model_or_inherited_set_is_refused(runs, tmp_path):
    run = RunFolder(copy_of(runs[1], tmp_path).out)
    shutil.copytree(run.peer(0).sets, run.inherited)
    recovery.check_common_files(run)
    for spoil, path, cause in [
        (os.unlink, run.inherited / "2.npz", "2.npz is missing"),
        (truncate, run.inherited / "0.npz", "0.npz is damaged"),
        (flip, run.initial, "initial.safetensors is damaged"),
    ]:
        spoil(path)
        with pytest.raises(InputError, match=cause):
            recovery.check_common_files(run)


def test_hosts_that_share_a_disk_all_get_one_verdict(runs, tmp_path):
    bundle, spec = Bundle(copy_of(runs[1], tmp_path).out), RunFolder(runs[1].out).read_spec()
    damaged = newest_checkpoint(bundle.path, 1)
    truncate(damaged)
    passed = take_lock(bundle.gate(2))
    gates.check_all(bundle, spec)
    assert damaged.exists()  # a host was already past its gate
    os.close(passed)
    gates.check_all(bundle, spec)
    starts = gates.pass_gates(bundle, [0, 3])
    assert {node: start.checkpoint for node, start in starts.items()} == {0: 10} and starts[0].warnings

    other = Bundle(copy_of(runs[1], tmp_path / "other").out)
    truncate(other.initial)
    for step in (lambda: gates.check_all(other, spec), lambda: gates.pass_gates(other, [2])):
        with pytest.raises(InputError, match=r"initial\.safetensors is damaged"):
            step()


def test_no_flipped_bit_changes_what_is_read_unnoticed(runs, tmp_path):
    def tensors(path):
        arrays, metadata = read_tensors(path)
        return metadata["state"], {name: array.tobytes() for name, array in arrays.items()}

    write_tensors(tmp_path / "0.safetensors", {"a": np.ones((2, 3)), "b": np.array(True)}, state="[1, 2]")
    shutil.copy(runs[0].out / "peers/0/sets/0.npz", tmp_path)
    for name, read in [("0.safetensors", tensors), ("0.npz", lambda path: read_set(path)[::2])]:
        path = tmp_path / name
        whole, size, noticed = read(path), path.stat().st_size, 0
        for where in range(0, size, 1 + size // 500):
            flip(path, where)
            try:
                assert read(path) == whole
            except DamagedFileError:
                noticed += 1
            flip(path, where)
        assert noticed > 100


def test_a_run_whose_host_was_killed_is_scored_by_a_resume(runs, tmp_path):
    data = runs[0].out.with_name("data.npz")
    trial = Trial(tmp_path / "run", "relay", 24, "--dataset", data, churn=LEAVE)
    with trial.during({"do": "wait", "peer": 0, "step": 8}):
        trial.until_waiting(0)
        os.kill(os.getpgid(running.pid(trial.out, 0)), signal.SIGKILL)
        trial.go()
    assert running.summary(trial.out)["departed_accuracy"] is None
    assert "before it scored" in trial.stderr and "launcher resume" in trial.stdout
    scored, expected = running.summary(trial.run(command=trial.resume).out), running.summary(runs[0].out)
    assert scored["departed_accuracy"] == expected["departed_accuracy"] is not None
    assert not warnings_of(trial) and len(trial.events(0, "start")) == 1


def test_status_says_that_a_killed_run_can_go_on(runs, tmp_path):
    """A full disk leaves the same behind: logs that break off, and no summary."""
    out = copy_of(runs[1], tmp_path).out
    (out / "summary.json").unlink()
    for node in range(3):
        truncate(out / f"peers/{node}/events.jsonl")
    said = CliRunner().invoke(main, ["status", str(out)]).output
    assert f"launcher resume {out}" in said and "no peer is left" not in said
    assert "resume" not in CliRunner().invoke(main, ["status", str(runs[0].out)]).output


def test_an_empty_folder_of_the_users_stays_when_the_input_is_bad(tmp_path):
    options = [*running.SMALL, *running.LINEAR, "--set", "network.max_message=2000"]
    assert "message limit" in running.launcher("start", "--out", ".", *options, cwd=tmp_path, expect=2).stderr
    assert list(tmp_path.iterdir()) == []


def test_a_file_system_without_flock_is_named_and_nothing_is_lost(runs, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(524, os.strerror(errno.ENOTSUP))

    out = copy_of(runs[1], tmp_path).out
    before = files_in(out)
    monkeypatch.setattr(fcntl, "flock", unsupported)
    for command in ("status", "stop", "resume"):
        done = CliRunner().invoke(main, [command, str(out)])
        assert done.exit_code == 1 and f"cannot lock {out / 'host.lock'}" in done.stderr
    with pytest.raises(OSError, match=r"cannot lock .*new/host\.lock"):
        api.start(out=tmp_path / "new", nodes=4)
    assert files_in(out) == before and not (tmp_path / "new").exists()
