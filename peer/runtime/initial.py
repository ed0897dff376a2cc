"""initial.safetensors: all that makes a run's model the same in every process that builds it.

Beside the state dict, it holds the tensors that a user's model keeps outside of that, which may be random.
Its metadata has the run's schema, and the names of the buffers that do not travel.
Format 1 has only the state dict.
"""

import json
from collections.abc import Collection

import torch
from torch import nn

from peer.learning.state import unsaved_tensors
from peer.runtime.formats import Arrays, read_metadata, read_tensors, write_tensors
from protocol.config.sizes import ITEM_BYTES, Schema
from protocol.record.folder import RunFolder

UNSAVED = "unsaved:"
_STORABLE = {getattr(torch, name) for name in ITEM_BYTES}  # for others, the seeded build must do


def unsaved_arrays(module: nn.Module) -> Arrays:
    return {
        UNSAVED + name: tensor.detach().clone(memory_format=torch.contiguous_format).numpy()
        for name, tensor in unsaved_tensors(module).items()
        if tensor.dtype in _STORABLE and tensor.layout == torch.strided
    }


def write_initial(run: RunFolder, arrays: Arrays, schema: Schema, local: Collection[str]) -> None:
    write_tensors(run.initial, arrays, schema=schema.model_dump_json(), local=json.dumps(sorted(local)))


def local_buffers(run: RunFolder) -> list[str]:
    names: list[str] = json.loads(read_metadata(run.initial).get("local", "[]"))
    return names


def restore(module: nn.Module, arrays: Arrays) -> nn.Module:
    _restore_unsaved(module, arrays)
    state = {name: torch.tensor(array) for name, array in arrays.items() if not name.startswith(UNSAVED)}
    module.load_state_dict(state)
    return module


def restore_unsaved(module: nn.Module, run: RunFolder) -> None:
    """For a model whose state dict comes from elsewhere. Call it before loading that."""
    if run.initial.exists():
        _restore_unsaved(module, read_tensors(run.initial)[0])


def _restore_unsaved(module: nn.Module, arrays: Arrays) -> None:
    """A tensor with a row for each class has another shape once `--from` adds classes, and then stays new."""
    for name, tensor in unsaved_tensors(module).items():
        if (array := arrays.get(UNSAVED + name)) is not None and array.shape == tensor.shape:
            tensor.data = torch.tensor(array)
