"""Pictures as cosine coefficients, and how strong each band of frequencies is in them."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from condense.private import queries
from condense.private.cosines import Cosines, frequencies
from condense.private.queries import Batches, Budget

BANDS_PER_E = 3  # bands, as the frequency grows by a factor of e
QUIET = 0.005  # about one grey level, which is added to each strength
LOG_REACH = 1.5  # the RMS by which the logarithms of a picture's strengths may differ from the usual


class Bands(Cosines):
    """For pictures shaped CxHxW. Colour comes later in the order than brightness of the same frequency."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        colour = torch.arange(shape[0])[:, None, None].expand(shape)
        spatial = (frequencies(shape[1:]) + 1.5).expand(shape)
        super().__init__(spatial * (1 + 2 * colour) ** 0.75)
        keys = self.ordered((spatial.log() * BANDS_PER_E).long() * shape[0] + colour)
        self.band = keys.unique(return_inverse=True)[1]  # of each coefficient
        self._averaging = F.normalize(F.one_hot(self.band).float(), p=1, dim=0)
        # Photographs fall off about so.
        self._usual = 0.6 * math.sqrt(math.prod(shape[1:])) * self.frequencies**-1.6 @ self._averaging + QUIET

    def strengths(self, coefficients: Tensor) -> Tensor:
        """The RMS of each band, for each row of coefficients."""
        return (coefficients.square() @ self._averaging + QUIET**2).sqrt()

    def released_strengths(self, coefficients: Batches, counts: Tensor, budget: Budget) -> Tensor:
        """Each class's geometric mean of them. A picture's row is its own logarithms, less the usual ones."""
        logs = (((self.strengths(rows) / self._usual).log(), classes) for rows, classes in coefficients)
        shape, radius = (len(counts), len(self._usual)), LOG_REACH * math.sqrt(len(self._usual))
        sums = queries.sums("strengths of fine and coarse detail, by class", logs, shape, radius, budget)
        trust = 1 / (1 + (radius * budget.noise / counts[:, None]) ** 2)
        return self._usual * (trust * sums / counts[:, None]).clamp(-4, 4).exp().float()
