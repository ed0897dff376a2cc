"""A real group on one machine, worked by the commands that its members would type. Each holds some digits."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Self

import numpy as np

from experiments.namespaces import Host, Network
from launcher import api
from launcher.deploy.hosts import Manifest
from launcher.runs.ports import reserve_ports
from peer.data.images.named import digits
from protocol.record import events as e
from protocol.record.bundle import Bundle
from protocol.record.files import is_locked
from protocol.record.folder import PeerFolder

LAUNCHER = (sys.executable, "-P", "-m", "launcher")
DIGITS = ("--classes", "0,1,2,3,4,5,6,7,8,9", "--set", "data.size=8", "--set", "data.channels=1")
PATIENCE = 180  # seconds, after which a wait counts as a hang


@functools.cache
def _digits() -> tuple[np.ndarray, ...]:
    found = digits()
    return tuple(np.asarray(each[split]) for split in (0, 1) for each in (found.images, found.labels))


def write_digits(path: Path, classes: Collection[int], most: int | None = None) -> Path:
    """The training samples of some classes, and the whole test set."""
    images, labels, test_images, test_labels = _digits()
    rows = np.flatnonzero(np.isin(labels, list(classes)))[:most]
    np.savez(path, x_train=images[rows], y_train=labels[rows], x_test=test_images, y_test=test_labels)
    return path


class Member:
    def __init__(self, group: Group, name: str, host: Host | None, listen: str | None) -> None:
        self.group, self.name, self.host, self.listen = group, name, host, listen
        self.home = group.folder / name
        self.data = group.folder / f"{name}.npz"
        self._output = group.folder / f"{name}.txt"
        self.process: subprocess.Popen | None = None
        self.started = 0.0  # when `join` was last typed

    def _command(self, *arguments: object) -> list[str]:
        if self.group.network and self.host is not None:
            return self.group.network.command(self.host, *LAUNCHER, *arguments)
        return [*LAUNCHER, *map(str, arguments)]

    def run(self, *arguments: object, expect: int = 0) -> str:
        """Run a command on its machine, and return all that it printed."""
        done = subprocess.run(self._command(*arguments), capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == expect, f"{self.name}: exit {done.returncode}\n{done.stdout}{done.stderr}"
        return done.stdout + done.stderr

    def start(self, *arguments: object) -> Self:
        """`launcher join`, in the background; by default of its bundle."""
        with open(self._output, "a") as output:
            self.started = time.time()
            command = self._command("join", *(arguments or [self.home]))
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        return self

    def invite(self, name: str, **options: Any) -> Path:
        file = self.group.folder / f"{name}.invitation"
        return api.invite(self.home, name, file, **options)

    def join(self, invitation: Path, classes: Collection[int], *options: object) -> Self:
        data = ["--data", write_digits(self.data, classes)] if classes else []
        listen = ["--listen", self.listen] if self.listen else []
        return self.start(invitation, "--out", self.home, *data, *listen, *options)

    def interrupt(self) -> None:
        """Ctrl-C."""
        assert self.process
        self.process.send_signal(signal.SIGINT)
        self.ends_with(130)

    def kill(self) -> None:
        """Its host and its peer, as a power cut would."""
        if self.home.joinpath("machine.json").exists() and is_locked(self.peer.pid):
            with contextlib.suppress(ProcessLookupError, ValueError):
                os.killpg(os.getpgid(int(self.peer.pid.read_text())), signal.SIGKILL)

    def ends_with(self, status: int) -> None:
        assert self.process
        found = self.process.wait(PATIENCE)
        assert found == status, f"{self.name}: exit {found}\n{self.printed}"

    @property
    def printed(self) -> str:
        return self._output.read_text()

    @property
    def id(self) -> int:
        return Manifest.of(Bundle.at(self.home)).peers[0]

    @property
    def peer(self) -> PeerFolder:
        return Bundle.at(self.home).peer(self.id)

    @property
    def sets(self) -> set[int]:
        """The members whose sets it has on disk."""
        return {int(path.stem) for path in self.peer.sets.rglob("[0-9]*.npz")}

    def events[E: e.Event](self, kind: type[E], since: float = 0) -> list[E]:
        if not self.home.joinpath("machine.json").exists():
            return []
        return [each for each in self.peer.read_events() if isinstance(each, kind) and each.time >= since]

    def until[T](self, condition: Callable[[], T]) -> T:
        """Wait, for as long as its `join` lives."""
        deadline = time.monotonic() + PATIENCE
        while True:
            ended = self.process is not None and self.process.poll() is not None
            if found := condition():
                return found
            assert not ended, f"{self.name} has ended:\n{self.printed}"
            assert time.monotonic() < deadline, f"{self.name} hangs:\n{self.printed}"
            time.sleep(0.1)

    def until_it_mixes(self, rounds: int = 1) -> Self:
        """Until it has merged a neighbour's model in so many more rounds."""
        since = time.time()
        self.until(lambda: sum(bool(each.merged) for each in self.events(e.RoundClosed, since)) >= rounds)
        return self


class Group(contextlib.ExitStack):
    """Whatever is left of it at the end is killed. Without a `network`, its members are on loopback."""

    def __init__(self, folder: Path, network: Network | None = None) -> None:
        super().__init__()
        self.folder, self.network = folder, network
        self.members: list[Member] = []
        self.callback(self._kill)

    def member(self, name: str, listens: bool = True, host: Host | None = None) -> Member:
        listen = None
        if listens and isinstance(host, int):
            listen = f"{Network.address(host)}:7400"
        elif listens:
            listen = f"127.0.0.1:{self.enter_context(reserve_ports(1)[0]).getsockname()[1]}"
        self.members.append(Member(self, name, host, listen))
        return self.members[-1]

    def found(self, founder: Member, classes: Collection[int], *options: object) -> Member:
        place = ("--name", founder.name, "--listen", founder.listen, "--out", founder.home)
        founder.run("found", *place, *DIGITS, "--device", "cpu", *options)
        return founder.start(
            founder.home, "--data", write_digits(founder.data, classes) if classes else "none"
        )

    def _kill(self) -> None:
        for member in self.members:
            if member.process and member.process.poll() is None:
                member.process.terminate()  # which also ends a host that has no peer yet
                with contextlib.suppress(subprocess.TimeoutExpired):
                    member.process.wait(0.5)
            member.kill()
            if member.process:
                member.process.kill()
                member.process.wait()
