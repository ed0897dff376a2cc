"""A report's charts and close-ups. Those of a run that has not changed are not made again."""

from collections.abc import Iterator
from pathlib import Path

from launcher.report import overview
from launcher.report.charts import Chart
from launcher.report.contents import Contents
from launcher.report.detail import Closeup
from launcher.report.trials import Trial


class Illustrations:
    def __init__(self, details: int) -> None:
        """`details` runs get a close-up. Any that is running gets one too, and keeps it for a while."""
        self._details = details
        self._made_at: dict[Path, tuple[str, int]] = {}
        self.closeups: dict[Path, Closeup] = {}
        self.overview: list[Chart] = []

    def update(self, contents: Contents) -> None:
        started = contents.started()
        chosen = set(self._choose([trial for _, trial in started]))
        closeups = {}
        for group in contents.groups:
            for trial in group.trials:
                if trial.path in chosen:
                    closeups[trial.path] = self._closeup(trial, overview.run_title(group, trial))
        # Oldest first, so that they keep their places.
        self.closeups = {path: closeups[path] for path in (*self.closeups, *closeups) if path in closeups}
        self.overview = list(overview.charts(contents.groups))

    def _choose(self, started: list[Trial]) -> Iterator[Path]:
        if not self._details:
            return
        running = [trial.path for trial in started if trial.state == "running"]
        known = {trial.path for trial in started}.difference(running)
        kept = [path for path in self.closeups if path in known][-self._details :]
        rest = (trial.path for trial in started if trial.path in known)
        yield from (*running, *list(dict.fromkeys((*kept, *rest)))[: self._details])

    def _closeup(self, trial: Trial, title: str) -> Closeup:
        made_at, self._made_at[trial.path] = self._made_at.get(trial.path), (title, trial.changes)
        if trial.path in self.closeups and made_at == (title, trial.changes):
            return self.closeups[trial.path]
        return Closeup.of(trial, title)
