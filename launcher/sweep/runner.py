"""Runs a sweep's cells, some at once, and says how far it is."""

import contextlib
import shutil
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import Any

from rich.console import Console
from rich.text import Text

from launcher.cli.progress import Snapshot, clock
from launcher.runs.children import LOOK_EVERY
from launcher.runs.reading import Run, stored_summary
from launcher.runs.supervisor import Job
from launcher.sweep.cells import Cell
from protocol.errors import InputError
from protocol.record.folder import RunFolder
from protocol.record.resume import awaits_scoring

PLAIN_EVERY = 30.0  # seconds between progress lines, where there is no terminal


def standing(cell: Cell) -> str:
    """`new`, `finished`, or `resume` for a run that was stopped, was killed or failed."""
    folder = RunFolder(cell.path)
    summary = stored_summary(folder)
    if summary.get("state") == "finished" and not awaits_scoring(cell.plan.spec, summary):
        return "finished"
    return "resume" if folder.peer(0).path.parent.exists() else "new"


class Runner:
    def __init__(self, cells: Sequence[Cell], jobs: int, quiet: bool = False) -> None:
        self._cells = cells
        self._workers = jobs
        self._jobs: dict[str, Job] = {}
        self._snapshots: dict[str, tuple[str, Snapshot]] = {}
        self._starting = threading.RLock()  # so that no job starts unseen by an interruption
        self._began = time.monotonic()
        self._console = Console(
            highlight=False, markup=False, soft_wrap=True, quiet=quiet, force_jupyter=False
        )
        self.stopped = False
        self.outcomes: list[tuple[Cell, dict[str, Any]]] = []

    def interrupt(self) -> None:
        """Start nothing more, and stop the running cells at a common round; asked again, at once."""
        with self._starting:
            self.stopped = True
            for job in list(self._jobs.values()):
                job.interrupt()

    def run(self) -> None:
        terminal, printed = sys.stdout.isatty(), time.monotonic()
        live = self._console.status("") if terminal else contextlib.nullcontext()
        with live as status, ThreadPoolExecutor(self._workers) as pool:
            pending = {pool.submit(self._attempt, cell): cell for cell in self._cells}
            try:
                while pending:
                    for future in wait(pending, LOOK_EVERY, FIRST_COMPLETED).done:
                        self._record(pending.pop(future), future.result())
                    if status:
                        status.update(Text(self._progress()))
                    elif pending and time.monotonic() - printed >= PLAIN_EVERY:
                        printed = time.monotonic()
                        self._console.print(self._progress())
            except BaseException:
                self.interrupt()
                raise

    def _attempt(self, cell: Cell) -> dict[str, Any] | None:
        """The run's summary, or None if the sweep was stopped before it."""
        try:
            run = self._earlier(cell)
            if run and standing(cell) == "finished":
                return run.summary()
            job = self._job(cell, run)
            return job.follow(lambda run: self._look(cell, run)) if job else None
        except (InputError, OSError) as error:
            return {"state": "failed", "error": str(error)}
        finally:
            self._jobs.pop(cell.entry.folder, None)
            self._snapshots.pop(cell.entry.folder, None)

    def _earlier(self, cell: Cell) -> Run | None:
        """The run that is already in the cell's folder. One that outlived its sweep is waited for."""
        run = Run(cell.path) if not self.stopped and RunFolder(cell.path).spec.exists() else None
        while run and run.running and not self.stopped:
            self._look(cell, run)
            time.sleep(LOOK_EVERY)
            run.refresh()
        return run

    def _job(self, cell: Cell, run: Run | None) -> Job | None:
        with self._starting:
            if self.stopped:
                return None
            if run and standing(cell) != "new":
                # The same run, but its files may lie elsewhere now, and the device may be another.
                run.spec = cell.plan.spec.model_copy(update={"id": run.spec.id, "version": run.spec.version})
                job = Job.resume(run)
            else:
                if run:  # no peer ever started, so it holds nothing
                    shutil.rmtree(cell.path)
                job = Job.start(cell.plan, cell.path)
            self._jobs[cell.entry.folder] = job
        return job

    def _look(self, cell: Cell, run: Run) -> None:
        self._snapshots[cell.entry.folder] = cell.title, Snapshot.of(run)

    def _record(self, cell: Cell, summary: dict[str, Any] | None) -> None:
        if summary is None:
            return
        self.outcomes.append((cell, summary))
        parts = [f"[{len(self.outcomes)}/{len(self._cells)}] {cell.title}: {summary['state']}"]
        if summary["state"] == "finished":
            parts[0] += f" in {clock(summary['seconds']['total'])}"
            for key, name in (("accuracy", "test"), ("departed_accuracy", "departed")):
                if summary[key]:
                    parts.append(f"{name} {summary[key]['mean']:.2f}%")
            if not summary["accuracy"]:
                parts += [f"{name} {figure['mean']:.4g}" for name, figure in summary["metrics"].items()][:1]
        if len(self.outcomes) < len(self._cells) and not self.stopped:
            parts.append(self._time_left())
        self._console.print(", ".join(parts))
        for warning in summary.get("warnings", ()):
            if (warning["kind"], warning["text"]) not in cell.plan.spec.warnings:  # shown before the start
                self._console.print(f"  warning: {warning['text']}")

    def _progress(self) -> str:
        head = f"{len(self.outcomes)} of {len(self._cells)} runs done, {self._time_left()}"
        return "\n".join([head, *(f"  {title}: {now}" for title, now in list(self._snapshots.values()))])

    def _time_left(self) -> str:
        """As if every run took equally long."""
        done = sum(summary["state"] == "finished" for _, summary in self.outcomes)
        under_way = sum(now.round / now.rounds for _, now in list(self._snapshots.values()))
        if not done + under_way:
            return "time left unknown"
        ahead = len(self._cells) - len(self.outcomes) - under_way
        return f"about {clock((time.monotonic() - self._began) * ahead / (done + under_way))} left"
