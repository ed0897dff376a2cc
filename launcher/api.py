"""Runs from Python. Both calls wait for the run's end; see docs/python.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from launcher.plan import request
from launcher.plan.planning import plan
from launcher.runs.reading import Run
from launcher.runs.supervisor import Job


class RunFailedError(RuntimeError):
    """A peer raised, or none was left."""

    def __init__(self, result: "Result") -> None:
        super().__init__(result.summary["error"])
        self.result = result


@dataclass(frozen=True)
class Result:
    path: Path
    summary: dict[str, Any]  # as in summary.json

    @property
    def accuracy(self) -> float | None:
        return self._mean("accuracy")

    @property
    def departed_accuracy(self) -> float | None:
        return self._mean("departed_accuracy")

    def _mean(self, key: str) -> float | None:
        return self.summary[key]["mean"] if self.summary[key] else None


def start(
    config: Path | str | None = None,
    *,
    out: Path | str | None = None,
    settings: Mapping[str, Any] | None = None,
    **flags: Any,
) -> Result:
    """Run to the end. `flags` are those of `launcher start`; `settings` maps "section.key" to a value."""
    asked = request.stack(request.gather(config, **flags), request.layer(settings or {}))
    return _wait(Job.start(plan(asked), Path(out) if out else None))


def resume(path: Path | str) -> Result:
    """Go on with a stopped or killed run. A finished one is only read."""
    run = Run(path)
    if run.is_complete:
        return Result(run.folder.path, run.summary())
    return _wait(Job.resume(run))


def _wait(job: Job) -> Result:
    try:
        result = Result(job.run.folder.path, job.follow(lambda _: None))
    except KeyboardInterrupt:
        job.interrupt()
        job.follow(lambda _: None)
        raise
    if result.summary["state"] == "failed":
        raise RunFailedError(result)
    return result
