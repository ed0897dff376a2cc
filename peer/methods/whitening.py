"""`train.whiten`: damp the directions in which a layer's inputs are large. docs/methods.md has the formula.

Those few directions limit the rate of plain SGD, and in them peers with unlike classes disagree the most.
Peers measure them on the synthetic sets. Since all hold the same sets and nearly the same model, all damp the
same directions, and so still head for the minimum of their summed losses. `train.boost` then lengthens
the steps of a model whose outputs they would hardly move.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from peer.api import Method, Peer, Received, Samples
from peer.learning.batches import Stream
from peer.learning.flat import in_memory_order
from peer.learning.layer_inputs import collected_inputs, weight_of
from peer.learning.state import buffers_kept, seeded

PROBE_SAMPLES = 96  # on which the layers' inputs are measured
MOST_ROWS = 512  # of one layer's inputs; a convolution has a row for each position in each sample
LONGEST_STAGE = 50  # rounds between two measurements, once the model has settled
STEEP = 100  # how far a whitened step of 1 moves an output, in a model whose steps need no boost
UNMEASURED = 0.15  # of the rate, for biases, gains and whatever else has no measured inputs


def stage_of(round: int) -> int:
    """A number that rises when a new measurement is due: in each round at first, then ever more rarely."""
    early = min(round, 4 * LONGEST_STAGE)
    return int(math.log(1 + early / 4, 1.25)) + (round - early) // LONGEST_STAGE


def unit_rows(gradient: Tensor) -> Tensor:
    """A view of a weight's gradient with a row for each unit, in the order in which it lies in memory."""
    return in_memory_order(gradient).view(len(gradient), -1)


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
        self._boost = self.rate.new_ones(())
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
        self._whiten_gradient()
        if self.run.train.boost > 1:
            self.model.gradient.mul_(self._boost)
        super().adjust_gradient()

    def _whiten_gradient(self) -> None:
        for (_, gradient), directions, scale in zip(
            self._layers, self._directions, self._scales, strict=True
        ):
            rows = unit_rows(gradient)
            rows.addmm_(rows @ directions, directions.T, alpha=-1).mul_(scale)
        if self._others:
            torch._foreach_mul_(self._others, UNMEASURED)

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
        # In batches like a step's, the probe needs no more memory than a step.
        size = max(2, self.run.train.batch_size + self.run.synthetic.batch_size)
        batches = probe.load()[0].tensor_split(math.ceil(PROBE_SAMPLES / size))
        with seeded(stage), buffers_kept(self.model.module):
            self._measure_inputs(batches)
            if self.run.train.boost > 1:
                self._measure_boost(batches[0])

    @torch.no_grad()
    def _measure_inputs(self, batches: Sequence[Tensor]) -> None:
        with collected_inputs(dict(self._layers), MOST_ROWS // len(batches)) as collected:
            for batch in batches:
                self.model(self.task.inputs(batch))
        for (layer, _), directions, scale in zip(self._layers, self._directions, self._scales, strict=True):
            # Rows that are not finite are left to the step's loss, which says that the model has diverged.
            if collected[layer] and (rows := torch.cat(collected[layer])).isfinite().all():
                new_directions, new_scale = damping(rows, directions.shape[1])
                directions.copy_(new_directions)
                scale.copy_(new_scale)

    def _measure_boost(self, batch: Tensor) -> None:
        """Pull each sample's outputs in a random direction, and see how far a whitened step moves them."""
        module = self.model.module
        # A user's model must not count this as a step. Its layers still normalize as they do in one.
        was_training, module.training = module.training, False
        outputs = self.model(self.task.inputs(batch)).reshape(len(batch), -1)
        module.training = was_training
        pulls = functional.normalize(torch.randn(outputs.shape)).to(outputs)
        self.model.backward((outputs * pulls).sum())
        plain = self.model.gradient.clone()
        self._whiten_gradient()
        steepness = plain.dot(self.model.gradient) / len(batch)
        self._boost.copy_((STEEP / steepness).sqrt().nan_to_num(1).clamp(1, self.run.train.boost))


def _drawn_from(pools: Sequence[Samples], random: np.random.Generator) -> Samples:
    """`PROBE_SAMPLES` samples, each as likely as any other."""
    sizes = np.array([len(pool) for pool in pools])
    shares = random.multinomial(PROBE_SAMPLES, sizes / sizes.sum())
    return Samples.joined(
        pool.take(np.resize(random.permutation(len(pool)), share))
        for pool, share in zip(pools, shares, strict=True)
    )
