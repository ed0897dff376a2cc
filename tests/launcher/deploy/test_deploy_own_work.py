"""A user's code, earlier run and tables, through the commands that each deployment generates."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import yaml
from running import COMMAND, events, launcher, start, states, summary

from launcher.runs.ports import reserve_ports

# The task's helper is called as a bundle's own copy of a model would be.
CODE = {
    "method.py": """
from peer import api
from rules import marks

class Marked(api.Method):
    def mix(self, received):
        super().mix(received)
        self.log(mark=marks.value())
""",
    "rules/marks.py": "def value():\n    from .deeper import MARK\n    return MARK\n",
    "rules/deeper.py": "MARK = 7.0\n",
    "work.py": """
import numpy as np
from model import network
from peer import api

class Points(api.Task):
    def load(self, source):
        labels = np.arange(120) % 3
        points = np.eye(3, dtype="f")[labels] + np.random.default_rng(0).normal(0, 0.1, (120, 3)).astype("f")
        both = api.Samples(points, labels)
        return api.Dataset(both, both)

    def model(self):
        return network()
""",
    "mute.py": """
import numpy as np
from peer import api

class Mute(api.Codec):
    def encode(self, change):
        return b""

    def decode(self, message):
        return np.zeros(self.size, "f")
""",
    "model.py": "import torch\n\ndef network():\n    return torch.nn.Linear(3, 3)\n",
}
QUICK = ["--device", "cpu", "--eval-every", "0", "--set", "synthetic.iterations=1"]


def write_code(folder):
    for name, text in CODE.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return ["--method", f"{folder}/method.py:Marked", "--task", f"{folder}/work.py:Points"]


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """A finished run, one of whose members has left."""
    folder = tmp_path_factory.mktemp("earlier")
    task = write_code(folder)[2:]
    options = ["--nodes", 3, "--partition", "iid", "--rounds", 60, "--lr", 0.3, *QUICK]
    start(folder / "run", *task, *options, churn={"2": 3})
    return folder / "run"


@pytest.fixture
def ports():
    held = reserve_ports(2)
    yield [holder.getsockname()[1] for holder in held]
    for holder in held:
        holder.close()


def deploy(kind, tmp_path, earlier, *options):
    """Write the folder, and take away all that it was made from."""
    source = tmp_path / "source"
    own = [*write_code(source), "--from", shutil.copytree(earlier, source / "run")]
    own += ["--nodes", 2, "--rounds", 2, "--lr", 1e-6, "--set", "synthetic.use=replay", *QUICK]
    own += ["--set", f"exchange.codec={source}/mute.py:Mute"]
    launcher(kind, "--out", tmp_path / "out", *own, *options)
    shutil.rmtree(source)
    return tmp_path / "out"


def together(*commands):
    processes = [subprocess.Popen(list(map(str, command))) for command in commands]
    assert [process.wait() for process in processes] == [0] * len(commands)


def assert_went_on_with_own_code(run):
    """At this rate, only the earlier run's model can score."""
    assert states(run) == ["finished", "finished"]
    assert summary(run)["method_metrics"]["mark"]["mean"] == 7
    assert summary(run)["accuracy"]["mean"] > 95


def test_containers_need_only_their_mounts(tmp_path, earlier, ports):
    out = deploy("compose", tmp_path, earlier)
    services = yaml.safe_load((out / "compose.yaml").read_text())["services"]

    def contained(name, *more):
        root = tmp_path / name
        for mount in services[name]["volumes"]:
            source, target = out / mount["source"], root / mount["target"].lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            if mount["read_only"]:
                (shutil.copytree if source.is_dir() else shutil.copy)(source, target)
            else:
                target.symlink_to(source)
        words = [word.replace("/job", f"{root}/job") for word in services[name]["command"][1:]]
        return [sys.executable, *(word for word in words if word != "--wait"), *more]

    local = json.dumps({"addresses": [{"port": port} for port in ports]})
    together(*(contained(f"peer-{node}", "--local", local) for node in range(2)))
    together(contained("summary"))
    assert (tmp_path / "peer-0/job/run/inherited/0.npz").exists()
    assert_went_on_with_own_code(out / "run")


def test_a_slurm_job_runs_where_sinfo_is_forbidden(tmp_path, earlier):
    out = deploy("slurm", tmp_path, earlier)
    for name, body in {
        "sinfo": "echo 'slurm_load_node: Access/permission denied' >&2; exit 1",
        "scontrol": '[[ "$1 $2" == "show hostnames" ]] && echo "$3"',
        "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
    }.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    job = dict.fromkeys(("SLURM_JOB_NODELIST", "SLURMD_NODENAME"), "127.0.0.1")
    job |= {"SLURM_JOB_NUM_NODES": "1", "SLURM_JOB_ID": str(os.getpid())}
    path = f"{tmp_path}:{os.environ['PATH']}"
    subprocess.run(["bash", out / "job.sbatch"], env=os.environ | job | {"PATH": path}, check=True)
    assert_went_on_with_own_code(out / "run")


