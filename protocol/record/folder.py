"""Where things lie in a run folder."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from protocol.config.spec import FORMAT, RunSpec
from protocol.errors import InputError
from protocol.record.events import Event, parse
from protocol.record.migration import check_version


@dataclass(frozen=True)
class PeerFolder:
    path: Path

    @property
    def events(self) -> Path:
        return self.path / "events.jsonl"

    def read_events(self) -> Iterator[Event]:
        if self.events.exists():
            with open(self.events, "rb") as lines:
                yield from parse(lines)

    @property
    def pid(self) -> Path:
        """Holds the process id, and is locked for as long as that process lives."""
        return self.path / "pid"

    @property
    def stop(self) -> Path:
        """Asks the peer to stop, by existing."""
        return self.path / "stop"

    @property
    def requests(self) -> Path:
        """A file for each further thing that the user has asked of it."""
        return self.path / "requests"

    @property
    def directory(self) -> Path:
        """In a group, the signed entries that say who the members are."""
        return self.path / "directory.txt"

    @property
    def digests(self) -> Path:
        """Of what it trains and is scored on."""
        return self.path / "digests.json"

    @property
    def model(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def synthetic(self) -> Path:
        return self.path / "synthetic.npz"

    @property
    def sets(self) -> Path:
        return self.path / "sets"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def spec(self) -> Path:
        return self.path / "run.json"

    def read_spec(self) -> RunSpec:
        if not self.spec.is_file():
            below = sorted(self.path.glob("*/run.json")) or sorted(self.path.glob("*/*/run.json"))
            hint = f"; runs lie below it, such as {below[0].parent}" if below else ""
            raise InputError(f"{self.path} is not a run folder: it has no run.json{hint}")
        try:
            raw = json.loads(self.spec.read_bytes())
        except ValueError as error:
            raise InputError(f"{self.spec} is not valid JSON: {error}") from None
        if isinstance(raw, dict):
            check_version(self.spec, raw.get("version", FORMAT), InputError)
        return RunSpec.checked(raw, str(self.spec))

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def owners(self) -> Path:
        """A copy of the partition, where the user gave it as a file."""
        return self.path / "owners.npy"

    @property
    def initial(self) -> Path:
        """The weights from which every peer starts. Its metadata has the run's `Schema`."""
        return self.path / "initial.safetensors"

    @property
    def inherited(self) -> Path:
        """The sets of earlier runs' members, where the run was started with `--from`."""
        return self.path / "inherited"

    @property
    def host_log(self) -> Path:
        return self.path / "host.log"

    @property
    def lock(self) -> Path:
        """Locked by the launcher's host process for as long as it lives."""
        return self.path / "host.lock"

    @property
    def keys(self) -> Path:
        return self.path / "keys"

    def secret_key(self, node: int) -> Path:
        return self.keys / f"{node}.key_secret"

    def public_key(self, node: int) -> Path:
        return self.keys / f"{node}.key"

    def peer(self, node: int) -> PeerFolder:
        return PeerFolder(self.path / "peers" / str(node))
