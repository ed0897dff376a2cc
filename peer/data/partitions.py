"""Who owns which training sample. A rule sees only the labels, and returns one owner for each."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from peer.data.labels import natural
from peer.plugins import call_function
from protocol.config.plugin import plugin_of
from protocol.errors import InputError

ENOUGH_SAMPLES = 10
MIN_DRAWS, MAX_DRAWS = 200, 1000


def iid(labels: np.ndarray, nodes: int, rng: np.random.Generator) -> np.ndarray:
    """Random shares whose sizes differ by one at most."""
    return rng.permutation(np.arange(len(labels)) % nodes)


def dirichlet(labels: np.ndarray, nodes: int, rng: np.random.Generator, alpha: float) -> np.ndarray:
    """Each class is spread over the peers by a Dirichlet draw; a small `alpha` leaves it on few of them.

    The draw is repeated until every peer has `ENOUGH_SAMPLES`. That may never happen, so the draws
    are bounded, and the one that leaves the fewest peers short is kept. Large classes get more draws:
    only there does a sliver of a class amount to enough samples.
    """
    classes, sizes = np.unique(labels, return_counts=True)
    best, fewest = np.empty((0, nodes), np.int64), nodes + 1
    for _ in range(min(max(int(sizes.mean()) // 5, MIN_DRAWS), MAX_DRAWS)):
        counts = _dirichlet_counts(sizes, nodes, rng, alpha)
        short = int((counts.sum(axis=0) < ENOUGH_SAMPLES).sum())
        if short < fewest:
            best, fewest = counts, short
        if not short:
            break
    owners = np.empty(len(labels), np.int64)
    for label, row in zip(classes, best, strict=True):
        owners[labels == label] = rng.permutation(np.repeat(np.arange(nodes), row))
    return owners


def _dirichlet_counts(sizes: np.ndarray, nodes: int, rng: np.random.Generator, alpha: float) -> np.ndarray:
    """Samples by class and peer. A peer that holds its even share already is given no more."""
    counts = np.zeros((len(sizes), nodes), np.int64)
    held, even = np.zeros(nodes, np.int64), sizes.sum() / nodes
    for row, size in zip(counts, sizes, strict=True):
        # Drawing among these alone equals zeroing the others, without a sum that can underflow.
        room = np.flatnonzero(held < even)
        row[room] = _apportion(size, rng.dirichlet(np.full(len(room), alpha)))
        held += row
    return counts


def shards(labels: np.ndarray, nodes: int, rng: np.random.Generator, each: int) -> np.ndarray:
    """Samples are sorted by class and cut into equal shards, of which every peer draws `each`."""
    total = nodes * each
    if total > len(labels):
        raise InputError(f"shards:{each} over {nodes} peers needs {total} samples; there are {len(labels)}")
    order = np.lexsort((rng.permutation(len(labels)), labels))
    owners = np.empty(len(labels), np.int64)
    owners[order] = (rng.permutation(total) % nodes)[np.arange(len(labels)) * total // len(labels)]
    return owners


def unbalanced(labels: np.ndarray, nodes: int, rng: np.random.Generator) -> np.ndarray:
    """Random shares whose sizes are normalized draws from an exponential distribution."""
    sizes = _apportion(len(labels), rng.exponential(size=nodes))
    return rng.permutation(np.repeat(np.arange(nodes), sizes))


def _apportion(total: int, weights: np.ndarray) -> np.ndarray:
    """Whole numbers in proportion to `weights` that sum to `total`."""
    bounds = np.cumsum(weights)
    return np.diff(np.rint(bounds / bounds[-1] * total).astype(np.int64), prepend=0)


RULES: dict[str, Callable[..., np.ndarray]] = {
    "iid": iid,
    "dirichlet": dirichlet,
    "shards": shards,
    "unbalanced": unbalanced,
}
_PARAMETERS: dict[str, tuple[type, str]] = {
    "dirichlet": (float, "a number above 0 and up to 1e9, as in dirichlet:0.1"),
    "shards": (int, "a whole number above 0, as in shards:3"),
}


def partition(rule: str, labels: np.ndarray, nodes: int, seed: int) -> np.ndarray:
    """The owner of each sample, from 0 to `nodes` - 1. A peer may be left with nothing."""
    labels, rng = np.asarray(labels), np.random.default_rng(seed)
    if plugin_of(rule):
        return _checked(rule, call_function(rule, labels.copy(), nodes, rng), len(labels), nodes)
    name, _, parameter = (part.strip() for part in rule.lower().partition(":"))
    if name not in RULES:
        raise InputError(
            f"unknown partition {rule!r}; use iid, dirichlet:ALPHA, shards:K, unbalanced, groups, "
            "a file of owners or file.py:function"
        )
    return RULES[name](labels, nodes, rng, *_arguments(name, parameter))


def group_names(groups: np.ndarray) -> list[str]:
    return sorted(map(str, np.unique(groups)), key=natural)


def by_group(rule: str, groups: np.ndarray | None, nodes: int, names: Sequence[str] | None) -> np.ndarray:
    """A peer for each group: its namesake, or else the one at its place in the order of the names."""
    if groups is None:
        raise InputError(f"--partition {rule}: this data does not say which group each sample belongs to")
    found = group_names(groups)
    order = list(names) if names and sorted(names) == sorted(found) else found
    if len(order) != nodes:
        raise InputError(
            f"--partition {rule}: the data has {len(order)} groups, but the run has {nodes} peers"
        )
    values, positions = np.unique(groups, return_inverse=True)
    return np.array([order.index(str(value)) for value in values], np.int64)[positions]


def _arguments(name: str, text: str) -> tuple[float, ...]:
    if name not in _PARAMETERS:
        if text:
            raise InputError(f"the partition {name} takes no parameter, but was given {text!r}")
        return ()
    kind, expected = _PARAMETERS[name]
    try:
        value = kind(text)
    except ValueError:
        value = math.nan
    if not 0 < value <= 1e9:
        raise InputError(f"the partition {name} needs {expected}, not {text!r}")
    return (value,)


def _checked(rule: str, result: object, samples: int, nodes: int) -> np.ndarray:
    expected = f"{rule} must return one whole number for each of the {samples} samples"
    try:
        owners = np.asarray(result)
    except ValueError:
        raise InputError(f"{expected}, not lists of different lengths") from None
    if owners.shape != (samples,) or owners.dtype.kind not in "iub":
        raise InputError(f"{expected}, not {owners.dtype} of shape {owners.shape}")
    if (outside := owners[(owners < 0) | (owners >= nodes)]).size:
        raise InputError(f"{rule} names the owner {outside[0]}, but the peers are 0 to {nodes - 1}")
    return owners.astype(np.int64)
