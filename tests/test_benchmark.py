"""The benchmark runs, and measures what it says. No test here judges a speed."""

import json
import subprocess
import sys

import numpy as np
import pytest

from experiments.benchmark.formats import WRITERS
from experiments.benchmark.processes import ROOT, measure
from experiments.benchmark.work import round_seconds
from peer.data import images as datasets


def test_the_command_measures_real_peers_and_state_machines(tmp_path, cold_hosts):
    options = "rounds protocol --dataset digits --peers 4 --rounds 2 --protocol-peers 12"
    command = [sys.executable, "-m", "experiments.benchmark", *options.split(), "--json", tmp_path / "out"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "out").read_text())
    rounds, protocol = (results[part][0]["rows"] for part in ("rounds", "protocol"))
    a_round = rounds["a round, s"]
    assert a_round["÷ plain"] == pytest.approx(a_round["Remnant"] / a_round["plain loop"])
    assert 0 < rounds["start to first round, s"]["Remnant"] < rounds["whole command, s"]["Remnant"]
    assert rounds["peak PSS of all processes, MiB"]["Remnant"] > 50
    assert protocol["others' sets that a survivor holds"]["12 peers"] > 8
    assert "a round, s" in done.stdout


def test_a_round_is_timed_without_the_first_and_last_tenth():
    ends = [0, 50, *range(52, 84, 2), 200, 300]
    assert round_seconds([end - lead for lead in (0, 0.5, 1) for end in ends], peers=3) == 2


def test_memory_counts_grandchildren_and_a_failure_is_no_result():
    hog = "import time; held = b'x' * 200 * 2**20; time.sleep(1)"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {hog!r}])"
    assert 200 < measure([sys.executable, "-c", parent], {}, lambda: True).peak_mib < 260
    with pytest.raises(ChildProcessError, match="it broke"):
        measure([sys.executable, "-c", "raise SystemExit('it broke')"], {})


@pytest.mark.parametrize("name", WRITERS)
def test_each_written_format_is_read_back(tmp_path, name):
    images = np.random.default_rng(0).integers(256, size=(30, 3, 32, 32), dtype=np.uint8)
    train = datasets.Samples(images, np.arange(30) % 10)
    (tmp_path / "data").mkdir()
    source = WRITERS[name](tmp_path / "data", {"train": train, "test": train})
    read = datasets.load(source, cache=tmp_path)
    assert sorted(read.train.labels) == sorted(read.test.labels) == sorted(train.labels)
    assert read.shape[1:] == (32, 32)
