"""Gives synthetic pictures the edges and textures of their class, which no Gaussian has.

The mean and spread of the real pictures' features are released. The synthetic ones are then moved until
theirs agree, which reads no real picture and costs no budget.
"""

import torch
from torch import Tensor

from condense.private import mixture, queries
from condense.private.bands import QUIET, Bands
from condense.private.network import Network
from condense.private.queries import Batches, Budget

EXAMPLES = 96  # synthetic pictures on which a network is standardized
CHUNK = 25  # pictures that go through it at a time, so that activations stay in the cache
BATCH = 200  # pictures that are moved together, which bounds memory
BAND_WEIGHT, SPREAD_WEIGHT = 3, 1.3
RADIUS = 1.3  # real pictures' features lie about so much farther out than synthetic ones'
STEEPNESS = 0.6  # a band moves in proportion to this power of its strength
FIRST_MOVE = 0.03  # about the RMS of the first step, in pixels of [-1, 1]
RANGE_PENALTY = 0.05  # on the squares by which a picture leaves that range


class _Features:
    """For one class: each feature's distance from its mean over the `drafts`, signed and unsigned."""

    def __init__(self, network: Network, bands: Bands, strengths: Tensor, drafts: Tensor) -> None:
        self._network, self.bands, self.strengths = network, bands, strengths
        plain = torch.cat([self._plain(part, _fast_type()) for part in drafts.split(CHUNK)])
        self._centre = plain.mean(0)
        self._spread = _unsigned(plain - self._centre).mean(0)
        self.lengths = self._gaps(plain).norm(dim=1)  # of the drafts' rows
        self.width = 2 * len(self._centre)

    def __call__(self, coefficients: Tensor, dtype: torch.dtype) -> Tensor:
        return self._gaps(self._plain(coefficients, dtype))

    def _plain(self, coefficients: Tensor, dtype: torch.dtype) -> Tensor:
        seen = self._network(self.bands.compose(coefficients).clamp(-1, 1).to(dtype))
        detail = self.bands.strengths(coefficients) / (self.strengths + QUIET)
        return torch.cat([seen, BAND_WEIGHT * detail], dim=1)

    def _gaps(self, plain: Tensor) -> Tensor:
        gaps = plain - self._centre
        return torch.cat([gaps, SPREAD_WEIGHT * (_unsigned(gaps) - self._spread)], dim=1)


def _unsigned(gaps: Tensor) -> Tensor:
    return (gaps.square() + 0.1).sqrt()


def _fast_type() -> torch.dtype:
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


def refined(
    drafts: list[Tensor],
    reals: list[Tensor],
    counts: Tensor,
    strengths: Tensor,
    bands: Bands,
    steps: int,
    budget: Budget,
    generator: torch.Generator,
) -> list[Tensor]:
    """Each class's drafts, matched under one new network. Pictures are given as coefficients.

    A real picture's row of features depends on itself, and on drafts that follow from earlier releases. So
    one picture adds one row to its class's sum, which `queries.sums` shortens.
    """
    together = torch.cat(drafts)
    examples = together[torch.randperm(len(together), generator=generator)[:EXAMPLES]]
    network = Network(bands.compose(examples).clamp(-1, 1), generator)
    features = [_Features(network, bands, *own) for own in zip(strengths, drafts, strict=True)]

    def rows() -> Batches:
        for position, real in enumerate(reals):
            for part in real.split(CHUNK) if len(real) else ():
                yield features[position](part, torch.float32), torch.full((len(part),), position)

    length = max(1, RADIUS * float(torch.cat([own.lengths for own in features]).median()))
    shape = (len(drafts), features[0].width)
    radius = mixture.radius_for(length, counts, shape[1], budget)
    sums = queries.sums("means of edge and texture features, by class", rows(), shape, radius, budget)
    improved = []
    for own, target, pictures in zip(features, (sums / counts[:, None]).float(), drafts, strict=True):
        shuffled = pictures[torch.randperm(len(pictures), generator=generator)]
        batches = shuffled.tensor_split(-(-len(pictures) // BATCH))
        improved.append(torch.cat([_matched(batch, own, target, steps) for batch in batches]))
    return improved


@torch.enable_grad()
def _matched(start: Tensor, features: _Features, target: Tensor, steps: int) -> Tensor:
    """A few steps find what stands out in the target, and stop short of fitting its noise."""
    scale = features.strengths[features.bands.band] ** STEEPNESS
    scale *= FIRST_MOVE * start.numel() / scale.square().mean().sqrt()  # L-BFGS begins with an L1 norm of 1
    moves = torch.zeros_like(start, requires_grad=True)

    def loss() -> Tensor:
        moves.grad, moved = None, start + moves * scale
        found = sum(features(part, _fast_type()).sum(0) for part in moved.split(CHUNK)) / len(start)
        outside = (features.bands.compose(moved).abs() - 1).relu()
        total = len(start) * (target - found).square().sum() + RANGE_PENALTY * outside.square().sum()
        total.backward()
        return total

    torch.optim.LBFGS(
        [moves],
        max_iter=steps,
        max_eval=steps,
        tolerance_change=0,
        history_size=8,
        line_search_fn="strong_wolfe",
    ).step(loss)
    return start + moves.detach() * scale
