"""The peers of one machine: fork them, start late ones on time, and restart those that should be."""

import contextlib
import mmap
import os
import signal
import time
from collections.abc import Mapping
from functools import partial

from peer.host.forking import fork
from peer.runtime.context import Context
from peer.runtime.inputs import STOP_SIGNALS
from peer.runtime.loop import Loop
from peer.runtime.store import Store
from protocol.record import events as e
from protocol.record.resume import LifeStart

MAX_FUTILE_RESTARTS = 10  # in a row, each of which got no further than the one before
LAST_WORDS = 1024  # bytes


class PeerSupervisor:
    def __init__(self, contexts: dict[int, Context], launched: float) -> None:
        self._contexts = contexts
        self._spec = next(iter(contexts.values())).spec
        self._stores = {node: Store(context.run.peer(node)) for node, context in contexts.items()}
        self._launched = launched
        self._signals_stop_all = next(iter(contexts.values())).signals_stop_all
        self._slots = {node: slot for slot, node in enumerate(contexts)}
        self._rounds = memoryview(mmap.mmap(-1, 8 * len(contexts))).cast("q")  # shared with the peers
        self._running: dict[int, int] = {}  # process id: node
        self._late: dict[int, LifeStart] = {}
        self._restarts: dict[int, float] = {}  # node: when
        self._futile: dict[int, tuple[int, int]] = {}  # node: (its furthest round, deaths there)
        self._frozen: dict[int, float] = {}  # process id: since when it, or the last other peer, stands still
        self._last_words = mmap.mmap(-1, LAST_WORDS)  # of a peer that could not write to its log
        self._stopping = False

    def run(self, starts: Mapping[int, LifeStart]) -> None:
        """Return once every peer has ended."""
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: self._ask_to_stop())
        for node, start in starts.items():
            if start.checkpoint is None and self._spec.first_round(node) and not start.rejoining:
                self._late[node] = start
            else:
                self._fork(node, start, self._launched)
        while self._running or self._late or self._restarts:
            self._start_due()
            self._end_frozen()
            on_a_timer = self._late or self._restarts or self._frozen
            if not self._reap(block=not on_a_timer):
                time.sleep(0.005)
        if words := self._last_words[:].partition(b"\0")[0]:
            raise OSError(words.decode(errors="replace"))

    def _ask_to_stop(self) -> None:
        self._stopping = True
        if not self._signals_stop_all:
            for pid in self._running:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
            return
        for node in [*self._running.values(), *self._late, *self._restarts]:
            self._leave_stop_note(node)

    def _leave_stop_note(self, node: int) -> None:
        with contextlib.suppress(OSError):
            self._stores[node].folder.path.mkdir(parents=True, exist_ok=True)
            self._stores[node].folder.stop.touch()

    def _fork(self, node: int, start: LifeStart, launched: float) -> None:
        self._rounds[self._slots[node]] = start.checkpoint or 0
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # until the peer has handlers of its own
        self._running[fork(partial(self._live, node, start, launched))] = node
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        if self._stopping:
            self._ask_to_stop()

    def _live(self, node: int, start: LifeStart, launched: float) -> int:
        context = self._contexts[node]
        self._contexts.clear()  # which unmaps the other peers' shards from this process
        try:
            return Loop(context, start, launched, partial(self._rounds.__setitem__, self._slots[node])).run()
        except OSError as error:
            words = f"peer {self._spec.name(node)}: {error}".encode()
            self._last_words[:] = words[:LAST_WORDS].ljust(LAST_WORDS, b"\0")
            return 1

    def _start_due(self) -> None:
        # A stopping run may yet reach a late member's round, and its neighbours then wait for it.
        keeps_late = self._running and (self._signals_stop_all or not self._stopping)
        for node in [*self._restarts, *(() if keeps_late else self._late)]:
            if self._stopping or self._stores[node].folder.stop.exists():
                self._call_off(node)
        reached = max((self._rounds[self._slots[node]] for node in self._running.values()), default=None)
        if reached is None and self._late and not self._restarts:
            reached = min(map(self._spec.first_round, self._late))
        for node in [node for node in self._late if self._spec.first_round(node) <= (reached or 0)]:
            self._fork(node, self._late.pop(node), time.time())
        nobody_to_rejoin = (
            not self._running and len(self._contexts) == self._spec.members and self._spec.edges
        )
        for node, when in list(self._restarts.items()):
            if nobody_to_rejoin and any(
                store.history().phase == "finished" for store in self._stores.values()
            ):
                del self._restarts[node]
            elif when <= time.monotonic():
                del self._restarts[node]
                checkpoint = max(self._stores[node].checkpoints(), default=None)
                self._fork(node, LifeStart(checkpoint, rejoining=True), time.time())

    def _call_off(self, node: int) -> None:
        store = self._stores[node]
        store.folder.stop.unlink(missing_ok=True)
        self._late.pop(node, None)
        if self._restarts.pop(node, None) is not None:  # it was to come back, and will on a resume
            with contextlib.suppress(OSError):
                store.open()
                store.log(e.End(state="interrupted", round=store.history().round, reason=None))

    def _end_frozen(self) -> None:
        """A peer that stays frozen after the others have ended would keep the run open for ever."""
        if not self._frozen or self._frozen.keys() != self._running.keys():
            return
        now = time.monotonic()
        if now > max(self._frozen.values()) + self._spec.network.silence:
            self._frozen = dict.fromkeys(self._frozen, now)
            if any(store.history().phase in ("finished", "interrupted") for store in self._stores.values()):
                for pid in self._frozen:
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)
                self._frozen, self._running = {}, {}

    def _reap(self, block: bool) -> bool:
        """Take note of one peer that ended, froze or went on. False if none has."""
        if not self._running:
            return False
        pid, status = os.waitpid(-1, os.WUNTRACED | os.WCONTINUED | (0 if block else os.WNOHANG))
        if pid not in self._running:
            return False
        self._frozen.pop(pid, None)
        if os.WIFSTOPPED(status):
            self._frozen[pid] = time.monotonic()
        elif not os.WIFCONTINUED(status):
            node = self._running.pop(pid)
            self._frozen = dict.fromkeys(self._frozen, time.monotonic())
            if os.WIFSIGNALED(status) and (delay := self._restart_delay(node)) is not None:
                self._restarts[node] = time.monotonic() + delay
        return True

    def _restart_delay(self, node: int) -> float | None:
        history = self._stores[node].history()
        if history.phase == "crashed":
            scheduled = (
                e for e in self._spec.churn.events if (e.node, e.round) == (node, history.crashes[-1])
            )
            return next(scheduled).restart_after
        furthest, deaths = self._futile.get(node, (-1, 0))
        self._futile[node] = (history.round, 1) if history.round > furthest else (furthest, deaths + 1)
        if history.ended or node == self._spec.hub or self._futile[node][1] > MAX_FUTILE_RESTARTS:
            return None
        return self._spec.network.restart_after
