"""Real runs for tests: the real command, processes and sockets."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import safetensors.numpy

from protocol.record.events import as_dict
from protocol.record.files import is_locked
from protocol.record.folder import RunFolder

COMMAND = [sys.executable, "-P", "-m", "launcher"]
WARM = [sys.executable, "-X", "warm", *COMMAND[1:]]  # see the folder `warm`
PLUGINS = Path(__file__).with_name("sample_plugins.py")
# A few peers and a one-layer model on digits: a round takes about a millisecond.
SMALL = ["--nodes", "4", "--topology", "ring", "--partition", "iid", "--device", "cpu", "--eval-every", "0"]
LINEAR = ["--model", f"{PLUGINS}:linear"]


def launcher(*arguments, expect=0, **options):
    done = subprocess.run([*WARM, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == expect, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def start(out, *arguments, churn=None, expect=0, **options):
    """Run to the end, and return the summary."""
    launcher("start", "--out", out, *arguments, *churn_option(out, churn), expect=expect, **options)
    return summary(out)


def churn_option(out, churn):
    if churn is None:
        return []
    path = out.with_name(f"{out.name}-churn.json")
    path.write_text(json.dumps({"events": churn} if isinstance(churn, list) else churn))
    return ["--churn", path]


@contextlib.contextmanager
def background(out, *arguments, churn=None, **options):
    """A running `launcher start`. Whatever is left of the run is killed afterwards."""
    command = [*COMMAND, "start", "--out", *map(str, [out, *arguments, *churn_option(out, churn)])]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)
    try:
        yield process
    finally:
        process.kill()
        kill_all(out)
        process.communicate()


def kill_all(out):
    """Kill the run's host and peers at once. They share a process group."""

    for path in out.glob("peers/*/pid"):
        if is_locked(path):
            with contextlib.suppress(ProcessLookupError, ValueError):
                os.killpg(os.getpgid(int(path.read_text())), signal.SIGKILL)


def summary(out):
    return json.loads((out / "summary.json").read_text())


def states(out):
    return [peer["state"] for peer in summary(out)["peers"]]


def events(out, node, kind=None):
    found = map(as_dict, RunFolder(out).peer(node).read_events())
    return [event for event in found if kind in (None, event["event"])]


def pid(out, node):
    return int((out / "peers" / str(node) / "pid").read_text())


def weights(out, node):
    return safetensors.numpy.load_file(out / "peers" / str(node) / "model.safetensors")


def same_models(a, b, nodes):
    return all(
        (left := weights(a, node)).keys() == (right := weights(b, node)).keys()
        and all(left[name].tobytes() == right[name].tobytes() for name in left)
        for node in nodes
    )


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def wait_for_round(out, node, round):
    return wait_for(lambda: any(event["round"] >= round for event in events(out, node, "round")))
