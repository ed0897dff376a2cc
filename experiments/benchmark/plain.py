"""The yardsticks: the same SGD steps in default eager PyTorch with no peers, and their bare arithmetic.

`python -m experiments.benchmark.plain DATASET DEVICE MODELS ROUNDS SAMPLES` prints them as JSON.
"""

import json
import multiprocessing.connection
import sys
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.synchronize import Barrier
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from experiments.benchmark.steps import BATCH, RATE, STEPS
from peer.data import images as datasets
from peer.data.cache import cache_folder
from peer.host.devices import cores

MATRIX_SIDE = {"cpu": 512, "cuda": 8192}
EVALUATION_BATCH = 256
POOL = 2048  # training samples, which are converted before the clock starts

Task = Callable[[], object]
Preparer = Callable[[int], Task]  # given one process's share of the models


def textbook_lenet(shape: tuple[int, ...], classes: int) -> nn.Module:
    channels, height, width = shape
    layers: list[nn.Module] = []
    for before, after in [(channels, 32), (32, 32), (32, 64)]:
        layers += [nn.Conv2d(before, after, 5, padding=2), nn.GroupNorm(2, after), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * (height // 8) * (width // 8), classes))


class Plain:
    def __init__(self, data: datasets.Dataset, device: str, samples: int) -> None:
        self._data, self._device, self._samples = data, device, samples

    def _model(self) -> nn.Module:
        return textbook_lenet(self._data.shape, len(self._data.classes)).to(self._device)

    def _tensors(self, split: datasets.Samples, count: int) -> tuple[Tensor, Tensor]:
        images, labels = (torch.tensor(a[:count], device=self._device) for a in (split.inputs, split.labels))
        return images / 127.5 - 1, labels

    def training(self, models: int) -> Task:
        images, labels = self._tensors(self._data.train, POOL)
        nets = [self._model() for _ in range(models)]
        optimizers = [torch.optim.SGD(net.parameters(), lr=RATE) for net in nets]

        def one_round() -> None:
            for net, optimizer in zip(nets, optimizers, strict=True):
                for rows in torch.randint(len(labels), (STEPS, BATCH), device=self._device):
                    optimizer.zero_grad()
                    functional.cross_entropy(net(images[rows]), labels[rows]).backward()
                    optimizer.step()

        return one_round

    def evaluation(self, models: int) -> Task:
        images, _ = self._tensors(self._data.test, self._samples)
        net = self._model().eval()

        @torch.no_grad()
        def score() -> None:
            for batch in images.split(EVALUATION_BATCH) * models:
                net(batch).argmax(dim=1)

        return score

    def products(self, count: int) -> Task:
        torch.backends.cuda.matmul.allow_tf32 = True  # as cuDNN's convolutions are by default
        a, b, out = torch.randn(3, *[MATRIX_SIDE[self._device]] * 2, device=self._device)
        return lambda: [torch.mm(a, b, out=out) for _ in range(count)]

    def flops(self) -> dict[str, int]:
        """Of one step, and of one image's forward pass."""
        with torch.device("meta"):
            net = textbook_lenet(self._data.shape, len(self._data.classes))
            with FlopCounterMode(display=False) as counter:
                logits = net(torch.empty(BATCH, *self._data.shape))
                forward = counter.get_total_flops()
                logits.sum().backward()
        return {"step": counter.get_total_flops(), "image": forward // BATCH}


def _child(
    jobs: dict[str, tuple[Callable[[], Task], int]], threads: int, device: str, barrier: Barrier, out: Any
) -> None:
    torch.set_num_threads(threads)
    finish = torch.cuda.synchronize if device == "cuda" else lambda: None
    seconds = {}
    for name, (prepare, repeats) in jobs.items():
        task = prepare()
        task()
        finish()
        barrier.wait()
        began = time.perf_counter()
        for _ in range(repeats):
            task()
        finish()
        barrier.wait()
        seconds[name] = (time.perf_counter() - began) / repeats
    out.put(seconds)


def timed(jobs: dict[str, tuple[Preparer, int, int]], processes: int, device: str) -> dict[str, float]:
    """The seconds that one repeat of each job takes, with its units divided among `processes`."""
    context = multiprocessing.get_context("fork")
    barrier, out = context.Barrier(processes), context.SimpleQueue()
    children = []
    for index in range(processes):
        mine = {
            name: (partial(prepare, len(range(index, units, processes))), repeats)
            for name, (prepare, units, repeats) in jobs.items()
        }
        threads = max(1, cores() // processes)
        children.append(
            context.Process(target=_child, args=(mine, threads, device, barrier, out), daemon=True)
        )
        children[-1].start()
    for _ in multiprocessing.connection.wait([child.sentinel for child in children]):
        if out.empty():
            sys.exit("a process of the plain loop failed")
    seconds: dict[str, float] = out.get()
    return seconds


def main(source: str, device: str, models: int, rounds: int, samples: int) -> None:
    """This process computes nothing before it forks: neither CUDA nor OpenMP would survive that."""
    data = datasets.load(source, cache=cache_folder())
    samples = min(samples, len(data.test))
    plain, units = Plain(data, device, samples), min(models, cores())
    import torch._dynamo  # noqa: F401  (the optimizer's slow import, once for all children)

    jobs: dict[str, tuple[Preparer, int, int]] = {
        "round": (plain.training, models, rounds),
        "evaluation": (plain.evaluation, units, 1),
        "products": (plain.products, units, 10 * rounds if device == "cpu" else 2),
    }
    ways = {}
    for processes in [1] if device == "cuda" else sorted({1, units}):
        seconds = timed(jobs, processes, device)
        ways[processes] = {
            "round": seconds["round"],
            "image": seconds["evaluation"] / (units * samples),
            "flops a second": units * 2 * MATRIX_SIDE[device] ** 3 / seconds["products"],
        }
    print(json.dumps({"ways": ways, "flops": plain.flops(), "test samples": len(data.test)}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
