"""Private sets and moments of rows of numbers, such as a table's, a sensor's or an encoder's."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from condense.private import mixture, queries
from condense.private.classes import held, set_sizes
from condense.private.cosines import Cosines, frequencies
from condense.private.queries import Budget

SEARCH_SHARE = 0.03  # of the budget, for finding the size of values that have no public scale
SEARCH_REACH = 12  # they are sought between exp(-12) and exp(12)
LABEL_LENGTH = 0.6  # of the inputs' length: what numbers as labels are scaled to, so that noise spares them
SET_VALUES = 128  # numbers in a set for each real sample, within the next limits
SET_SAMPLES = (0.5, 4)  # synthetic samples for each real one; numbers need the most, to show the covariance
MAX_SAMPLES = 2000  # of a class


@dataclass(frozen=True, eq=False)
class Moments:
    """Numbers as labels are one class, and follow the inputs as further columns."""

    classes: Tensor
    counts: Tensor
    means: Tensor
    scatter: Tensor  # rows whose outer products add up to the scatter of all samples about their class's mean


def private_vectors(
    inputs: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    budget: Budget,
    *,
    standardized: bool = False,
    most: int = 20_000,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """About `most` synthetic inputs and labels at most, for float inputs of any shape.

    Integer labels are classes; float labels are fitted with the inputs, as one class. `counts` are the
    classes' released counts. `standardized` says that the values are near 1 in size, which saves the search.
    """
    width, generator = math.prod(inputs.shape[1:]), torch.Generator().manual_seed(seed)
    if not counts.any():
        return inputs[:0], labels[:0]
    fitted, columns = _fit(inputs, labels, counts, budget, standardized, generator, in_groups=True)
    each = SET_SAMPLES[1] if labels.dtype.kind == "f" else np.clip(SET_VALUES / width, *SET_SAMPLES)
    sizes = set_sizes((torch.from_numpy(counts[counts > 0]) * each).clamp(max=MAX_SAMPLES), most)
    drawn = [fitted.draw(position, size, generator) for position, size in enumerate(sizes)]
    values = columns.restored(torch.cat(drawn)).numpy()
    made = values[:, :width].reshape(-1, *inputs.shape[1:]).astype(inputs.dtype)
    if labels.dtype.kind == "f":
        return made, values[:, width:].reshape(-1, *labels.shape[1:]).astype(labels.dtype)
    return made, np.repeat(np.flatnonzero(counts), list(map(len, drawn)))


def private_moments(
    inputs: np.ndarray, labels: np.ndarray, counts: np.ndarray, budget: Budget, *, standardized: bool = False
) -> Moments:
    """What a linear model needs of the samples. The arguments are those of `private_vectors`."""
    if not counts.any():
        none = torch.zeros(0, math.prod(inputs.shape[1:]) + _label_width(labels), dtype=torch.float64)
        return Moments(torch.zeros(0).long(), none[:, 0], none, none)
    fitted, columns = _fit(inputs, labels, counts, budget, standardized, torch.Generator(), in_groups=False)
    classes = torch.from_numpy(np.flatnonzero(counts))
    return Moments(classes, fitted.counts, columns.restored(fitted.means), columns.restored(fitted.scatter()))


class _Columns:
    """The linear map from a sample to the row that is fitted: scaled labels first, then the inputs.

    Only the leading columns get a covariance. Inputs with several axes are therefore turned into cosine
    coefficients if they are wide, so that those columns hold what is smooth.
    """

    def __init__(self, shape: tuple[int, ...], label_width: int, label_scale: float) -> None:
        self._label_width, self._label_scale = label_width, label_scale
        wide = len(shape) > 1 and math.prod(shape) + label_width > mixture.MAX_LEADING
        self._cosines = Cosines(frequencies(shape)) if wide else None

    def rows(self, inputs: Tensor, numbers: Tensor) -> Tensor:
        values = self._cosines.analyse(inputs) if self._cosines else inputs.flatten(1)
        return (
            torch.cat([(numbers * self._label_scale).to(values), values], 1) if numbers.shape[1] else values
        )

    def restored(self, rows: Tensor) -> Tensor:
        """Flat inputs, then labels."""
        numbers, values = rows.tensor_split([self._label_width], dim=1)
        inputs = self._cosines.compose(values).flatten(1) if self._cosines else values
        return torch.cat([inputs, numbers / self._label_scale], dim=1)


def _label_width(labels: np.ndarray) -> int:
    return math.prod(labels.shape[1:]) if labels.dtype.kind == "f" else 0


def _fit(
    inputs: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    budget: Budget,
    standardized: bool,
    generator: torch.Generator,
    in_groups: bool,
) -> tuple[mixture.Mixture, _Columns]:
    if inputs.dtype.kind != "f" or len(inputs) != len(labels):
        raise ValueError(f"inputs must be floats, one for each label, not {inputs.dtype} {inputs.shape}")
    label_width = _label_width(labels)
    chosen, positions, sizes = held(np.zeros(len(labels), int) if label_width else labels, counts)
    values = torch.from_numpy(inputs[chosen].astype(np.promote_types(inputs.dtype, "f4"), copy=False))
    values = values if values.dim() > 1 else values[:, None]
    numbers = torch.zeros(len(chosen), 0)
    if label_width:
        numbers = torch.from_numpy(labels[chosen].reshape(len(chosen), label_width).astype(np.float64))

    parts = [part.flatten(1) for part in (values, numbers) if part.shape[1]]
    lengths = [math.sqrt(part.shape[1]) for part in parts]
    if not standardized:
        for_search, budget = budget.part(SEARCH_SHARE), budget.part(1 - SEARCH_SHARE * len(parts))
        lengths = [
            queries.length(iter([(part, positions)]), float(sizes.sum()), guess, SEARCH_REACH, for_search)
            for part, guess in zip(parts, lengths, strict=True)
        ]
    columns = _Columns(tuple(values.shape[1:]), label_width, LABEL_LENGTH * lengths[0] / lengths[-1])
    rows = columns.rows(values, numbers)
    return mixture.fit(rows, positions, sizes, lengths[0], budget, generator, in_groups=in_groups), columns
