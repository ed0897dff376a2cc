"""The optimization loop: move synthetic images until their random features match those of real ones."""

import numpy as np
import torch
from torch import Tensor

from condense.augment import Augmentation
from condense.embedders import draw_embedder
from condense.recipe import Recipe
from condense.spectrum import Pixels, Spectrum

FITTING_SAMPLES = 32
CPU_CHUNK = 1 << 15  # pixels a channel embedded at a time, so that activations stay in the cache


def matching_loss(synthetic: Tensor, real: Tensor, classes: Tensor, recipe: Recipe) -> Tensor:
    """The sum over classes of the squared gaps between synthetic and real features.

    `synthetic` is MxF. `real` is KxMxF: K samples from each image's group. Row c of `classes` (CxM) averages
    over the images of class c. With both weights at zero this is plain distribution matching.
    """
    target = real.mean(0)
    mean, real_mean = classes @ synthetic, classes @ target
    loss = (mean - real_mean).square().sum()
    if recipe.group_weight:
        loss = loss + recipe.group_weight * (classes @ (synthetic - target).square().sum(1)).sum()
    if recipe.spread_weight:
        spread = _deviation(classes @ synthetic.square(), mean)
        real_spread = _deviation(classes @ real.square().mean(0), real_mean)
        loss = loss + recipe.spread_weight * (spread - real_spread).square().sum()
    return loss


def _deviation(mean_square: Tensor, mean: Tensor) -> Tensor:
    return ((mean_square - mean.square()).clamp(min=0) + 1e-4).sqrt()


def match(
    start: np.ndarray,
    labels: np.ndarray,
    reals: list[np.ndarray],
    groups: list[np.ndarray],
    recipe: Recipe,
    rng: np.random.Generator,
    device: torch.device,
) -> np.ndarray:
    """Optimize `start` (grey levels), whose image i stands for the samples `groups[i]`; returns uint8.

    `reals` holds the samples of each class in the order of the labels; `groups` counts through them all.
    All classes advance together, and nothing waits for the device between the first step and the last.
    """
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))
    samples = torch.from_numpy(np.concatenate(reals)).to(device)
    members = torch.from_numpy(np.concatenate(groups)).to(device)
    lengths = np.array([len(rows) for rows in groups])
    sizes = torch.from_numpy(lengths).to(device)
    firsts = sizes.cumsum(0) - sizes
    in_class = np.unique(labels)[:, None] == labels
    classes = torch.tensor(in_class / in_class.sum(1, keepdims=True), dtype=torch.float32, device=device)
    turn = torch.arange(recipe.real_per_image, device=device)[:, None]
    chunk = max(1, (CPU_CHUNK if device.type == "cpu" else 1 << 22) // start[0, 0].size)

    space = Pixels()
    if recipe.spectrum:
        space = Spectrum([_signed(part) for part in samples.split(list(map(len, reals)))], classes)

    images, adam = _signed(torch.from_numpy(start).to(device)), _Adam()
    steps = recipe.iterations_for(images.shape[1])
    for step in range(steps):
        augment = Augmentation.draw(rng) if recipe.augment else torch.nn.Identity()
        rows = members[firsts + (turn + step * len(turn)) % sizes].flatten()
        batch = augment(space.whiten(_signed(samples[rows])))
        name = recipe.embedders[step % len(recipe.embedders)]
        embed = draw_embedder(name, generator, batch[:: -(-len(batch) // FITTING_SAMPLES)])
        target = torch.cat([embed(part) for part in batch.split(chunk)])
        features = torch.cat(
            [embed(part) for part in augment(space.whiten(images.requires_grad_())).split(chunk)]
        )
        loss = matching_loss(features, target.view(len(turn), len(images), -1), classes, recipe)
        direction = adam.direction(space.slope(torch.autograd.grad(loss, images)[0]))
        rate = recipe.lr * (1 - step / steps if recipe.decay else 1)
        images = space.move(images.detach(), -rate * direction).clamp_(-1, 1)
    return ((images + 1) * 127.5).round().to(torch.uint8).cpu().numpy()


def _signed(grey_levels: Tensor) -> Tensor:
    return grey_levels.float() / 127.5 - 1


class _Adam:
    """Adam's direction, with betas 0.5 and 0.9, apart from the step that the space then takes."""

    def __init__(self) -> None:
        self._mean: Tensor | float = 0.0
        self._square: Tensor | float = 0.0
        self._steps = 0

    def direction(self, gradient: Tensor) -> Tensor:
        self._steps += 1
        self._mean = mean = 0.5 * gradient + 0.5 * self._mean
        self._square = square = 0.1 * gradient.square() + 0.9 * self._square
        return mean / (1 - 0.5**self._steps) / ((square / (1 - 0.9**self._steps)).sqrt() + 1e-8)
