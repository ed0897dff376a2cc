"""What a report says at one moment, before it is given a format."""

from functools import cached_property

from launcher.report import tables
from launcher.report.comparison import Comparison
from launcher.report.finding import Finder
from launcher.report.groups import Group, common_settings, group
from launcher.report.published import Published
from launcher.report.trials import Trial
from launcher.sweep.manifest import SUFFIX


class Contents:
    def __init__(self, finder: Finder, published: Published | None = None) -> None:
        self.trials, self._passed_over = finder.find()
        for trial in self.trials:
            trial.look_again()
        self.groups = group(self.trials)
        self.comparison = Comparison(published, self.groups) if published else None
        first, *others = finder.paths
        self.title = first.resolve().name.removesuffix(SUFFIX)
        if others or self.trials[0].path == first.resolve():
            self.title = f"{len(self.trials)} runs" if self.trials[1:] else self.trials[0].name

    @cached_property
    def settings(self) -> str:
        return common_settings(self.groups)

    @cached_property
    def results(self) -> list[tables.Table]:
        return tables.results(self.groups)

    @cached_property
    def remarks(self) -> list[str]:
        return [*self._passed_over, *(remark for trial in self.trials for remark in trial.remarks)]

    def started(self) -> list[tuple[Group, Trial]]:
        """The first run of every group, then the second of every group, and so on."""
        members = [[t for t in found.trials if t.summary] for found in self.groups]
        turns = sorted((turn, at) for at, trials in enumerate(members) for turn in range(len(trials)))
        return [(self.groups[at], members[at][turn]) for turn, at in turns]
