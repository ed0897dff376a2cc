"""Before any peer starts: make the initial model, find the devices, and refuse what cannot work."""

import os
from collections.abc import Collection, Sequence

import torch
from torch import nn

from peer.host import devices
from peer.host.inheritance import take_model
from peer.host.memory import available_memory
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
from protocol.config.topology import DEFAULT_DEGREE
from protocol.errors import InputError
from protocol.exchange.gossip import MAX_IN_FLIGHT, MAX_INBOX
from protocol.record.folder import RunFolder

GIB = 2**30
PROCESS_BYTES = {"cpu": 40 * 2**20, "cuda": 600 * 2**20}  # what a peer needs whatever its model
LORA_BYTES = 350 * 2**20  # measured with a small encoder, whose activations the model itself does not show


def preflight(
    spec: RunSpec, run: RunFolder, shard: Shard, nodes: Sequence[int], shard_sizes: Collection[int] = ()
) -> tuple[Sizes, list[str]]:
    """The run's sizes, and the GPU slices that this machine's `nodes` share."""
    cards = torch.cuda.device_count() if spec.device != "cpu" and torch.cuda.is_available() else 0
    listing = devices.list_cards() if cards else ""
    slices = devices.find_slices(spec.device, cards, os.environ.get("CUDA_VISIBLE_DEVICES"), listing)
    torch.set_num_threads(1)
    task = make_task(spec, shard.schema)
    module = build_model(task)
    batches = batch_sizes(spec, shard_sizes or [len(shard.train)])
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
    _check_memory(spec, task, model, sizes, nodes, "cuda" if slices else "cpu")
    if is_own_model(spec):  # only now that the batches are known to fit the memory
        with blamed_on(spec.task, spec.model.name):
            try_batches(task, model, shard.train, batches)
    return sizes, slices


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


def _check_memory(
    spec: RunSpec, task: Task, model: FlatModel, sizes: Sizes, nodes: Sequence[int], device: str
) -> None:
    computing = 0
    if device == "cpu":
        copies = 4 + sum(map(bool, (spec.train.averaging, spec.train.drift, spec.train.prox)))
        copies += 2 if spec.train.optimizer != "sgd" else bool(spec.train.momentum)
        stored = sum(tensor.nbytes for tensor in model.module.state_dict().values())
        batch = spec.train.batch_size + spec.synthetic.batch_size * (spec.synthetic.use != "off")
        computing = stored + (copies - 1) * model.values.nbytes + batch * _activation_bytes(task, model)
    need = 0
    for node in nodes:
        links = len(spec.neighbours[node]) if node < spec.members else DEFAULT_DEGREE  # of an invited member
        degree = min(links, spec.exchange.most_partners)
        if spec.exchange.strategy == "gossip":
            travelling = min(degree, MAX_INBOX) + 2 * min(degree, MAX_IN_FLIGHT)
        else:
            travelling = 2 * bool(degree) + degree * (
                2 + bool(spec.train.drift) + bool(spec.exchange.momentum)
            )
            # The initial copy, the public one, and the difference. A neighbour's replaces its message.
            travelling += 3 * spec.exchange.is_coded + (1 + degree) * spec.exchange.guesses
        need += PROCESS_BYTES[device] + computing + travelling * sizes.payload_bytes(spec)
        need += LORA_BYTES * bool(spec.model.lora)
    if need > (available := available_memory()):
        raise InputError(
            f"{len(nodes)} peers with {spec.model.name} would need about {need / GIB:.1f} GiB of memory, and "
            f"{available / GIB:.1f} GiB is available; lower --nodes, --degree or --batch-size, "
            "set model.freeze=true, or spread the run over machines"
        )


def _activation_bytes(task: Task, model: FlatModel) -> int:
    """What one sample's forward pass produces."""
    outputs: list[int] = []
    for layer in model.module.modules():
        if not next(layer.children(), None):
            layer.register_forward_hook(lambda _, __, output: outputs.append(getattr(output, "nbytes", 0)))
    with torch.no_grad():
        model.module.eval()(task.inputs(models.blank_batch(task.schema)))
    return sum(outputs) // 2
