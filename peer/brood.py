"""The peers of one machine: fork them, start late ones on time, and restart those that should be."""

import mmap
import os
import signal
import time
from functools import partial

from peer.context import Context
from peer.forking import fork
from peer.loop import Birth, Loop
from peer.store import Store
from protocol.resume import is_over, resume_rounds


class Brood:
    def __init__(self, contexts: dict[int, Context], launched: float) -> None:
        self._contexts = contexts
        self._spec = next(iter(contexts.values())).spec
        self._stores = {node: Store(context.run.peer(node)) for node, context in contexts.items()}
        self._launched = launched
        self._rounds = memoryview(mmap.mmap(-1, 8 * self._spec.members)).cast("q")  # shared with the peers
        self._running: dict[int, int] = {}  # process id: node
        self._late: dict[int, Birth] = {}
        self._restarts: dict[int, float] = {}  # node: when

    def run(self, resume: bool) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self._ask_to_stop())
        for node, birth in self._births(resume).items():
            if birth.checkpoint is None and self._spec.first_round(node) and not birth.rejoining:
                self._late[node] = birth
            else:
                self._fork(node, birth)
        while self._running or self._late or self._restarts:
            if self._late or self._restarts:
                self._start_due()
                time.sleep(0.005)
            self._reap(block=not (self._late or self._restarts))

    def _ask_to_stop(self) -> None:
        for node in [*self._running.values(), *self._late, *self._restarts]:
            self._stores[node].folder.path.mkdir(parents=True, exist_ok=True)
            self._stores[node].folder.stop.touch()

    def _births(self, resume: bool) -> dict[int, Birth]:
        histories = {node: store.history() for node, store in self._stores.items()}
        checkpoints = {node: store.checkpoints() for node, store in self._stores.items()}
        if resume:
            rounds = resume_rounds(self._spec, histories, checkpoints)
            return {node: Birth(self._launched, round, resumed=True) for node, round in rounds.items()}
        return {
            node: Birth(
                self._launched,
                max(checkpoints[node], default=None),
                rejoining=history.phase not in ("waiting", "interrupted"),
            )
            for node, history in histories.items()
            if not is_over(self._spec, node, history)
        }

    def _fork(self, node: int, birth: Birth) -> None:
        self._rounds[node] = birth.checkpoint or 0
        self._running[fork(partial(self._live, node, birth))] = node

    def _live(self, node: int, birth: Birth) -> int:
        context = self._contexts[node]
        self._contexts.clear()  # which unmaps the other peers' shards from this process
        return Loop(context, birth, partial(self._rounds.__setitem__, node)).run()

    def _start_due(self) -> None:
        for node in [*self._late, *self._restarts]:
            if self._stores[node].folder.stop.exists():
                self._stores[node].folder.stop.unlink()
                self._late.pop(node, None)
                self._restarts.pop(node, None)
        reached = max((self._rounds[node] for node in self._running.values()), default=None)
        if reached is None and self._late and not self._restarts:
            reached = min(map(self._spec.first_round, self._late))
        for node in [node for node in self._late if self._spec.first_round(node) <= (reached or 0)]:
            self._fork(node, Birth(time.time(), resumed=self._late.pop(node).resumed))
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
                self._fork(node, Birth(time.time(), checkpoint, rejoining=True))

    def _reap(self, block: bool) -> None:
        while self._running:
            pid, status = os.waitpid(-1, 0 if block else os.WNOHANG)
            if not pid:
                return
            node = self._running.pop(pid, None)
            if (
                node is not None
                and os.WIFSIGNALED(status)
                and (delay := self._restart_delay(node)) is not None
            ):
                self._restarts[node] = time.monotonic() + delay
                return

    def _restart_delay(self, node: int) -> float | None:
        history = self._stores[node].history()
        if history.phase == "crashed":
            scheduled = (
                e for e in self._spec.churn.events if (e.node, e.round) == (node, history.crashes[-1])
            )
            return next(scheduled).restart_after
        return None if history.ended or node == self._spec.hub else self._spec.network.restart_after
