"""Writes a trained model as a folder that plain PyTorch loads."""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from peer.learning.evaluation import predictions_of
from peer.learning.models import main_output
from peer.learning.state import buffers_kept, seeded
from peer.plugins import blamed_on
from peer.tasks.program import load_program
from peer.tasks.task import Task
from protocol.config.plugin import plugin_of
from protocol.errors import InputError
from protocol.record.exported import DESCRIPTION, PROGRAM, VERSION, WEIGHTS

TRACED_BATCH, CHECKED_BATCHES = 2, (1, 3)
TOLERANCE = 1e-3  # of the largest output
_PATHS = {"source", "folders", "test", "summaries", "partition"}


class Program(nn.Module):
    """The model, with all that its task does before and after it."""

    def __init__(self, task: Task, model: nn.Module) -> None:
        super().__init__()
        self.task, self.model = task, model

    def forward(self, given: Tensor) -> Tensor:
        # Always a copy: tracing would leave out `contiguous()`, and users' models often call `view`.
        stored = self.task.from_program_inputs(given.clone(memory_format=torch.contiguous_format))
        found = self.task.predictions(main_output(self.model(self.task.inputs(stored))))
        return found.reshape(given.shape[0], *found.shape[1:])  # a model's `squeeze()` drops a batch of one


def write_export(task: Task, model: nn.Module, out: Path) -> None:
    """Write the program, its state dict and its description to `out`, whole or not at all."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists already; export never overwrites, so name a new folder")
    task, model = task.for_export(model)
    model.eval().requires_grad_(False)
    state = {key: value.contiguous().clone() for key, value in model.state_dict().items()}
    with blamed_on(task.run.task, task.run.model.name), seeded(0):
        stored = task.example_inputs(TRACED_BATCH)
        predictions_of(model, task, stored.numpy())  # what is made on first use must not be made in tracing
        given = task.to_program_inputs(stored)
        description = json.dumps(_describe(task, given), indent=2)
    program = _trace(task, model, given)
    try:
        out = out.resolve()
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export-") as scratch:
            folder = Path(scratch, "model")
            folder.mkdir()
            torch.export.save(program, folder / PROGRAM)
            _check(task, model, load_program(folder / PROGRAM, trusted=True))
            save_file(state, folder / WEIGHTS)
            (folder / DESCRIPTION).write_text(description + "\n", encoding="utf-8")
            folder.rename(out)  # fails if anything has appeared in `out` meanwhile
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror or error}") from None


def _refusal(task: Task, problem: str, error: Exception | None = None) -> InputError:
    cause = ": " + str(error).strip().partition("\n")[0] if error else ""
    return InputError(
        f"cannot export {_label(task.run.model.name)}: {problem}{cause}; "
        "`launcher predict` works on the run itself"
    )


def _trace(task: Task, model: nn.Module, given: Tensor) -> torch.export.ExportedProgram:
    try:
        with buffers_kept(model):
            batch = dict.fromkeys((0, *task.varying_axes), torch.export.Dim.DYNAMIC)
            return torch.export.export(Program(task, model), (given,), dynamic_shapes=(batch,))
    except Exception as error:  # tracing runs the user's code
        problem = "torch.export cannot trace it, with the task's inputs(), for any batch size"
        raise _refusal(task, problem, error) from error


def _check(task: Task, model: nn.Module, program: nn.Module) -> None:
    """Tracing freezes whatever is no tensor operation, so try other inputs and batch sizes than its own."""
    for count in CHECKED_BATCHES:
        with seeded(count):
            stored = task.example_inputs(count)
        with seeded(0):
            expected = predictions_of(model, task, stored.numpy())
        try:
            with seeded(0), buffers_kept(program), torch.no_grad():
                found = program(task.to_program_inputs(stored))
        except Exception as error:  # an operation of the user's model
            raise _refusal(task, f"its traced program fails on a batch of {count}", error) from error
        allowed = TOLERANCE * float(expected.nan_to_num(0, 0, 0).abs().max()) + 1e-6
        if found.shape != expected.shape or not found.allclose(expected, 0, allowed, equal_nan=True):
            raise _refusal(task, "its traced program gives other outputs than the model")


def _label(name: str) -> str:
    return plugin.label if (plugin := plugin_of(name)) else name


def _describe(task: Task, given: Tensor) -> dict[str, Any]:
    """`settings` and `schema` are for `launcher predict`. They name none of the run's files."""
    run, name = task.run, _label(task.run.model.name)
    form = {"dtype": str(given.dtype).removeprefix("torch."), "shape": list(given.shape[1:])}
    own = task.export_description()
    return {
        "version": VERSION,
        "model": name,
        "program": PROGRAM,
        "weights": WEIGHTS,
        "torch": torch.__version__,
        "classes": list(task.classes),
        "output": "logits, in the order of classes" if task.classes else "numbers, in the labels' units",
        **own,
        "input": form | own.get("input", {}),
        "settings": {
            "task": _label(run.task),
            "task_settings": run.task_settings,
            "data": run.data.model_dump(exclude=_PATHS, exclude_defaults=True),
            "model": run.model.model_dump(exclude={"pretrained"}, exclude_defaults=True) | {"name": name},
        },
        "schema": task.schema.model_dump(),
    }
