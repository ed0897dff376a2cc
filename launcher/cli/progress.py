"""Live progress: one line that redraws itself on a terminal or in a notebook, and plain lines elsewhere."""

import signal
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from launcher.runs.reading import Run
from protocol.record import events as e
from protocol.record.roster import latest_news
from protocol.record.warnings import before_training

PLAIN_EVERY = 5.0  # seconds


def on_interrupt(stop: Callable[[], None]) -> None:
    """From now on, Ctrl-C and SIGTERM call `stop`, and say so."""

    def interrupt(*_: object) -> None:
        stop()
        print("\nstopping at a common round; press Ctrl-C again to stop at once", file=sys.stderr)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)


def in_notebook() -> bool:
    return "ipykernel" in sys.modules


def clock(seconds: float) -> str:
    minutes, whole = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{whole:02}" if minutes >= 60 else f"{minutes}:{whole:02}"


@dataclass(frozen=True)
class Snapshot:
    phase: str
    round: int
    rounds: int
    alive: int
    nodes: int
    accuracy: float | None
    seconds_left: float | None

    @classmethod
    def of(cls, run: Run) -> Snapshot:
        spec = run.spec
        living = [run.histories[node] for node in run.alive if node != spec.hub]
        phases = Counter(history.phase for history in living if not history.ended)
        over = any(history.phase == "finished" for history in run.histories.values())
        phase = phases.most_common(1)[0][0] if phases else "scoring" if over else "preparing"
        if phase == "exchanging":
            phase = "condensing" if phases["condensing"] else "exchanging sets"
        training = [history for history in living if history.phase == "training"]
        round = min((history.round for history in training), default=spec.train.rounds if over else 0)
        if phase == "evaluating":
            round = spec.train.rounds
        scored = living or [history for history in run.histories.values() if history.phase == "finished"]
        scores = [history.evaluation.accuracy for history in scored if history.evaluation]
        accuracies = [score for score in scores if score is not None]
        paces = [
            (last.time - first.time) / (history.round - first.round)
            for history in training
            for first, last in [(history.last(e.Training), history.last(e.RoundClosed))]
            if first and last and history.round > first.round
        ]
        left = max(paces) * (spec.train.rounds - round) if paces else None
        accuracy = statistics.fmean(accuracies) if accuracies else None
        present = {node for node, news in latest_news(run.histories).items() if news.state == "present"}
        alive = len(living) + sum(not run.histories[node].lives for node in present)
        return cls(phase, round, spec.train.rounds, alive, len(run.learners), accuracy, left)

    def __str__(self) -> str:
        parts = [self.phase, f"round {self.round}/{self.rounds}", f"{self.alive}/{self.nodes} peers alive"]
        if self.accuracy is not None:
            parts.append(f"accuracy {self.accuracy:.1f}%")
        if self.seconds_left is not None:
            parts.append(f"{clock(self.seconds_left)} left")
        return "  ".join(parts)


class Progress:
    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self._began = time.monotonic()
        self._printed = (0.0, "")
        self._said: set[str] = set()
        self._status = None
        if sys.stdout.isatty() and not quiet and not in_notebook():
            from rich.status import Status

            self._status = Status("", refresh_per_second=4)

    def __enter__(self) -> Progress:
        if self._status:
            self._status.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._status:
            self._status.stop()
        elif in_notebook() and not self._quiet:
            print()

    def __call__(self, run: Run) -> None:
        if self._quiet:
            return
        for _, text in before_training(run.spec, run.histories):
            if text not in self._said:
                self._said.add(text)
                print(f"warning: {text}", file=sys.stderr, flush=True)
        snapshot, now = Snapshot.of(run), time.monotonic()
        line = f"{clock(now - self._began)}  {snapshot}"
        if self._status:
            from rich.text import Text

            self._status.update(Text(line))
        elif in_notebook():
            print(f"\r{line:<90}", end="", flush=True)
        elif snapshot.phase != self._printed[1] or now - self._printed[0] >= PLAIN_EVERY:
            self._printed = (now, snapshot.phase)
            print(line, flush=True)
