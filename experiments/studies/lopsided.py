"""A long-tailed data set, for lopsided.toml."""

import numpy as np

from peer.data import images as datasets
from peer.data.cache import cache_folder

RAREST = 0.05  # the share of its training samples that the last class keeps


def digits() -> datasets.Dataset:
    """Each class keeps fewer training samples than the one before. The test set stays even."""
    data = datasets.load("digits", cache=cache_folder())
    shares = RAREST ** np.linspace(0, 1, len(data.classes))
    kept = np.random.default_rng(0).random(len(data.train)) < shares[data.train.labels]
    return datasets.Dataset(data.train.take(kept), data.test, data.classes)
