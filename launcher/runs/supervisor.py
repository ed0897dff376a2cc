"""Starts a run's host process on this machine, and follows or stops it."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from launcher.plan.planning import Plan
from launcher.plan.warnings import with_warnings
from launcher.runs.children import LOOK_EVERY, Host
from launcher.runs.folders import new_folder, undo_new_folder
from launcher.runs.ports import reserve_ports
from launcher.runs.reading import Run, living, stored_summary
from launcher.sweep.identity import digest_in
from launcher.sweep.manifest import SUFFIX
from protocol.config.presets import overlay
from protocol.config.spec import Address, RunSpec
from protocol.errors import InputError
from protocol.record.files import take_lock, write_atomically
from protocol.record.folder import RunFolder
from protocol.record.summary import EXIT_STATUS

MAX_LOCAL_PEERS = 1000


class Job:
    """A run whose host this process started."""

    def __init__(
        self,
        folder: RunFolder,
        spec: RunSpec,
        lock: int,
        launched: float | None,
        *options: str,
        undo: Callable[[], None] | None = None,
    ) -> None:
        """The host takes over `lock`. `undo` removes a new run whose input it refuses."""
        self.run = Run(folder.path)
        self.run.spec = spec
        self._lives = self._count_lives()
        self._undo = undo
        ports = reserve_ports(spec.members)
        addresses = tuple(Address(port=holder.getsockname()[1]) for holder in ports)
        self._proposal = folder.path.resolve() / f".run.{os.getpid()}.json"  # the host makes it run.json
        write_atomically(self._proposal, spec.model_copy(update={"addresses": addresses}).to_json())
        arguments = [
            "--spec",
            self._proposal,
            "--lock",
            lock,
            "--launched",
            launched or time.time(),
            *options,
        ]
        inherited = [lock, *(holder.fileno() for holder in ports)]
        self._host = Host(folder.host_log, "start", folder.path.resolve(), *arguments, inherited=inherited)
        for holder in ports:
            holder.close()

    @classmethod
    def start(cls, plan: Plan, out: Path | None, launched: float | None = None) -> Job:
        if plan.spec.nodes > MAX_LOCAL_PEERS:
            raise InputError(f"one machine runs at most {MAX_LOCAL_PEERS} peers, not {plan.spec.nodes}")
        existed = out is not None and out.exists()
        folder = RunFolder(new_folder(out, plan.spec.method_word))
        undo = partial(undo_new_folder, folder.path, existed)
        try:
            with _locked(folder, plan.spec) as lock:
                plan.write(folder)
                return cls(folder, plan.spec, lock, launched, undo=undo)
        except OSError:
            undo()
            raise

    @classmethod
    def resume(cls, run: Run, launched: float | None = None, rounds: int | None = None) -> Job:
        """`rounds` is a new, greater length of the whole run."""
        if run.spec.spans_machines:
            raise InputError(f"{run.folder.path} spans machines: start it again on each, as it was started")
        spec = run.spec if rounds in (None, run.spec.train.rounds) else _extended(run, rounds)
        options = ["--score-only"] * (spec is run.spec and run.has_finished)
        with _locked(run.folder, spec) as lock:
            return cls(run.folder, spec, lock, launched, *options)

    def _count_lives(self) -> int:
        return sum(history.lives for history in self.run.histories.values())

    @property
    def started(self) -> bool:
        """Whether the host has accepted the input, and has begun to start peers."""
        return self._count_lives() > self._lives

    @property
    def is_running(self) -> bool:
        return self._host.look() is None

    def interrupt(self) -> None:
        self._host.interrupt()

    def follow(self, show: Callable[[Run], None], until_started: bool = False) -> dict[str, Any]:
        """Wait for the run's end, or only for its start, and return its summary."""
        while True:
            status = self._host.look()
            self.run.refresh()
            if status is not None and not self.run.alive:
                return self._conclude(status)
            if until_started and self.started:
                return self.run.summary()
            show(self.run)
            if status is not None:  # the host was killed, and its peers go on
                time.sleep(LOOK_EVERY)

    def _conclude(self, status: int) -> dict[str, Any]:
        if self._proposal.exists():
            self._proposal.unlink()
            return self._conclude_unstarted(status)
        written = stored_summary(self.run.folder)
        if written and status == EXIT_STATUS[written["state"]]:
            return written
        summary = self.run.summary()
        if status > 0 and status != EXIT_STATUS["interrupted"]:
            summary |= {"state": "failed", "error": str(self._host.failure())}
        elif self._host.stops:
            summary |= {"state": "interrupted", "error": None}
        write_atomically(self.run.folder.summary, json.dumps(summary, indent=2) + "\n")
        return summary

    def _conclude_unstarted(self, status: int) -> dict[str, Any]:
        """The host refused the run, or was stopped while it checked it. An earlier summary still holds."""
        if status < 0 or status == EXIT_STATUS["interrupted"]:
            summary = self.run.summary() | {"state": "interrupted", "error": None}
            if self._undo:
                write_atomically(self.run.folder.summary, json.dumps(summary, indent=2) + "\n")
            return summary
        failure = self._host.failure()
        if status == 2 and self._undo:
            self._undo()
        raise failure


@contextmanager
def _locked(folder: RunFolder, spec: RunSpec) -> Iterator[int]:
    """The run's lock. It is taken before anything is written, so of two launchers at once one is refused."""
    busy = InputError(f"{folder.path} is still running; follow it with `launcher status`, or stop it")
    try:
        lock = take_lock(folder.lock, wait=False)
    except BlockingIOError:
        raise busy from None
    try:
        if living(folder, spec):
            raise busy
        yield lock
    finally:
        os.close(lock)


def _extended(run: Run, rounds: int | None) -> RunSpec:
    spec, path = run.spec, run.folder.path.resolve()
    if rounds is None or rounds < spec.train.rounds:
        raise InputError(
            f"--rounds {rounds}: give the run's new length in all, which is more than its {spec.train.rounds}"
        )
    if digest_in(path.name) and any(path.parent.glob(f"*{SUFFIX}")):
        raise InputError(
            f"{run.folder.path} is a cell of a sweep, which would take the longer run for the shorter; "
            "extend a copy of it, or raise `rounds` in the sweep"
        )
    longer = overlay(spec.model_dump(), {"train": {"rounds": rounds, "epochs": None}})
    return with_warnings(RunSpec.checked(longer))


def stop(run: Run) -> None:
    """Ask every peer to stop at a common round, and wait until they have."""
    while run.running:
        for node, history in run.histories.items():
            may_start = history.phase in ("waiting", "crashed")
            if node in run.alive or (may_start and (history.lives or not run.spec.is_invited(node))):
                run.folder.peer(node).path.mkdir(parents=True, exist_ok=True)
                run.folder.peer(node).stop.touch()
        time.sleep(0.1)
        run.refresh()
