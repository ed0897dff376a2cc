"""A run folder, read from outside. The launcher knows nothing but what the peers log."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from protocol.config.spec import RunSpec
from protocol.record.events import Event, Start, parse
from protocol.record.files import is_locked
from protocol.record.folder import RunFolder
from protocol.record.history import History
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
        self.folder = RunFolder(Path(path))
        self.spec = self.folder.read_spec()
        self._tails = {node: Tail(self.folder.peer(node).events) for node in range(self.spec.members)}
        self.histories = {node: History() for node in self._tails}
        self.alive: set[int] = set()
        self.hosted = False
        self.refresh()

    def refresh(self) -> None:
        # Liveness first: a peer that ends in between is then seen as ended, never as crashed.
        self.hosted = is_locked(self.folder.lock)
        self.alive = living(self.folder, self.spec)
        for node, event in self._news():
            self.histories[node].add(event)
            if isinstance(event, Start) and is_locked(self.folder.peer(node).pid):
                self.alive.add(node)

    def _news(self) -> Iterator[tuple[int, Event]]:
        for node, tail in self._tails.items():
            for event in tail.events():
                yield node, event

    @property
    def running(self) -> bool:
        return self.hosted or bool(self.alive)

    @property
    def is_complete(self) -> bool:
        """Finished and scored, so that there is nothing to resume."""
        return self.folder.summary.exists() and self.summary()["state"] == "finished"

    def summary(self) -> dict[str, Any]:
        summary = summarize(self.spec, self.histories, self.alive, self.hosted)
        if self.spec.spans_machines and not self.folder.summary.exists():  # they may be well elsewhere
            for peer in filter(None, [*summary["peers"], summary["aggregator"]]):
                if not self.histories[peer["id"]].lives:
                    peer["state"] = "no log"
        return summary


def living(folder: RunFolder, spec: RunSpec) -> set[int]:
    return {node for node in range(spec.members) if is_locked(folder.peer(node).pid)}
