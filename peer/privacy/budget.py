"""What a task or method is given to release sums of its samples. It never draws noise itself."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from peer.privacy import noise
from protocol.privacy.accounting import Release, noise_for

ROUNDING = 1e-9  # by which shares may add up to more than 1


class Budget:
    """A part of a member's budget, to be spent on Gaussian releases in shares that add up to 1 at most.

    Gaussian releases compose exactly: k of them at a share of 1/k each cost what one costs at a share of 1.
    A release may depend on earlier ones, and so may its share. What is not spent stays with the member.
    """

    def __init__(self, whole_noise: float) -> None:
        """`whole_noise` is the deviation of one release of sensitivity 1 that takes it all."""
        self._whole_noise = whole_noise * (1 + ROUNDING)
        self.left = 1.0  # the share that has not been spent
        self.releases: list[Release] = []  # the gate writes them in the ledger before anything leaves

    @classmethod
    def of(cls, epsilon: float, delta: float = 1e-5) -> Self:
        """A whole budget with no ledger behind it, for tests and studies."""
        return cls(noise_for(epsilon, delta))

    def deviation(self, share: float, sensitivity: float = 1) -> float:
        """Of the noise that such a release gets in each of its numbers. Asking costs nothing."""
        return float(sensitivity * self._whole_noise / share**0.5)

    def release(self, what: str, total: Tensor | np.ndarray, sensitivity: float, share: float) -> Tensor:
        """`total` with noise, as doubles. `what` names it in the ledger, for a data protection officer.

        The caller vouches that adding or removing any one sample moves `total` by `sensitivity` at most,
        in Euclidean length over all its numbers, and that its shape does not depend on the samples.
        """
        exact = torch.as_tensor(total)
        if not 0 < share <= self.left + ROUNDING:
            raise ValueError(f"{what} asks for {share:.3g} of the budget, of which {self.left:.3g} is left")
        if not (sensitivity > 0 and exact.isfinite().all()):
            raise ValueError(f"{what} must be finite, and its sensitivity above 0")
        self.left -= share
        self.releases.append(Release(what, self.deviation(share)))
        return noise.noised(exact, self.deviation(share, sensitivity))

    def sums(
        self,
        what: str,
        rows: Tensor | np.ndarray,
        bound: float,
        share: float,
        labels: Tensor | np.ndarray | None = None,
        classes: int = 1,
    ) -> Tensor:
        """The noised sum of `rows`, one a sample, each cut to the length `bound`. With `labels`, one a class.

        A row must be computed from its own sample, and from what is public or has been released.
        """
        cut = clipped(torch.as_tensor(rows), bound).double()
        if labels is None:
            return self.release(what, cut.sum(0), bound, share)
        total = cut.new_zeros(classes, *cut.shape[1:])
        total.index_add_(0, torch.as_tensor(labels, device=cut.device), cut)
        return self.release(what, total, bound, share)


def clipped(rows: Tensor, bound: float) -> Tensor:
    """Each row shortened to the Euclidean length `bound` at most. One that is not finite becomes zero."""
    rows = rows if rows.is_floating_point() else rows.float()
    lengths = rows.unsqueeze(-1).flatten(1).norm(dim=1).view(-1, *[1] * (rows.dim() - 1))
    return torch.where(lengths.isfinite(), rows * (bound / lengths).clamp(max=1), 0)