def test_bundles_carry_helpers_and_the_seal_covers_them(tmp_path, earlier, ports):
    (tmp_path / "list").write_text(f"name,host\nnorth,localhost:{ports[0]}\nsouth,localhost:{ports[1]}\n")
    out = deploy("hosts", tmp_path, earlier, "--hosts", tmp_path / "list")
    north, south = (shutil.move(out / "machines" / name, tmp_path / name) for name in ("north", "south"))
    edited = shutil.copytree(south, tmp_path / "edited")
    together(*([*COMMAND, "join", home] for home in (north, south)))
    launcher("collect", out, north, south)
    assert (south / "run/inherited/0.npz").exists()
    assert_went_on_with_own_code(out / "run")
    assert "peer south" in launcher("logs", out / "run", "--peer", "SOUTH", "--event", "end").stdout

    (edited / "code/method/rules/deeper.py").write_text("MARK = 8.0\n")
    with subprocess.Popen([*COMMAND, "join", edited], stdout=subprocess.PIPE, text=True) as process:
        assert any("start" in line for line in process.stdout)
        process.terminate()
        process.communicate()
    assert events(edited / "run", 1, "start")[0]["run"] != events(south / "run", 1, "start")[0]["run"]


def write_table(path, seed):
    draws = np.random.default_rng(seed)
    rows = [(draws.normal(100 + 40 * ill, 5), draws.choice(["a", "b"]), ill) for ill in [0, 1] * 50]
    path.write_text("pulse,ward,ill\n" + "".join(f"{a:.1f},{b},{['no', 'yes'][c]}\n" for a, b, c in rows))


def test_members_plan_from_summaries_and_join_with_their_tables(tmp_path, ports):
    names = ("north", "south")
    (tmp_path / "list").write_text(f"name,host\nnorth,localhost:{ports[0]}\nsouth,localhost:{ports[1]}\n")
    for seed, name in enumerate(names):
        write_table(tmp_path / f"{name}.csv", seed)
        launcher(
            "summarize",
            f"{name}.csv",
            "--label",
            "ill",
            "--epsilon",
            "none",
            "--out",
            f"{name}.json",
            cwd=tmp_path,
        )
    again = launcher("summarize", "north.csv", "--label", "ill", "--out", "north.csv", cwd=tmp_path, expect=2)
    assert "already exists" in again.stderr
    hosts = [
        "hosts",
        "--hosts",
        "list",
        "--private",
        "--epsilon=none",
        "--label",
        "ill",
        "--out",
        "out",
        "--rounds",
        60,
        *QUICK,
    ]
    assert "launcher summarize" in launcher(*hosts, cwd=tmp_path, expect=2).stderr
    launcher(*hosts, "--set", "data.summaries=north.json,south.json", cwd=tmp_path)
    homes = {name: tmp_path / "out/machines" / name for name in names}
    for name, other in (names, names[::-1]):
        (tmp_path / f"{name}.json").unlink()
        launcher("keys", homes[name])
        shutil.copy(homes[name] / f"public-keys/{name}.key", homes[other] / "public-keys")
    together(*([*COMMAND, "join", homes[name], "--data", tmp_path / f"{name}.csv"] for name in names))
    launcher("collect", tmp_path / "out")
    result = summary(tmp_path / "out/run")
    assert result["classes"] == ["no", "yes"] and [each["kind"] for each in result["warnings"]] == [
        "no-privacy"
    ]
    assert result["accuracy"]["mean"] > 90 and events(tmp_path / "out/run", 0, "round")[-1]["merged"] == [1]


@pytest.mark.parametrize("example", ["example.csv", "example.npz"])
def test_an_example_gives_the_form_and_stays_behind(tmp_path, example):
    (tmp_path / "list").write_text("north.test\nsouth.test\n")
    write_table(tmp_path / "example.csv", 0)
    np.savez(
        tmp_path / "example.npz", x=np.random.default_rng(0).normal(size=(20, 30, 3)), y=np.arange(20) % 2
    )
    label = ["--label", "ill"] * example.endswith(".csv")
    launcher(
        "hosts", "--hosts", "list", "--private", "--dataset", example, *label, "--out", "out", cwd=tmp_path
    )
    home = tmp_path / "out/machines/north.test"
    files = {path.name for path in home.rglob("*") if path.is_file()}
    assert files == {"machine.json", "run.json", "initial.safetensors"}
    assert json.loads((home / "run/run.json").read_text())["task"] == ("tables" if label else "arrays")
