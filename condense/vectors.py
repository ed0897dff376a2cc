"""Condensation of rows of numbers, such as a table's, a sensor's or an encoder's, in their own space.

Each class is split into groups of similar samples. A group gives a few synthetic samples: its mean, plus and
minus a random blend of how all the class's samples differ from their groups' means. So the set has the
class's mean and about its covariance, and every value in it comes from many samples.
"""

from dataclasses import dataclass

import numpy as np
import torch

from condense.audit import OwnSamples, near_copies
from condense.groups import split_points
from condense.recipe import MIN_CLASS, MIN_GROUP

PAIRS = 2  # for each group. With many more, a rare category's column would single out its one sample
MAX_GROUPS = 250  # of a class
MAX_GROUP = 100  # samples read for each group
MAX_VALUES = 2**26  # numbers read of a class
FLOOR = 0.005  # the least distance to a real sample, as an RMS difference in standard deviations


@dataclass(frozen=True, eq=False)
class CondensedVectors:
    inputs: np.ndarray
    labels: np.ndarray
    withheld: int  # samples that the audit removed
    nearest: float | None  # the least distance to a real sample, in the unit of FLOOR


def condense_vectors(inputs: np.ndarray, labels: np.ndarray, *, seed: int = 0) -> CondensedVectors:
    """Float inputs of any shape. Integer labels are classes; float labels are condensed with the inputs."""
    random, numeric = np.random.default_rng(seed), labels.dtype.kind == "f"
    classes = np.zeros(len(labels), np.int64) if numeric else labels
    width = int(np.prod(inputs.shape[1:]))
    most = max(MIN_CLASS, min(MAX_GROUPS * MAX_GROUP, MAX_VALUES // width))
    by_class = {int(label): np.flatnonzero(classes == label) for label in np.unique(classes)}
    read = {label: random.permutation(rows)[:most] for label, rows in by_class.items()}
    chosen = np.concatenate([np.arange(0), *read.values()])
    if len(chosen) < MIN_CLASS:
        return CondensedVectors(inputs[:0], labels[:0], 0, None)
    rows = inputs[chosen].reshape(len(chosen), -1).astype(np.float64)
    if numeric:
        rows = np.hstack([rows, labels[chosen].reshape(len(chosen), -1)])
    centre, scale = rows.mean(0), rows.std(0)
    scale[scale == 0] = 1
    points, classes = ((rows - centre) / scale).astype(np.float32), classes[chosen]
    own = OwnSamples.of(points, classes)
    made = {
        label: _synthesize(points[classes == label], len(by_class[label]), random)
        for label, distinct in own.rows.items()
        if len(distinct) >= MIN_CLASS
    }
    if not made:
        return CondensedVectors(inputs[:0], labels[:0], 0, None)
    synthetic = np.concatenate(list(made.values()))
    of_class = np.repeat(list(made), [len(samples) for samples in made.values()])
    withhold, distance = near_copies(synthetic, of_class, own, torch.device("cpu"), FLOOR)
    values = synthetic[~withhold] * scale + centre
    return CondensedVectors(
        values[:, :width].reshape(-1, *inputs.shape[1:]).astype(inputs.dtype),
        values[:, width:].reshape(-1, *labels.shape[1:]).astype(labels.dtype)
        if numeric
        else of_class[~withhold],
        int(withhold.sum()),
        float(distance[~withhold].min()) if len(values) else None,
    )


def _synthesize(points: np.ndarray, held: int, random: np.random.Generator) -> np.ndarray:
    count = min(len(points) // MIN_GROUP, max(25, held // MAX_GROUP), MAX_GROUPS)
    groups = split_points(torch.from_numpy(points), count, random)
    means = np.stack([points[rows].mean(0) for rows in groups])
    residuals = np.concatenate([points[rows] - mean for rows, mean in zip(groups, means, strict=True)])
    # Signs of equal size, so that no one sample stands out in a blend.
    signs = random.choice(np.array([-1, 1], np.float32), (count * PAIRS, len(points)))
    blends = signs @ residuals / np.float32(np.sqrt(len(points)))
    centres = means.repeat(PAIRS, axis=0)
    return np.concatenate([centres + blends, centres - blends])
