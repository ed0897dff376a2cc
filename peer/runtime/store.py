"""What a peer keeps on disk: its log, checkpoints, synthetic sets and final model."""

import contextlib
import io
import json
import os
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from protocol.config.spec import FORMAT
from protocol.record.files import write_atomically
from protocol.record.folder import PeerFolder
from protocol.record.history import History, parse
from protocol.record.resume import KEPT_CHECKPOINTS
from protocol.wire.messages import SyntheticSet

Arrays = dict[str, np.ndarray]


def write_npz(path: Path, **arrays: Any) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, version=FORMAT, **arrays)
    write_atomically(path, buffer.getvalue())


def write_tensors(path: Path, arrays: Arrays, **metadata: str) -> None:
    write_atomically(path, safetensors.numpy.save(arrays, {"version": str(FORMAT), **metadata}))


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (safetensors.SafetensorError, zipfile.BadZipFile, EOFError, LookupError, TypeError, ValueError):
        raise OSError(f"{path} is damaged; delete it, and resume") from None


def _check_version(path: Path, version: int) -> None:
    if version != FORMAT:
        raise OSError(f"{path} has format {version}; this Remnant reads format {FORMAT}")


class Store:
    def __init__(self, folder: PeerFolder, kept: int = KEPT_CHECKPOINTS) -> None:
        self.folder = folder
        self._kept = kept
        self._log: int | None = None
        self._torn = False  # the log ends in half a line

    def history(self) -> History:
        if not self.folder.events.exists():
            return History()
        with open(self.folder.events, "rb") as lines:
            return History(parse(lines, every_round=False))

    def open(self) -> None:
        """Get ready to log, after whatever an earlier life left half-written."""
        self._log = os.open(self.folder.events, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o644)
        size = os.fstat(self._log).st_size
        self._torn = size > 0 and os.pread(self._log, 1, size - 1) != b"\n"
        for draft in self.folder.path.rglob(".*.partial"):
            draft.unlink()

    def log(self, event: str, **fields: Any) -> None:
        """One write a line, so that two threads never mix theirs."""
        assert self._log is not None
        line = json.dumps({"event": event, "time": round(time.time(), 4), **fields}, allow_nan=False)
        unwritten = b"\n" * self._torn + line.encode() + b"\n"
        try:
            while unwritten:  # a write is cut short when the disk fills, and the next one says so
                unwritten = unwritten[os.write(self._log, unwritten) :]
                self._torn = bool(unwritten)
        except OSError as error:
            raise OSError(f"cannot write {self.folder.events.name}: {error.strerror}") from None

    def checkpoints(self) -> list[int]:
        return sorted(int(path.stem) for path in self.folder.checkpoints.glob("[0-9]*.safetensors"))

    def _checkpoint(self, round: int) -> Path:
        return self.folder.checkpoints / f"{round}.safetensors"

    def save_checkpoint(self, round: int, arrays: Arrays, state: dict[str, Any]) -> None:
        write_tensors(self._checkpoint(round), arrays, state=json.dumps(state))
        for old in self.checkpoints()[: -self._kept]:
            self._checkpoint(old).unlink()

    def go_back_to(self, round: int | None) -> tuple[Arrays, dict[str, Any]] | None:
        """Load a checkpoint, and drop the later ones, whose rounds will be done again."""
        saved = None
        if round is not None:
            path = self._checkpoint(round)
            with _reading(path), safetensors.safe_open(path, "np") as file:
                _check_version(path, int(file.metadata()["version"]))
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                saved = arrays, json.loads(file.metadata()["state"])
        for later in self.checkpoints():
            if round is None or later > round:
                self._checkpoint(later).unlink()
        return saved

    def keep_set(self, kept: SyntheticSet, hops: int) -> None:
        images = np.frombuffer(kept.payload, np.uint8).reshape(sum(kept.shown), *kept.shape)
        path = self.folder.sets / f"{kept.origin}.npz"
        write_npz(path, packed=images, shown=kept.shown, counts=kept.counts, since=kept.since, hops=hops)

    def sets(self) -> list[tuple[SyntheticSet, int]]:
        found = []
        for path in self.folder.sets.glob("[0-9]*.npz"):
            with _reading(path), np.load(path) as file:
                _check_version(path, int(file["version"]))
                packed = file["packed"]
                counts, shown = tuple(file["counts"].tolist()), tuple(file["shown"].tolist())
                since, hops = int(file["since"]), int(file["hops"])
            kept = SyntheticSet(int(path.stem), since, counts, shown, packed.shape[1:], packed.tobytes())
            found.append((kept, hops))
        return sorted(found, key=lambda pair: pair[0].origin)
