"""Runs' curves as tidy records: one for each run, peer, round and metric."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from launcher.report.finding import Finder
from launcher.report.groups import group
from launcher.sweep.facets import differing
from protocol.record import events as e
from protocol.record.folder import PeerFolder, RunFolder
from protocol.record.roster import learners, read_roster


def curve_records(paths: Sequence[Path]) -> Iterator[dict[str, Any]]:
    """Each has the settings in which the runs differ. `round` counts the rounds behind the value."""
    groups = group(Finder(paths).find()[0])
    keys = differing([found.facets for found in groups])
    for found in groups:
        for trial in (trial for trial in found.trials if trial.summary):
            folder = RunFolder(trial.path)
            spec, histories = read_roster(folder, folder.read_spec())
            about = {"run": trial.path.name, "group": found.name, "seed": spec.seed}
            about |= {key: _typed(trial.entry.facets.get(key)) for key in keys}
            for node in learners(spec, histories):
                for (round, metric), value in sorted(_values(folder.peer(node)).items()):
                    yield about | {
                        "peer": spec.name(node),
                        "round": round + 1,
                        "metric": metric,
                        "value": value,
                    }


def _typed(text: str | None) -> str | float | None:
    for kind in (int, float):
        try:
            return None if text is None else kind(text)
        except ValueError:
            continue
    return text


def _values(peer: PeerFolder) -> dict[tuple[int, str], float | None]:
    """By round and metric. A round that was done again counts once."""
    values: dict[tuple[int, str], float | None] = {}
    for event in peer.read_events():
        match event:
            case e.Start(resumed=True):
                values = {key: value for key, value in values.items() if key[0] < event.round}
            case e.RoundClosed(loss=float()):
                values[event.round, "train_loss"] = event.loss
            case e.Evaluation():
                values.update({(event.round, name): value for name, value in event.scores.items()})
            case e.MethodMetrics():
                values.update(
                    {(event.round, f"method.{name}"): value for name, value in event.metrics.items()}
                )
    return values
