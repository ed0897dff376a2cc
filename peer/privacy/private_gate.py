"""The gate of a member with a privacy budget. Its method never gets a real sample, except for a release."""

import time
from dataclasses import replace
from functools import cached_property

import numpy as np

from peer.data.records import Samples
from peer.learning.flat import FlatModel
from peer.learning.learner import Learner, seed_libraries
from peer.learning.limits import Size
from peer.methods.method import Method
from peer.privacy import doubts, releases
from peer.privacy.coverage import obstacle_to_training
from peer.privacy.gate import Gate
from peer.privacy.opening import open_account
from peer.privacy.training import PrivateTraining, planned_step
from peer.runtime.context import Context
from peer.runtime.own_set import Made, no_samples, read_condensed, seed_of, write_condensed
from peer.runtime.store import Store
from peer.tasks.task import Condensed, Task
from protocol.record import events as e
from protocol.record.site import LocalLog

LEAST_TO_BEGIN = 0.05  # of the budget; with less left from earlier runs, all that it bought would be noise
SCORES_SHARE = 0.5  # of what is left for the test samples, so that a run which is extended is scored again


class PrivateGate(Gate):
    def __init__(self, context: Context, store: Store, task: Task, model: FlatModel) -> None:
        super().__init__(context, store, task, model)
        self._shard = context.shard.train
        self._local = LocalLog(context.run, context.me)
        self._account = open_account(context, store, self._warn, self._warn_locally)
        # By the plan: a test set that this member alone has named is not one that all have.
        self._scores_are_private = bool(self._spec.data.folders) and not context.run.read_spec().data.test
        self._set_file = store.folder.path / "released.npz"
        self._training: PrivateTraining | None = None

    def _warn(self, kind: str, text: str) -> None:
        """`text` must follow from what has been released."""
        self._store.log(e.Warned(topic=kind, text=f"peer {self._spec.name(self._context.me)}: {text}"))

    def _warn_locally(self, kind: str, text: str) -> None:
        self._local.write(e.Warned(topic=kind, text=text), time.time())

    @cached_property
    def size(self) -> Size:
        account = self._account
        if account.ledger.counts is None:
            budget = account.budget(self._spec.privacy.counts)
            if budget and account.share_left() >= LEAST_TO_BEGIN:
                found = releases.size(self._task, self._shard, budget)
                account.book(*budget.releases, counts=tuple(found.counts.tolist()), samples=found.samples)
                self._say_what_is_lost(found, budget.deviation(1))
            else:
                self._warn("budget-spent", "its privacy budget is spent, so it only relays and averages")
        counts = account.ledger.counts or (0,) * self._task.schema.strata
        return Size(account.ledger.samples, np.array(counts))

    def _say_what_is_lost(self, size: Size, deviation: float) -> None:
        left = self._account.accountant.noise_left(self._account.ledger.everything)
        if self._context.me != self._spec.hub and left:
            if doubt := doubts.too_small(self._task, len(self._model.weights), size, left):
                self._warn("too-small", doubt)
            if doubt := doubts.hidden_classes(self._task, self._shard, size.counts, deviation):
                self._warn_locally("too-small", doubt)

    @property
    def _for_the_method(self) -> Samples:
        return Samples(self._shard.inputs[:0].copy(), self._shard.labels[:0].copy())  # a view would hold all

    def log_data_warnings(self) -> None:
        if not self._spec.data.folders:  # they are the dealer's, about data that the dealer holds
            super().log_data_warnings()
            return
        for kind, text in self._context.shard.warnings:
            self._warn_locally(kind, text)

    def condense(self, method: Method) -> Made:
        """A set is kept, since to make it again would spend again."""
        if kept := read_condensed(self._set_file):
            if self._store.set_file(self._context.me).exists():
                self._warn_locally("budget-spent", "the set is not made again, so it lacks any newer samples")
            return Made(kept, cached=True)
        account, seed, samples = self._account, seed_of(self._context), no_samples(self._context)
        if account.ledger.has_set:
            self._warn("budget-spent", "its set is lost, and its privacy budget pays for no other")
        elif account.ledger.counts is not None and (budget := account.budget(1 - self._spec.training_share)):
            seed_libraries(seed)
            samples = method.condense_privately(self._shard, self.size.counts, budget, seed).samples
            account.book(*budget.releases, has_set=bool(budget.releases))
        write_condensed(self._set_file, Condensed(samples))
        return Made(Condensed(samples), cached=False)

    def begin_training(self, learner: Learner) -> None:
        spec = self._spec
        # A task that can make no set, such as one of token ids, leaves DP-SGD the whole budget.
        stands_in = spec.synthetic.use in ("merge", "anchors", "replay") and not self._account.ledger.has_set
        if (
            not (spec.training_share or stands_in)
            or not self.size.samples
            or self._account.ledger.counts is None
        ):
            return
        if obstacle := obstacle_to_training(learner.method):
            self._warn("untrained", f"it has made no set, and teaches nothing, since {obstacle}")
            return
        steps = (spec.train.rounds - spec.first_round(self._context.me)) * self.steps_a_round
        if step := planned_step(self._account, spec.train.batch_size, steps):
            self._training = PrivateTraining(
                learner.method, self._shard, self._account, step, steps, self._say_spent
            )
            learner.private_gradient = self._training.gradient

    def _say_spent(self) -> None:
        self._warn("budget-spent", "its privacy budget ran out, and it went on without its real samples")

    def log_scores(self, round: int, final: bool) -> None:
        if not self._scores_are_private:
            super().log_scores(round, final)
            return
        if exact := self._exact_scores(round, final):
            self._local.write(exact, time.time())
        if not final or self._context.me == self._spec.hub:
            return
        if budget := self._account.budget(SCORES_SHARE, "test"):
            began = time.monotonic()
            count, scores = releases.scores(self._task, self._model, self._context.shard.test, budget)
            self._account.book(*(replace(release, samples="test") for release in budget.releases))
            if scores:
                self._store.log(self._evaluation(round, final, count, scores, began))
                return
        self._warn("unscored", "it has too few test samples, or too little budget, to release a score")

    def close(self) -> None:
        if self._training:
            self._training.give_back()
