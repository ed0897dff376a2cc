"""Tells a member, before it trains, that it is too small for its budget to teach anything."""

import math

import numpy as np

from peer.data.records import Samples
from peer.learning.limits import Size
from peer.privacy.budget import Budget
from peer.privacy.releases import least_count
from peer.tasks.task import Task

LEAST_SIGNAL = 0.5  # all samples' gradients together, in lengths of their noise
MOST_NAMED = 5


def too_small(task: Task, weights: int, size: Size, noise: float) -> str | None:
    """From the released `size`, and the `noise` of one release that spends the rest of the budget."""
    run, ways = task.run, "bring more samples, pool them with another site's"
    begins = f"this site is too small to teach much at ε = {run.privacy.epsilon:g}"
    if not size.samples:
        return (
            f"{begins}: the noise hides that it has any samples. It still learns from the others. "
            f"To teach, {ways}, or agree on a larger --epsilon"
        )
    if run.training_share < 1:
        return task.privacy_doubt(size.counts, Budget(noise / math.sqrt(1 - run.training_share)))
    if size.samples >= (needed := math.ceil(LEAST_SIGNAL * noise * math.sqrt(weights))):
        return None
    return (
        f"{begins}: {weights:,} weights take about {needed:,} samples, and it has about {size.samples:,}. "
        f"To teach, {ways}, use --method relay or a smaller model, or agree on a larger --epsilon"
    )


def hidden_classes(task: Task, shard: Samples, counts: np.ndarray, count_noise: float) -> str | None:
    """For the member's own eyes: the classes that it holds, and that its released counts lack."""
    exact = Task.counts(task, shard.labels)
    hidden = np.flatnonzero((exact > 0) & (counts == 0))
    if not task.classes or not len(hidden) or task.run.training_share == 1:
        return None
    named = ", ".join(f"{task.classes[label]} ({exact[label]:,})" for label in hidden[:MOST_NAMED])
    return (
        f"no set stands in for classes with under about {least_count(count_noise, len(counts)):.0f} samples, "
        f"which the noise hides: {named}{', ...' * (len(hidden) > MOST_NAMED)}"
    )
