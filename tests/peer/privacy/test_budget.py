"""Gaussian releases: their noise, their clipping and their shares."""

import numpy as np
import pytest
import torch
from scipy import stats

from peer.learning.learner import seed_libraries
from peer.privacy import noise
from peer.privacy.budget import Budget


def test_the_noise_is_gaussian_at_the_stated_deviation():
    budget = Budget(0.6)
    drawn = budget.release("zeros", np.zeros(50_000), sensitivity=3, share=0.25)
    assert budget.deviation(0.25, 3) == pytest.approx(3.6)
    assert stats.kstest(drawn.numpy(), stats.norm(0, 3.6).cdf).pvalue > 1e-9


def test_no_seed_repeats_noise_or_batches():
    def drawn():
        seed_libraries(0)
        return noise.gaussian([100]).tolist(), noise.poisson_sample(1000, 0.5).tolist()

    first, second = drawn(), drawn()
    assert first[0] != second[0] and first[1] != second[1]


def test_each_sample_joins_a_batch_by_its_own_toss():
    sizes = [len(noise.poisson_sample(400, 0.1)) for _ in range(4000)]
    assert np.mean(sizes) == pytest.approx(40, abs=0.7)
    assert np.var(sizes) == pytest.approx(36, abs=6)  # batches of one size would have none


def test_no_row_moves_a_sum_by_more_than_the_bound():
    rows = torch.tensor([[3e30, 4e30], [30, 40], [0.3, 0.4], [0, 0], [float("nan"), 1], [float("inf"), 1]])
    sums = Budget(1e-6).sums("rows", rows, 1, 1, labels=np.arange(6), classes=6)
    assert sums.norm(dim=1).tolist() == pytest.approx([0, 1, 0.5, 0, 0, 0], abs=1e-4)


def test_shares_cannot_add_up_to_more_than_all():
    budget = Budget(1)
    for _ in range(10):
        budget.release("a tenth", np.zeros(1), 1, 0.1)
    with pytest.raises(ValueError, match="one more asks for"):
        budget.release("one more", np.zeros(1), 1, 1e-6)
    assert sum(release.noise**-2 for release in budget.releases) <= 1
