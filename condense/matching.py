"""The optimization loop: move synthetic images until their random features match those of real ones."""

import numpy as np
import torch
from torch import Tensor

from condense.augment import Augmentation
from condense.embedders import draw_embedder
from condense.recipe import Recipe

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
    real: np.ndarray,
    groups: list[np.ndarray],
    recipe: Recipe,
    rng: np.random.Generator,
    device: torch.device,
) -> np.ndarray:
    """Optimize `start` (grey levels), whose image i stands for rows `groups[i]` of `real`; returns uint8.

    All classes advance together, and nothing waits for the device between the first step and the last.
    """
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))
    samples = torch.from_numpy(real).to(device)
    members = torch.from_numpy(np.concatenate(groups)).to(device)
    sizes = torch.tensor([len(rows) for rows in groups], device=device)
    firsts = sizes.cumsum(0) - sizes
    in_class = np.unique(labels)[:, None] == labels
    classes = torch.tensor(in_class / in_class.sum(1, keepdims=True), dtype=torch.float32, device=device)
    turn = torch.arange(recipe.real_per_image, device=device)[:, None]
    chunk = max(1, (CPU_CHUNK if device.type == "cpu" else 1 << 22) // real[0, 0].size)

    images = _signed(torch.from_numpy(start).to(device)).requires_grad_()
    adam = _Adam(images)
    for step in range(recipe.iterations):
        embed = draw_embedder(recipe.embedders[step % len(recipe.embedders)], generator)
        augment = Augmentation.draw(rng) if recipe.augment else torch.nn.Identity()
        batch = _signed(samples[members[firsts + (turn + step * len(turn)) % sizes].flatten()])
        target = torch.cat([embed(part) for part in augment(batch).split(chunk)])
        features = torch.cat([embed(part) for part in augment(images).split(chunk)])
        loss = matching_loss(features, target.view(len(turn), len(images), -1), classes, recipe)
        rate = recipe.lr * (1 - step / recipe.iterations if recipe.decay else 1)
        adam.step(torch.autograd.grad(loss, images)[0], rate)
    return ((images.detach() + 1) * 127.5).round().to(torch.uint8).cpu().numpy()


def _signed(grey_levels: Tensor) -> Tensor:
    return grey_levels.float() / 127.5 - 1


class _Adam:
    """Adam with betas 0.5 and 0.9, clamped to the pixel range. `torch.optim` would import the compiler."""

    def __init__(self, images: Tensor) -> None:
        self._images = images.detach()
        self._mean, self._square = torch.zeros_like(self._images), torch.zeros_like(self._images)
        self._steps = 0

    def step(self, gradient: Tensor, rate: float) -> None:
        self._steps += 1
        self._mean.lerp_(gradient, 1 - 0.5)
        self._square.lerp_(gradient.square(), 1 - 0.9)
        scale = (self._square / (1 - 0.9**self._steps)).sqrt_().add_(1e-8)
        self._images.addcdiv_(self._mean, scale, value=-rate / (1 - 0.5**self._steps)).clamp_(-1, 1)
