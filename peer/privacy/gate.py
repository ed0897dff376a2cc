"""The gate. A worker reaches its peer's samples only through it, so it is all that a guarantee rests on."""

import math
import time
from functools import cached_property
from typing import Any

from peer.data.records import Samples
from peer.learning.evaluation import evaluate, sketch
from peer.learning.flat import FlatModel
from peer.learning.learner import Learner
from peer.learning.limits import Size
from peer.methods.method import Method
from peer.methods.registry import method_class
from peer.runtime.context import Context
from peer.runtime.own_set import Made, condensed
from peer.runtime.store import Store
from peer.tasks.task import Task
from protocol.record import events as e


class Gate:
    """The gate of a run without a privacy budget, through which everything passes as it is."""

    def __init__(self, context: Context, store: Store, task: Task, model: FlatModel) -> None:
        self._context, self._store, self._task, self._model = context, store, task, model
        self._spec = context.spec

    @cached_property
    def size(self) -> Size:
        shard = self._context.shard
        of_all = shard.mean_samples and shard.mean_samples * self._spec.nodes
        return Size(len(shard.train), self._task.counts(shard.train.labels), of_all)

    @property
    def steps_a_round(self) -> int:
        train, size = self._spec.train, self.size
        # Gossip peers all take the mean number of steps, or small ones would finish early and untrained.
        even = self._spec.exchange.strategy == "gossip" and size.of_all and self._context.shard.mean_samples
        return train.local_steps or math.ceil((even or size.samples) / train.batch_size)

    @property
    def _for_the_method(self) -> Samples:
        return self._context.shard.train

    def learner(self) -> Learner:
        method, me = method_class(self._spec), self._context.me
        return Learner(method, self._task, self._model, me, self._for_the_method, self.size)

    def log_data_warnings(self) -> None:
        for kind, text in self._context.shard.warnings:
            self._store.log(e.Warned(topic=kind, text=text))

    def condense(self, method: Method) -> Made:
        return condensed(self._context, method)

    def begin_training(self, learner: Learner) -> None:
        """Called once the peer's set has been made."""

    def log_scores(self, round: int, final: bool) -> None:
        if evaluation := self._exact_scores(round, final):
            self._store.log(evaluation)

    def _exact_scores(self, round: int, final: bool) -> e.Evaluation | None:
        caps = (self._spec.evaluation.samples, None if final else self._spec.evaluation.curve_samples)
        test: Samples = self._context.shard.test.head(min(filter(None, caps), default=None))
        if not len(test):
            return None
        began = time.monotonic()
        return self._evaluation(round, final, len(test), evaluate(self._model, self._task, test), began)

    def _evaluation(
        self, round_trained: int, final: bool, samples: int, scores: dict[str, Any], began: float
    ) -> e.Evaluation:
        own_keys = {name: scores.pop(name) for name in (*e.CLASS_METRICS, "class_recall") if name in scores}
        return e.Evaluation(
            round=round_trained,
            final=final,
            samples=samples,
            loss=scores.pop("loss", None),
            **own_keys,
            metrics=scores,
            sketch=sketch(self._model),
            seconds=round(time.monotonic() - began, 4),
        )

    def close(self) -> None:
        """The peer takes no more steps in this life."""


def open_gate(context: Context, store: Store, task: Task, model: FlatModel) -> Gate:
    if context.spec.privacy.epsilon is None:
        return Gate(context, store, task, model)
    from peer.privacy.private_gate import PrivateGate  # which derives from `Gate`

    return PrivateGate(context, store, task, model)
