"""From releases to ε and back, by the dp-accounting library. It is slow to import, so only callers pay."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Any, Literal

Split = Literal["training", "test"]
SPLITS: tuple[Split, ...] = ("training", "test")
LEAST_SHARE = 0.01  # of a budget; with less left, it counts as spent
MARGIN = 1e-6  # the share of a budget that is kept back, so that rounding never carries ε past it
TOLERANCE = 0.002  # how much more noise than needed a search may end with
SMALLEST_NOISE = 0.2  # below which a search does not go on, as the accountant grows very slow
LOSS_STEPS = 4000  # in so many steps up to ε, the privacy loss is rounded, always upwards


@dataclass(frozen=True)
class Release:
    """Gaussian noise on a sum, `count` times over."""

    what: str
    noise: float  # its deviation, over what one sample can move the sum by
    count: int = 1
    rate: float = 1  # the chance of each sample to be in the sum
    delta: float = 0  # the chance that it names something which only one sample has
    samples: Split | Literal["all"] = "training"  # those that it was computed from


def merged(releases: Iterable[Release]) -> tuple[Release, ...]:
    """Those that differ only in their count become one."""
    counts: Counter[Release] = Counter()
    for release in releases:
        counts[replace(release, count=1)] += release.count
    return tuple(replace(release, count=count) for release, count in counts.items() if count)


def noise_for(epsilon: float, delta: float) -> float:
    """The noise of one release that spends all of a budget."""
    from dp_accounting import get_sigma_gaussian

    return float(get_sigma_gaussian(epsilon, delta)) * (1 + MARGIN)


@dataclass(frozen=True)
class Accountant:
    """For one budget. No sample is in both splits, so each split has all of it."""

    epsilon: float
    delta: float

    def spent(self, releases: Sequence[Release]) -> float:
        """The ε that they give together, at this δ."""
        return max(self._spent(_of(releases, split)) for split in SPLITS)

    def _spent(self, releases: Sequence[Release]) -> float:
        sampled = merged(replace(release, what="") for release in releases if release.rate < 1)
        return _epsilon(sampled, _precision(releases), self._delta_left(releases), self.epsilon / LOSS_STEPS)

    def _delta_left(self, releases: Sequence[Release]) -> float:
        return max(0, self.delta - sum(release.delta * release.count for release in releases))

    def allows(self, releases: Sequence[Release]) -> bool:
        return self.spent(releases) <= self.epsilon

    def noise_left(self, releases: Sequence[Release], split: Split = "training") -> float | None:
        """The noise of one release that spends the rest of a split's budget, or None if that is spent."""
        releases = _of(releases, split)
        if not (delta := self._delta_left(releases)):
            return None
        whole = noise_for(self.epsilon, delta)
        most = whole / LEAST_SHARE**0.5
        if all(release.rate == 1 for release in releases):
            left = whole**-2 - _precision(releases)
            return float(left**-0.5) if left >= most**-2 else None

        def fits(noise: float) -> bool:
            return self._spent([*releases, Release("", noise)]) <= self.epsilon

        return _least(fits, whole) if fits(most) else None

    def noise_of_steps(self, releases: Sequence[Release], steps: int, rate: float) -> float | None:
        """The noise with which so many steps of DP-SGD spend the rest, or None if nothing is left."""
        if (whole := self.noise_left(releases)) is None:
            return None
        before = _of(releases, "training")
        guess = max(whole, whole * rate * steps**0.5)
        return _least(lambda noise: self.allows([*before, Release("", noise, steps, rate)]), guess)


def _of(releases: Sequence[Release], split: Split) -> list[Release]:
    return [release for release in releases if release.samples in (split, "all")]


def _precision(releases: Sequence[Release]) -> float:
    """Releases over all samples add up to one, whose noise is this to the power of -1/2."""
    return sum(release.count / release.noise**2 for release in releases if release.rate == 1)


@lru_cache(maxsize=64)
def _epsilon(sampled: tuple[Release, ...], precision: float, delta: float, step: float) -> float:
    from dp_accounting import get_epsilon_gaussian

    if not sampled:
        return float(get_epsilon_gaussian(precision**-0.5, delta)) if precision else 0.0
    whole = [Release("", precision**-0.5)] if precision else []
    parts = (_composed(release, step) for release in (*sampled, *whole))
    return float(reduce(lambda total, part: total.compose(part), parts).get_epsilon_for_delta(delta))


@lru_cache(maxsize=8)
def _composed(release: Release, step: float) -> Any:
    once = _losses(release.noise, release.rate, step)
    return once if release.count == 1 else once.self_compose(release.count)


@lru_cache(maxsize=8)
def _losses(noise: float, rate: float, step: float) -> Any:
    """The distribution of one release's privacy loss, for a sample that is added or removed."""
    from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism

    return from_gaussian_mechanism(noise, sampling_prob=rate, value_discretization_interval=step)


def _least(fits: Callable[[float], bool], guess: float) -> float:
    """The least noise that fits, by bisection."""
    low, high = guess / 1.5, guess
    while not fits(high):
        low, high = high, high * 1.5
    while high == guess and low > SMALLEST_NOISE and fits(low):
        low, high, guess = low / 1.5, low, low
    while high > low * (1 + TOLERANCE):
        middle = (low * high) ** 0.5
        low, high = (low, middle) if fits(middle) else (middle, high)
    return high
