"""The work that is measured, and what a run of it leaves in its logs."""

import itertools
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from experiments.benchmark.processes import Measured, measure
from experiments.benchmark.steps import BATCH, RATE, STEPS
from launcher.runs.reading import Run
from protocol.record import events as e
from protocol.record.folder import RunFolder

LAUNCHER = (sys.executable, "-P", "-m", "launcher")
SGD: dict[str, Any] = {"local_steps": STEPS, "batch_size": BATCH, "lr": RATE}


@dataclass(frozen=True)
class Work:
    dataset: str
    device: str
    peers: int
    rounds: int
    eval_samples: int | None
    scale_peers: tuple[int, ...]
    protocol_peers: tuple[int, ...]
    long_rounds: int
    reader_samples: int
    flower_python: str
    flower_engines: tuple[str, ...]
    input_sizes: tuple[str, ...]
    settings: tuple[str, ...]
    scratch: Path
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    @property
    def cache(self) -> Path:
        """Empty when the benchmark starts. The user's own is left alone."""
        return self.scratch / "cache"

    def new_folder(self) -> Path:
        return self.scratch / str(next(self._numbers))

    def measure(self, *command: object, sampling: Callable[[], bool] | None = None) -> Measured:
        return measure(command, {}, sampling)

    def time(self, call: Callable[..., object], *arguments: Any, **keywords: Any) -> float:
        began = time.perf_counter()
        call(*arguments, **keywords)
        return time.perf_counter() - began

    def warm_up(self, **changes: Any) -> None:
        """Decode the data set into the cache, and bring the libraries into memory."""
        self.start(nodes=1, rounds=1, eval_samples=1, **changes)

    def flags(self, **changes: Any) -> dict[str, Any]:
        """The arguments of `launcher.api.start`."""
        usual = {"dataset": self.dataset, "device": self.device, "nodes": self.peers, "rounds": self.rounds}
        usual |= {"method": "dpsgd", "eval_every": 0, "eval_samples": self.eval_samples}
        return {name: value for name, value in (usual | changes).items() if value is not None}

    def options(self, *settings: str, **changes: Any) -> list[str]:
        """The same, and the settings, as a command takes them."""
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in self.flags(**changes).items()]
        return flags + [f"--set={setting}" for setting in (*self.settings, *settings)]

    def start(
        self,
        *settings: str,
        sampling: Callable[[Path], bool] | None = None,
        **changes: Any,
    ) -> Finished:
        """Run `launcher start` to its end. `sampling` is given the run's folder."""
        out, options = self.new_folder(), self.options(*settings, **changes)
        wanted = (lambda: sampling(out)) if sampling else None
        # Hundreds of busy peers would starve the sampler.
        nice = ("nice", "-n", 19) if sampling and changes.get("nodes", self.peers) > 64 else ()
        return Finished(self.measure(*nice, *LAUNCHER, "start", "--out", out, *options, sampling=wanted), out)


def round_seconds(closings: list[float], peers: int, skip: int | None = None) -> float:
    """The time in which all peers close one more round, given when each closed each.

    The first tenth of the rounds (or `skip`) warms up, and in the last tenth some peers already evaluate.
    """
    ends = sorted(closings)[peers - 1 :: peers]
    first, last = (skip or max(1, len(ends) // 10)) - 1, len(ends) - 1 - round(len(ends) / 10)
    return (ends[last] - ends[first]) / (last - first)


class Finished:
    """A run in which no peer was lost. Any other would look faster than it is."""

    def __init__(self, measured: Measured, path: Path) -> None:
        self.measured = measured
        self.path = path
        run = Run(path)
        self.spec, self.summary = run.spec, run.summary()
        self._peers = [run.histories[node] for node in range(run.spec.nodes)]
        if any(peer.phase not in ("finished", "left") or peer.last(e.Lost) for peer in self._peers):
            raise ChildProcessError(f"a peer of a {run.spec.method} run was lost, so its times are void")

    def _times(self, kind: type[e.Event]) -> list[float]:
        return [event.time for peer in self._peers if (event := peer.last(kind))]

    @property
    def start_seconds(self) -> float:
        """Until the last peer begins its first round."""
        return max(self._times(e.Training)) - self.measured.began

    def round_seconds(self, skip: int | None = None) -> float:
        stayed = [node for node, peer in enumerate(self._peers) if peer.phase == "finished"]
        logs = (RunFolder(self.path).peer(node).read_events() for node in stayed)
        closings = [event.time for log in logs for event in log if isinstance(event, e.RoundClosed)]
        return round_seconds(closings, len(stayed), skip)

    @property
    def evaluation_seconds(self) -> float:
        return max(self._times(e.Evaluation)) - min(self._times(e.Evaluating))

    @property
    def condensation_seconds(self) -> float:
        return max(self._times(e.Condensed)) - min(self._times(e.Condensing))
