"""A run folder, read from outside. The launcher knows nothing but what the peers log."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from protocol.config.spec import RunSpec
from protocol.record.bundle import Bundle
from protocol.record.events import Event, Start, parse
from protocol.record.files import is_locked
from protocol.record.folder import RunFolder
from protocol.record.history import History
from protocol.record.resume import awaits_scoring, is_over
from protocol.record.roster import latest_news, learners, logged_here, whole_roster
from protocol.record.summary import summarize


class Tail:
    """The events that a log has gained since the last look."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def events(self) -> list[Event]:
        try:
            with open(self._path, "rb") as file:
                file.seek(self._offset)
                lines = file.readlines()
        except FileNotFoundError:
            return []
        if lines and not lines[-1].endswith(b"\n"):
            lines.pop()
        self._offset += sum(map(len, lines))
        return list(parse(lines))


class Run:
    def __init__(self, path: Path | str) -> None:
        self.folder = run_folder(Path(path))
        self.spec = self.folder.read_spec()
        self._tails: dict[int, Tail] = {}
        self.histories: dict[int, History] = {}
        self.alive: set[int] = set()
        self.hosted = False
        self.refresh()

    def refresh(self) -> None:
        # Liveness first: a peer that ends in between is then seen as ended, never as crashed.
        self.hosted = is_locked(self.folder.lock)
        self.alive = living(self.folder, self.spec)
        for node in logged_here(self.folder, self.spec):
            if node not in self._tails:
                self._tails[node], self.histories[node] = Tail(self.folder.peer(node).events), History()
        for node, event in self._news():
            self._take_in(node, event)
        if self.spec.open:
            self.spec, self.histories = whole_roster(self.spec, self.histories)

    def _take_in(self, node: int, event: Event) -> None:
        self.histories[node].add(event)
        if isinstance(event, Start) and is_locked(self.folder.peer(node).pid):
            self.alive.add(node)

    @property
    def learners(self) -> list[int]:
        return learners(self.spec, self.histories)

    def _news(self) -> Iterator[tuple[int, Event]]:
        for node, tail in self._tails.items():
            for event in tail.events():
                yield node, event

    @property
    def running(self) -> bool:
        return self.hosted or bool(self.alive)

    @property
    def is_bundled(self) -> bool:
        return self.spec.spans_machines or Bundle(self.folder.path).keys.exists()

    @property
    def has_finished(self) -> bool:
        """As both the logs and whoever saw the run end say. It may still await its scoring."""
        return stored_summary(self.folder).get("state") == self.summary()["state"] == "finished"

    @property
    def is_complete(self) -> bool:
        """Finished and scored, so that there is nothing to resume."""
        return self.has_finished and (self.is_bundled or not awaits_scoring(self.spec, self.summary()))

    @property
    def how_to_go_on(self) -> str | None:
        """For a run that is neither running nor at its end."""
        if self.running or self.is_complete:
            return None
        due = [history for node, history in self.histories.items() if not is_over(self.spec, node, history)]
        if self.is_bundled:
            again = "to resume, start it again as it was started: by `launcher join`, Compose or sbatch"
            return again if any(history.lives for history in due) else None
        if due or self.summary()["state"] == "finished":
            return f"go on with: launcher resume {shlex.quote(str(self.folder.path))}"
        return None

    def summary(self) -> dict[str, Any]:
        summary = summarize(self.spec, self.histories, self.alive, self.hosted)
        if not self.is_bundled and awaits_scoring(self.spec, summary):
            text = "the host ended before it scored the departed members' data; `launcher resume` does that"
            summary["warnings"].append({"kind": "unscored", "text": text})
        if self.spec.spans_machines and not self.folder.summary.exists():
            self._allow_for_other_machines(summary)
        return summary

    def _allow_for_other_machines(self, summary: dict[str, Any]) -> None:
        """A member without a log here may be well elsewhere. In a group, it is as this machine last heard."""
        news = latest_news(self.histories)
        for member in summary["members"]:  # a collector is not told these
            member["address"] = news[member["id"]].address
        heard = {member["id"]: member["state"] for member in summary["members"]}
        for peer in filter(None, [*summary["peers"], summary["aggregator"]]):
            if not self.histories[peer["id"]].lives:
                peer["state"] = heard.get(peer["id"], "no log")
        summary["warnings"] = [each for each in summary["warnings"] if each["kind"] != "no-log"]
        here = {peer["state"] for peer in summary["peers"] if self.histories[peer["id"]].lives}
        if summary["state"] == "failed" and here <= {"left", "removed"} and "present" in heard.values():
            summary |= {"state": min(here), "error": None}


def run_folder(path: Path) -> RunFolder:
    """A machine's bundle stands for its run folder."""
    return RunFolder(path / "run" if (path / "machine.json").is_file() else path)


def stored_summary(folder: RunFolder) -> dict[str, Any]:
    """summary.json; empty if it is missing or damaged."""
    try:
        return dict(json.loads(folder.summary.read_bytes()))
    except OSError, ValueError:
        return {}


def living(folder: RunFolder, spec: RunSpec) -> set[int]:
    return {node for node in logged_here(folder, spec) if is_locked(folder.peer(node).pid)}
