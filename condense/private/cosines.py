"""Arrays as cosine coefficients, the low frequencies first: what is smooth then fills few columns."""

import torch
from torch import Tensor

from condense.spectrum import cosine_basis


class Cosines:
    """The orthonormal transform of samples of one shape. `frequencies` orders its coefficients."""

    def __init__(self, frequencies: Tensor) -> None:
        self._shape = frequencies.shape
        self._bases = [cosine_basis(side) for side in self._shape]
        self.frequencies, self._order = frequencies.flatten().sort(stable=True)
        self._places = self._order.argsort()

    def ordered(self, values: Tensor) -> Tensor:
        """A value for each place in a sample's shape, in the order of the coefficients."""
        return values.flatten()[self._order]

    def analyse(self, samples: Tensor) -> Tensor:
        for basis in self._bases:  # each pass takes the first axis, and leaves it last
            samples = torch.tensordot(samples, basis.to(samples), dims=([1], [1]))
        return samples.flatten(1)[:, self._order]

    def compose(self, coefficients: Tensor) -> Tensor:
        samples = coefficients[:, self._places].view(-1, *self._shape)
        for basis in self._bases:
            samples = torch.tensordot(samples, basis.to(samples), dims=([1], [0]))
        return samples


def frequencies(shape: tuple[int, ...]) -> Tensor:
    """Each coefficient's distance from the constant one."""
    steps = torch.meshgrid(*(torch.arange(float(side)) for side in shape), indexing="ij")
    return torch.stack(steps).norm(dim=0)
