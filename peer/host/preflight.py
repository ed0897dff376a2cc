"""Before any peer starts: make the initial model, find the devices, and refuse what cannot work."""

import os
from collections.abc import Collection, Sequence

import torch
from torch import nn

from peer.host import devices
from peer.host.inheritance import take_model
from peer.host.memory import check_memory
from peer.host.model_trial import batch_sizes, find_local_buffers, is_own_model, try_batches
from peer.host.shards import Shard
from peer.host.trial import rehearse
from peer.learning import models
from peer.learning.flat import FlatModel, state_arrays
from peer.learning.pretrained import load_pretrained
from peer.plugins import blamed_on
from peer.runtime.initial import local_buffers, unsaved_arrays, write_initial
from peer.tasks.registry import build_model, make_task
from peer.tasks.task import Task
from protocol.config.sizes import Sizes
from protocol.config.spec import RunSpec
from protocol.errors import InputError
from protocol.record.folder import RunFolder


def preflight(
    spec: RunSpec, run: RunFolder, shard: Shard, nodes: Sequence[int], shard_sizes: Collection[int] = ()
) -> tuple[Sizes, list[str], bool]:
    """The run's sizes, the GPU slices that this machine's `nodes` share, and whether memory is short."""
    cards = torch.cuda.device_count() if spec.device != "cpu" and torch.cuda.is_available() else 0
    listing = devices.list_cards() if cards else ""
    slices = devices.find_slices(spec.device, cards, os.environ.get("CUDA_VISIBLE_DEVICES"), listing)
    torch.set_num_threads(1)
    task = make_task(spec, shard.schema)
    module = build_model(task)
    shard_sizes = shard_sizes or [len(shard.train)]
    batches = batch_sizes(spec, shard_sizes)
    _check_batch_normalization(spec, module, batches[0])
    if not run.initial.exists():
        _store_initial(spec, run, task, module, shard)
    model = FlatModel(spec.model, module, "cpu", local_buffers(run))
    with blamed_on(spec.method, spec.task, spec.model.name, spec.exchange.codec):
        shared, sets = rehearse(spec, task, model, shard.train)
        sizes = Sizes(**dict(shard.schema), values=len(model.values), shared=shared, sets=sets)
    if (largest := sizes.payload_bytes(spec, with_model=True)) > spec.network.max_message and spec.edges:
        raise InputError(
            f"the model takes {largest:,} bytes on the wire, above the message limit of "
            f"{spec.network.max_message:,}; raise network.max_message, or set model.wire=float16"
        )
    short_of_memory = check_memory(spec, task, model, sizes, nodes, shard_sizes, "cuda" if slices else "cpu")
    if is_own_model(spec):  # only now that the batches are known to fit the memory
        with blamed_on(spec.task, spec.model.name):
            try_batches(task, model, shard.train, batches)
    return sizes, slices, short_of_memory


def _check_batch_normalization(spec: RunSpec, module: nn.Module, least_batch: int) -> None:
    layers = () if spec.model.freeze or spec.model.has_encoder else module.modules()
    if least_batch == 1 and any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in layers):
        setting = "--batch-size" if spec.train.batch_size == 1 else "synthetic.batch_size"
        raise InputError(f"{spec.model.name} uses batch normalization, which needs a {setting} of 2 or more")


def _store_initial(spec: RunSpec, run: RunFolder, task: Task, module: nn.Module, shard: Shard) -> None:
    _initialize(spec, task, module)
    arrays, local = state_arrays(module), set[str]()
    if is_own_model(spec):
        with blamed_on(spec.task, spec.model.name):
            arrays |= unsaved_arrays(module)
            local = find_local_buffers(task, arrays, shard.train)
    write_initial(run, arrays, shard.schema, local)


def _initialize(spec: RunSpec, task: Task, module: nn.Module) -> None:
    if spec.from_run:
        take_model(spec, task.schema, module)
        return
    if spec.model.pretrained and not spec.model.has_encoder:
        load_pretrained(module, spec.model.name, spec.model.pretrained)
    if spec.model.freeze:  # a lone linear layer needs no random start, and would keep its noise for long
        for parameter in models.head(module).parameters():
            nn.init.zeros_(parameter)
