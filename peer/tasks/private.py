"""What tasks share under `--epsilon`: `condense.private` behind the gate's budget, in the stored units."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

import condense.private
from condense.private import Moments, private_moments, private_vectors, samples_needed
from peer.data.records import Samples
from peer.privacy.budget import Budget
from protocol.config.settings import Privacy
from protocol.config.sizes import Schema
from protocol.privacy.accounting import noise_for

PICTURE_WIDTH = 400  # about as many of a picture's low frequencies tell its class, whatever its size
LARGER_BUDGETS = (0.5, 1, 2, 4, 8, 16)  # the ε that a site is told would do


class Scale(NamedTuple):
    """A public mean and deviation, of any shape that broadcasts over one sample."""

    mean: np.ndarray | float
    std: np.ndarray | float

    def standardize(self, values: np.ndarray) -> np.ndarray:
        exact = values.astype(np.promote_types(values.dtype, "f4"))
        exact -= self.mean
        exact /= self.std
        return exact

    def restore(self, values: np.ndarray, dtype: str) -> np.ndarray:
        """Noise may carry a value past what its type holds."""
        values = values.astype(np.float64) * self.std + self.mean
        limits = np.finfo(dtype) if np.dtype(dtype).kind == "f" else np.iinfo(dtype)
        return (
            (values if np.dtype(dtype).kind == "f" else values.round())
            .clip(limits.min, limits.max)
            .astype(dtype)
        )


def remainder(budget: Budget) -> condense.private.Budget:
    """All that is left of the gate's budget, as `condense` spends it."""
    left = budget.left
    return condense.private.Budget(
        lambda what, sums, share: budget.release(what, sums, 1, share * left), budget.deviation(left)
    )


def are_vectors(schema: Schema) -> bool:
    """A mean of token ids or the like would mean nothing."""
    return schema.dtype.startswith("float") and bool(schema.classes or schema.label.dtype.startswith("float"))


class _Standardized:
    """A shard in the units of its public scales, where it has them."""

    def __init__(self, shard: Samples, scale: Scale | None, schema: Schema) -> None:
        record = schema.preprocessing
        has_label_scale = not schema.classes and record.get("label_std") is not None
        self.is_known = scale is not None and bool(schema.classes or has_label_scale)
        self.of_inputs, self.of_labels = Scale(*scale or (0, 1)), Scale(0, 1)  # a user's may be a plain pair
        if has_label_scale:
            self.of_labels = Scale(np.array(record["label_mean"]), np.array(record["label_std"]))
        self.inputs = self.of_inputs.standardize(shard.inputs)
        self.labels = shard.labels if schema.classes else self.of_labels.standardize(shard.labels)


def vector_set(
    shard: Samples,
    counts: np.ndarray,
    budget: Budget,
    scale: Scale | None,
    schema: Schema,
    most: int,
    seed: int,
) -> Samples:
    own = _Standardized(shard, scale, schema)
    inputs, labels = private_vectors(
        own.inputs, own.labels, counts, remainder(budget), standardized=own.is_known, most=most, seed=seed
    )
    labels = labels if schema.classes else own.of_labels.restore(labels, schema.label.dtype)
    return Samples(own.of_inputs.restore(inputs, schema.dtype), labels)


def moments(
    features: Samples, counts: np.ndarray, budget: Budget, scale: Scale | None, schema: Schema
) -> Moments:
    own = _Standardized(features, scale, schema)
    made = private_moments(own.inputs, own.labels, counts, remainder(budget), standardized=own.is_known)
    parts = [(own.of_inputs, features.inputs.shape[1:])]
    parts += [] if schema.classes else [(own.of_labels, schema.label.shape)]
    mean, std = (
        made.means.new_tensor(np.concatenate([np.broadcast_to(of[i], shape).ravel() for of, shape in parts]))
        for i in range(2)
    )
    return replace(made, means=made.means * std + mean, scatter=made.scatter * std)


def doubt(counts: np.ndarray, width: int, budget: Budget, privacy: Privacy) -> str | None:
    """A warning, with what would help, if most samples are in classes that the noise drowns."""
    noise = budget.deviation(budget.left)
    needed = samples_needed(width, noise)
    drowned = int(counts[counts < needed].sum())
    if privacy.epsilon is None or 2 * drowned <= counts.sum():
        return None
    middle = np.sort(counts)[np.searchsorted(np.sort(counts).cumsum(), counts.sum() / 2, side="right")]
    ways = ["bring more samples", "pool them with another site's"] + ["merge classes"] * (len(counts) > 2)
    for epsilon in LARGER_BUDGETS:
        less = noise_for(epsilon, privacy.delta) / noise_for(privacy.epsilon, privacy.delta)
        if samples_needed(width, noise * less) <= middle:
            ways.append(f"agree on --epsilon {epsilon:g}")
            break
    each = " of a class" if len(counts) > 1 else ""
    return (
        f"this site is too small to teach much at ε = {privacy.epsilon:g}: it takes about {needed:,} samples"
        f"{each}, and {drowned:,} of its {counts.sum():,} fall short of it. It still learns from the others. "
        f"To teach, {', '.join(ways[:-1])}, or {ways[-1]}"
    )
