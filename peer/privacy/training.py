"""DP-SGD: the one way in which a private peer's samples reach its model's gradient."""

import math
import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from peer.data.records import Samples
from peer.learning.batches import Batch
from peer.learning.learner import seed_libraries
from peer.methods.method import Method
from peer.privacy import noise
from peer.privacy.account import Account
from peer.privacy.coverage import can_vectorize
from protocol.privacy.accounting import Release

STEPS = "gradients, in the models that it sends"
BOOKINGS = 50  # a run's steps are booked ahead in so many parts, of which a crash loses one


def planned_step(account: Account, batch_size: int, steps: int) -> Release | None:
    """One of `steps` that spend what is left. A later life of the peer keeps to the first one's plan."""
    ledger = account.ledger
    if begun := [release for release in ledger.releases if release.what == STEPS]:
        return replace(begun[0], count=1)
    rate = min(1, batch_size / max(1, ledger.samples))
    found = ledger.samples and account.accountant.noise_of_steps(ledger.everything, steps, rate)
    return Release(STEPS, found, rate=rate) if found else None


class PrivateTraining:
    def __init__(
        self,
        method: Method,
        shard: Samples,
        account: Account,
        step: Release,
        steps: int,
        when_spent: Callable[[], None],
    ) -> None:
        """`steps` is how many the run has."""
        from peer.privacy.gradients import ClippedGradients  # opacus takes a second to import

        self._shard = shard
        self._account = account
        self._step = step
        self._when_spent = when_spent
        self._bound = method.run.privacy.clip
        self._augmentation = method.task.augmentation(synthetic=False)
        self._gradients = ClippedGradients(method.model, self._bound, can_vectorize(method))
        self._at_once = math.ceil(steps / BOOKINGS)
        self._booked = 0  # steps that are in the ledger, and have yet to be taken

    def gradient(self, method: Method, replayed: Batch | None) -> Tensor | None:
        """The noised mean gradient of a new batch, or None once the budget is spent."""
        if not self._take_step():
            return None
        # A public seed would tell which sample gets which dropout, and how many numbers the batch used up.
        seed_libraries(secrets.randbits(62))
        chosen = noise.poisson_sample(len(self._shard), self._step.rate)
        load = partial(self._load, method, chosen)
        total = self._gradients.total(len(chosen), load, lambda real: method.private_losses(real, replayed))
        expected = self._step.rate * self._account.ledger.samples
        return noise.noised(total, self._step.noise * self._bound).div_(expected).float()

    def _load(self, method: Method, chosen: np.ndarray, places: Tensor) -> Batch:
        samples = self._shard.take(chosen[places.numpy()])
        drawn = self._augmentation.draw(len(samples), np.random.default_rng()).astype(np.float32)
        inputs, labels, changes = (
            torch.from_numpy(array).to(method.model.device)
            for array in (samples.inputs, samples.labels, drawn)
        )
        return Batch(method.task.inputs(self._augmentation.apply(inputs, changes)), labels, len(samples))

    def _take_step(self) -> bool:
        while not self._booked and self._at_once:
            ahead = replace(self._step, count=self._at_once)
            if self._account.accountant.allows([*self._account.ledger.everything, ahead]):
                self._account.book(ahead)
                self._booked = ahead.count
            elif not (smaller := self._at_once // 2):
                self._at_once = 0
                self._when_spent()
            else:
                self._at_once = smaller
        if not self._booked:
            return False
        self._booked -= 1
        return True

    def give_back(self) -> None:
        """The steps that were booked and not taken, when the peer stops."""
        unused, self._booked = self._booked, 0
        if unused:
            self._account.book(replace(self._step, count=-unused))
