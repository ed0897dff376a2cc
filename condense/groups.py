"""Splits a class into groups of similar samples, all of one size: one group for each synthetic image."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

ROUNDS = 8
THUMBNAIL = 8


def split(images: np.ndarray, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """`split_points` of the images' thumbnails."""
    return split_points(
        F.adaptive_avg_pool2d(torch.from_numpy(images).float(), THUMBNAIL).flatten(1), count, rng
    )


def split_points(points: Tensor, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Balanced k-means: `count` arrays of rows, whose lengths differ by one at most."""
    points = points - points.mean(0)
    # Seeds are spread along a long axis, so that far-apart kinds get centres in proportion to their numbers.
    axis = points[points.norm(dim=1).argmax()]
    groups = np.array_split((points @ axis).argsort(stable=True).numpy(), count)
    centres = points[[int(rng.choice(rows)) for rows in groups]]
    for _ in range(ROUNDS):
        plan = _transport(points, centres)
        centres = plan.T @ points / plan.sum(0)[:, None]
    return _deal(_transport(points, centres).numpy(), [len(rows) for rows in groups])


def _transport(points: Tensor, centres: Tensor) -> Tensor:
    """Each point's share in each centre, such that the centres get about equal totals (Sinkhorn scaling)."""
    cost = torch.cdist(points, centres).square_()
    least = cost.amin(1, keepdim=True)
    cost -= least
    cost -= cost.amin(0)
    kernel = cost.div_(-0.03 * least.mean() - 1e-6).clamp_(min=-40).exp_()
    columns = torch.ones(len(centres))
    for _ in range(20):
        columns = len(points) / len(centres) / ((1 / (kernel @ columns)) @ kernel)
    kernel *= columns
    return kernel.div_(kernel.sum(1, keepdim=True))


def _deal(plan: np.ndarray, sizes: list[int]) -> list[np.ndarray]:
    """Give each point, the most decided first, to its best centre that still has room."""
    groups: list[list[int]] = [[] for _ in sizes]
    full = np.zeros(len(sizes), np.float32)
    for row in np.argsort(-plan.max(1), kind="stable").tolist():
        best = int((plan[row] - full).argmax())
        groups[best].append(row)
        if len(groups[best]) == sizes[best]:
            full[best] = 2
    return [np.array(rows) for rows in groups]
