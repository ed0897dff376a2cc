"""The files that the deployment commands write, and private members on this machine's loopback."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import yaml
from PIL import Image
from running import COMMAND, LINEAR, PLUGINS, SMALL, events, launcher, states, summary

from experiments.fake_network import sizes_of
from protocol.config.spec import RunSpec
from protocol.record.bundle import sealed_id

AWKWARD = "it's $(touch ran) & `touch ran` #: %j"
FORM = ["--classes", "cat,dog,owl", "--set", "data.size=8", "--set", "data.channels=1"]


def test_a_container_gets_only_what_is_its_own(tmp_path):
    out = tmp_path / AWKWARD
    launcher("compose", "--out", out, *SMALL, *LINEAR, "--device", "cuda", "--gpus", "device=0,2")
    services = yaml.safe_load((out / "compose.yaml").read_text())["services"]
    assert list(services) == ["peer-0", "peer-1", "peer-2", "peer-3", "summary"]
    mounts = {mount["source"]: mount["read_only"] for mount in services["peer-2"]["volumes"]}
    own = {"./run/peers/2", "./secret-keys/2.key_secret", "./shards/2"}
    common = {"./run/run.json", "./run/initial.safetensors", "./public-keys", "./model.py", "./shards/test"}
    assert mounts.keys() == own | common
    assert [source for source in mounts if not mounts[source]] == ["./run/peers/2"]
    uid = int(services["peer-2"]["user"].partition(":")[0])
    assert uid and all((out / source).stat().st_uid == uid for source in mounts)
    (cards,) = services["peer-2"]["deploy"]["resources"]["reservations"]["devices"]
    assert cards == {"driver": "nvidia", "device_ids": ["0", "2"], "capabilities": ["gpu"]}
    assert services["summary"]["network_mode"] == "none"
    assert not any("key" in mount["source"] for mount in services["summary"]["volumes"])
    assert {path.name for path in (out / "run").rglob("*") if path.is_file()} == {
        "run.json",
        "initial.safetensors",
    }


def test_the_batch_script_keeps_a_path_as_text(tmp_path):
    """With stand-ins for sinfo and srun; test_deploy_engines.py has the real ones."""
    out, programs = tmp_path / AWKWARD, tmp_path / "bin"
    launcher("slurm", "--out", out, *SMALL, *LINEAR, "--machines", "2", "--gpus", "1", "--device", "auto")
    script = (out / "job.sbatch").read_text()
    assert "#SBATCH --nodes=2\n" in script and "#SBATCH --gres=gpu:1\n" in script
    programs.mkdir()
    for name, body in {
        "sinfo": "echo a a.test; echo a a.test; echo b b.test",
        "srun": 'echo "${@: -1}"; exit 2',
    }.items():
        (programs / name).write_text(f"#!/bin/bash\n{body}\n")
        (programs / name).chmod(0o755)
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "a,b", "SLURM_JOB_NUM_NODES": "2"}
    environment = os.environ | job | {"PATH": f"{programs}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", out / "job.sbatch"], env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 2 and not (tmp_path / "ran").exists()
    assert done.stdout.splitlines() == ["a: peers 0, 1", "b: peers 2, 3", str(out)]
    addresses = json.loads((out / "run/run.json").read_text())["addresses"]
    assert [address["host"] for address in addresses] == ["a.test", "a.test", "b.test", "b.test"]


def test_a_machine_gets_only_its_own_keys_and_shards(tmp_path):
    (tmp_path / "ip.json").write_text('{"0": "a.test", "1": "b.test"}')
    launcher(
        "hosts",
        "--hosts",
        "ip.json",
        "--out",
        "out",
        "--nodes",
        "3",
        "--method",
        "federated",
        *LINEAR,
        cwd=tmp_path,
    )
    home = tmp_path / "out/machines/b.test"
    assert sorted(os.listdir(home / "secret-keys")) == ["2.key_secret", "3.key_secret"]
    assert sorted(os.listdir(home / "shards")) == ["2", "3", "test"]
    assert len(os.listdir(home / "public-keys")) == 4
    assert "came with its keys" in launcher("keys", home, expect=2).stderr
    assert "came with its data" in launcher("join", home, "--data", tmp_path, expect=2).stderr
    assert "not a machine's bundle" in launcher("join", tmp_path / "out", expect=2).stderr


def test_a_named_node_runs_on_the_machine_of_that_name(tmp_path):
    (tmp_path / "graph.txt").write_text("east north\nnorth south\n")
    (tmp_path / "list.csv").write_text("name,host\nSouth,s.test\nEast,e.test\nNorth,n.test\n")
    options = ["--topology", "graph.txt", "--private", *FORM, *LINEAR]
    printed = launcher("hosts", "--hosts", "list.csv", "--out", "out", *options, cwd=tmp_path).stdout
    assert all(f"{name.title()}: {name} at {name[0]}.test" in printed for name in ("east", "north", "south"))


@pytest.mark.parametrize(
    ("arguments", "hosts", "cause"),
    [
        (["compose", "--set", "synthetic.source=real"], "", "one machine only"),
        (["slurm", "--set", "synthetic.source=real"], "", "one machine only"),
        (["hosts", "--set", "synthetic.source=real"], "127.0.0.1\n127.0.0.1", "one machine only"),
        (["compose", "--image", "${HOME}"], "", "not the name of an image"),
        (["compose", "--gpus", "0,1"], "", "device=0,2"),
        (["compose", "--gpus", "all", "--device", "cpu"], "", "--device cpu"),
        (["compose", "--dataset", "nowhere"], "", "nowhere"),
        (["slurm", "--machines", "17"], "", "only 16 members"),
        (["hosts", "--nodes", "4"], "a slots=3\nb slots=3", "hosts file has 6 peers"),
        (["hosts"], "localhost\nb", "cannot reach 127.0.0.1"),
        (["hosts", "--private", "--topology", "ring", *FORM[:4]], "a\nb\nc", "give --set data.channels"),
    ],
)
def test_bad_input_leaves_nothing_behind(tmp_path, arguments, hosts, cause):
    (tmp_path / "list").write_text(hosts)
    listed = ["--hosts", tmp_path / "list"] if hosts else []
    assert cause in launcher(*arguments, *listed, "--out", tmp_path / "out", expect=2).stderr
    assert not (tmp_path / "out").exists()


def test_the_seal_covers_the_terms_and_not_what_is_local():
    def seal(weights=b"weights", classes=("a", "b"), **changes):
        spec = RunSpec.checked({"id": "run", "topology": "full", "nodes": 2, "edges": [(0, 1)], **changes})
        return sealed_id(spec, sizes_of((1, 8, 8), classes, values=9), [weights])

    local = {"device": "cpu", "data": {"folders": ["x", "y"]}, "addresses": [{"port": 1}, {"port": 2}]}
    assert seal(**local) == seal()
    others = [seal(b"others"), seal(classes=("b", "a")), seal(seed=1), seal(edges=[]), seal(train={"lr": 1})]
    assert len({seal(), *others, seal(model={"name": "cnn"})}) == 7


def pictures(folder, *classes):
    draws = np.random.default_rng(len(folder.name))
    for name in classes:
        (folder / name).mkdir(parents=True)
        for index in range(10):
            Image.fromarray(draws.integers(0, 255, (12, 12), np.uint8)).save(folder / name / f"{index}.png")
    return folder


@contextlib.contextmanager
def joined(home, data):
    command = [*COMMAND, "join", home, "--data", data, "--model", PLUGINS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=sys.stderr, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate(timeout=60)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def test_strangers_bring_their_own_keys_and_data(tmp_path):
    out, listing = tmp_path / "out", tmp_path / "members.csv"
    listing.write_text(f"name,host\nnorth,localhost:{free_port()}\nsouth,localhost:{free_port()}\n")
    options = ["--topology", "full", "--rounds", "5", "--device", "cpu", "--set", "synthetic.iterations=2"]
    launcher(
        "hosts", "--hosts", listing, "--private", "--epsilon", "none", "--out", out, *FORM, *LINEAR, *options
    )
    assert not list(out.rglob("*.key*")) and not list(out.rglob("*.npy"))
    north, south = (shutil.move(out / "machines" / name, tmp_path / name) for name in ("north", "south"))
    data = [pictures(tmp_path / "here", "cat", "dog"), pictures(tmp_path / "there", "Dog", "owl")]

    def refusal(*own):
        return launcher("join", north, *own, expect=2).stderr

    assert "make your keys first" in refusal()
    for home in (north, south):
        launcher("keys", home)
    assert "the model is Python code" in refusal("--data", data[0])
    assert "give --data FOLDER" in refusal("--model", PLUGINS)
    assert "lacks south.key" in refusal("--data", data[0], "--model", PLUGINS)
    shutil.copy(north / "public-keys/north.key", south / "public-keys")
    shutil.copy(south / "public-keys/south.key", north / "public-keys/1.key")  # by its id, as it once was

    agreed = (south / "run/run.json").read_text()
    (south / "run/run.json").write_text(agreed.replace('"seed": 0', '"seed": 1'))
    with joined(north, data[0]) as first, joined(south, data[1]) as second:
        for process in (first, second):
            assert any("they will not train together" in line for line in process.stdout)
        assert "already running" in refusal("--data", data[0], "--model", PLUGINS)
    assert (first.returncode, second.returncode) == (130, 130)
    assert not events(north / "run", 0, "round") and not events(north / "run", 0, "set")

    assert "did not train with them" in launcher("collect", out, north, south, expect=2).stderr

    (south / "run/run.json").write_text(agreed)
    with joined(north, data[0]) as first, joined(south, data[1]) as second:
        assert (first.wait(), second.wait()) == (0, 0)
    apart = json.loads(launcher("status", north / "run", "--json").stdout)
    assert [peer["state"] for peer in apart["peers"]] == ["finished", "present"]
    launcher("collect", out, north, south / "run/peers")
    run = out / "run"
    assert states(run) == ["finished", "finished"] and summary(run)["classes"] == ["cat", "dog", "owl"]
    assert [events(run, node, "ready")[-1]["class_counts"] for node in (0, 1)] == [[8, 8, 0], [0, 8, 8]]
    assert [event["merged"] for event in events(run, 0, "round")] == [[1]] * 5
    assert not list(out.rglob("*.key*"))

    log = south / "run/peers/1/events.jsonl"
    log.write_text(log.read_text().replace('"run":"', '"run":"other'))
    assert "not a log of the run" in launcher("collect", out, south, expect=2).stderr
