"""How far one other member can move this peer. Members that keep within these limits never meet them.

This is no defence against poisoning: a member can still teach nonsense. It cannot end another's run.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from peer.data.records import Samples
from peer.learning.flat import FlatModel
from peer.tasks.task import Task
from protocol.config.sizes import MODEL

LONGEST_MODEL = 1e4  # times the length of this peer's own weights
LARGEST_SET = 1e6  # times the largest number in this peer's own samples, as the model takes them
SUSPECT_SET = 10  # likewise: a set with larger numbers may be why a model diverged
SUSPECT_PUSH = 0.5  # times the initial model's length: so much growth owed to one neighbour may be why
STATISTICS_SCALE = 1e6  # the least that stands for "this peer's own" where sets are sums, not samples
MOST_TIMES_THE_REST, ALWAYS_BELIEVED = 20, 10_000  # the samples that one member may claim
HUGE = 1e30  # in place of a length that overflows
SCALE_SAMPLES = 1024


class Size(NamedTuple):
    """A peer's shard, as others may know it."""

    samples: int
    counts: np.ndarray  # of each class
    of_all: float | None = None  # the samples of all members, where one dealer knows them


class Source(NamedTuple):
    """Of what a peer takes from others."""

    kind: str  # "tensors" or "set"
    member: int


class Limits:
    def __init__(self, task: Task, model: FlatModel, me: int, shard: Samples, size: Size) -> None:
        self.warnings: list[tuple[int, str]] = []  # about a member; those that have yet to be logged
        self._task = task
        self._weights = len(model.weights)
        self._me, self._size = me, size
        self._initial_length = self._own_length = _length(model.weights.cpu().numpy())
        self._own_total = self._initial_length
        self._set_scale = STATISTICS_SCALE if task.run.trades_statistics else 1.0
        if not task.run.trades_statistics:
            self.note_own_samples(shard.head(SCALE_SAMPLES))
        self._push: dict[int, float] = defaultdict(float)  # by how much each neighbour lengthened the tensors
        self._suspicion: dict[Source, float] = {}  # of all that the model has taken in; over 1 is suspect
        self._barred: set[Source] = set()
        self._said: set[tuple[int, str]] = set()

    def _warn(self, member: int, text: str) -> None:
        if (member, text) not in self._said:
            self._said.add((member, text))
            self.warnings.append((member, text))

    # Tensors.

    def note_own_tensors(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._own_length, self._own_total = self._lengths(arrays)

    def _lengths(self, arrays: Mapping[str, np.ndarray]) -> tuple[float, float]:
        """Of the weights, and of all floats together."""
        model = arrays.get(MODEL, np.zeros(0))
        others = [array for name, array in arrays.items() if name != MODEL and array.dtype.kind == "f"]
        weights = _length(model[: self._weights]) if MODEL in arrays else self._own_length
        return weights, math.hypot(weights, *map(_length, [model[self._weights :], *others]))

    def admits_tensors(self, member: int, weight: float, arrays: Mapping[str, np.ndarray]) -> bool:
        if (source := Source("tensors", member)) in self._barred:
            return False
        length, total = self._lengths(arrays)
        # A model that is solved from statistics starts at zero and is never sent, so it gives no measure.
        has_measure = self._own_length > 0 or not self._task.run.trades_statistics
        if has_measure and length > LONGEST_MODEL * (1 + self._own_length):
            self._warn(member, f"sent weights {LONGEST_MODEL:,.0f} times too large, which were left out")
            return False
        self._push[member] += weight * (total - self._own_total)
        suspicion = self._push[member] / (SUSPECT_PUSH * (1 + self._initial_length))
        self._suspicion[source] = max(suspicion, self._suspicion.get(source, suspicion))
        return True

    # Sets.

    def note_own_samples(self, samples: Samples) -> None:
        self._set_scale = max(self._set_scale, self._scale(samples))

    def _scale(self, samples: Samples) -> float:
        """The largest float among the inputs and labels, each in the units that the model works in."""
        task = self._task
        if not len(samples) or "f" not in (samples.inputs.dtype.kind, samples.labels.dtype.kind):
            return 0
        inputs, labels = torch.tensor(samples.inputs), torch.tensor(samples.labels)
        if not task.run.trades_statistics:
            inputs = task.inputs(inputs)
        if task.schema.preprocessing.get("label_std") is not None:
            labels = (labels - task.constant("label_mean", labels)) / task.constant("label_std", labels)
        floats = [each for each in (inputs, labels) if torch.is_tensor(each) and each.is_floating_point()]
        return max((float(each.double().abs().nan_to_num(HUGE).max()) for each in floats), default=0)

    def admits_set(self, member: int, samples: Samples) -> bool:
        if (source := Source("set", member)) in self._barred:
            return False
        times = self._scale(samples) / self._set_scale
        if times > LARGEST_SET:
            self._warn(member, f"has numbers {LARGEST_SET:,.0f} times too large in its set; it was left out")
            return False
        if len(samples):
            self._suspicion[source] = times / SUSPECT_SET
        return True

    # Counts.

    def believed_counts(self, counts: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        """Each member's samples of each class, scaled down to what one member may claim."""
        claims = {member: sum(each.tolist()) for member, each in counts.items()}
        return {
            member: counts[member]
            if most == claims[member]
            else (counts[member] * (most / claims[member])).astype(int)
            for member, most in self._believed(claims).items()
        }

    def believed_sizes(self, claims: dict[int, int]) -> dict[int, int]:
        """Of the shards of a round's senders."""
        run = self._task.run
        are_used = run.exchange.strategy == "federated" or "method" in run.plugins
        return self._believed({self._me: self._size.samples} | claims) if are_used else claims

    def _believed(self, claims: Mapping[int, int]) -> dict[int, int]:
        total, believed = sum(claims.values()), dict(claims)
        for member, claim in claims.items():
            usual = max(ALWAYS_BELIEVED, MOST_TIMES_THE_REST * (total - claim), round(self._size.of_all or 0))
            if claim > (most := self._task.run.exchange.max_samples or usual) and member != self._me:
                believed[member] = most
                self._warn(
                    member, "claims more samples than it is counted for; exchange.max_samples sets that"
                )
        return believed

    # When the model has diverged.

    def bar_suspect(self, anyone: bool) -> Source | None:
        """Take nothing more from the likeliest cause: a suspect one, or else `anyone`."""
        source = max(self._suspicion, key=self._suspicion.__getitem__, default=None)
        if source is None or not (anyone or self._suspicion[source] > 1):
            return None
        self._barred.add(source)
        self._suspicion = {
            kept: value for kept, value in self._suspicion.items() if kept.kind == "set" and kept != source
        }
        self._push.clear()
        self._own_length = self._own_total = self._initial_length
        what = "set" if source.kind == "set" else "models"
        self._warn(
            source.member,
            "is the likeliest cause of a model that diverged, unless --lr is too high. The model began "
            f"again from the initial weights, without that member's {what}",
        )
        return source


def _length(array: np.ndarray) -> float:
    numbers = array.astype(np.float32, copy=False).ravel()
    with np.errstate(over="ignore"):
        return min(float(numbers @ numbers) ** 0.5, HUGE)
