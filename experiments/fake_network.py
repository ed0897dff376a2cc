"""The real state machines over a simulated network and clock, with one number for a model.

The tests and the 10,000-peer study share it. Training moves a peer's number towards its own target.
"""

import hashlib
import heapq
import itertools
import json
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from peer.net.uplink import Uplink
from protocol.config.sizes import MODEL, ArrayForm, SetFormat, Sizes
from protocol.config.spec import RunSpec
from protocol.directory.credentials import Credentials
from protocol.directory.directory import Directory
from protocol.directory.identity import Identity
from protocol.node import actions as a
from protocol.node.machine import Node
from protocol.record import events as e
from protocol.wire.messages import Churned, Message, Model, Pulse, Status, SyntheticSet


def sizes_of(shape: tuple[int, int, int], classes: Sequence[str], values: int) -> Sizes:
    """Those of a run on pictures whose method shares just its model."""
    channels, height, width = shape
    sets = SetFormat("uint8", (channels, height // 4, width // 4), shape, 1500 * math.prod(shape))
    shared = {MODEL: ArrayForm("float32", (values,))}
    return Sizes(shape=shape, classes=tuple(classes), values=values, shared=shared, sets=sets)


SIZES = sizes_of((1, 8, 8), "ab", values=1)
HEADER_BYTES = 100


def train(value: float, node: int, round: int) -> float:
    return value + 0.1 * (node % 2**16 + (round % 3) - value)


def identity_of(name: object) -> Identity:
    """Not secret, so that a simulation can be repeated."""
    return Identity(hashlib.sha256(str(name).encode()).digest())


@dataclass(frozen=True)
class Difference:
    """Of a codec that loses nothing."""

    before: float
    after: float
    size: int

    def __len__(self) -> int:
        return self.size


@dataclass
class Process:
    """One life of a peer."""

    node: Node
    value: float = 0.0
    sequence: int = 0  # with a codec: that of its public copy
    copy: float = 0.0
    held: dict[int, float] = field(default_factory=dict)  # the neighbours' copies
    has_jumped: bool = False
    sent: float = 0.0
    uplink: Uplink[int, Callable[[], None]] | None = None  # with `network.bandwidth`
    trained: int = 0  # rounds
    running: bool = True
    frozen_until: float = 0.0
    busy_until: float = 0.0
    next_delivery: float = 0.0
    dials: Counter[int] = field(default_factory=Counter)
    wanted: set[int] = field(default_factory=set)  # dialled, and not hung up on
    connections: dict[int, Process] = field(default_factory=dict)
    arrivals: dict[int, float] = field(default_factory=dict)  # of the last message to each peer

    def publish(self, result: a.Trained, size: int) -> a.Trained:
        difference = None if self.has_jumped else Difference(self.copy, self.value, size)
        self.sequence, self.copy, self.has_jumped = self.sequence + 1, self.value, False
        return replace(result, sequence=self.sequence, difference=difference)

    def follow(self, job: a.Follow) -> a.Undecodable | None:
        held = self.held.pop(job.peer, None)
        if job.is_difference and job.payload.before != (0.0 if job.sequence == 1 else held):
            return a.Undecodable(job.peer, job.sequence, "a difference to another copy")
        self.held[job.peer] = job.payload.after if job.is_difference else job.payload
        return None

    def merge(self, job: a.Merge, overlap: bool) -> None:
        values = [self.held.get(part.peer) if part.payload is None else part.payload for part in job.parts]
        parts = [(part.weight, got) for part, got in zip(job.parts, values, strict=True) if got is not None]
        if job.replace:
            self.value, self.has_jumped = sum(weight * value for weight, value in parts), True
        else:
            own = self.sent if overlap else self.value
            self.value += sum(weight * (value - own) for weight, value in parts)


class FakeNetwork:
    def __init__(
        self, spec: RunSpec, seed: int = 0, delay: float = 0.02, images: int = 1, sizes: Sizes = SIZES
    ) -> None:
        """Each message and job takes up to `delay` seconds, as drawn from `seed`."""
        lossless = spec.exchange.model_copy(update={"retention": 1})  # one number needs no guess
        self.spec = spec.model_copy(update={"exchange": lossless})
        self.now = 0.0
        self.processes: dict[int, Process] = {}
        self.endings: dict[int, a.Exit | a.Crash] = {}
        self.logs: dict[int, list[dict[str, Any]]] = defaultdict(list)
        self.checkpoints: dict[int, tuple[float, str]] = {}
        self._saved_copies: dict[int, tuple[int, float]] = {}
        self.sets: dict[int, dict[int, tuple[SyntheticSet, int]]] = defaultdict(dict)
        self.pending_sets: dict[int, list[tuple[SyntheticSet, int]]] = defaultdict(list)
        self.in_use: dict[int, dict[int, SyntheticSet]] = defaultdict(dict)
        self.used: dict[int, dict[int, int]] = defaultdict(dict)  # origin: rounds trained without it
        self.new_data: dict[int, SyntheticSet] = {}  # what a peer condenses at its next start
        self.apart: set[int] = set()  # no message or connection passes between these and the others
        self.slowness: dict[int, float] = {}
        self.training_time = 0.0  # in each round, besides the random delay
        self.dishonest: dict[int, Callable[[Message], Sequence[Message]]] = {}  # what each sends instead
        self.on_send: Callable[[int, Message], None] = lambda sender, message: None
        self.on_train: Callable[[int, a.TrainSteps], SyntheticSet | None] = lambda me, job: (
            None
        )  # a new edition
        self.identities = {me: identity_of(me) for me in range(spec.members)}
        self.founder_keys = {me: identity.key for me, identity in self.identities.items()}
        self._directory = Directory(spec, self.founder_keys)  # a planned run never changes it
        self._random = random.Random(seed)
        self._delay = delay
        self._images = images
        self._sizes = sizes
        self._pixels = bytes(images * math.prod(sizes.shape))
        self._crashed_at: dict[int, int] = {}
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def at(self, when: float, do: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (when, next(self._order), do))

    def _wait(self) -> float:
        return self._random.uniform(0, self._delay)

    def run(self, seconds: float = 600) -> FakeNetwork:
        """Start every peer, from its checkpoint if it has one, and go on until none is running."""
        for me in self.identities:
            ending = self.endings.get(me)
            if ending is None or (isinstance(ending, a.Exit) and ending.state == "interrupted"):
                self.at(self.now + self._wait(), partial(self.start, me))
        deadline = self.now + seconds
        while self._agenda:
            self.now, _, do = heapq.heappop(self._agenda)
            if self.now > deadline:
                stuck = {me: process.node.round for me, process in self.processes.items() if process.running}
                raise TimeoutError(f"peers hang at these rounds: {stuck}")
            do()
        return self

    def start(self, me: int, rejoining: bool = False) -> None:
        value, state = self.checkpoints.get(me, (0.0, "null"))
        stored = [*self.sets[me].values(), *self.pending_sets[me]]
        crashed_at = self._crashed_at.get(me, -1)
        node = Node(
            self.spec,
            self._sizes,
            me,
            saved=json.loads(state),
            sets=stored,
            rejoining=rejoining,
            crashed_at=crashed_at,
            credentials=self._credentials(me),
        )
        process = self.processes[me] = Process(node, value, *self._saved_copies.get(me, ()))
        if (network := self.spec.network).bandwidth:
            process.uplink = Uplink(network.bandwidth, network.latency)
        self.endings.pop(me, None)
        self.in_use[me] = {}
        own = self.new_data.pop(me, None) or (
            self.sets[me][me][0] if me in self.sets[me] else self.set_of(me)
        )
        ready = a.Ready(samples=0 if me == self.spec.hub else 1 + me % 2**16, steps=2, own=own)
        classes = list(self._sizes.classes)
        self._log(me, e.Start(round=node.round, resumed=not rejoining, launched=self.now))
        self._log(
            me, e.Ready(samples=ready.samples, class_counts=list(own.counts), classes=classes, shape=[])
        )
        self._tick(me, process)
        self.at(self.now + self._wait(), partial(self.tell, me, ready, process))

    def set_of(self, me: int, count: int = 1) -> SyntheticSet:
        rest = (0,) * (len(self._sizes.classes) - 2)
        counts, per_class = (me, count, *rest), (self._images, 0, *rest)
        return SyntheticSet(me, self.spec.set_due(me), counts, per_class, self._sizes.shape, self._pixels)

    def _credentials(self, me: int) -> Credentials:
        return Credentials(self.identities[me], self._directory)

    def kill(self, me: int, restart_after: float | None = None) -> bool:
        """Whether there was a process to kill."""
        process = self.processes.get(me)
        if process is None or not process.running:
            return False
        self._end(me, a.Crash(process.node.round))
        if restart_after is not None:
            self.at(self.now + restart_after, partial(self.start, me, rejoining=True))
        return True

    def freeze(self, me: int, seconds: float) -> None:
        self.processes[me].frozen_until = self.now + seconds

    def events(self, me: int, kind: str) -> list[dict[str, Any]]:
        return [event for event in self.logs[me] if event["event"] == kind]

    def finished(self) -> dict[int, float]:
        return {
            me: self.processes[me].value
            for me, ending in sorted(self.endings.items())
            if isinstance(ending, a.Exit) and ending.state == "finished"
        }

    def _log(self, me: int, event: e.Event) -> None:
        self.logs[me].append(e.as_dict(event) | {"time": self.now})

    def _can_talk(self, me: int, peer: int) -> bool:
        return (me in self.apart) == (peer in self.apart)

    def _tick(self, me: int, process: Process) -> None:
        if process.running:
            if self.now >= process.frozen_until:
                self.tell(me, a.Tick(), process)
            self.at(self.now + 0.2, partial(self._tick, me, process))

    def tell(self, me: int, event: a.Input, process: Process | None = None) -> None:
        process = process or self.processes[me]
        if process.running and self.now < process.frozen_until:
            self.at(process.frozen_until, partial(self.tell, me, event, process))
        elif process.running:
            for action in process.node.handle(event, self.now):
                self._carry_out(me, process, action)

    def _carry_out(self, me: int, process: Process, action: a.Action) -> None:
        match action:
            case a.Send(peer, message):
                self.on_send(me, message)
                for sent in self.dishonest[me](message) if me in self.dishonest else (message,):
                    self._send(me, process, peer, sent)
            case a.Dial(peer) | a.HangUp(peer):
                process.connections.pop(peer, None)
                process.dials[peer] += 1
                process.wanted.discard(peer)
                if isinstance(action, a.Dial):
                    process.wanted.add(peer)
                    self.at(
                        self.now + self._wait(),
                        partial(self._connect, me, process, peer, process.dials[peer]),
                    )
            case e.Event():
                self._log(me, action)
            case a.StoreSet() | a.DeleteSet() | a.StoreEntries() | a.Answer():
                self._store(me, action)
            case a.Exit():
                self._log(me, e.End(state=action.state, round=action.round, reason=action.reason))
                self._end(me, action)
            case a.Crash(round):
                self._crashed_at[me] = round
                self._log(me, e.Crash(round=round))
                crash = next(due for due in self.spec.churn.events if (due.node, due.round) == (me, round))
                self.kill(me, crash.restart_after)
            case _:
                self._work(me, process, action)

    def _send(self, me: int, process: Process, peer: int, message: Message) -> None:
        if peer not in process.connections or not self._can_talk(me, peer):
            return
        arrive = partial(self.tell, peer, a.Received(me, message), process.connections[peer])
        if not process.uplink:
            when = process.arrivals[peer] = max(process.arrivals.get(peer, 0), self.now + self._wait())
            self.at(when, arrive)
            return
        if isinstance(message, Status | Churned) and process.uplink.is_sending(peer, self.now):
            self.at(self.now, partial(self.tell, peer, a.Received(me, Pulse()), process.connections[peer]))
        process.uplink.put(peer, arrive, self._size_of(message), self.now)
        self._deliver(process)

    def _size_of(self, message: Message) -> int:
        if not isinstance(message, Model):
            return HEADER_BYTES
        return len(message.payload) if message.difference else self._sizes.payload_bytes(self.spec)

    def _deliver(self, process: Process) -> None:
        """What has come through its uplink."""
        assert process.uplink
        for _, arrive in process.uplink.arrived(self.now):
            self.at(self.now, arrive)
        if (
            due := process.uplink.next_arrival + 1e-6
        ) < math.inf and not self.now < process.next_delivery <= due:
            process.next_delivery = due
            self.at(due, partial(self._deliver, process))

    def _store(self, me: int, action: a.Storing | a.Answer) -> None:
        pending = self.pending_sets[me]
        match action:
            case a.StoreSet(kept, hops, pending=True):
                pending.append((kept, hops))
            case a.StoreSet(kept, hops):
                self.sets[me][kept.origin] = (kept, hops)
                pending[:] = [p for p in pending if p[0].origin != kept.origin or p[0].edition > kept.edition]
            case a.DeleteSet(origin):
                del self.sets[me][origin]
                pending[:] = [each for each in pending if each[0].origin != origin]

    def _work(self, me: int, process: Process, job: a.Job) -> None:
        result: a.Input | None = None
        match job:
            case a.TrainSteps():
                result = self._train(me, process, job)
            case a.Follow():
                if failure := process.follow(job):
                    self.at(self.now, partial(self.tell, me, failure, process))
            case a.Merge():
                process.merge(job, self.spec.exchange.overlap)
            case a.ForgetLink():
                process.held.pop(job.peer, None)
            case a.DropSet():
                del self.in_use[me][job.origin]
            case a.AddSets():
                self.in_use[me] |= {held.origin: held for held in job.sets}
                self.used[me] = {held.origin: process.trained for held in job.sets if held.size} | self.used[
                    me
                ]
            case a.Checkpoint():
                self.checkpoints[me] = (process.value, json.dumps(job.state))
                self._saved_copies[me] = (process.sequence, process.copy)
            case a.Conclude():
                result = a.Concluded()
        if result:
            process.busy_until = max(process.busy_until, self.now) + self._wait() * self.slowness.get(me, 1)
            process.busy_until += self.training_time * isinstance(job, a.TrainSteps)
            self.at(process.busy_until, partial(self.tell, me, result, process))

    def _train(self, me: int, process: Process, job: a.TrainSteps) -> a.Trained:
        own = self.on_train(me, job)
        is_ahead = job.share and self.spec.exchange.overlap
        if is_ahead:
            ahead = replace(self._shared(process), own=own, is_ahead=True)
            self.at(max(process.busy_until, self.now), partial(self.tell, me, ahead, process))
        process.value = train(process.value, me, job.round) if job.steps else process.value
        process.trained += 1
        result = self._shared(process) if job.share and not is_ahead else a.Trained(0.0, None)
        return replace(result, own=None if is_ahead else own)

    def _shared(self, process: Process) -> a.Trained:
        process.sent = process.value
        result = a.Trained(0.0, process.value)
        return process.publish(result, 1 + self._sizes.values // 8) if self.spec.exchange.is_coded else result

    def _connect(self, me: int, process: Process, peer: int, dial: int) -> None:
        if not process.running or process.dials[peer] != dial:
            return
        other = self.processes.get(peer)
        if other and other.running and self.now >= other.frozen_until and self._can_talk(me, peer):
            process.connections[peer] = other
            self.tell(me, a.Connected(peer), process)
            return
        if not other or not other.running:
            self.tell(me, a.Disconnected(peer), process)
        self.at(self.now + 0.25, partial(self._connect, me, process, peer, dial))

    def _end(self, me: int, ending: a.Exit | a.Crash) -> None:
        ended = self.processes[me]
        ended.running = False
        self.endings[me] = ending
        for other in {*ended.dials, *self.spec.planned_neighbours(me)}:
            if other in self.processes:
                self.at(
                    self.now + self._wait(), partial(self._hang_up, other, self.processes[other], me, ended)
                )

    def _hang_up(self, me: int, process: Process, peer: int, ended: Process) -> None:
        if process.connections.get(peer) is ended:
            del process.connections[peer]
            self.tell(me, a.Disconnected(peer), process)
            self.at(self.now + 0.02, partial(self._connect, me, process, peer, process.dials[peer]))
