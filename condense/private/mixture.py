"""A mixture of Gaussians for each class, fitted from noised sums alone.

Noise grows with the radius to which samples are shortened, so the fit closes in by steps: the shard's mean,
each class's mean about that, groups within large classes, and the covariance about the groups' means.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from condense.private import denoise, queries
from condense.private.queries import Batches, Budget

# Shares of the budget. Means get what is left.
LENGTH_SHARE = 0.015  # for each of four lengths
CENTRE_SHARE = 0.08
COVARIANCE_SHARES = (0.45, 0.1)  # where means are easily had, and where they are not
MEAN_ERRORS = (0.04, 0.2)  # the noise in a class's mean, over its samples' spread, at those two ends

GROUP_SAMPLES = 25  # for a group, in units of the noise times the root of the width
MAX_GROUPS = 16  # of a class
GROUP_ROUNDS = (0.1, 0.1, 0.15, 0.15, 0.4)  # shares of the means' budget, of which the classes' get the rest
OWN_COVARIANCE = (
    60  # samples for a covariance of one's own, in units of the noise times the root of its width
)
MAX_LEADING = 1024  # columns that have a covariance
MAX_PRODUCTS = MAX_LEADING**2  # entries of all covariances together
BATCH_VALUES = 2**20


@dataclass(frozen=True, eq=False)
class Mixture:
    """It holds only what follows from released values."""

    classes: Tensor  # of each group
    counts: Tensor
    means: Tensor
    pools: Tensor  # for each group, which of `roots` it has
    roots: Tensor  # of the leading columns' covariances, as `denoise.root` gives them
    tail: Tensor | float  # the deviation of each later column

    def draw(self, label: int, count: int, generator: torch.Generator) -> Tensor:
        """Samples of a class, in pairs that lie opposite each other about a group's mean."""
        groups = (self.classes == label).nonzero().flatten()
        edges = (self.counts[groups].cumsum(0) / self.counts[groups].sum() * -(-count // 2)).round().long()
        normal = torch.randn(int(edges[-1]), self.means.shape[1], generator=generator, dtype=torch.float64)
        made, leading = [], self.roots.shape[1]
        normal[:, :leading] = _evened(normal[:, :leading])
        for group, part in zip(groups, normal.tensor_split(edges[:-1]), strict=True):
            gaps = torch.cat(
                [part[:, :leading] @ self.roots[self.pools[group]], part[:, leading:] * self.tail], 1
            )
            made += [self.means[group] + gaps, self.means[group] - gaps]
        return torch.cat(made)

    def scatter(self) -> Tensor:
        """Rows whose outer products add up to the scatter of all samples about their groups' means."""
        sizes = self.counts.new_zeros(len(self.roots)).index_add_(0, self.pools, self.counts)
        leading = (sizes[:, None, None] * self.roots.mT @ self.roots).sum(0)
        later = torch.eye(self.means.shape[1] - len(leading)) * self.tail * sizes.sum().sqrt()
        return torch.block_diag(denoise.root(leading, 0), later.double())


def _evened(normal: Tensor) -> Tensor:
    """Random rows, made as nearly uncorrelated as their number allows."""
    left, _, right = torch.linalg.svd(normal, full_matrices=False)
    return left @ right * math.sqrt(max(normal.shape))


@dataclass(frozen=True, eq=False)
class _Points:
    """The real samples. A sample's group follows from its own values, its class and released centres."""

    rows: Tensor
    groups: Tensor

    def gaps(self, centres: Tensor, width: int | None = None, pools: Tensor | None = None) -> Batches:
        """Each sample less its group's centre, in the first `width` columns; and its group or pool."""
        size = max(1, BATCH_VALUES // self.rows.shape[1])
        for rows, groups in zip(self.rows.split(size), self.groups.split(size), strict=True):
            yield rows[:, :width] - centres[groups, :width], groups if pools is None else pools[groups]

    def regrouped(self, centres: Tensor, classes: Tensor) -> _Points:
        """Each sample of a class goes to the nearest of that class's centres."""
        nearest = torch.empty_like(self.groups)
        for label in classes.unique():
            own, among = self.groups == label, (classes == label).nonzero().flatten()
            candidates = centres[among].to(self.rows.dtype)
            scores = self.rows[own] @ candidates.T - candidates.square().sum(1) / 2
            nearest[own] = among[scores.argmax(1)]
        return _Points(self.rows, nearest)


def usual_count(counts: Tensor) -> float:
    """The size of the average sample's class or group."""
    return float(counts.square().sum() / counts.sum())


def radius_for(length: float, counts: Tensor, width: int, budget: Budget) -> float:
    """Where samples are many, a wider radius costs little noise and shortens fewer of them."""
    return length * float(
        np.interp(math.log10(usual_count(counts) / budget.noise / width**0.5), (1, 3), (1, 2.5))
    )


def fit(
    rows: Tensor,
    labels: Tensor,
    counts: Tensor,
    guess: float,
    budget: Budget,
    generator: torch.Generator,
    *,
    in_groups: bool = True,
    by_frequency: bool = False,
) -> Mixture:
    """`labels` are positions in `counts`, which are released ones. `guess` is at the length of a row.

    With `by_frequency`, later columns matter less, and the covariance covers what the noise allows.
    The samples are read only through `queries`, each time about centres that were released before.
    """
    width, total = rows.shape[1], float(counts.sum())
    usual = usual_count(counts)
    error = budget.noise * math.sqrt(width) / usual
    covariance_share = float(np.interp(error, MEAN_ERRORS, COVARIANCE_SHARES))
    for_means = budget.part(1 - 4 * LENGTH_SHARE - CENTRE_SHARE - covariance_share)
    for_length = budget.part(LENGTH_SHARE)

    whole, origin = _Points(rows, torch.zeros_like(labels)), torch.zeros(1, width, dtype=torch.float64)
    length = queries.length(whole.gaps(origin), total, guess, 2, for_length)
    centre = _means(whole, origin, counts.sum()[None], length, budget.part(CENTRE_SHARE))
    length = queries.length(whole.gaps(centre), total, 0.7 * length, 1.5, for_length)

    points, classes = _Points(rows, labels), torch.arange(len(counts))
    splits = (counts / (GROUP_SAMPLES * budget.noise * math.sqrt(width))).clamp(1, MAX_GROUPS).long()
    means = centre.expand(len(counts), -1)
    if in_groups and splits.max() > 1:
        means = _means(points, means, counts, length, for_means.part(1 - sum(GROUP_ROUNDS)))
        classes = classes.repeat_interleave(splits)
        means, sizes, points = _groups(points, means[classes], classes, length, for_means, generator)
        counts = sizes * (counts / torch.zeros_like(counts).index_add_(0, classes, sizes))[classes]
    else:
        means = _means(points, means, counts, length, for_means)

    for_covariance = budget.part(covariance_share)
    leading = min(width, MAX_LEADING)
    if by_frequency:
        leading = min(leading, int(np.clip(4 * math.sqrt(usual / for_covariance.noise), 16, 320)))
    pools = _pools(classes, counts, leading, for_covariance.noise, classes_differ=by_frequency)
    length = queries.length(points.gaps(means), total, 0.85 * length, 1, for_length)
    inner = length
    if leading < width:
        inner = queries.length(points.gaps(means, leading), total, 0.8 * length, 1, for_length)
    roots = _roots(points.gaps(means, leading, pools), pools, counts, leading, inner, for_covariance)
    tail = math.sqrt(max(0, length**2 - inner**2) / max(1, width - leading))
    return Mixture(classes, counts, means, pools, roots, tail)


def _means(points: _Points, near: Tensor, counts: Tensor, length: float, budget: Budget) -> Tensor:
    """Each group's mean, as its distance from a point `near` it."""
    radius = radius_for(length, counts, near.shape[1], budget)
    sums = queries.sums(
        "means of the samples, by class or group",
        points.gaps(near),
        (len(near), near.shape[1]),
        radius,
        budget,
    )
    return near + denoise.shrunk_in_blocks(sums / counts[:, None], radius * budget.noise / counts)


def _groups(
    points: _Points,
    means: Tensor,
    classes: Tensor,
    length: float,
    budget: Budget,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor, _Points]:
    """Rounds of k-means within each class, from centres just off its mean. Each releases sizes and means."""
    means = means + 0.01 * length * queries.shortened(torch.randn(means.shape, generator=generator))
    for share in GROUP_ROUNDS:
        grouped, for_sizes = points.regrouped(means, classes), budget.part(0.1 * share)
        sizes = queries.counts("sizes of groups of similar samples", grouped.groups, len(means), for_sizes)
        sizes = sizes.clamp(min=max(1, for_sizes.noise))
        means = _means(grouped, means, sizes, length, budget.part(0.9 * share))
    return means, sizes, grouped


def _pools(classes: Tensor, counts: Tensor, width: int, noise: float, classes_differ: bool) -> Tensor:
    """Which groups share a covariance: none if they are large, else those of a class, else all the rest."""
    of_class = torch.zeros_like(counts).index_add_(0, classes, counts)[classes]
    least = OWN_COVARIANCE * noise * math.sqrt(width)
    while True:
        whole_class = torch.where(of_class >= (least / 20 if classes_differ else least), classes, -1)
        alone = of_class / classes.bincount()[classes] >= least
        pools = torch.where(alone, -2 - torch.arange(len(classes)), whole_class).unique(return_inverse=True)[
            1
        ]
        if (pools.max() + 1) * width**2 <= MAX_PRODUCTS:
            return pools
        least *= 2


def _roots(gaps: Batches, pools: Tensor, counts: Tensor, width: int, length: float, budget: Budget) -> Tensor:
    """The root of each pool's covariance. What a pool's noise hides is taken from all pools together."""
    sizes = counts.new_zeros(int(pools.max()) + 1).index_add_(0, pools, counts)
    total, variance = float(sizes.sum()), length**2 / width
    radius = radius_for(length, sizes, width, budget)
    products = queries.products("covariances of the samples", gaps, (len(sizes), width), radius, budget)
    noise = radius**2 * budget.noise / math.sqrt(2)  # of an entry off the diagonal
    common = denoise.covariance(products.sum(0) / total, noise * math.sqrt(len(sizes)) / total, variance)
    roots = []
    for product, size in zip(products, sizes.tolist(), strict=True):
        own = denoise.towards(common, product / size, noise / size) if len(sizes) > 1 else common
        roots.append(denoise.root(own, min(noise / size, variance / 4)))
    return torch.stack(roots)
