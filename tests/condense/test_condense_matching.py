"""The arithmetic of matching: its loss, the augmentations, and that the loop makes progress."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from condense import RECIPES, Recipe
from condense.augment import Augmentation
from condense.embedders import draw_embedder
from condense.matching import match, matching_loss
from condense.spectrum import Spectrum


@pytest.mark.parametrize(("group", "spread", "expected"), [(0, 0, 10), (1, 0, 11 + 10), (0, 2, 10 + 2 * 2)])
def test_loss_equals_a_value_worked_by_hand(group, spread, expected):
    # Class 0: images 0 and 6 (mean 3, deviation 3) against groups {0, 0} and {4, 4} (mean 2, deviation 2).
    # Class 1: the image 5 (deviation 0) against the group {1, 3} (mean 2, deviation 1).
    # Means: 1 + 9. Groups: (0 + 4) / 2 + 9. Deviations: 1 + 1.
    synthetic = torch.tensor([[0.0], [6], [5]])
    real = torch.tensor([[[0.0], [4], [1]], [[0], [4], [3]]])
    classes = torch.tensor([[0.5, 0.5, 0], [0, 0, 1]])
    loss = matching_loss(synthetic, real, classes, Recipe(group_weight=group, spread_weight=spread))
    assert loss.item() == pytest.approx(expected, abs=0.05 if spread else 1e-5)


@pytest.mark.parametrize(
    "setting",
    [
        {"brightness": 0.2, "saturation": 0.4, "contrast": 1.3},
        {"shift": (0.1, -0.12)},
        {"scale": (1.2, 0.9)},
        {"angle": 0.2},
        {"cutout": (0.3, 0.9)},
    ],
)
def test_each_augmentation_acts_and_has_the_right_gradient(setting):
    images = torch.rand(1, 3, 5, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.allclose(Augmentation()(images), images)
    assert not torch.allclose(Augmentation(**setting)(images), images)
    assert torch.autograd.gradcheck(Augmentation(**setting), images.requires_grad_())


def test_the_warp_is_the_stated_affine_map():
    y, x = torch.meshgrid(torch.arange(17.0) - 8, torch.arange(21.0) - 10, indexing="ij")
    warped = Augmentation(shift=(1 / 17, -2 / 21), scale=(1.1, 0.9), angle=0.25)((y + 3 * x)[None, None])
    v, u, cos, sin = y / 1.1 + 1, x / 0.9 - 2, math.cos(0.25), math.sin(0.25)
    expected = cos * v + sin * u + 3 * (cos * u - sin * v)
    assert torch.allclose(warped[0, 0, 5:-5, 6:-6], expected[5:-5, 6:-6], atol=1e-4)


def test_the_spectrum_restores_each_class_its_own_contrast():
    noise = torch.randn(2, 500, 3, 6, 8, generator=torch.Generator().manual_seed(0))
    space = Spectrum([0.1 * noise[0] - 0.5, 0.4 * noise[1]], torch.eye(2).repeat_interleave(50, 1) / 50)
    images = noise[0, :100] * 0.02
    for _ in range(12):
        images = space.move(images, torch.zeros(100, 144))
    assert [part.std().item() for part in images.split(50)] == pytest.approx([0.1, 0.4], rel=0.03)
    assert images[:50].mean().item() == pytest.approx(-0.5, abs=0.01)


@pytest.mark.parametrize("name", RECIPES)
def test_matching_closes_the_gap_under_an_unseen_network(name):
    rng = np.random.default_rng(0)
    real = (rng.integers(0, 100, (40, 1, 8, 8)) + np.arange(8) % 4 * 50).astype(np.uint8)
    start = rng.uniform(100, 156, (4, 1, 8, 8))
    recipe = replace(RECIPES[name], iterations=45, lr=0.05)
    groups = list(np.arange(40).reshape(4, 10))
    end = match(start, np.zeros(4), [real], groups, recipe, rng, torch.device("cpu"))
    real, start, end = (torch.tensor(images).float() / 127.5 - 1 for images in (real, start, end))
    embed = draw_embedder("lenet", torch.Generator().manual_seed(5), real)
    before, after = ((embed(images).mean(0) - embed(real).mean(0)).norm() for images in (start, end))
    assert after < 0.75 * before
