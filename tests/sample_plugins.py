"""Models as a user would write them, for `--model sample_plugins.py:NAME`."""

import math
import os
import time

from torch import nn


def linear(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), classes))


def normalized(shape, classes):
    hidden = [nn.Linear(math.prod(shape), 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1)]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(16, classes))


def paced(shape, classes):
    """`linear`, with each training step taking STEP_SECONDS, so that a test can act in mid-run."""
    model = linear(shape, classes)
    seconds = float(os.environ.get("STEP_SECONDS", "0.01"))
    model.register_forward_pre_hook(lambda module, _: time.sleep(seconds * module.training))
    return model


def erratic(shape, classes):
    """`normalized`, with steps that take a random time, so that messages come in any order."""
    model = normalized(shape, classes)
    model.register_forward_pre_hook(lambda *_: time.sleep(os.urandom(1)[0] / 20_000))
    return model
