"""`moments`: each member contributes once, and everyone solves the head that the pooled data would give.

The features are the inputs of the model's last layer, and all before it is frozen. A member's moments travel
and are stored as its set. That has a row for each of its classes, with their count and mean, and then rows
with a count of 0, whose outer products add up to its scatter about those means.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from peer import api
from peer.api import Batch, Budget, Condensed, InputError, Method, Peer, Received, Samples, SetFormat
from peer.tasks import private

UNSEEN = -1e4  # the logit of a class that no member has


class Moments(Method):
    unsaved = ("head", "solution", "sets", "has_solved")

    class Settings(api.Settings):
        shrinkage: float = api.Field(gt=0)  # classes: this share of the mean variance is added to each
        ridge: float = api.Field(gt=0)  # numbers: the penalty on the squared weights

    def __init__(self, peer: Peer) -> None:
        super().__init__(peer)
        self.head = api.head(self.model.module)
        if (
            self.head.bias is None
            or len(self.model.parameters) != 2
            or self.run.synthetic.use != "statistics"
        ):
            raise InputError(
                "moments solves one linear layer with a bias, on fixed features: it needs model.freeze=true "
                "and synthetic.use=statistics, and does not go with model.lora"
            )
        self.solution = self.model.weights.clone()
        self.sets: Mapping[int, Samples] = {}
        self.has_solved = False

    def set_format(self) -> SetFormat:
        row = (1 + self.head.in_features,)
        outputs = self.task.schema.outputs
        numbers = (row[0] + outputs) * (row[0] + (0 if self.task.classes else 2 * outputs)) + 4 * outputs
        everyones = 4 * numbers * self.peer.members
        if everyones > (room := min(self.run.network.max_message, self.run.synthetic.budget or everyones)):
            raise InputError(
                f"all members' moments take up to {everyones:,} bytes, and a peer has room for {room:,}; "
                "raise network.max_message, and leave out synthetic.budget"
            )
        return SetFormat("float32", row, row, 2 * everyones)  # up to half is kept for members who join late

    def condense(self, shard: Samples, seed: int) -> Condensed:
        if self.peer.among_strangers:
            shard = self._without_small_classes(shard)
        rows, labels = self._features(shard), torch.from_numpy(shard.labels)
        if self.peer.among_strangers:
            self._hide_rare_values(rows)
        if not self.task.classes:
            rows = torch.cat([rows, labels.reshape(len(rows), self.task.schema.outputs)], dim=1)
            labels = torch.zeros(len(rows)).long()
        counts = torch.from_numpy(self.task.counts(shard.labels)).double()
        held = counts.nonzero().flatten()
        means, factor = _means_and_scatter(rows, labels, counts)
        return self._as_set(held, counts[held], means[held], factor)

    def condense_privately(self, shard: Samples, counts: np.ndarray, budget: Budget, seed: int) -> Condensed:
        """The same table from noised sums. A sample's features depend on no other, as the model is frozen."""
        features = Samples(self._features(shard).numpy(), shard.labels)
        made = private.moments(features, counts, budget, self._feature_scale(), self.task.schema)
        return self._as_set(made.classes, made.counts, made.means, made.scatter)

    def _feature_scale(self) -> private.Scale | None:
        """It is known where the head takes the task's own inputs."""
        scale = self.task.input_scale()
        if scale is None or not (self.run.model.features or self.run.model.name == "linear"):
            return None
        mean, std = (torch.ones(1, *self.task.schema.shape).double() * torch.tensor(part) for part in scale)
        stored = torch.cat([mean, mean + std]).to(getattr(torch, self.task.schema.dtype))
        centre, off = self.task.inputs(stored).flatten(1).numpy()
        return private.Scale(centre, np.where(off == centre, 1, off - centre))

    def _as_set(self, held: Tensor, counts: Tensor, means: Tensor, factor: Tensor) -> Condensed:
        """Numbers as labels are the last columns of `means` and `factor`."""
        width, table = self.head.in_features, torch.cat([means, factor])
        weights = torch.cat([counts, torch.zeros(len(factor))])
        inputs = torch.cat([weights[:, None], table[:, :width]], dim=1).float().numpy()
        if self.task.classes:  # the rows of the scatter belong to no class, and are filed under the last
            return Condensed(Samples(inputs, held[torch.arange(len(table)).clamp(max=len(held) - 1)].numpy()))
        label = self.task.schema.label
        return Condensed(
            Samples(inputs, table[:, width:].numpy().astype(label.dtype).reshape(-1, *label.shape))
        )

    def _features(self, shard: Samples) -> Tensor:
        found = [torch.zeros(0, self.head.in_features)]
        size = 4096 if shard.inputs.ndim == 2 else self.task.evaluation_batch(self.model.device)
        with (
            self.head.register_forward_pre_hook(lambda _, inputs: found.append(inputs[0].cpu())),
            torch.no_grad(),
        ):
            for start in range(0, len(shard), size):
                self.model(
                    self.task.inputs(
                        torch.from_numpy(shard.inputs[start : start + size]).to(self.model.device)
                    )
                )
        return torch.cat(found)

    def _without_small_classes(self, shard: Samples) -> Samples:
        """The mean of one sample is that sample."""
        counts, least = self.task.counts(shard.labels), self.run.data.min_count
        kept = counts[shard.labels if self.task.classes else np.zeros(len(shard), int)] >= least
        if not kept.all():
            self.warn(
                f"{(~kept).sum()} samples are left out of its moments: their class has under {least} here"
            )
        return shard.take(kept)

    def _hide_rare_values(self, rows: Tensor) -> None:
        """Where only one or two samples differ in a feature, its products would spell them out."""
        if len(rows) and self.run.data.min_count > 1:
            usual = rows.median(dim=0).values
            differing = (rows != usual).sum(0)
            if (rare := (differing > 0) & (differing <= 2)).any():
                rows[:, rare] = usual[rare]
                self.warn(
                    f"{rare.sum()} features differ in only one or two samples, which its moments do not show"
                )

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        return packed.copy()

    def sets_changed(self, sets: Mapping[int, Samples]) -> None:
        self.sets = sets
        self._solve(sets.values())

    def members_changed(self, counts: Mapping[int, np.ndarray], gone: Collection[int]) -> None:
        """A member's moments weigh no more than the samples that it is counted for."""
        super().members_changed(counts, gone)
        cut = {member: _within(held, int(counts[member].sum())) for member, held in self.sets.items()}
        if any(cut[member] is not held for member, held in self.sets.items()):
            self._solve(cut.values())

    def _solve(self, sets: Collection[Samples]) -> None:
        pooled = Samples.joined(sets)
        rows, labels = torch.from_numpy(pooled.inputs).double(), torch.from_numpy(pooled.labels)
        counts, rows = rows[:, 0].clamp(min=0), rows[:, 1:]
        if counts.sum():
            solve = self._discriminant if self.task.classes else self._ridge
            weight, bias = solve(counts, rows, labels)
            self.head.weight.data.copy_(weight)
            self.head.bias.data.copy_(bias)
            self.solution.copy_(self.model.weights)
            self.has_solved = True
        elif self.has_solved:  # the last member with samples has been forgotten
            self.model.weights.copy_(self.solution.zero_())

    def _discriminant(self, counts: Tensor, rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Linear discriminant analysis: a Gaussian for each class, all with one covariance."""
        totals, means, scatter = _pooled(counts, rows, labels, len(self.task.classes))
        covariance = scatter / totals.sum()
        added = self.settings.shrinkage * (covariance.diagonal().mean() or 1)
        weight = torch.linalg.solve(covariance + added * torch.eye(len(covariance)), means.T).T
        bias = (totals / totals.sum()).log() - (weight * means).sum(1) / 2
        return weight, bias.masked_fill(totals == 0, bias[totals > 0].min() + UNSEEN)

    def _ridge(self, counts: Tensor, rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        width, joint = rows.shape[1], torch.cat([rows, labels.reshape(len(rows), -1)], dim=1)
        _, (mean,), scatter = _pooled(counts, joint, torch.zeros(len(rows)).long(), 1)
        penalty = self.settings.ridge * torch.eye(width)
        weight = torch.linalg.solve(scatter[:width, :width] + penalty, scatter[:width, width:]).T
        # The task may scale the model's outputs to get the labels' units.
        zero, one = (
            self.task.predictions(torch.arange(2.0)[:, None].expand(2, len(weight))).reshape(2, -1).double()
        )
        return weight / (one - zero)[:, None], (mean[width:] - weight @ mean[:width] - zero) / (one - zero)

    # Rounds only keep the peers in touch, so that late members' moments can arrive.

    def train_step(self, batch: Batch | None) -> None:
        self.model.weights.copy_(self.solution)  # which a neighbour's model may have replaced

    def share(self) -> Mapping[str, Tensor]:
        return {"nothing": torch.zeros(1, dtype=torch.uint8)}

    def mix(self, received: Sequence[Received]) -> None:
        pass


def _within(moments: Samples, most: int) -> Samples:
    """The moments of at most so many samples, with the same means and covariance."""
    claimed = moments.inputs[:, 0].clip(min=0).sum(dtype=np.float64)
    if claimed <= most:
        return moments
    inputs, labels, of_scatter = moments.inputs.copy(), moments.labels.copy(), moments.inputs[:, 0] <= 0
    inputs[:, 0] *= most / claimed
    inputs[of_scatter] *= (most / claimed) ** 0.5
    if labels.dtype.kind == "f":
        labels[of_scatter] *= (most / claimed) ** 0.5
    return Samples(inputs, labels)


def _means_and_scatter(rows: Tensor, labels: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Each class's mean, and rows whose outer products add up to the scatter about those means."""
    batches = list(zip(rows.split(4096), labels.split(4096), strict=True))
    means, scatter = (
        counts.new_zeros(len(counts), rows.shape[1]),
        counts.new_zeros(rows.shape[1], rows.shape[1]),
    )
    for some, classes in batches:
        means.index_add_(0, classes, some.double() / counts[classes, None])
    for some, classes in batches:
        gaps = some.double() - means[classes]
        scatter.addmm_(gaps.T, gaps)
    scale = scatter.diagonal().sqrt().clamp(min=1e-30)  # so that columns of any size keep their precision
    variances, directions = torch.linalg.eigh(scatter / scale / scale[:, None])
    real = variances > 1e-10  # the others are rounding errors
    return means, (directions[:, real] * variances[real].sqrt()).T * scale


def _pooled(counts: Tensor, rows: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each class's count and mean over all members, and the scatter of all samples about those means."""
    totals = torch.zeros(classes).double().index_add_(0, labels, counts)
    sums = torch.zeros(classes, rows.shape[1]).double().index_add_(0, labels, rows * counts[:, None])
    means = sums / totals.clamp(min=1)[:, None]
    # A member's mean of a class lies off the pooled mean, and all its samples with it.
    spread = torch.where(counts[:, None] > 0, (rows - means[labels]) * counts.sqrt()[:, None], rows)
    return totals, means, spread.T @ spread
