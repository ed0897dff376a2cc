"""Predictions for files, by a run's model or an export's program, through the task that training used."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from peer.plugins import blamed_on
from peer.tasks.task import Task
from protocol.errors import InputError


def predict(task: Task, predictions: Callable[[np.ndarray], Tensor], paths: Sequence[Path]) -> dict[str, Any]:
    """The `rows`, each of an input's name, its prediction and the confidence; and the `warnings`."""
    warnings: list[str] = []
    with blamed_on(task.run.task, task.run.model.name):
        names, inputs = task.read_inputs(paths, lambda _, text: warnings.append(text))
        found = predictions(_as_stored(task, names, np.asarray(inputs)))
    values = found.softmax(1) if task.classes else found
    if len(broken := (~values.isfinite()).nonzero()):
        raise InputError(
            f"{names[int(broken[0, 0])]}: the prediction is not finite; look for NaN or huge values"
        )
    if task.classes:
        best = zip(found.argmax(1).tolist(), values.amax(1).tolist(), strict=True)
        results: list[Any] = [(task.classes[index], round(chance, 6)) for index, chance in best]
    else:  # by way of text, so that a float32 gets no more digits than it has
        results = [(numbers, None) for numbers in values.numpy().astype(str).astype(float).tolist()]
    rows = [(str(name), *result) for name, result in zip(names, results, strict=True)]
    return {"rows": rows, "warnings": list(dict.fromkeys(warnings))}


def _as_stored(task: Task, names: Sequence[str], inputs: np.ndarray) -> np.ndarray:
    schema = task.schema
    if len(names) != len(inputs):
        raise InputError(f"{task.run.task}: read_inputs() gave {len(names)} names for {len(inputs)} inputs")
    if not len(names):
        raise InputError("the inputs hold no sample")
    if inputs.shape[1:] != schema.shape or not np.can_cast(inputs.dtype, schema.dtype, "same_kind"):
        raise InputError(
            f"{names[0]} is {inputs.dtype} of shape {inputs.shape[1:]}, "
            f"and the model was trained on {schema.dtype} of shape {schema.shape}"
        )
    return np.require(inputs, schema.dtype, ["C", "W"])
