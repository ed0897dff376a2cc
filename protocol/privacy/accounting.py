"""From releases to ε and back, by the dp-accounting library. It is slow to import, so only callers pay."""

from typing import NamedTuple


class Release(NamedTuple):
    """Gaussian noise on a sum, `count` times over."""

    what: str
    noise: float  # its deviation, over what one sample can move the sum by
    count: int = 1
    rate: float = 1  # the chance of each sample to be in the sum
    delta: float = 0  # the chance that it names something which only one sample has


def noise_for(epsilon: float, delta: float) -> float:
    """The noise of one release that spends all of a budget."""
    from dp_accounting import get_sigma_gaussian

    return float(get_sigma_gaussian(epsilon, delta))
