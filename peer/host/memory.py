"""Whether this machine's peers fit its memory."""

import math
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from statistics import fmean

import psutil
import torch

from condense.recipe import MIN_GROUP
from peer.learning.flat import FlatModel
from peer.learning.models import blank_batch
from peer.tasks.task import Task
from protocol.config.sizes import ArrayForm, Sizes
from protocol.config.spec import RunSpec
from protocol.config.topology import DEFAULT_DEGREE
from protocol.errors import InputError
from protocol.exchange.gossip import MAX_IN_FLIGHT, MAX_INBOX

MEMBERSHIPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
GIB = 2**30
PROCESS_BYTES = {"cpu": 40 * 2**20, "cuda": 600 * 2**20}  # what a peer needs whatever its model
LORA_BYTES = 350 * 2**20  # measured with a small encoder, whose activations the model itself does not show


def check_memory(
    spec: RunSpec,
    task: Task,
    model: FlatModel,
    sizes: Sizes,
    nodes: Sequence[int],
    shard_sizes: Collection[int],
    device: str,
) -> bool:
    """Refuses peers that cannot fit. True, if they would fill over half of it, and so should take turns."""
    each = PROCESS_BYTES[device] + LORA_BYTES * bool(spec.model.lora) + _set_bytes(spec, sizes, shard_sizes)
    if device == "cpu":
        each += _training_bytes(spec, task, model)
    need = sum(each + _payloads_held(spec, node) * sizes.payload_bytes(spec) for node in nodes)
    if need > (available := available_memory()):
        raise InputError(
            f"{len(nodes)} peers with {spec.model.name} would need about {need / GIB:.1f} GiB of memory, and "
            f"{available / GIB:.1f} GiB is available; lower --nodes, --degree, --batch-size or "
            "synthetic.budget, set model.freeze=true, or spread the run over machines"
        )
    return need > available / 2


def _training_bytes(spec: RunSpec, task: Task, model: FlatModel) -> int:
    train = spec.train
    copies = 3 + sum(map(bool, (train.averaging, train.drift, train.prox)))
    copies += 2 if train.optimizer != "sgd" else bool(train.momentum)
    stored = sum(tensor.nbytes for tensor in model.module.state_dict().values())
    batch = train.batch_size + spec.synthetic.batch_size * (spec.synthetic.use != "off")
    return stored + copies * model.values.nbytes + batch * _activation_bytes(task, model)


def _activation_bytes(task: Task, model: FlatModel) -> int:
    """What one sample's forward pass produces."""
    outputs: list[int] = []
    for layer in model.module.modules():
        if not next(layer.children(), None):
            layer.register_forward_hook(lambda _, __, output: outputs.append(getattr(output, "nbytes", 0)))
    with torch.no_grad():
        model.module.eval()(task.inputs(blank_batch(task.schema)))
    return sum(outputs) // 2


def _set_bytes(spec: RunSpec, sizes: Sizes, shard_sizes: Collection[int]) -> int:
    """Of the sets that a peer trains on, unpacked. Each of their samples stands for a group of real ones."""
    if spec.synthetic.use == "off" or spec.trades_statistics:
        return 0
    sets = sizes.sets
    all_sets = int(fmean(shard_sizes) * spec.nodes) // MIN_GROUP * ArrayForm(sets.dtype, sets.most).bytes
    return min(all_sets, sizes.set_budget(spec) * math.prod(sets.most) // max(1, math.prod(sets.least)))


def _payloads_held(spec: RunSpec, node: int) -> int:
    """How many vectors of a message's size a peer keeps for its links."""
    exchange = spec.exchange
    links = len(spec.neighbours[node]) if node < spec.members else DEFAULT_DEGREE  # of an invited member
    degree = min(links, exchange.most_partners)
    if exchange.strategy == "gossip":
        return min(degree, MAX_INBOX) + 2 * min(degree, MAX_IN_FLIGHT)
    held = 2 * bool(degree) + degree * (2 + bool(spec.train.drift) + bool(exchange.momentum))
    # The initial copy, the public one, and the difference. A neighbour's replaces its message.
    return held + 3 * exchange.is_coded + (1 + degree) * exchange.guesses


def available_memory() -> int:
    return min([psutil.virtual_memory().available, *_limits()])


def _limits() -> Iterator[int]:
    """Those of a container or a batch job: of the process's control group, and of every group above it."""
    for line in MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # of version 1, and of version 2
        group = Path(path.lstrip("/"))
        for file in (GROUPS / controllers / folder / name for folder in (group, *group.parents)):
            if file.exists() and (text := file.read_text().strip()).isdigit():
                yield int(text)
