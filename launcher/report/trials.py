"""The runs that a report covers, found from run folders, sweep folders and sweep manifests."""

import contextlib
import json
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from launcher.runs.reading import Run
from launcher.sweep.facets import facets
from launcher.sweep.identity import digest_in, stored_setup
from launcher.sweep.manifest import SUFFIX, Entry, Manifest
from protocol.errors import InputError
from protocol.record.folder import RunFolder
from protocol.record.summary import METRICS

MAX_RUNS = 5000
_SUMMARY_KEYS = {"state", "error", "departed_accuracy", "accuracy_quartiles", "bytes", "seconds", "peers"}


@dataclass(frozen=True)
class Trial:
    """A run, or a sweep's cell that has not been started."""

    path: Path
    entry: Entry

    @cached_property
    def summary(self) -> dict[str, Any] | None:
        folder = RunFolder(self.path)
        if not folder.spec.is_file():
            return None
        with contextlib.suppress(OSError, ValueError):
            written = json.loads(folder.summary.read_bytes())
            if isinstance(written, dict) and written.keys() >= {*_SUMMARY_KEYS, *METRICS}:
                return written
        return Run(self.path).summary()

    @property
    def state(self) -> str:
        return self.summary["state"] if self.summary else "not run"

    def remarks(self) -> Iterator[str]:
        """What a reader must know before trusting, or missing, its figures."""
        if not self.summary:
            return
        peers, folder = self.summary["peers"], RunFolder(self.path)
        if self.state != "finished":
            reached = max(peer["round"] for peer in peers)
            cause = f": {self.summary['error']}" if self.summary["error"] else ""
            where = f"round {reached} of {self.entry.facets['rounds']}"
            if scores := [peer["accuracy"] for peer in peers if peer["accuracy"] is not None]:
                where += f" (its peers last scored {statistics.fmean(scores):.1f}%)"
            yield f"{self.path.name} is left out of the tables: {self.state} at {where}{cause}"
            return
        yield from (f"{self.path.name}: {warning['text']}" for warning in self.summary.get("warnings", ()))
        absent = [peer for peer in peers if not folder.peer(peer["id"]).events.exists()]
        if absent and not folder.summary.exists():
            yield (
                f"{self.path.name} holds no log of {len(absent)} of its {len(peers)} peers; "
                "its figures are those of the others"
            )


def find(paths: Sequence[Path]) -> tuple[list[Trial], list[str]]:
    """The trials, each once, and remarks on what was passed over."""
    found: dict[Path, Trial] = {}
    passed: list[Path] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such folder")
        manifests = [path] if path.name.endswith(SUFFIX) else sorted(path.glob(f"*{SUFFIX}"))
        inside = sorted(file.parent for file in path.glob("*/run.json"))
        if manifests:
            for file in manifests:
                for entry in Manifest.read(file).cells:
                    found[(file.parent / entry.folder).resolve()] = Trial(file.parent / entry.folder, entry)
            passed += inside
        elif path.suffix == ".toml":
            raise InputError(f"{path} holds settings; name the folder of its runs, as in runs/{path.stem}")
        elif len(inside) > MAX_RUNS:
            raise InputError(f"{path} holds {len(inside):,} runs, and a report's limit is {MAX_RUNS:,}")
        else:
            for folder in [path] if RunFolder(path).spec.exists() or not inside else inside:
                found.setdefault(folder.resolve(), _lone(folder))
    if not found:
        raise InputError("the sweep has no cells")
    stale = [path for path in passed if path.resolve() not in found]
    remark = f"runs left out, as the sweep no longer has them: {len(stale)}; name their folders to add them"
    return list(found.values()), [remark] * bool(stale)


def _lone(path: Path) -> Trial:
    folder = RunFolder(path)
    spec = folder.read_spec()
    name = path.resolve().name
    setup = stored_setup(folder, spec)
    if digest := digest_in(name):  # a sweep's name tells apart versions of the user's files
        setup += digest.files
    entry = Entry(folder=name, setup=setup, label=None, stands_for=None, facets=facets(spec))
    return Trial(path if path.name else path.resolve(), entry)
