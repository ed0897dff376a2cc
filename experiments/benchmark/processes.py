"""Time a whole command, and sample the memory of all its processes."""

import contextlib
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Measured:
    began: float  # by the clock of the event logs
    seconds: float
    output: str
    peak_mib: float | None  # the largest sum of proportional set sizes that was seen


def environment(more: Mapping[str, str]) -> dict[str, str]:
    """Children import this checkout, whether or not it is installed."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, **more}


def measure(
    command: Sequence[object], variables: Mapping[str, str], sampling: Callable[[], bool] | None = None
) -> Measured:
    """Memory is sampled while `sampling` says so. That takes processor time, so time nothing meanwhile."""
    words = list(map(str, command))
    samples: list[float] = []
    ended = threading.Event()

    def watch(root: psutil.Process, wanted: Callable[[], bool]) -> None:
        while not ended.wait(0.2):
            if wanted():
                samples.append(_total_mib(root))

    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began, clock = time.time(), time.perf_counter()
        process = subprocess.Popen(words, stdout=output, stderr=errors, env=environment(variables))
        try:
            if sampling:
                threading.Thread(target=watch, args=(psutil.Process(process.pid), sampling)).start()
            process.wait()
            seconds = time.perf_counter() - clock
        finally:
            ended.set()
            process.terminate()
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise ChildProcessError(f"{' '.join(words)}: exit {process.returncode}\n{errors.read()[-3000:]}")
        return Measured(began, seconds, output.read(), max(samples, default=None))


def _total_mib(root: psutil.Process) -> float:
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total / 2**20
