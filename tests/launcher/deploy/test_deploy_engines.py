"""Real containers and a real Slurm. These take minutes, so they run only when asked for:

    REMNANT_ENGINES=docker,slurm pytest tests/launcher/deploy/test_deploy_engines.py

REMNANT_BASE_IMAGE replaces the Dockerfile's base. Slurm is started here, in a network namespace.
"""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import time
from pathlib import Path

import pytest
from netns import network  # noqa: F401
from running import (
    LINEAR,
    PLUGINS,
    churn_option,
    events,
    launcher,
    same_models,
    start,
    states,
    summary,
    wait_for,
    wait_for_round,
)

# ruff: noqa: F811
pytestmark = pytest.mark.timeout(1800)
ROOT = Path(__file__).resolve().parents[3]
SIX = ["--nodes", "6", "--device", "cpu", "--eval-every", "0", "--set", "synthetic.iterations=2"]
PACED = ["--model", f"{PLUGINS}:paced"]
AWKWARD = "it's $HOME & `more` %j"


def needs(engine):
    if engine not in os.environ.get("REMNANT_ENGINES", "").split(","):
        pytest.skip(f"set REMNANT_ENGINES={engine}")


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def image():
    needs("docker")
    base = os.environ.get("REMNANT_BASE_IMAGE")
    options = ["--build-arg", f"BASE={base}"] if base else []
    call("docker", "build", "-t", "remnant-test", "-f", ROOT / "docker/Dockerfile", *options, ROOT)
    return "remnant-test"


class Project:
    def __init__(self, out, image, *options):
        launcher("compose", "--out", out, "--image", image, *options)
        self.run = out / "run"
        self.compose = ["docker", "compose", "-f", str(out / "compose.yaml")]

    @contextlib.contextmanager
    def up(self):
        """The block runs beside `docker compose up`, which must then end by itself."""
        process = subprocess.Popen([*self.compose, "up"])
        try:
            yield process
            assert process.wait(600) == 0
        finally:
            process.kill()
            call(*self.compose, "down", "--timeout", "1")

    def container(self, service):
        return call(*self.compose, "ps", "--quiet", service).strip()


def start_in(image, out, *options):
    """A local run with the image's own PyTorch, since another build rounds differently."""
    mounts = [f"--volume={path}:{path}" for path in (out.parent, PLUGINS)]
    user = f"--user={os.getuid()}:{os.getgid()}"
    call(
        "docker",
        "run",
        "--rm",
        "--network=none",
        user,
        *mounts,
        image,
        "launcher",
        "start",
        "--out",
        out,
        *options,
    )
    return out


def test_the_image_is_not_root(image):
    assert (
        call(
            "docker", "run", "--rm", "--network=none", image, "python", "-c", "import os; print(os.getuid())"
        )
        == "10001\n"
    )


def test_six_containers_end_with_the_local_models(image, tmp_path):
    churn = [{"node": 2, "round": 6, "kind": "leave"}, {"node": 5, "round": 9, "kind": "join"}]
    options = [*SIX, "--model", "cnn", "--rounds", "20", "--seed", "3", *churn_option(tmp_path / "c", churn)]
    project = Project(tmp_path / AWKWARD, image, *options)
    with project.up():
        pass
    local = start_in(image, tmp_path / "local", *options)
    assert states(project.run) == ["finished", "finished", "left", "finished", "finished", "finished"]
    assert same_models(project.run, local, range(6))
    assert summary(project.run)["departed_accuracy"] == summary(local)["departed_accuracy"] is not None
    assert "left" in launcher("logs", project.run, "--event", "churned").stdout


def test_containers_come_through_docker_kill_and_scheduled_crashes(image, tmp_path):
    churn = [
        {"node": 1, "round": 20, "kind": "crash", "restart_after": 0.5},
        {"node": 4, "round": 30, "kind": "crash", "restart_after": 3600},
    ]
    options = [*SIX, *PACED, "--rounds", "800", *churn_option(tmp_path / "c", churn)]
    project = Project(tmp_path / "job", image, *options)
    with project.up():
        wait_for_round(project.run, 3, 0)
        victim = project.container("peer-3")
        seen = call(
            "docker", "exec", victim, "sh", "-c", "cd /job && echo secret-keys/* shards/* run/peers/*"
        )
        assert seen.split() == ["secret-keys/3.key_secret", "shards/3", "shards/test", "run/peers/3"]
        wait_for_round(project.run, 3, 40)
        call("docker", "kill", victim)
    expected = ["finished", "finished", "finished", "crashed", "crashed", "finished"]
    assert states(project.run) == expected and summary(project.run)["state"] == "finished"
    assert any(e["neighbour"] == 3 for node in range(6) for e in events(project.run, node, "lost"))
    assert len(events(project.run, 1, "start")) == 2
    assert summary(project.run)["departed_accuracy"]
    with project.up():  # a finished run stays as it is
        pass
    assert states(project.run) == expected


