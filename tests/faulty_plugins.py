"""A model for `--model faulty_plugins.py:model` that misbehaves as the FAULTS variable says.

FAULTS is a JSON list of {"do", "peer", "step", "seconds"}; without `peer` or `step`, it means all. A peer
counts its training steps from 0 in each life; the step "condense" comes before them. Each fault that
fires is noted in RUN.fired, where FAULTS_RUN names the run's folder.
"""

import functools
import itertools
import json
import math
import os
import resource
import signal
import time
from pathlib import Path

from torch import is_grad_enabled, nn

import condense


@functools.cache
def _me():
    """None in the check before the start, which no fault is meant for."""
    pids = Path(os.environ["FAULTS_RUN"]).glob("peers/*/pid")
    return next((int(path.parent.name) for path in pids if path.read_text() == f"{os.getpid()}\n"), None)


def _commit(fault, output):
    match fault["do"]:
        case "sleep":
            time.sleep(fault["seconds"])
        case "wait":
            while not os.path.exists(os.environ["FAULTS_RUN"] + ".go"):
                time.sleep(0.01)
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "freeze":
            os.kill(os.getpid(), signal.SIGSTOP)
        case "raise":
            raise ValueError("a planted fault")
        case "nan":
            return output * math.nan
        case "limit files":
            resource.setrlimit(resource.RLIMIT_FSIZE, (fault["bytes"], fault["bytes"]))
        case "die while saving":
            os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
    return output


def _at(step, output=None):
    for fault in json.loads(os.environ["FAULTS"]) if _me() is not None else ():
        if fault.get("peer", _me()) == _me() and fault.get("step", step) == step:
            with open(os.environ["FAULTS_RUN"] + ".fired", "a") as fired:
                fired.write(f"{_me()} {fault['do']}\n")
            output = _commit(fault, output)
    return output


def _with_faults(module):
    steps, real = itertools.count(), condense.condense
    condense.condense = lambda *args, **options: _at("condense") or real(*args, **options)
    module.register_forward_hook(
        lambda module, _, output: _at(next(steps), output) if module.training and is_grad_enabled() else None
    )
    return module


def model(shape, classes):
    return _with_faults(nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), classes)))


def normalized(shape, classes):
    """With BatchNorm and dropout. Its checkpoints take about 100 kB."""
    hidden = [nn.Linear(math.prod(shape), 320), nn.BatchNorm1d(320), nn.ReLU(), nn.Dropout(0.1)]
    return _with_faults(nn.Sequential(nn.Flatten(), *hidden, nn.Linear(320, classes)))
