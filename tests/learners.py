"""Learners in the test's own process, with a linear model whose gradient numpy can work out."""

import numpy as np
import torch
from torch import nn

from peer.data.records import Samples
from peer.learning.flat import FlatModel
from peer.learning.learner import Arrival, Learner
from peer.methods.registry import method_class
from peer.tasks.registry import make_task
from protocol.config.settings import Settings
from protocol.config.sizes import Schema


def picture_task(shape=(1, 8, 8), classes=3, kind_of_settings=Settings, **settings):
    return make_task(
        kind_of_settings.checked({"method": "dpsgd", **settings}),
        Schema(shape=shape, classes=tuple(map(str, range(classes)))),
    )


def shard(count, seed=0):
    random = np.random.default_rng(seed)
    return Samples(random.integers(0, 256, (count, 1, 8, 8), np.uint8), random.integers(0, 3, count))


def linear_learner(data, /, module=None, me=0, bias=False, kind=None, **settings):
    torch.manual_seed(0)
    task = picture_task(**settings)
    module = module or nn.Sequential(nn.Flatten(), nn.Linear(64, 3, bias=bias))
    return Learner(kind or method_class(task.run), task, FlatModel(task.run.model, module, "cpu"), me, data)


def gradient(weights, data):
    inputs = data.inputs.reshape(len(data.labels), -1) / 127.5 - 1
    chances = np.exp(inputs @ weights.reshape(3, -1).T)
    chances /= chances.sum(1, keepdims=True)
    return (chances - np.eye(3)[data.labels]).T @ inputs / len(inputs)


def other(values, weight, restart=False):
    return Arrival(1, weight, {"model": values.astype(np.float32)}, restart=restart)