def test_containers_stop_and_go_on(image, tmp_path):
    options = [*SIX, *PACED, "--rounds", "500"]
    project = Project(tmp_path / "job", image, *options)
    stops = [lambda: launcher("stop", project.run), lambda: call(*project.compose, "stop")]
    reached = 0
    for stop in stops:
        with project.up():
            wait_for_round(project.run, 0, reached + 5)
            stop()
        assert summary(project.run)["state"] == "interrupted"
        (reached,) = {peer["round"] for peer in summary(project.run)["peers"]}
    with project.up():
        pass
    assert same_models(project.run, start_in(image, tmp_path / "local", *options), range(6))


@pytest.fixture
def slurm(request, tmp_path):
    """Runs commands on a cluster of two nodes, which are two namespaces; the first has the controller."""
    needs("slurm")
    network, home = request.getfixturevalue("network"), tmp_path / "slurm"
    for name in ("state", "n0", "n1"):
        (home / name).mkdir(parents=True)
    (home / "munge.key").write_bytes(secrets.token_bytes(128))
    hostname = socket.gethostname().partition(".")[0]
    network.add_name(hostname, network.address(0))
    cores = len(os.sched_getaffinity(0))
    (home / "slurm.conf").write_text(f"""
        ClusterName=test
        SlurmctldHost={hostname}({network.address(0)})
        SlurmUser=root
        AuthInfo=socket={home}/munge.socket
        StateSaveLocation={home}/state
        SlurmdSpoolDir={home}/%n
        SlurmctldPidFile={home}/slurmctld.pid
        SlurmdPidFile={home}/%n.pid
        ProctrackType=proctrack/linuxproc
        MpiDefault=none
        ReturnToService=2
        SlurmdParameters=config_overrides
        NodeName=n0 NodeHostname=n0 NodeAddr={network.address(0)} CPUs={cores}
        NodeName=n1 NodeHostname=n1 NodeAddr={network.address(1)} CPUs={cores}
        PartitionName=all Nodes=ALL Default=YES State=UP
    """)
    (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # unused, but slurmd insists on one
    environment = os.environ | {"SLURM_CONF": str(home / "slurm.conf")}
    files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed", "log")]
    daemons = [
        subprocess.Popen(network.command(0, "munged", "-F", "-f", f"--socket={home}/munge.socket", *files))
    ]
    wait_for((home / "munge.socket").exists)
    for host, *command in [(0, "slurmctld", "-D"), (0, "slurmd", "-D", "-Nn0"), (1, "slurmd", "-D", "-Nn1")]:
        daemons.append(subprocess.Popen(network.command(host, *command), env=environment))

    def on_cluster(*command):
        return call(*network.command(0, *command), env=environment, cwd=tmp_path)

    try:
        wait_for(lambda: time.sleep(1) or on_cluster("sinfo", "-hN", "-o%T").split() == ["idle", "idle"])
        yield on_cluster
    finally:
        for daemon in reversed(daemons):
            daemon.kill()
            daemon.wait()


def ending(slurm, job):
    wait_for(lambda: time.sleep(1) or not slurm("squeue", "--noheader"), 600)
    return slurm("scontrol", "show", "job", job)


def test_a_slurm_job_on_one_node(slurm, tmp_path):
    out = tmp_path / AWKWARD
    options = [*SIX, *LINEAR, "--rounds", "20", *churn_option(tmp_path / "c", {"2": 6})]
    launcher("slurm", "--out", out, *options)
    job = slurm("sbatch", "--parsable", out / "job.sbatch").strip()
    assert "JobState=COMPLETED" in ending(slurm, job), (tmp_path / f"slurm-{job}.out").read_text()
    local = start(tmp_path / "local", *options)
    assert same_models(out / "run", tmp_path / "local", range(6))
    assert summary(out / "run")["departed_accuracy"] == local["departed_accuracy"] is not None


def test_a_slurm_job_on_two_nodes_is_stopped_and_submitted_again(slurm, tmp_path):
    out = tmp_path / "job"
    options = [*SIX, *PACED, "--rounds", "600"]
    launcher("slurm", "--out", out, "--machines", "2", *options)
    job = slurm("sbatch", "--parsable", out / "job.sbatch").strip()
    wait_for_round(out / "run", 0, 5)
    slurm("scancel", "--signal=TERM", job)
    assert "ExitCode=130" in ending(slurm, job), (tmp_path / f"slurm-{job}.out").read_text()
    assert summary(out / "run")["state"] == "interrupted"
    assert json.loads((out / "placement.json").read_text())["peers"] == {"n0": [0, 1, 2], "n1": [3, 4, 5]}
    job = slurm("sbatch", "--parsable", out / "job.sbatch").strip()
    assert "JobState=COMPLETED" in ending(slurm, job)
    start(tmp_path / "local", *options)
    assert same_models(out / "run", tmp_path / "local", range(6))
