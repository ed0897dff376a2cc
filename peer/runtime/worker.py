"""The thread that owns the model. It does the node's jobs in order, so training never delays a heartbeat."""

import math
import queue
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from peer.data.records import Samples
from peer.learning.evaluation import evaluate, sketch
from peer.learning.learner import Arrival, Learner
from peer.methods.registry import method_class
from peer.runtime.allocator import release_freed_memory
from peer.runtime.context import Context
from peer.runtime.formats import read_set, set_files, write_npz, write_tensors
from peer.runtime.own_set import own_set
from peer.runtime.store import Checkpoint, Store
from protocol.node import actions as a
from protocol.record import events as e
from protocol.wire import payload
from protocol.wire.messages import SyntheticSet


class Worker(threading.Thread):
    def __init__(
        self,
        context: Context,
        store: Store,
        saved: Checkpoint | None,
        stored_own: SyntheticSet | None,
        report: Callable[[a.Input], None],
    ) -> None:
        super().__init__(name="worker", daemon=True)
        self._context = context
        self._store = store
        self._saved = saved
        self._stored_own = stored_own
        self._report = report
        self._tensors = context.sizes.payload(context.spec, with_model=True)
        self._inherited: frozenset[int] = frozenset()  # the members of earlier runs, who count as gone
        self._metrics_round = -1  # to which the method's unlogged metrics belong
        self.jobs: queue.SimpleQueue[a.Job] = queue.SimpleQueue()
        self.seconds: dict[str, float] = defaultdict(float)  # by kind of job

    def run(self) -> None:
        try:
            self._report(self._prepare())
            while True:
                job = self.jobs.get()
                began = time.monotonic()
                result = self._do(job)
                self.seconds[_WORK_NAMES.get(type(job), type(job).__name__.lower())] += (
                    time.monotonic() - began
                )
                del job  # it holds neighbours' models
                if result:
                    self._report(result)
        except BaseException as error:
            self._report(a.Failed(self._context.explain(error), traceback.format_exc()))

    def _prepare(self) -> a.Ready:
        context = self._context
        spec, shard, sizes = context.spec, context.shard.train, context.sizes
        self._task, model = context.load_model()
        self._learner = Learner(method_class(spec), self._task, model, context.me, shard)
        self._store.keep_digests(context.shard, context.run)
        if self._saved:
            self._learner.load_state_dict(self._saved.arrays, self._saved.state["learner"])
            self._saved = None
        self._store.log(
            e.Ready(
                samples=len(shard),
                class_counts=self._task.counts(shard.labels).tolist(),
                classes=list(sizes.classes),
                shape=list(sizes.shape),
                values=sizes.values,
            )
        )
        for kind, text in context.shard.warnings:
            self._store.log(e.Warned(topic=kind, text=text))
        self._add_inherited_sets()
        own = self._own_set() if spec.spreads_sets or spec.synthetic.use == "only" else None
        # Gossip peers all take the mean number of steps, or small ones would finish early and untrained.
        even = spec.exchange.strategy == "gossip" and context.shard.mean_samples
        steps = spec.train.local_steps or math.ceil((even or len(shard)) / spec.train.batch_size)
        self._log_warnings()
        release_freed_memory()
        return a.Ready(len(shard), steps, own)

    def _add_inherited_sets(self) -> None:
        for held, _, _ in map(read_set, set_files(self._context.run.inherited)):
            origin = self._context.spec.members + held.origin
            self._learner.add_set(origin, self._unpacked(held), held.counts)
            self._inherited |= {origin}

    def _own_set(self) -> SyntheticSet:
        context = self._context
        own = self._stored_own or own_set(context, self._learner.method, self._store)
        if context.spec.synthetic.use != "off" and not self._stored_own:
            samples = self._unpacked(own)
            if not context.sizes.sets.allows(samples.inputs.shape[1:]):  # `--from` may read it as a set
                samples = Samples(*payload.set_arrays(own, context.sizes))
            write_npz(self._store.folder.synthetic, images=samples.inputs, labels=samples.labels)
        if not context.spec.spreads_sets:
            self._do(a.AddSets((own,)))
        return own

    def _unpacked(self, held: SyntheticSet) -> Samples:
        packed, labels = payload.set_arrays(held, self._context.sizes)
        return Samples(self._learner.method.unpack(packed), labels.copy())

    def _do(self, job: a.Job) -> a.Input | None:
        learner = self._learner
        if not isinstance(job, a.AddSets | a.ForgetLink):
            self._log_metrics(job.round if isinstance(job, a.TrainSteps | a.Merge) else -1)
        match job:
            case a.TrainSteps():
                learner.train(job.round, job.steps, job.neighbours, job.gone | self._inherited)
                return self._trained(job)
            case a.Merge():
                arrivals = [
                    Arrival(p.peer, p.weight, payload.split(p.payload, self._tensors), p.samples, p.restart)
                    for p in job.parts
                ]
                (learner.adopt if job.replace else learner.mix)(arrivals)
            case a.AddSets():
                for held in job.sets:
                    learner.add_set(held.origin, self._unpacked(held), held.counts)
            case a.ForgetLink():
                learner.forget_link(job.peer)
            case a.Evaluate():
                self._evaluate(job.round, final=False)
            case a.Checkpoint():
                arrays, learnt = learner.state_dict()
                state = {"node": job.state, "learner": learnt, "shard": self._context.shard.digest}
                self._store.save_checkpoint(job.round, Checkpoint(arrays, state))
            case a.Conclude():
                self._refuse_unless_finite(learner.whole_model())  # the last step may have ruined it
                write_tensors(self._store.folder.model, learner.model.state_dict())
                if job.state == "finished":
                    self._store.log(e.Evaluating())
                    self._evaluate(job.round - 1, final=True)
                return a.Concluded()
        return None

    def _trained(self, job: a.TrainSteps) -> a.Trained:
        sizes = self._context.sizes
        loss, shared = self._learner.outcome(job.share)
        if loss is not None and not math.isfinite(loss):
            raise FloatingPointError(f"the loss became {str(loss).replace('nan', 'NaN')}; try a lower --lr")
        if not job.share:
            return a.Trained(loss, None)
        if (forms := payload.forms_of(shared)) != sizes.shared:
            raise ValueError(
                f"share() must give the same tensors in every round: {sizes.shared}, not {forms}"
            )
        arrays = [shared[name] for name in sizes.shared]
        whole = [self._learner.whole_model()] if job.with_model and not sizes.shares_model else []
        self._refuse_unless_finite(*arrays, *whole)
        return a.Trained(loss, payload.join(arrays), payload.join(arrays + whole) if whole else None)

    def _refuse_unless_finite(self, *arrays: np.ndarray) -> None:
        if not payload.all_finite(arrays):
            raise FloatingPointError(
                f"the model became non-finite as {self._context.spec.model.wire}; lower --lr"
            )

    def _log_metrics(self, now: int) -> None:
        """Write what the method logged, once its round is over."""
        if now != self._metrics_round and (metrics := self._learner.take_metrics()):
            self._store.log(e.MethodMetrics(round=max(0, self._metrics_round), metrics=metrics))
        self._metrics_round = now
        self._log_warnings()

    def _log_warnings(self) -> None:
        name, warnings = self._context.spec.name(self._context.me), self._learner.method.peer.warnings
        while warnings:
            self._store.log(e.Warned(topic="method", text=f"peer {name}: {warnings.pop(0)}"))

    def _evaluate(self, round_trained: int, final: bool) -> None:
        context, began, model = self._context, time.monotonic(), self._learner.model
        caps = (context.spec.evaluation.samples, None if final else context.spec.evaluation.curve_samples)
        test = context.shard.test.head(min(filter(None, caps), default=None))
        if not len(test):
            return
        scores = evaluate(model, self._task, test)
        own_keys = {
            name: scores.pop(name) for name in (*e.CLASS_METRICS, "class_recall", "loss") if name in scores
        }
        evaluation = e.Evaluation(
            round=round_trained,
            final=final,
            samples=len(test),
            **own_keys,
            metrics=scores,
            sketch=sketch(model),
            seconds=round(time.monotonic() - began, 4),
        )
        self._store.log(evaluation)


_WORK_NAMES: dict[type, str] = {a.TrainSteps: "train", a.AddSets: "use", a.ForgetLink: "merge"}  # in `end`
