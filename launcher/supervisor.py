"""Starts a run's host process on this machine, and follows or stops it.

The host has a session of its own, so the run goes on if the launcher dies.
"""

import contextlib
import itertools
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from launcher import children
from launcher.plan import Plan
from launcher.runs import Run
from protocol.errors import InputError
from protocol.layout import RunFolder
from protocol.spec import Address, RunSpec
from protocol.summary import EXIT_STATUS

MAX_LOCAL_PEERS = 1000
PORTS = range(15_000, 32_000)  # below the ephemeral range, where a retried connection could meet itself
LOOK_EVERY = 0.25  # seconds


def new_folder(out: Path | None, stem: str) -> Path:
    """A folder for a new run: `out`, or a fresh one under runs/. An earlier run is never overwritten."""
    try:
        if out is not None:
            if out.exists() and (not out.is_dir() or any(out.iterdir())):
                raise InputError(f"{out} already exists and is not empty; name another --out, or resume it")
            out.mkdir(parents=True, exist_ok=True)
            return out
        for attempt in itertools.count(1):
            out = Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{stem}" + f"-{attempt}" * (attempt > 1))
            with contextlib.suppress(FileExistsError):
                out.mkdir(parents=True)
                break
    except OSError as error:
        raise InputError(f"cannot make the folder {out}: {error.strerror}") from None
    assert out is not None
    return out


def reserve_ports(count: int) -> list[socket.socket]:
    """Bound but not listening: no other run can take such a port, while its own peer can."""
    held: list[socket.socket] = []
    for port in random.SystemRandom().sample(PORTS, len(PORTS)):
        holder = socket.socket()
        try:
            holder.bind(("127.0.0.1", port))
        except OSError:
            holder.close()
            continue
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.append(holder)
        if len(held) == count:
            return held
    raise InputError(f"there are not {count} free ports between {PORTS.start} and {PORTS.stop}")


def _replace(path: Path, text: str) -> None:
    draft = path.with_suffix(".partial")
    try:
        draft.write_text(text)
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(f"cannot write {path}: {error.strerror}") from None


class Job:
    """A run whose host this process started."""

    def __init__(self, folder: RunFolder, spec: RunSpec, resume: bool, launched: float) -> None:
        ports = reserve_ports(spec.members)
        addresses = tuple(Address(port=holder.getsockname()[1]) for holder in ports)
        _replace(folder.spec, spec.model_copy(update={"addresses": addresses}).to_json())
        self.run = Run(folder.path)
        self._lives = self._count_lives()
        self._is_new = not resume
        arguments = [folder.path.resolve(), "--launched", launched, *["--resume"] * resume]
        with open(folder.host_log, "ab") as log:
            self._log_from = log.tell()
            self._host = subprocess.Popen(
                children.command("peer.host", *arguments),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[holder.fileno() for holder in ports],
                start_new_session=True,
            )
        for holder in ports:
            holder.close()
        self._stops = 0

    @classmethod
    def start(cls, plan: Plan, out: Path | None, launched: float | None = None) -> "Job":
        if plan.spec.nodes > MAX_LOCAL_PEERS:
            raise InputError(f"one machine runs at most {MAX_LOCAL_PEERS} peers, not {plan.spec.nodes}")
        folder = RunFolder(new_folder(out, plan.spec.method))
        plan.write(folder)
        return cls(folder, plan.spec, False, launched or time.time())

    @classmethod
    def resume(cls, run: Run, launched: float | None = None) -> "Job":
        if run.running:
            raise InputError(
                f"{run.folder.path} is still running; follow it with `launcher status`, or stop it"
            )
        if run.spec.spans_machines:
            raise InputError(f"{run.folder.path} spans machines: start it again on each, as it was started")
        return cls(run.folder, run.spec, True, launched or time.time())

    def _count_lives(self) -> int:
        return sum(history.lives for history in self.run.histories.values())

    @property
    def started(self) -> bool:
        """Whether the host has accepted the input, and has begun to start peers."""
        return self._count_lives() > self._lives

    def interrupt(self) -> None:
        """Stop at a common round; asked a second time, at once."""
        self._stops += 1
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._host.pid, signal.SIGTERM if self._stops == 1 else signal.SIGKILL)

    def follow(self, show: Callable[[Run], None], until_started: bool = False) -> dict[str, Any]:
        """Wait for the run's end, or only for its start, and return its summary."""
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._host.wait(LOOK_EVERY)
            status = self._host.returncode
            self.run.refresh()
            if status is not None and not self.run.alive:
                return self._conclude(status)
            if until_started and self.started:
                return self.run.summary()
            show(self.run)
            if status is not None:  # the host was killed, and its peers go on
                time.sleep(LOOK_EVERY)

    def _conclude(self, status: int) -> dict[str, Any]:
        folder = self.run.folder
        written = folder.summary.exists() and (self.started or status == 0)
        if written:
            summary: dict[str, Any] = json.loads(folder.summary.read_text())
            return summary
        summary = self.run.summary()
        if status > 0 and status != EXIT_STATUS["interrupted"]:
            output = folder.host_log.read_bytes()[self._log_from :].decode(errors="replace")
            if status == 2 and self._is_new and not self.started:
                shutil.rmtree(folder.path)
            failure = children.failure(status, output or f"cannot write in {folder.path}: is the disk full?")
            if not self.started:
                raise failure
            summary |= {"state": "failed", "error": str(failure)}
        elif self._stops:
            summary |= {"state": "interrupted", "error": None}
        _replace(folder.summary, json.dumps(summary, indent=2) + "\n")
        return summary


def stop(run: Run) -> None:
    """Ask every peer to stop at a common round, and wait until they have."""
    while run.running:
        for node, history in run.histories.items():
            if node in run.alive or history.phase in ("waiting", "crashed"):
                run.folder.peer(node).path.mkdir(parents=True, exist_ok=True)
                run.folder.peer(node).stop.touch()
        time.sleep(0.1)
        run.refresh()
