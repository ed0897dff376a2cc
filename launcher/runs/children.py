"""The launcher reaches the `peer` package only as a subprocess, so it never imports torch."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from protocol.errors import InputError

HOST = "peer.host"
LOOK_EVERY = 0.25  # seconds


def command(step: str, *arguments: object) -> list[str]:
    """A step of `peer.host`. With -P, a stray `protocol.py` in the working directory hides nothing."""
    return [sys.executable, "-P", "-m", HOST, step, *map(str, arguments)]


def call(step: str, *arguments: object) -> str:
    """Run a step to its end, and return what it printed."""
    done = subprocess.run(command(step, *arguments), capture_output=True, text=True)
    if done.returncode:
        raise failure(done.returncode, done.stderr)
    return done.stdout


def ask(step: str, *arguments: object) -> Any:
    """Run a step that ends by printing a line of JSON."""
    return json.loads(call(step, *arguments).splitlines()[-1])


def failure(status: int, output: str) -> Exception:
    """The error of a child that exited with `status`. It starts its own message with "error: "."""
    message = ("\n" + output).rpartition("\nerror: ")[2].strip()
    if status == 2:
        return InputError(message)
    return ChildProcessError(f"{output.strip()[-4000:].removeprefix('error: ')}" or f"exit status {status}")


class Host:
    """A child that runs peers. It has a session of its own, so it outlives the launcher and a login."""

    def __init__(self, log: Path, step: str, *arguments: object, inherited: Sequence[int] = ()) -> None:
        self._log = log
        self.stops = 0
        with open(log, "ab") as output:
            self._log_from = output.tell()
            self._process = subprocess.Popen(
                command(step, *arguments),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=inherited,
                start_new_session=True,
            )

    def interrupt(self) -> None:
        """Stop at a common round; asked a second time, at once."""
        self.stops += 1
        self._signal(signal.SIGTERM if self.stops == 1 else signal.SIGKILL)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def look(self) -> int | None:
        """Its exit status, if it ends within a moment."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(LOOK_EVERY)
        return self._process.returncode

    def failure(self) -> Exception:
        output = self._log.read_bytes()[self._log_from :].decode(errors="replace")
        unsaid = f"cannot write in {self._log.parent}: is the disk full?"
        return failure(self._process.returncode, output or unsaid)
