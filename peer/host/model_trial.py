"""Tries a user's model as the run will use it. No model that is tried here is trained or stored later."""

from collections.abc import Collection

import numpy as np
import torch
from torch import nn

from peer.data.records import Samples
from peer.learning.batches import batch_size
from peer.learning.evaluation import evaluate, outputs_of
from peer.learning.flat import FlatModel
from peer.learning.state import seeded
from peer.runtime.formats import Arrays
from peer.runtime.initial import restore
from peer.tasks.registry import build_model
from peer.tasks.task import Task
from protocol.config.settings import Settings
from protocol.errors import InputError

PROBE_STEPS, PROBE_BATCH = 3, 16
NUDGE = 1e-3  # how far a trial step moves each weight


def is_own_model(run: Settings) -> bool:
    """Whether a user's code builds or feeds the model that peers train."""
    return bool(run.plugins.keys() & {"model", "task"}) and not run.model.has_encoder


def batch_sizes(run: Settings, shards: Collection[int]) -> list[int]:
    """Those of the training steps of peers that hold so many samples."""
    real = {batch_size(run.train.batch_size, samples) for samples in shards}
    if run.synthetic.use in ("replay", "anchors"):
        real |= {size + run.synthetic.batch_size for size in real}
    elif run.synthetic.use != "off":
        real.add(run.train.batch_size)
    return sorted(real - {0}) or [run.train.batch_size]


def try_batches(task: Task, model: FlatModel, shard: Samples, sizes: Collection[int]) -> None:
    """A training step of each size, and an evaluation that ends in a short batch. It spoils `model`."""
    for size in sizes:
        _step(task, model, _some(task, shard, size))
    evaluate(model, task, _some(task, shard, task.evaluation_batch("cpu") + 1))


def find_local_buffers(task: Task, initial: Arrays, shard: Samples) -> set[str]:
    """The buffers that no mean can be taken of, or need be: infinite, resized or unchanged by training."""
    module = restore(build_model(task), initial)
    before = {name: buffer.clone() for name, buffer in module.named_buffers()}
    model = FlatModel(task.run.model, module, "cpu", local=before)
    size = batch_size(task.run.train.batch_size, PROBE_BATCH)
    for step in range(PROBE_STEPS):
        _step(task, model, _some(task, shard, size, seed=step))
    _check_state_is_saved(task, module, initial, _some(task, shard, 2))
    after = dict(module.named_buffers())

    def can_travel(name: str) -> bool:
        old, new = before[name], after.get(name, before[name])
        normalizes = isinstance(module.get_submodule(name.rpartition(".")[0]), nn.modules.batchnorm._NormBase)
        return old.shape == new.shape and bool(old.isfinite().all()) and (normalizes or not old.equal(new))

    return {name for name, buffer in before.items() if buffer.is_floating_point() and not can_travel(name)}


def _check_state_is_saved(task: Task, trained: nn.Module, initial: Arrays, samples: Samples) -> None:
    reloaded = restore(build_model(task), initial)
    reloaded.load_state_dict(trained.state_dict())
    outputs = []
    for module in (trained, reloaded):
        with seeded(0):
            outputs.append(outputs_of(module.eval(), task, samples.inputs, "cpu"))
    if not outputs[0].allclose(outputs[1], rtol=1e-3, atol=1e-4, equal_nan=True):
        name = task.run.task if task.run.model.name == "default" else task.run.model.name
        raise InputError(
            f"{name}: the model's outputs depend on something that training changes and its state dict "
            "lacks, so checkpoints and exports would be wrong; keep that in a persistent buffer"
        )


def _some(task: Task, shard: Samples, count: int, seed: int = 0) -> Samples:
    """Made-up samples where the shard has none."""
    if len(shard):
        return shard.take(np.random.default_rng(seed).integers(len(shard), size=count))
    label = task.schema.label
    with seeded(seed):
        return Samples(task.example_inputs(count).numpy(), np.zeros((count, *label.shape), label.dtype))


def _step(task: Task, model: FlatModel, samples: Samples) -> None:
    model.train()
    augmentation, random = task.augmentation(synthetic=False), np.random.default_rng(0)
    drawn = torch.from_numpy(augmentation.draw(len(samples), random)).float()
    inputs = task.inputs(augmentation.apply(torch.from_numpy(samples.inputs), drawn))
    model.backward(task.losses(model(inputs), torch.from_numpy(samples.labels)).mean())
    model.weights.sub_(model.gradient.sign(), alpha=NUDGE)
