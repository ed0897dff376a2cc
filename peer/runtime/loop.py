"""One peer's process: it feeds the node its inputs, and carries out its actions."""

import contextlib
import os
import queue
import signal
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator

from peer.net.connections import Contact
from peer.net.keys import public_keys, secret_key
from peer.net.transport import Transport
from peer.runtime.context import Context
from peer.runtime.store import Store
from peer.runtime.worker import Worker
from protocol.config.spec import FORMAT
from protocol.node import actions as a
from protocol.node.machine import Node
from protocol.record import events as e
from protocol.record.files import take_lock
from protocol.record.resume import LifeStart, kept_checkpoints
from protocol.wire.encoding import Encoding

TICK = 0.2  # seconds
MAX_COMPLAINTS = 100  # log lines a minute about one sender, so that nobody can fill the disk with them


class Loop:
    def __init__(
        self, context: Context, start: LifeStart, launched: float, progress: Callable[[int], None]
    ) -> None:
        """`launched` is when the user asked for this life."""
        self._context = context
        self._start = start
        self._launched = launched
        self._progress = progress
        kept = kept_checkpoints(context.spec, context.me, context.sizes.checkpoint_every(context.spec))
        self._store = Store(context.run.peer(context.me), kept)
        self._complaints: Counter[int | None] = Counter()
        self._complaints_since = time.monotonic()
        self._reports: queue.SimpleQueue[a.Input] = queue.SimpleQueue()
        self._wake, self._waker = os.pipe()
        self._round = 0

    def run(self) -> int:
        """Live one life, and return the exit status. Raises only what it could not log."""
        self._store.folder.path.mkdir(parents=True, exist_ok=True)
        pid = take_lock(self._store.folder.pid)
        os.ftruncate(pid, 0)
        os.write(pid, b"%d\n" % os.getpid())
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self._report(a.StopAsked()))
        self._store.open()
        try:
            ending = self._live()
        except Exception as error:
            reason = self._context.explain(error)
            with contextlib.suppress(OSError):
                self._store.log(e.Error(round=self._round, reason=reason, trace=traceback.format_exc()))
            self._store.log(e.End(state="failed", round=self._round, reason=reason))
            return 1
        return int(ending.state == "failed")

    def _report(self, event: a.Input) -> None:
        self._reports.put(event)
        os.write(self._waker, b".")

    def _live(self) -> a.Exit:
        context, start, store = self._context, self._start, self._store
        spec, me = context.spec, context.me
        self._round = start.checkpoint or spec.first_round(me)
        store.log(
            e.Start(
                version=FORMAT,
                run=spec.id,
                name=spec.name(me),
                round=self._round,
                pid=os.getpid(),
                incarnation=store.history().lives,
                resumed=start.resumed,
                launched=self._launched,
                device=str(context.placement),
                threads=context.placement.threads,
                address=str(spec.addresses[me]),
            )
        )
        for text in start.warnings:
            store.log(e.Warned(topic="damaged", text=text))
        saved, sets = store.go_back_to(start.checkpoint), store.sets()
        node = Node(
            spec,
            context.sizes,
            me,
            saved=saved.state["node"] if saved else None,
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
        encoding = Encoding(spec, context.sizes)
        self._transport = Transport(spec, me, secret, spec.addresses[me], encoding, self._wake)
        self._transport.know({node: Contact(key, spec.addresses[node]) for node, key in members.items()})
        for event in self._inputs():
            for action in [event] if isinstance(event, e.Event) else node.handle(event, time.monotonic()):
                if isinstance(action, a.Exit):
                    return self._end(action)
                self._carry_out(action)
            if node.round != self._round:
                self._round = node.round
                self._progress(node.round)
        raise AssertionError("the inputs never end")

    def _inputs(self) -> Iterator[a.Input | e.Event]:
        tick = min(TICK, self._context.spec.network.silence / 8)
        next_tick, stop = 0.0, os.fspath(self._store.folder.stop)
        while True:
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + tick
                yield a.Tick()
            if stop and os.access(stop, os.F_OK):
                stop = ""
                yield a.StopAsked()
            while not self._reports.empty():
                yield self._reports.get()
            yield from self._transport.poll(next_tick - time.monotonic())

    def _carry_out(self, action: a.Action) -> None:
        match action:
            case a.Send():
                self._transport.send(action.peer, action.message)
            case e.RoundClosed():
                action.sent, action.received = self._transport.sent, self._transport.received
                self._store.log(action)
            case e.Dropped() | e.Refused():
                self._complain(action)
            case e.Event():
                self._store.log(action)
            case a.Dial():
                self._transport.dial(action.peer)
            case a.HangUp():
                self._transport.hang_up(action.peer)
            case a.StoreSet():
                self._store.keep_set(action.set, action.hops, self._context.sizes, action.pending)
            case a.DeleteSet():
                self._store.delete_set(action.origin)
            case a.Crash():
                self._store.log(e.Crash(round=action.round))
                os.kill(os.getpid(), signal.SIGKILL)
            case a.Exit() | a.StoreEntries() | a.Answer():
                pass  # `_live` ends on the first, and only an open run has the others
            case _:
                self._worker.jobs.put(action)

    def _complain(self, complaint: e.Dropped | e.Refused) -> None:
        if time.monotonic() > self._complaints_since + 60:
            self._complaints.clear()
            self._complaints_since = time.monotonic()
        sender = complaint.sender if isinstance(complaint, e.Dropped) else None
        self._complaints[sender] += 1
        if self._complaints[sender] <= MAX_COMPLAINTS:
            self._store.log(complaint)

    def _end(self, ending: a.Exit) -> a.Exit:
        self._transport.close()
        work = {job: round(seconds, 3) for job, seconds in dict(self._worker.seconds).items()}
        sent, received = self._transport.sent, self._transport.received
        self._store.log(
            e.End(
                state=ending.state,
                round=ending.round,
                reason=ending.reason,
                work=work,
                sent=sent,
                received=received,
            )
        )
        self._store.folder.stop.unlink(missing_ok=True)
        return ending
