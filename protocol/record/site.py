"""What a private member may read of itself, and nobody else: exact scores, and warnings about its data."""

import os
from pathlib import Path

from protocol.record import events as e
from protocol.record.bundle import Bundle
from protocol.record.folder import RunFolder


class LocalLog:
    def __init__(self, run: RunFolder, node: int) -> None:
        """In a machine's bundle it lies outside the run folder, which a member might pass on whole."""
        home = run.home if isinstance(run, Bundle) else None
        is_a_machines = home is not None and (home / "machine.json").exists()
        self.path: Path = (
            home / "local" / f"{node}.jsonl"
            if home and is_a_machines
            else run.peer(node).path / "local.jsonl"
        )

    def write(self, event: e.Event, now: float) -> None:
        event.time = round(now, 4)
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        with open(self.path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(e.encode(event))

    def read(self) -> list[e.Event]:
        return list(e.parse(self.path.read_bytes().splitlines())) if self.path.exists() else []
