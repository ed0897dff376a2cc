"""A Flower client. Tuned, it has Remnant's layer order, memory layout and evaluation batches."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from flwr.client import NumPyClient
from torch import Tensor, nn
from torch.nn import functional

from experiments.benchmark.steps import BATCH, RATE, STEPS
from peer.learning.models import lenet

Weights = list[np.ndarray]


@cache
def _split(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    return np.load(folder / "inputs.npy", mmap_mode="r"), np.load(folder / "labels.npy")


@cache
def model_for(shards: Path, tuned: bool) -> nn.Module:
    """One a process, however many clients it plays."""
    torch.set_num_threads(1)
    shape = _split(shards / "test")[0].shape[1:]
    classes = len(json.loads((shards / "0" / "shard.json").read_text())["classes"])
    if tuned:
        return lenet(shape, classes).to(memory_format=torch.channels_last)
    from experiments.benchmark.plain import textbook_lenet

    return textbook_lenet(shape, classes)


class Client(NumPyClient):
    def __init__(self, shards: Path, me: int, samples: int, tuned: bool) -> None:
        self._shards, self._me, self._samples, self._tuned = shards, me, samples, tuned
        self._model = model_for(shards, tuned)
        self._parameters = list(self._model.parameters())

    def _load(self, weights: Weights) -> None:
        for parameter, values in zip(self._parameters, weights, strict=True):
            parameter.data.copy_(torch.from_numpy(values))

    def _batch(self, folder: str, rows: Any) -> tuple[Tensor, Tensor]:
        images, labels = (torch.tensor(array[rows]) for array in _split(self._shards / folder))
        layout = torch.channels_last if self._tuned else torch.contiguous_format
        return images.contiguous(memory_format=layout) / 127.5 - 1, labels

    def fit(self, parameters: Weights, config: dict[str, Any]) -> tuple[Weights, int, dict[str, Any]]:
        self._load(parameters)
        samples = len(_split(self._shards / str(self._me))[1])
        optimizer = None if self._tuned else torch.optim.SGD(self._parameters, lr=RATE)
        draws = np.random.default_rng([self._me, config["round"]])
        for rows in draws.integers(samples, size=(STEPS, min(BATCH, samples))):
            images, labels = self._batch(str(self._me), rows)
            self._model.zero_grad()
            functional.cross_entropy(self._model(images), labels).backward()
            if optimizer:
                optimizer.step()
            else:  # which spares each process the seconds in which torch.optim imports the compiler
                for parameter in self._parameters:
                    parameter.data.sub_(parameter.grad, alpha=RATE)  # type: ignore[arg-type]
        return [parameter.detach().numpy() for parameter in self._parameters], samples, {}

    def evaluate(self, parameters: Weights, config: dict[str, Any]) -> tuple[float, int, dict[str, Any]]:
        self._load(parameters)
        images, labels = self._batch("test", slice(self._samples))
        with torch.inference_mode():
            logits = torch.cat([self._model(batch) for batch in images.split(32)])
        accuracy = 100 * (logits.argmax(dim=1) == labels).float().mean().item()
        return functional.cross_entropy(logits, labels).item(), len(labels), {"accuracy": accuracy}
