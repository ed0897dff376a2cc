"""One peer's process: it feeds the node its inputs, and carries out its actions."""

import contextlib
import os
import signal
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator

from peer.net.door import Door
from peer.net.transport import Transport
from peer.runtime.context import Context
from peer.runtime.inputs import Inputs
from peer.runtime.members import Members
from peer.runtime.store import Store
from peer.runtime.worker import Worker
from protocol.config.spec import FORMAT
from protocol.node import actions as a
from protocol.node.machine import Node
from protocol.record import events as e
from protocol.record.entries import append_entries
from protocol.record.files import take_lock
from protocol.record.requests import Request
from protocol.record.resume import LifeStart, kept_checkpoints
from protocol.wire.encoding import Encoding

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
        self._inputs = Inputs(context.spec, self._store.folder)
        self._members_changed = True
        self._round = 0

    def run(self) -> int:
        """Live one life, and return the exit status. Raises only what it could not log."""
        self._store.folder.path.mkdir(parents=True, exist_ok=True)
        pid = take_lock(self._store.folder.pid)
        os.ftruncate(pid, 0)
        os.write(pid, b"%d\n" % os.getpid())
        self._inputs.on_signals(a.StopAsked() if self._context.signals_stop_all else a.SuspendAsked())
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
                address=str(context.address or "dials out"),
                member=me,
            )
        )
        for text in start.warnings:
            store.log(e.Warned(topic="damaged", text=text))
        saved, sets = store.go_back_to(start.checkpoint), store.sets()
        self._members = Members(context)
        node = Node(
            spec,
            context.sizes,
            me,
            saved=saved.state["node"] if saved else None,
            sets=sets,
            rejoining=start.rejoining,
            crashed_at=max(store.history().crashes, default=-1),
            credentials=self._members.credentials,
        )
        own = next((held for held, _ in sets if held.origin == me and not start.new_data), None)
        self._worker = Worker(context, store, saved, own, self._inputs.report)
        del saved
        self._worker.start()
        if start.rejoining:  # stay unseen until ready, so that nobody waits for this peer
            self._inputs.wait_for_report()
        desk, encoding = self._members.desk(), Encoding(spec, context.sizes)
        self._door = Door(desk) if desk else None
        self._transport = Transport(
            spec, me, self._members.secret, context.address, encoding, self._inputs.wake, self._door
        )
        for event in self._events():
            for action in [event] if isinstance(event, e.Event) else node.handle(event, time.monotonic()):
                if isinstance(action, a.Exit):
                    return self._end(action)
                self._carry_out(action)
            if self._members_changed:  # only now, so that a member who is shut out is still told so
                self._members_changed = False
                self._transport.know(self._members.contacts())
            if node.round != self._round:
                self._round = node.round
                self._progress(node.round)
        raise AssertionError("the inputs never end")

    def _events(self) -> Iterator[a.Input | e.Event]:
        while True:
            for event in self._inputs.due():
                yield event
                if isinstance(event, a.Tick) and self._members.lacks_keys:
                    yield from self._members.find_keys()
                    self._members_changed = True
            yield from self._transport.poll(self._inputs.seconds_to_next)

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
                self._context.run.peer(action.origin).synthetic.unlink(missing_ok=True)
            case a.StoreEntries():
                append_entries(self._store.folder, action.entries)
                self._members_changed = True
            case a.Answer():
                assert self._door is not None
                self._door.answer(action)
            case a.Crash():
                self._store.log(e.Crash(round=action.round))
                os.kill(os.getpid(), signal.SIGKILL)
            case a.Exit():
                pass  # `_live` ends on it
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
        if ending.state in ("left", "removed"):
            Request("leave").withdraw(self._store.folder)
        return ending
