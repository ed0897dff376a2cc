"""Takes out of released values what their noise alone would explain. Nothing here sees a sample."""

import torch
from torch import Tensor

FIRST_BLOCK = 32


def shrunk(values: Tensor, noise: Tensor | float) -> Tensor:
    """James and Stein's estimate of each row, whose entries have noise of this deviation."""
    expected = max(0, values.shape[-1] - 2) * torch.as_tensor(noise).square()
    return values * (1 - expected / values.square().sum(-1).clamp(min=1e-300)).clamp(min=0)[..., None]


def shrunk_in_blocks(values: Tensor, noise: Tensor) -> Tensor:
    """The same in blocks of columns that double in width, since high frequencies are mostly noise."""
    width = values.shape[1]
    cuts = [cut for power in range(32) if (cut := FIRST_BLOCK << power) + FIRST_BLOCK <= width]
    return torch.cat([shrunk(block, noise) for block in values.tensor_split(cuts, dim=1)], dim=1)


def towards(prior: Tensor, matrix: Tensor, noise: float) -> Tensor:
    """`prior`, plus those directions of a symmetric matrix's difference from it that stand out of the noise.

    With entries of deviation `noise`, the noise's own eigenvalues reach 2 * noise * sqrt(width). Those
    beyond are shrunk so as to minimize the expected squared error.
    """
    values, directions = torch.linalg.eigh(matrix - prior)
    kept = values.sign() * (values.square() - 4 * len(matrix) * noise**2).clamp(min=0).sqrt()
    return prior + directions * kept @ directions.T


def covariance(matrix: Tensor, noise: float, variance: float) -> Tensor:
    """A noised covariance, drawn towards its diagonal, and that towards one `variance` for all."""
    return towards((variance + shrunk(matrix.diagonal() - variance, noise * 2**0.5)).diag(), matrix, noise)


def root(matrix: Tensor, least: float) -> Tensor:
    """Rows whose outer products add up to the matrix, once its eigenvalues are raised to `least`."""
    values, directions = torch.linalg.eigh(matrix)
    return (directions * values.clamp(min=least).sqrt()).T
