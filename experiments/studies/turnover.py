"""The partition of relay-turnover.toml."""

import numpy as np


def halves(labels: np.ndarray, nodes: int, rng: np.random.Generator) -> np.ndarray:
    """The first half of the peers share the digits 0 to 4 at random, and the others 5 to 9."""
    owners: np.ndarray = rng.integers(nodes // 2, size=len(labels)) + nodes // 2 * (labels >= 5)
    return owners
