"""A peer's inputs that do not come from the network: the clock, the worker, signals and requests."""

import os
import queue
import signal
import time
from collections.abc import Iterator

from protocol.config.spec import RunSpec
from protocol.node import actions as a
from protocol.record import requests
from protocol.record.folder import PeerFolder

TICK = 0.2  # seconds
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Inputs:
    def __init__(self, spec: RunSpec, folder: PeerFolder) -> None:
        self._folder = folder
        self._tick = min(TICK, spec.network.silence / 8)
        self._pace = spec.network.pace
        self._reports: queue.SimpleQueue[a.Input] = queue.SimpleQueue()
        self.wake, self._waker = os.pipe()
        self._next_tick = self._next_trained = 0.0
        self._held: a.Trained | None = None  # until its round has lasted `network.pace`
        self._stop = os.fspath(folder.stop)
        self._taken: set[requests.Request] = set()

    def on_signals(self, event: a.Input) -> None:
        """Also on one that came since the fork, which the host has held back."""
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: self.report(event))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def report(self, event: a.Input) -> None:
        """From any thread."""
        self._reports.put(event)
        os.write(self._waker, b".")

    def wait_for_report(self) -> None:
        self._reports.put(self._reports.get())

    @property
    def seconds_to_next(self) -> float:
        return min(self._next_tick, self._next_trained if self._held else self._next_tick) - time.monotonic()

    def due(self) -> Iterator[a.Input]:
        if time.monotonic() >= self._next_tick:
            self._next_tick = time.monotonic() + self._tick
            yield a.Tick()
            yield from self._requested()
        if self._stop and os.access(self._stop, os.F_OK):
            self._stop = ""
            yield a.StopAsked()
        while not self._reports.empty():
            event = self._reports.get()
            if self._pace and isinstance(event, a.Trained) and not event.is_ahead:
                self._held = event
            else:
                yield event
        if self._held and time.monotonic() >= self._next_trained:
            trained, self._held = self._held, None
            self._next_trained = time.monotonic() + self._pace
            yield trained

    def _requested(self) -> Iterator[a.Input]:
        """A request to leave stays on disk until the peer has left, so that it outlasts a kill."""
        for request in requests.pending(self._folder):
            if request not in self._taken:
                yield _as_input(request)
            if request.kind == "leave":
                self._taken.add(request)
            else:
                request.withdraw(self._folder)


def _as_input(request: requests.Request) -> a.Input:
    if request.kind == "leave":
        return a.LeaveAsked(request.forget)
    return a.RemoveAsked(request.member, request.forget)
