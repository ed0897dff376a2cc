"""What the calls of `launcher.api` return and raise."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


class RunWarning(UserWarning):
    """Something makes a run's result other than it seems."""


class RunFailedError(RuntimeError):
    """A peer raised, or none was left."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.summary["error"])
        self.result = result


@dataclass(frozen=True)
class Result:
    path: Path
    summary: dict[str, Any]  # as in summary.json

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def accuracy(self) -> float | None:
        return self._mean("accuracy")

    @property
    def departed_accuracy(self) -> float | None:
        return self._mean("departed_accuracy")

    @property
    def metrics(self) -> dict[str, float]:
        """The mean over peers of each metric of the task."""
        return {name: figure["mean"] for name, figure in self.summary["metrics"].items()}

    @property
    def warnings(self) -> list[dict[str, str]]:
        return list(self.summary["warnings"])

    @property
    def members(self) -> dict[str, str]:
        """Each member's state, by its name."""
        return {peer["name"]: peer["state"] for peer in self.summary["peers"]}

    def curves(self) -> list[dict[str, Any]]:
        return curves(self.path)

    def _mean(self, key: str) -> float | None:
        return self.summary[key]["mean"] if self.summary[key] else None


def curves(*runs: Path | str | Result | list[Result]) -> list[dict[str, Any]]:
    """The curves of runs and sweeps, as records that `pandas.DataFrame` takes."""
    from launcher.report.records import curve_records

    return list(
        curve_records(
            [Path(run) for given in runs for run in (given if isinstance(given, list) else [given])]
        )
    )
