"""`train.whiten`: damp the directions in which a layer's inputs are large. docs/methods.md has the formula.

Those few directions limit the rate of plain SGD, and in them peers with unlike classes disagree the most.
Peers measure them on the synthetic sets. Since all hold the same sets and nearly the same model, all damp the
same directions, and so still head for the minimum of their summed losses.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from peer.api import Method, Peer, Received, Samples
from peer.learning.batches import Stream
from peer.learning.flat import in_memory_order
from peer.learning.state import buffers_kept, seeded

PROBE_SAMPLES = 96  # on which the layers' inputs are measured
MOST_ROWS = 512  # of one layer's inputs; a convolution has a row for each position in each sample
LONGEST_STAGE = 50  # rounds between two measurements, once the model has settled
UNMEASURED = 0.15  # of the rate, for biases, gains and whatever else has no measured inputs

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d


def stage_of(round: int) -> int:
    """A number that rises when a new measurement is due: in each round at first, then ever more rarely."""
    early = min(round, 4 * LONGEST_STAGE)
    return int(math.log(1 + early / 4, 1.25)) + (round - early) // LONGEST_STAGE


def unit_rows(gradient: Tensor) -> Tensor:
    """A view of a weight's gradient with a row for each unit, in the order in which it lies in memory."""
    return in_memory_order(gradient).view(len(gradient), -1)


def weight_of(layer: nn.Module) -> Tensor | None:
    """The weights that multiply the layer's first argument, if it is of a known kind."""
    if isinstance(layer, nn.MultiheadAttention):
        return layer.in_proj_weight
    return layer.weight if isinstance(layer, nn.Linear | Convolution) else None


def attended_values(layer: nn.MultiheadAttention, inputs: Tensor) -> Tensor:
    """They stand in for the inputs of `layer.out_proj`, which are their means, and which no hook sees."""
    bias = None if layer.in_proj_bias is None else layer.in_proj_bias.chunk(3)[2]
    return functional.linear(inputs, layer.in_proj_weight.chunk(3)[2], bias)


def input_rows(layer: nn.Module, inputs: Tensor, channels_last: bool, most: int) -> Tensor:
    """Some of the vectors that a unit of the layer multiplies by its weights."""
    if not isinstance(layer, Convolution):
        rows = inputs.reshape(-1, inputs.shape[-1])
        return rows[torch.randperm(len(rows))[:most]]
    axes = len(layer.kernel_size)
    windows = functional.pad(inputs, layer._reversed_padding_repeated_twice)
    windows = windows.reshape(-1, layer.in_channels // layer.groups, *windows.shape[-axes:])
    for axis, (size, step, gap) in enumerate(
        zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)
    ):
        windows = windows.unfold(2 + axis, gap * (size - 1) + 1, step)[..., ::gap]
    windows = windows.movedim(1, -1 if channels_last else 1 + axes)  # samples and positions now come first
    places = windows.shape[: 1 + axes]
    chosen = np.unravel_index(torch.randint(places.numel(), (most,)).numpy(), places)
    return windows[tuple(map(torch.from_numpy, chosen))].flatten(1)


