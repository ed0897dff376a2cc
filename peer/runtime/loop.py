"""One peer's process: it feeds the node its inputs, and carries out its actions."""

import contextlib
import os
import queue
import signal
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from peer.net.keys import public_keys, secret_key
from peer.net.transport import Transport
from peer.runtime.context import Context, explain
from peer.runtime.store import Store
from peer.runtime.worker import Worker
from protocol.config.spec import FORMAT
from protocol.node import actions as s
from protocol.node.machine import Node
from protocol.record.files import take_lock
from protocol.record.resume import kept_checkpoints
from protocol.wire.encoding import Codec

TICK = 0.2  # seconds
MAX_COMPLAINTS = 100  # log lines a minute about one sender, so that nobody can fill the disk with them


@dataclass(frozen=True)
class LifeStart:
    """How a life of a peer begins."""

    launched: float  # when the user asked for it
    checkpoint: int | None = None
    resumed: bool = False  # together with all the others
    rejoining: bool = False  # while the others went on


class Loop:
    def __init__(self, context: Context, start: LifeStart, progress: Callable[[int], None]) -> None:
        self._context = context
        self._start = start
        self._progress = progress
        kept = kept_checkpoints(context.spec, context.me, context.sizes.checkpoint_every(context.spec))
        self._store = Store(context.run.peer(context.me), kept)
        self._complaints: Counter[int | None] = Counter()
        self._complaints_since = time.monotonic()
        self._reports: queue.SimpleQueue[s.Input] = queue.SimpleQueue()
        self._wake, self._waker = os.pipe()
        self._round = 0

    def run(self) -> int:
        """Live one life, and return the exit status. Raises only what it could not log."""
        self._store.folder.path.mkdir(parents=True, exist_ok=True)
        pid = take_lock(self._store.folder.pid)
        os.ftruncate(pid, 0)
        os.write(pid, b"%d\n" % os.getpid())
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self._report(s.StopAsked()))
        self._store.open()
        try:
            ending = self._live()
        except Exception as error:
            reason = explain(error, self._context.placement)
            with contextlib.suppress(OSError):
                self._store.log("error", round=self._round, reason=reason, trace=traceback.format_exc())
            self._store.log("end", state="failed", round=self._round, reason=reason)
            return 1
        return int(ending.state == "failed")

    def _report(self, event: s.Input) -> None:
        self._reports.put(event)
        os.write(self._waker, b".")

    def _live(self) -> s.Exit:
        context, start, store = self._context, self._start, self._store
        spec, me = context.spec, context.me
        self._round = start.checkpoint or spec.first_round(me)
        store.log(
            "start",
            version=FORMAT,
            run=spec.id,
            name=spec.name(me),
            round=self._round,
            pid=os.getpid(),
            incarnation=store.history().lives,
            resumed=start.resumed,
            launched=start.launched,
            device=str(context.placement),
            threads=context.placement.threads,
            address=str(spec.addresses[me]),
        )
        saved, sets = store.go_back_to(start.checkpoint), store.sets()
        node = Node(
            spec,
            context.sizes,
            me,
            saved=saved[1]["node"] if saved else None,
            sets=sets,
            rejoining=start.rejoining,
            crashed_at=max(store.history().crashes, default=-1),
        )
        own = next((held for held, _ in sets if held.origin == me), None)
        self._worker = Worker(context, store, saved, own, self._report)
        del saved
        self._worker.start()
        if start.rejoining:  # stay unseen until ready, so that nobody waits for this peer
            self._reports.put(self._reports.get())
        members = public_keys(context.run, spec.members)
        secret = secret_key(context.run, me, members[me])
        self._transport = Transport(spec, me, secret, members, Codec(spec, context.sizes), self._wake)
        for event in self._inputs():
            for action in [event] if isinstance(event, s.Log) else node.handle(event, time.monotonic()):
                if isinstance(action, s.Exit):
                    return self._end(action)
                self._carry_out(action)
            if node.round != self._round:
                self._round = node.round
                self._progress(node.round)
        raise AssertionError("the inputs never end")

    def _inputs(self) -> Iterator[s.Input | s.Log]:
        tick = min(TICK, self._context.spec.network.silence / 8)
        next_tick, stop = 0.0, os.fspath(self._store.folder.stop)
        while True:
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + tick
                yield s.Tick()
            if stop and os.access(stop, os.F_OK):
                stop = ""
                yield s.StopAsked()
            while not self._reports.empty():
                yield self._reports.get()
            yield from self._transport.poll(next_tick - time.monotonic())

    def _carry_out(self, action: s.Action) -> None:
        match action:
            case s.Send():
                self._transport.send(action.peer, action.message)
            case s.Log(event="round"):
                self._store.log("round", **action.fields, **self._traffic())
            case s.Log(event="dropped" | "refused"):
                self._complain(action)
            case s.Log():
                self._store.log(action.event, **action.fields)
            case s.Dial():
                self._transport.dial(action.peer)
            case s.HangUp():
                self._transport.hang_up(action.peer)
            case s.StoreSet():
                self._store.keep_set(action.set, action.hops)
            case s.Crash():
                self._store.log("crash", round=action.round)
                os.kill(os.getpid(), signal.SIGKILL)
            case s.TrainSteps() | s.Merge() | s.AddSets() | s.Evaluate() | s.Checkpoint() | s.Conclude():
                self._worker.jobs.put(action)

    def _complain(self, complaint: s.Log) -> None:
        if time.monotonic() > self._complaints_since + 60:
            self._complaints.clear()
            self._complaints_since = time.monotonic()
        sender = complaint.fields.get("sender")
        self._complaints[sender] += 1
        if self._complaints[sender] <= MAX_COMPLAINTS:
            self._store.log(complaint.event, **complaint.fields)

    def _traffic(self) -> dict[str, int]:
        return {"sent": self._transport.sent, "received": self._transport.received}

    def _end(self, ending: s.Exit) -> s.Exit:
        self._transport.close()
        work = {job: round(seconds, 3) for job, seconds in dict(self._worker.seconds).items()}
        fields = {"state": ending.state, "round": ending.round, "reason": ending.reason, "work": work}
        self._store.log("end", **fields, **self._traffic())
        self._store.folder.stop.unlink(missing_ok=True)
        return ending
