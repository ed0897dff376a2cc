"""The only questions put to real samples. Each is a sum, to which one sample adds a length of at most 1.

Two shards are neighbours if one has a sample more. Whatever a question is given beside the samples (groups'
centres, radii, filters) must follow from public values and earlier answers alone.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

# Takes a name, sums whose L2 sensitivity is 1, and a share of the budget. It returns the sums, each plus
# Gaussian noise of deviation `Budget.noise / sqrt(share)`.
Release = Callable[[str, Tensor, float], Tensor]

# Gives samples in batches, as a row of numbers and a group for each. Both depend on no other sample.
Batches = Iterator[tuple[Tensor, Tensor]]

LENGTH_SPREAD = 1 / 3  # of its reach: by how much a guess at a length is expected to be off


@dataclass(frozen=True)
class Budget:
    """Shares that add up to 1 cost together what one Gaussian release with the multiplier `noise` costs."""

    release: Release
    noise: float

    def part(self, fraction: float) -> Budget:
        return Budget(
            lambda name, sums, share: self.release(name, sums, share * fraction),
            self.noise / math.sqrt(fraction),
        )

    def spend(self, name: str, sums: Tensor) -> Tensor:
        """All of it, on one answer."""
        return self.release(name, sums.double(), 1.0)


def counts(name: str, groups: Tensor, count: int, budget: Budget) -> Tensor:
    """The samples of each group. One sample adds 1 to one count."""
    return budget.spend(name, groups.bincount(minlength=count))


def sums(name: str, batches: Batches, shape: tuple[int, int], radius: float, budget: Budget) -> Tensor:
    """Each group's sum of rows, which are first shortened to `radius`. `shape` is (groups, width).

    In units of the radius, one sample adds a row of length at most 1 to one group's sum.
    """
    total = torch.zeros(shape, dtype=torch.float64)
    for rows, groups in batches:
        total.index_add_(0, groups, shortened(rows.double() / radius))
    return budget.spend(name, total) * radius


def products(name: str, batches: Batches, shape: tuple[int, int], radius: float, budget: Budget) -> Tensor:
    """Each group's sum of the outer products of its rows, which are first shortened to `radius`.

    The outer product of a row of length at most 1 has a Frobenius norm of at most 1. Its upper triangle is
    released, with the entries off the diagonal times √2, and that has the same norm.
    """
    count, width = shape
    total = torch.zeros(count, width, width, dtype=torch.float64)
    for rows, groups in batches:
        short = shortened(rows.double() / radius)
        for group in groups.unique().tolist():
            own = short[groups == group]
            total[group].addmm_(own.T, own)
    down, across = torch.triu_indices(width, width)
    weights = torch.full(down.shape, math.sqrt(2), dtype=torch.float64).masked_fill_(down == across, 1)
    noised = budget.spend(name, total[:, down, across] * weights) / weights * radius**2
    total[:, down, across] = total[:, across, down] = noised
    return total


def length(batches: Batches, samples: float, guess: float, reach: float, budget: Budget) -> float:
    """The rows' typical length: their geometric mean, sought within a factor of exp(`reach`) of `guess`.

    One sample adds the logarithm of its length over the guess, divided by the reach and held to [-1, 1].
    `samples` is their released number. The noisier the answer, the nearer the result stays to the guess.
    """
    total = torch.zeros(1, dtype=torch.float64)
    for rows, _ in batches:
        total += ((rows.double().norm(dim=1) / guess).log() / reach).nan_to_num().clamp(-1, 1).sum()
    trust = 1 / (1 + (budget.noise / samples / LENGTH_SPREAD) ** 2)
    mean = budget.spend("typical distances of the samples from a mean", total) / samples
    return guess * math.exp(reach * float((trust * mean).clamp(-1, 1)))


def shortened(rows: Tensor) -> Tensor:
    """Rows of length at most 1. One whose length is not finite becomes zero."""
    lengths = rows.norm(dim=1, keepdim=True)
    return torch.where(lengths.isfinite(), rows / lengths.clamp(min=1), 0)