def damping(rows: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """B and s such that s (I - B Bᵀ) is about (I + A)⁻¹, where A is the rows' second moment.

    It keeps `rank` of A's eigenvalues, and takes all the smaller ones to equal the least of those.
    """
    rows = rows.float() / math.sqrt(len(rows))
    found = min(rank, *rows.shape)
    sketch = rows.T @ torch.randn(len(rows), found).to(rows.device)
    basis = torch.linalg.qr(rows.T @ (rows @ torch.linalg.qr(sketch).Q)).Q
    inside = (rows @ basis).double()
    values, vectors = torch.linalg.eigh(inside.T @ inside)
    values = values.clamp(min=0)
    rest = values[0] * (found < min(rows.shape))
    directions = basis @ (vectors * (1 - (1 + rest) / (1 + values)).sqrt()).float()
    return functional.pad(directions, (0, rank - found)), 1 / (1 + rest)


class WhitenedGradient(Method):
    unsaved: ClassVar[Collection[str]] = ("_layers", "_others", "_sets", "_own_samples")

    def __init__(self, peer: Peer) -> None:
        super().__init__(peer)
        gradients = dict(zip(map(id, self.model.parameters), self.model.gradients, strict=True))
        self._layers = [  # a weight that two layers share is damped once
            (layer, gradients.pop(id(weight_of(layer))))
            for layer in (self.model.module.modules() if self.run.train.whiten else ())
            if id(weight_of(layer)) in gradients
        ]
        self._others = list(gradients.values()) if self.run.train.whiten else []
        # They are written in place, which a CUDA graph sees.
        widths = [gradient[0].numel() for _, gradient in self._layers]
        self._directions = [self.rate.new_zeros(width, min(width, self.run.train.whiten)) for width in widths]
        self._scales = [self.rate.new_full((), UNMEASURED) for _ in widths]
        self._measured_stage: int | None = None
        self._sets: Mapping[int, Samples] = {}
        self._own_samples: list[Samples] = []  # they stand in where no member has a set

    def sets_changed(self, sets: Mapping[int, Samples]) -> None:
        super().sets_changed(sets)
        self._sets = sets

    def training_samples(self, shard: Samples, sets: Mapping[int, Samples]) -> Samples:
        self._own_samples = [shard] if len(shard) else []
        self._measure_if_due()
        return super().training_samples(shard, sets)

    def begin_round(self) -> None:
        super().begin_round()
        self._measure_if_due()

    def adopt(self, received: Sequence[Received]) -> None:
        super().adopt(received)
        self._measured_stage = None

    def adjust_gradient(self) -> None:
        for (_, gradient), directions, scale in zip(
            self._layers, self._directions, self._scales, strict=True
        ):
            rows = unit_rows(gradient)
            rows.addmm_(rows @ directions, directions.T, alpha=-1).mul_(scale)
        if self._others:
            torch._foreach_mul_(self._others, UNMEASURED)
        super().adjust_gradient()

    def _measure_if_due(self) -> None:
        stage = stage_of(self.round.index)
        if stage == self._measured_stage or not (self._layers and self.round.steps):
            return
        shared = [samples for samples in self._sets.values() if len(samples)]
        if not (pools := shared or self._own_samples):
            return
        self._measured_stage, random = stage, np.random.default_rng(stage)
        augmentation = self.task.augmentation(synthetic=bool(shared))
        probe = Stream(_drawn_from(pools, random), PROBE_SAMPLES, augmentation, self.model.device)
        probe.plan.copy_(torch.from_numpy(probe.draw(1, random)[0]))
        with seeded(stage), buffers_kept(self.model.module), torch.no_grad():
            for place, parts in self._rows_by_layer(probe.load()[0]).items():
                # Rows that are not finite are left to the step's loss, which tells of the divergence.
                if (rows := torch.cat(parts)).isfinite().all():
                    found, scale = damping(rows, self._directions[place].shape[1])
                    self._directions[place].copy_(found)
                    self._scales[place].copy_(scale)

    def _rows_by_layer(self, probe: Tensor) -> dict[int, list[Tensor]]:
        """The model takes the probe in batches like a step's, so that it needs no more memory than a step."""
        size = max(2, self.run.train.batch_size + self.run.synthetic.batch_size)
        batches = probe.tensor_split(math.ceil(len(probe) / size))
        places = {layer: place for place, (layer, _) in enumerate(self._layers)}
        found: dict[int, list[Tensor]] = defaultdict(list)

        def collect(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            if not arguments or not arguments[0].numel():  # it was called by keyword, or for no sample
                return
            if isinstance(layer, nn.MultiheadAttention) and layer.out_proj in places and len(arguments) > 2:
                collect(layer.out_proj, (attended_values(layer, arguments[2]),))
            gradient = self._layers[places[layer]][1]
            rows = input_rows(layer, arguments[0], not gradient.is_contiguous(), MOST_ROWS // len(batches))
            if rows.shape[1] == gradient[0].numel():
                found[places[layer]].append(rows)

        hooks = [layer.register_forward_pre_hook(collect) for layer in places]
        for batch in batches:
            self.model(self.task.inputs(batch))
        for hook in hooks:
            hook.remove()
        return found


def _drawn_from(pools: Sequence[Samples], random: np.random.Generator) -> Samples:
    """`PROBE_SAMPLES` samples, each as likely as any other."""
    sizes = np.array([len(pool) for pool in pools])
    shares = random.multinomial(PROBE_SAMPLES, sizes / sizes.sum())
    return Samples.joined(
        pool.take(np.resize(random.permutation(len(pool)), share))
        for pool, share in zip(pools, shares, strict=True)
    )
