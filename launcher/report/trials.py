"""A run that a report covers, or a sweep's cell that has not been started."""

import contextlib
import os
import statistics
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from launcher.report.curves import Course
from launcher.report.followed import UNFINISHED, FollowedRun
from launcher.runs.reading import stored_summary
from launcher.sweep.manifest import Entry
from protocol.record.bundle import Bundle
from protocol.record.files import is_locked
from protocol.record.folder import RunFolder
from protocol.record.summary import METRICS

_SUMMARY_KEYS = {"state", "error", "departed_accuracy", "accuracy_quartiles", "bytes", "seconds", "peers"}


class Trial:
    """What it has read of its folder holds until `look_again`. Logs are read only when they are needed."""

    def __init__(self, path: Path, entry: Entry) -> None:
        self.path, self.entry, self.folder = path, entry, RunFolder(path)
        self.changes = 0  # how often the folder was found changed
        self._files: dict[Path, tuple[int, int, int]] = {}
        self._run: FollowedRun | None = None

    @cached_property
    def name(self) -> str:
        """That of its folder, or of the bundle around that."""
        path = self.path.resolve()
        return path.parent.name if is_bundle(path.parent) and path.name == "run" else path.name

    def look_again(self) -> None:
        before, self._files = self._files, self._look_at_files()
        was_running = self._run is not None and self._run.running  # a kill changes no file
        if before == self._files and not was_running and not is_locked(self.folder.lock):
            return
        self.changes += 1
        for derived in ("summary", "course", "remarks"):
            self.__dict__.pop(derived, None)
        if self._run and self._only_grew(before):
            self._run.refresh()
        else:
            self._run = None

    def _look_at_files(self) -> dict[Path, tuple[int, int, int]]:
        found = {}
        for path in (self.folder.spec, self.folder.summary, *self.path.glob("peers/*/events.jsonl")):
            with contextlib.suppress(OSError):
                stat = os.stat(path)
                found[path] = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
        return found

    def _only_grew(self, before: dict[Path, tuple[int, int, int]]) -> bool:
        """Whether the settings are the same, and no log was replaced or cut, as by a new copy."""
        now = self._files
        logs = [(old, now.get(path)) for path, old in before.items() if path.suffix == ".jsonl"]
        same_settings = before.get(self.folder.spec) == now.get(self.folder.spec)
        return same_settings and all(new and new[0] == old[0] and new[1] >= old[1] for old, new in logs)

    @property
    def run(self) -> FollowedRun:
        self._run = self._run or FollowedRun(self.path)
        return self._run

    def release(self) -> None:
        """Free the logs of a run that has finished."""
        if self.state == "finished" and self.folder.summary.exists():
            self._run = None

    @cached_property
    def summary(self) -> dict[str, Any] | None:
        if not self.folder.spec.is_file():
            return None
        written = stored_summary(self.folder)
        if written.keys() >= {*_SUMMARY_KEYS, *METRICS} and not is_locked(self.folder.lock):
            return written
        summary = self.run.summary()
        if UNFINISHED in self.run.states.values() and "failed" not in self.run.states.values():
            summary |= {"state": UNFINISHED, "error": "its logs just end, so it was killed or copied mid-run"}
        elif not self.run.stories and not self.run.running:
            summary["state"] = "not started"
        return summary

    @cached_property
    def course(self) -> Course:
        """Since a sweep's logs may not all fit in memory, this frees those of a finished run."""
        course = self.run.course()
        self.release()
        return course

    @property
    def state(self) -> str:
        return self.summary["state"] if self.summary else "not run"

    @cached_property
    def remarks(self) -> list[str]:
        """What a reader must know before trusting, or missing, its figures."""
        return list(self._remarks(self.summary)) if self.summary else []

    def _remarks(self, summary: dict[str, Any]) -> Iterator[str]:
        if self.state != "finished":
            where = f"round {self.run.furthest} of {self.run.spec.train.rounds}"
            if scores := self.run.last_scores().get("accuracy"):
                where += f" (the peers that stay last scored {statistics.fmean(scores):.1f}%)"
            cause = f": {summary['error']}" if summary["error"] else ""
            yield f"{self.name} is left out of the tables: {self.state} at {where}{cause}"
        yield from (f"{self.name}: {warning['text']}" for warning in summary.get("warnings", ()))
        if not self.folder.summary.exists() and self.run.stories and (absent := self.run.logless):
            yield (
                f"{self.name} holds no log of {len(absent)} of its {len(self.run.learners)} peers; "
                "its figures are those of the others"
            )


def is_bundle(path: Path) -> bool:
    """Whether it holds a run folder for several machines, or for one of them."""
    bundle = Bundle.at(path)
    signs = (bundle.keys, path / "machines", path / "machine.json")
    return bundle.spec.is_file() and any(sign.exists() for sign in signs)
