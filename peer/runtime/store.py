"""What a peer keeps on disk: its log, checkpoints and synthetic sets."""

import json
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

from peer.data.records import Samples
from peer.host.shards import Shard, digest_of
from peer.runtime.formats import (
    Arrays,
    DamagedFileError,
    read_set,
    read_tensors,
    reading,
    set_files,
    write_set,
    write_tensors,
)
from protocol.config.sizes import Sizes
from protocol.record import events, migration
from protocol.record.files import write_atomically
from protocol.record.folder import PeerFolder, RunFolder
from protocol.record.history import History
from protocol.record.resume import KEPT_CHECKPOINTS
from protocol.wire.messages import SyntheticSet
from protocol.wire.payload import set_arrays

TRAINING_SAMPLES = "training samples"
INHERITED_SETS = "inherited sets"


class Checkpoint(NamedTuple):
    arrays: Arrays
    state: dict[str, Any]  # each part's, under its name


class Store:
    def __init__(self, folder: PeerFolder, kept: int = KEPT_CHECKPOINTS) -> None:
        self.folder = folder
        self._kept = kept
        self._log: int | None = None
        self._torn = False  # the log ends in half a line

    def history(self) -> History:
        return History(self.folder.read_events())

    def open(self) -> None:
        """Get ready to log, after whatever an earlier life left half-written."""
        self._log = os.open(self.folder.events, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o644)
        size = os.fstat(self._log).st_size
        self._torn = size > 0 and os.pread(self._log, 1, size - 1) != b"\n"
        for draft in self.folder.path.rglob(".*.partial"):
            draft.unlink()

    def log(self, event: events.Event) -> None:
        """One write a line, so that two threads never mix theirs."""
        assert self._log is not None
        event.time = round(time.time(), 4)
        unwritten = b"\n" * self._torn + events.encode(event)
        try:
            while unwritten:  # a write is cut short when the disk fills, and the next one says so
                unwritten = unwritten[os.write(self._log, unwritten) :]
                self._torn = bool(unwritten)
        except OSError as error:
            raise OSError(f"cannot write {self.folder.events.name}: {error.strerror}") from None

    def keep_digests(self, shard: Shard, run: RunFolder) -> None:
        """Of what it trains and is scored on, so that a resume notices a change."""
        write_atomically(self.folder.digests, json.dumps(_digests(shard, run)))

    def changed_inputs(self, shard: Shard, run: RunFolder) -> set[str]:
        """Those that are not as `keep_digests` found them. A missing or damaged file tells nothing."""
        try:
            kept = json.loads(self.folder.digests.read_bytes())
        except FileNotFoundError, ValueError:
            return set()
        return {name for name, now in _digests(shard, run).items() if kept.get(name, now) != now}

    def checkpoints(self) -> list[int]:
        return sorted(int(path.stem) for path in self.folder.checkpoints.glob("[0-9]*.safetensors"))

    def _checkpoint(self, round: int) -> Path:
        return self.folder.checkpoints / f"{round}.safetensors"

    def save_checkpoint(self, round: int, checkpoint: Checkpoint) -> None:
        write_tensors(self._checkpoint(round), checkpoint.arrays, state=json.dumps(checkpoint.state))
        for old in self.checkpoints()[: -self._kept]:
            self.drop_checkpoint(old)

    def drop_checkpoint(self, round: int) -> None:
        self._checkpoint(round).unlink()

    def read_checkpoint(self, round: int) -> Checkpoint:
        path = self._checkpoint(round)
        arrays, metadata = read_tensors(path)
        with reading(path):
            state = json.loads(metadata["state"])
            return Checkpoint(
                arrays, migration.checkpoint_state(int(metadata["version"]), state, list(arrays))
            )

    def go_back_to(self, round: int | None) -> Checkpoint | None:
        """Load a checkpoint, and drop the later ones, whose rounds will be done again."""
        saved = None if round is None else self.read_checkpoint(round)
        for later in self.checkpoints():
            if round is None or later > round:
                self.drop_checkpoint(later)
        return saved

    def set_file(self, origin: int) -> Path:
        return self.folder.sets / f"{origin}.npz"

    def keep_set(self, kept: SyntheticSet, hops: int, sizes: Sizes, pending: bool = False) -> None:
        """An edition that is `pending` waits in `later/`, beside the one in use."""
        path = self.set_file(kept.origin)
        if pending:
            path = self.folder.sets / "later" / str(kept.edition) / path.name
        write_set(path, kept, hops, Samples(*set_arrays(kept, sizes)), sizes)
        for later in () if pending else self._later_sets(kept.origin):
            if int(later.parent.name) <= kept.edition:
                later.unlink()

    def delete_set(self, origin: int) -> None:
        for path in (*self._later_sets(origin), self.set_file(origin)):
            path.unlink(missing_ok=True)

    def _later_sets(self, origin: int | str = "[0-9]*") -> list[Path]:
        return sorted(self.folder.sets.glob(f"later/[0-9]*/{origin}.npz"))

    def sets(self) -> list[tuple[SyntheticSet, int]]:
        """Those in use come first. A damaged later edition is left out, and is fetched again."""
        stored = list(map(read_set, set_files(self.folder.sets)))
        for path in self._later_sets():
            try:
                stored.append(read_set(path))
            except DamagedFileError as error:
                self.log(
                    events.Warned(topic="damaged", text=f"{error}; it is fetched again if a peer holds it")
                )
                path.unlink()
        return [(held, hops) for held, _, hops in stored]


def _digests(shard: Shard, run: RunFolder) -> dict[str, str | int]:
    inherited = len(set_files(run.inherited))
    return {
        TRAINING_SAMPLES: shard.digest,
        "test samples": digest_of(shard.test),
        INHERITED_SETS: inherited,
    }
