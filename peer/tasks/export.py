"""Writes a trained model as a folder that plain PyTorch loads."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from peer.learning.models import Shape
from peer.learning.pretrained import check_fit, read_weights
from peer.runtime.formats import stored_schema
from peer.tasks.registry import build_model, make_task
from peer.tasks.task import Task
from protocol.config.sizes import Schema
from protocol.errors import InputError
from protocol.record.events import Ready
from protocol.record.folder import RunFolder
from protocol.record.history import History

VERSION = 1
PROGRAM, WEIGHTS, DESCRIPTION = "model.pt2", "model.safetensors", "model.json"


def export(run: RunFolder, node: int, out: Path) -> None:
    ready = History(run.peer(node).read_events()).last(Ready)
    assert ready is not None
    schema = stored_schema(run) or Schema(shape=tuple(ready.shape), classes=tuple(ready.classes))
    write_export(make_task(run.read_spec(), schema), run.peer(node).model, out)


def write_export(task: Task, weights: Path, out: Path) -> None:
    """Write the program, its state dict and its description to `out`, whole or not at all."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists already; export never overwrites, so name a new folder")
    model, shape, classes = task.run.model.name, task.schema.shape, task.classes
    state = read_weights(weights)
    network = build_model(task).eval().requires_grad_(False)
    check_fit(network.state_dict(), state, f"cannot export {weights} as {model}")
    network.load_state_dict(state)
    program = _trace(network, model, shape)
    description = json.dumps(_describe(model, shape, classes), indent=2)
    try:
        out = out.resolve()
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export-") as scratch:
            folder = Path(scratch, "model")
            folder.mkdir()
            torch.export.save(program, folder / PROGRAM)
            save_file({key: value.contiguous().clone() for key, value in state.items()}, folder / WEIGHTS)
            (folder / DESCRIPTION).write_text(description + "\n", encoding="utf-8")
            folder.rename(out)  # fails if anything has appeared in `out` meanwhile
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror or error}") from None


def _trace(network: torch.nn.Module, model: str, shape: Shape) -> torch.export.ExportedProgram:
    try:
        batch = {0: torch.export.Dim.DYNAMIC}
        return torch.export.export(network, (torch.zeros(2, *shape),), dynamic_shapes=(batch,))
    except Exception as error:  # tracing runs the user's code
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"torch.export cannot trace {model} for any batch size: {cause}") from error


def _describe(model: str, shape: Shape, classes: Sequence[str]) -> dict[str, Any]:
    channels, height, width = map(int, shape)
    return {
        "version": VERSION,
        "model": Path(model).name,
        "program": PROGRAM,
        "weights": WEIGHTS,
        "torch": torch.__version__,
        "classes": list(classes),
        "input": {"layout": "NCHW", "dtype": "float32", "shape": [channels, height, width]},
        "preprocessing": {
            "mode": "L" if channels == 1 else "RGB",
            "resize": {"height": height, "width": width, "filter": "bilinear"},
            "divide_by": 255,
            "mean": [0.5] * channels,
            "std": [0.5] * channels,
        },
        "output": "logits, in the order of classes",
    }
