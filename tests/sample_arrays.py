"""A small data set, for the readers' tests."""

import numpy as np

RNG = np.random.default_rng(0)
X = RNG.integers(0, 256, (30, 3, 9, 12), dtype=np.uint8)
X[0, :, 0, :2] = 0, 255
Y = np.arange(30) % 3
GREY = X[:, 0, :, :9]
