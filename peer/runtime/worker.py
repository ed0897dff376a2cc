"""The thread that owns the model. It does the node's jobs in order, so training never delays a heartbeat."""

import math
import queue
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import torch

from peer.data.records import Samples
from peer.privacy.gate import open_gate
from peer.runtime.allocator import release_freed_memory
from peer.runtime.context import Context
from peer.runtime.formats import read_set, read_tensors, set_files, write_npz, write_tensors
from peer.runtime.initial import UNSAVED
from peer.runtime.own_set import own_set
from peer.runtime.sharing import Sharing
from peer.runtime.store import Checkpoint, Store
from protocol.node import actions as a
from protocol.privacy.terms import brings_own_data
from protocol.record import events as e
from protocol.wire import payload
from protocol.wire.messages import SyntheticSet


class Worker:
    def __init__(
        self,
        context: Context,
        store: Store,
        saved: Checkpoint | None,
        stored_own: SyntheticSet | None,
        report: Callable[[a.Input], None],
    ) -> None:
        self._context = context
        self._store = store
        self._saved = saved
        self._stored_own = stored_own
        self._report = report
        self._slowdown = context.spec.slowdown(context.me)
        self._inherited: frozenset[int] = frozenset()  # the members of earlier runs, who count as gone
        self._metrics_round = -1  # to which the method's unlogged metrics belong
        self.jobs: queue.SimpleQueue[a.Job] = queue.SimpleQueue()
        self.seconds: dict[str, float] = defaultdict(float)  # by kind of job

    def start(self) -> None:
        threading.Thread(target=self._run, name="worker", daemon=True).start()

    def _run(self) -> None:
        turns = self._context.turns
        try:
            self._report(self._prepare())
            while True:
                job = self.jobs.get()
                with turns.taken() if turns and isinstance(job, _LARGE_JOBS) else nullcontext():
                    began = time.monotonic()
                    result = self._do(job)
                if isinstance(job, a.TrainSteps) and self._slowdown > 1:
                    time.sleep((self._slowdown - 1) * (time.monotonic() - began))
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
        spec, sizes = context.spec, context.sizes
        self._gate = gate = open_gate(context, self._store, *context.load_model())
        self._learner = gate.learner()
        self._sharing = Sharing(spec, sizes, self._learner)
        self._store.keep_digests(context.shard, context.run)
        if self._saved:
            self._learner.load_state_dict(self._saved.arrays, self._saved.state["learner"])
            self._sharing.load_state_dict(self._saved.arrays, self._saved.state)
            self._saved = None
        self._store.log(
            e.Ready(
                samples=gate.size.samples,
                class_counts=gate.size.counts.tolist(),
                classes=list(sizes.classes),
                shape=list(sizes.shape),
                values=sizes.values,
            )
        )
        gate.log_data_warnings()
        self._add_inherited_sets()
        own = self._own_set() if spec.spreads_sets or spec.synthetic.use == "only" else None
        gate.begin_training(self._learner)
        self._log_warnings()
        release_freed_memory()
        return a.Ready(gate.size.samples, gate.steps_a_round, own)

    def _add_inherited_sets(self) -> None:
        for held, _, _ in map(read_set, set_files(self._context.run.inherited)):
            origin = self._context.spec.members + held.origin
            self._learner.add_set(origin, self._unpacked(held), held.counts)
            self._inherited |= {origin}

    def _own_set(self) -> SyntheticSet:
        context = self._context
        make = partial(self._gate.condense, self._learner.method)
        own = self._stored_own or own_set(context, self._store, self._gate.size.counts, make)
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
        if not isinstance(job, a.Follow | a.AddSets | a.DropSet | a.ForgetLink):
            self._log_metrics(job.round if isinstance(job, a.TrainSteps | a.Merge) else -1)
        match job:
            case a.TrainSteps():
                return self._train(job)
            case a.Follow():
                return self._sharing.follow(job)
            case a.Merge():
                self._sharing.merge(job)
            case a.AddSets():
                for held in job.sets:
                    learner.add_set(held.origin, self._unpacked(held), held.counts)
            case a.DropSet():
                learner.drop_set(job.origin)
            case a.ForgetLink():
                self._sharing.forget_link(job.peer)
            case a.Evaluate():
                self._gate.log_scores(job.round, final=False)
            case a.Checkpoint():
                arrays, learnt = learner.state_dict()
                state = {"node": job.state, "learner": learnt, "shard": self._context.shard.digest}
                state |= self._sharing.state_dict(arrays)
                self._store.save_checkpoint(job.round, Checkpoint(arrays, state))
            case a.Conclude():
                self._gate.close()
                self._unless_ruined(lambda: self._sharing.refuse_unless_finite(learner.whole_model()))
                self._log_warnings()
                write_tensors(self._store.folder.model, learner.model.state_dict())
                if job.state == "finished":
                    self._store.log(e.Evaluating())
                    self._gate.log_scores(job.round - 1, final=True)
                return a.Concluded()
        return None

    def _unless_ruined[Result](
        self, work: Callable[[], Result], anew: Callable[[], Result] | None = None
    ) -> Result:
        """Do the work. If the model diverges, and another member may be why, begin again without that one.

        `anew` is then done in its place, where the work was only the rest of a round.
        """
        context, learner = self._context, self._learner
        while True:
            try:
                return work()
            except FloatingPointError, torch.linalg.LinAlgError:
                if not (suspect := learner.limits.bar_suspect(anyone=brings_own_data(context.spec))):
                    raise
                initial = read_tensors(context.run.initial)[0]
                learner.model.load_state_dict({k: v for k, v in initial.items() if not k.startswith(UNSAVED)})
                learner.start_over(without=suspect)
                self._sharing.note_jump()
                work = anew or work

    def _train(self, job: a.TrainSteps) -> a.Trained:
        learner = self._learner
        plan = (job.round, job.steps, job.neighbours, job.gone | self._inherited)
        enter, train = partial(learner.enter, *plan), partial(learner.train, *plan)
        if not job.share:
            self._sharing.note_jump()
        if not (job.share and self._context.spec.exchange.overlap):
            return self._unless_ruined(partial(self._outcome, train, job, job.share))
        self._report(replace(self._unless_ruined(partial(self._outcome, enter, job, True)), is_ahead=True))
        return self._unless_ruined(
            partial(self._outcome, learner.take_steps, job, False), partial(self._outcome, train, job, False)
        )

    def _outcome(self, work: Callable[[], None], job: a.TrainSteps, share: bool) -> a.Trained:
        work()
        loss, shared = self._learner.outcome(share)
        if loss is not None and not math.isfinite(loss):
            raise FloatingPointError(f"the loss became {str(loss).replace('nan', 'NaN')}; try a lower --lr")
        return self._sharing.outgoing(job, loss, shared) if share else a.Trained(loss, None)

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
        for member, text in self._learner.limits.warnings:
            other = "of an earlier run" if member in self._inherited else self._context.spec.name(member)
            self._store.log(e.Warned(topic="limit", text=f"peer {name}: member {other} {text}"))
        self._learner.limits.warnings.clear()


_LARGE_JOBS = (a.TrainSteps, a.Evaluate, a.Conclude)  # they run the model

# As the event `end` names them.
_WORK_NAMES: dict[type, str] = {
    a.TrainSteps: "train",
    a.Follow: "merge",
    a.AddSets: "use",
    a.DropSet: "use",
    a.ForgetLink: "merge",
}
