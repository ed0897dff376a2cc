"""The thread that owns the model. It does the node's jobs in order, so training never delays a heartbeat."""

import hashlib
import math
import queue
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from peer.learning.evaluation import evaluate, sketch
from peer.learning.learner import Learner
from peer.runtime.allocator import release_freed_memory
from peer.runtime.context import Context, explain
from peer.runtime.own_set import as_images, own_set
from peer.runtime.store import Arrays, Store, write_npz, write_tensors
from protocol.node import actions as s
from protocol.wire.messages import SyntheticSet


class Worker(threading.Thread):
    def __init__(
        self,
        context: Context,
        store: Store,
        saved: tuple[Arrays, dict[str, Any]] | None,
        stored_own: SyntheticSet | None,
        report: Callable[[s.Input], None],
    ) -> None:
        super().__init__(name="worker", daemon=True)
        self._context = context
        self._store = store
        self._saved = saved
        self._stored_own = stored_own
        self._report = report
        self.jobs: queue.SimpleQueue[s.Job] = queue.SimpleQueue()
        self.seconds: dict[str, float] = defaultdict(float)  # by kind of job

    def run(self) -> None:
        try:
            self._report(self._prepare())
            while True:
                job = self.jobs.get()
                began = time.monotonic()
                result = self._do(job)
                self.seconds[type(job).__name__.lower()] += time.monotonic() - began
                del job  # it holds neighbours' models
                if result:
                    self._report(result)
        except BaseException as error:
            reason = explain(error, self._context.placement)
            self._report(s.Failed(reason, traceback.format_exc()))

    def _prepare(self) -> s.Ready:
        context = self._context
        spec, shard, classes = context.spec, context.shard.train, context.sizes.classes
        model = context.load_model(str(context.run.initial))
        self._learner = Learner(spec, context.me, model, shard, len(classes))
        digest = hashlib.sha256(repr(shard.inputs.shape).encode() + shard.labels.tobytes())
        digest.update(shard.inputs.data)
        self._digest = digest.hexdigest()
        if self._saved:
            arrays, state = self._saved
            if state["shard"] != self._digest:
                raise OSError("the data has changed since the checkpoint; restore it, or start a new run")
            self._learner.restore(arrays, state["learner"])
            self._saved = None
        samples = len(shard.labels)
        self._store.log(
            "ready",
            samples=samples,
            class_counts=np.bincount(shard.labels, minlength=len(classes)).tolist(),
            classes=classes,
            shape=context.sizes.shape,
            values=context.sizes.values,
        )
        own = self._own_set() if spec.spreads_sets or spec.synthetic.use == "only" else None
        # Gossip peers all take the mean number of steps, or small ones would finish early and untrained.
        even = spec.exchange.strategy == "gossip" and context.shard.mean_samples
        steps = spec.train.local_steps or math.ceil((even or samples) / spec.train.batch_size)
        release_freed_memory()
        return s.Ready(samples, steps, own)

    def _own_set(self) -> SyntheticSet:
        context = self._context
        own = self._stored_own or own_set(context, self._store, self._digest)
        if context.spec.synthetic.use != "off" and not self._stored_own:
            images = as_images(own, context.sizes.shape)
            write_npz(self._store.folder.synthetic, images=images.inputs, labels=images.labels)
        if not context.spec.spreads_sets:
            self._do(s.AddSets((own,)))
        return own

    def _do(self, job: s.Job) -> s.Input | None:
        learner = self._learner
        match job:
            case s.TrainSteps():
                learner.train(job.round, job.steps, job.partners, job.gone)
                return s.Trained(*learner.outcome(job.share))
            case s.Merge():
                (learner.become if job.replace else learner.mix)(job.parts)
            case s.AddSets():
                for held in job.sets:
                    learner.add_set(held.origin, as_images(held, self._context.sizes.shape), held.counts)
            case s.Evaluate():
                self._evaluate(job.round, final=False)
            case s.Checkpoint():
                arrays, state = learner.snapshot()
                self._store.save_checkpoint(
                    job.round, arrays, {"node": job.state, "learner": state, "shard": self._digest}
                )
            case s.Conclude():
                learner.outcome()  # refuses a model that the last step has ruined
                write_tensors(self._store.folder.model, learner.model.state_dict())
                if job.state == "finished":
                    self._store.log("evaluating")
                    self._evaluate(job.round - 1, final=True)
                return s.Concluded()
        return None

    def _evaluate(self, index: int, final: bool) -> None:
        context, began = self._context, time.monotonic()
        if not len(context.shard.test.labels):
            return
        caps = (context.spec.evaluation.samples, None if final else context.spec.evaluation.curve_samples)
        limit = min(filter(None, caps), default=None)
        scores = evaluate(self._learner.model, context.shard.test, len(context.sizes.classes), limit)
        place = sketch(self._learner.model)
        seconds = round(time.monotonic() - began, 4)
        self._store.log("evaluation", round=index, final=final, **scores, seconds=seconds, sketch=place)
