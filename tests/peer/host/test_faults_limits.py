"""Full disks, and runs that are refused because they cannot fit."""

import re
import subprocess

import psutil
import pytest
import running
import safetensors.numpy
from faults import Trial

from peer.host import memory
from peer.learning.flat import FlatModel
from peer.tasks.registry import build_model, make_task
from protocol.config.sizes import Schema, Sizes
from protocol.config.spec import RunSpec
from protocol.errors import InputError


def checkpoints(trial, node):
    """Reads each one whole."""
    folder = trial.out / f"peers/{node}/checkpoints"
    return sorted(int(path.stem) for path in folder.glob("[0-9]*") if safetensors.numpy.load_file(path))


def test_a_checkpoint_that_cannot_be_written_leaves_the_previous_one_whole(tmp_path):
    def trial_in(name):
        return Trial(tmp_path / name, "centralized", 40, model="normalized")

    trial = trial_in("run").run({"do": "limit files", "bytes": 50_000, "step": 15}, expect=1)
    assert "checkpoints/20.safetensors: File too large" in trial.stderr
    assert checkpoints(trial, 0) == [10] and not list(trial.out.rglob("*.partial"))

    trial.run({"do": "die while saving", "step": 15}, command=trial.resume, expect=1)
    assert trial.states == ["crashed"]
    assert checkpoints(trial, 0) == [10, 20] and list(trial.out.rglob(".30.safetensors.*.partial"))

    trial.run(command=trial.resume)
    assert not list(trial.out.rglob("*.partial"))
    assert running.same_models(trial.out, trial_in("unbroken").run().out, [0])


def test_a_log_that_cannot_be_written_fails_the_run(tmp_path):
    trial = Trial(tmp_path / "run", "dpsgd", 30, settings=["checkpoints.every=0"])
    trial.run({"do": "limit files", "bytes": 4000, "peer": 1, "step": 1}, expect=1)
    assert (trial.out / "peers/1/events.jsonl").stat().st_size == 4000
    assert "peer 1: cannot write events.jsonl: File too large" in trial.stderr
    assert running.summary(trial.out)["state"] == "failed"


def test_a_disk_that_fills_is_a_clear_error(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    on_small_disk = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=300k none "$0" && "$@"', disk]
    if subprocess.run(["env", *on_small_disk, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small file system")
    trial = Trial(disk / "run", "dpsgd", 100_000)
    command = [*on_small_disk, *running.COMMAND, *map(str, trial.start)]
    done = subprocess.run(command, env=trial.environment([]), capture_output=True, text=True, timeout=200)
    assert done.returncode == 1
    assert re.search("No space left on device|is the disk full", done.stderr), done.stderr
    assert "Traceback" not in done.stderr and not trial.processes()


def test_a_model_above_the_message_limit_is_refused_before_training(tmp_path):
    trial = Trial(tmp_path / "run", "dpsgd", 5, settings=["network.max_message=2000"]).run(expect=2)
    assert "2,600 bytes" in trial.stderr and "message limit of 2,000" in trial.stderr
    assert not trial.out.exists()


@pytest.mark.skipif(psutil.virtual_memory().available > 2**38, reason="this machine might hold them")
def test_peers_that_cannot_fit_are_refused_with_the_memory_they_need(tmp_path):
    options = ("--nodes", 64, "--topology", "full", "--model", "resnet18")
    trial = Trial(tmp_path / "run", "relay", 1, *options).run(expect=2)
    assert re.search(r"64 peers with resnet18 would need about \d+\.\d GiB", trial.stderr)
    assert not trial.out.exists()


def test_the_sets_that_each_peer_unpacks_count_towards_its_memory(monkeypatch):
    """256 peers on CIFAR-10 each hold 15 MB of them."""
    monkeypatch.setattr(memory, "available_memory", lambda: 0)

    def gib(use):
        spec = RunSpec(id="a", topology="none", nodes=256, edges=(), method="dpsgd", synthetic={"use": use})
        task = make_task(spec, Schema(shape=(3, 32, 32), classes=tuple("0123456789")))
        model = FlatModel(spec.model, build_model(task), "cpu")
        sizes = Sizes(**dict(task.schema), values=0, shared={}, sets=task.set_format())
        with pytest.raises(InputError, match="would need about") as refusal:
            memory.check_memory(spec, task, model, sizes, range(256), [196], "cuda")
        return float(re.search(r"about (\S+) GiB", str(refusal.value))[1])

    assert gib("replay") - gib("off") == pytest.approx(256 * 15.4e6 / 2**30, abs=0.15)
