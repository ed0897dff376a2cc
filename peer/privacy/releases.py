"""The two small releases of every private member: its class counts, and its scores on its own samples."""

from statistics import NormalDist

import numpy as np
import torch

from peer.data.records import Samples
from peer.learning.evaluation import outputs_of
from peer.learning.flat import FlatModel
from peer.learning.limits import Size
from peer.privacy.budget import Budget
from peer.tasks.task import Task

PHANTOM_CHANCE = 0.05  # that noise alone makes a member seem to hold some class
SURE = 100  # a total counts only if it stands out as one of so many classes would have to
LOSS_BOUND = 4  # a sample's loss counts up to this. Of a standardized number, that is two deviations' error


def least_count(deviation: float, strata: int) -> float:
    """The noised count below which a class is taken to be absent."""
    return deviation * NormalDist().inv_cdf(1 - PHANTOM_CHANCE / strata)


def size(task: Task, shard: Samples, budget: Budget) -> Size:
    exact = Task.counts(task, shard.labels)  # a user's own way to count has no known sensitivity
    noised = budget.release("the number of samples of each class", exact, sensitivity=1, share=1).numpy()
    deviation = budget.deviation(1)
    counts = np.where(noised >= least_count(deviation, len(noised)), noised.round(), 0).astype(np.int64)
    # DP-SGD also learns from many small classes, of which only the total shows through the noise.
    total_shows = noised.sum() - counts.sum() > least_count(deviation * len(noised) ** 0.5, SURE)
    return Size(round(noised.sum()) if total_shows and task.run.training_share else int(counts.sum()), counts)


def scores(task: Task, model: FlatModel, test: Samples, budget: Budget) -> tuple[int, dict[str, float]]:
    """The number of test samples, and the accuracy or else the loss. Both are noised."""
    values = _hits_or_losses(task, model, test) if len(test) else torch.zeros(0)
    # A sample adds 1 in all to the two sums, which thus also tell how many there are.
    rows = torch.stack([values, 1 - values], dim=1)
    part, rest = budget.sums("the last model's score on its own test samples", rows, 1, 1).tolist()
    if part + rest < least_count(budget.deviation(1) * 2**0.5, SURE):
        return 0, {}
    mean = min(max(part / (part + rest), 0), 1)
    return round(part + rest), {"accuracy": 100 * mean} if task.classes else {"loss": LOSS_BOUND * mean}


def _hits_or_losses(task: Task, model: FlatModel, test: Samples) -> torch.Tensor:
    """For each sample, a number from 0 to 1."""
    outputs = outputs_of(model.module.eval(), task, test.inputs, model.device)
    model.train()
    labels = torch.from_numpy(test.labels)
    if task.classes:
        return (outputs.argmax(dim=1) == labels).float()
    with torch.inference_mode():  # one by one, since a user's loss may look at the whole batch
        losses = [task.losses(*one).mean() for one in zip(outputs.split(1), labels.split(1), strict=True)]
    return (torch.stack(losses) / LOSS_BOUND).nan_to_num(1).clamp(0, 1)
