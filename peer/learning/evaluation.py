"""How good a model is, and where it lies."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from peer.data.records import Samples
from peer.learning.flat import FlatModel
from peer.learning.models import main_output
from peer.learning.state import buffers_kept
from peer.tasks.task import Task

SKETCH_LENGTH = 256


def in_batches(
    function: Callable[[Tensor], Tensor],
    module: nn.Module,
    task: Task,
    inputs: np.ndarray,
    device: str = "cpu",
) -> Tensor:
    """What a function that runs `module` gives for stored inputs, on the CPU. The module learns nothing."""
    results, size = None, task.evaluation_batch(device)
    with buffers_kept(module), torch.no_grad():
        for index, batch in enumerate(torch.from_numpy(inputs).split(size)):
            # A lone sample is taken twice, since a model's `squeeze()` would drop a batch of one.
            filled = torch.cat([batch, batch]) if len(batch) == 1 else batch
            found = function(filled.to(device))[: len(batch)]
            if results is None:  # in one piece, since many small ones would fragment the heap
                results = found.new_empty(len(inputs), *found.shape[1:])
            results[index * size :][: len(batch)] = found
    assert results is not None
    return results.cpu()


def outputs_of(module: nn.Module, task: Task, inputs: np.ndarray, device: str) -> Tensor:
    """What a module in evaluation mode gives for stored inputs."""
    return in_batches(lambda batch: main_output(module(task.inputs(batch))), module, task, inputs, device)


def predictions_of(module: nn.Module, task: Task, inputs: np.ndarray) -> Tensor:
    """The logits, or the numbers in the labels' units."""
    return task.predictions(outputs_of(module, task, inputs, "cpu"))


def evaluate(model: FlatModel, task: Task, samples: Samples) -> dict[str, Any]:
    """The task's metrics, and the mean `loss`. A number that is not finite becomes None."""
    module = model.module.eval()
    outputs, labels = outputs_of(module, task, samples.inputs, model.device), torch.from_numpy(samples.labels)
    model.train()
    with torch.inference_mode():
        scores = {**task.metrics(outputs, labels), "loss": task.losses(outputs, labels).mean()}
    return {name: score if name == "class_recall" else _finite(score) for name, score in scores.items()}


def _finite(score: Any) -> float | None:
    return float(score) if score is not None and math.isfinite(score) else None


def sketch(model: FlatModel) -> list[float]:
    """A fixed random projection of the parameters, which roughly keeps distances between models."""
    weights = model.weights.cpu().numpy()
    signs = np.random.default_rng(0).integers(0, 2, len(weights), dtype=np.int8) * 2 - 1
    signed = np.pad(weights * signs, (0, -len(weights) % SKETCH_LENGTH))
    return signed.reshape(-1, SKETCH_LENGTH).sum(axis=0, dtype=np.float64).round(5).tolist()
