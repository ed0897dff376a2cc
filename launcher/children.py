"""The launcher reaches the `peer` package only as a subprocess, so it never imports torch."""

import subprocess
import sys

from protocol.errors import InputError


def command(module: str, *arguments: object) -> list[str]:
    """With -P, a stray `protocol.py` in the working directory hides nothing."""
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def call(module: str, *arguments: object) -> str:
    """Run a module to its end, and return what it printed."""
    done = subprocess.run(command(module, *arguments), capture_output=True, text=True)
    if done.returncode:
        raise failure(done.returncode, done.stderr)
    return done.stdout


def failure(status: int, output: str) -> Exception:
    """The error of a child that exited with `status`. It starts its own message with "error: "."""
    message = ("\n" + output).rpartition("\nerror: ")[2].strip()
    if status == 2:
        return InputError(message)
    return ChildProcessError(f"{output.strip()[-4000:].removeprefix('error: ')}" or f"exit status {status}")
