"""Finds the runs that a report covers: in run folders, bundles, sweeps, and folders that hold any of them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from launcher.report.trials import Trial, is_bundle
from launcher.sweep.facets import facets
from launcher.sweep.identity import digest_in, stored_setup
from launcher.sweep.manifest import SUFFIX, Entry, Manifest
from protocol.errors import InputError
from protocol.record.bundle import Bundle
from protocol.record.folder import RunFolder

MAX_RUNS = 5000


class Finder:
    """A second search gives the same `Trial` for the same folder, with all that it has read."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self._trials: dict[Path, Trial] = {}
        self._entries: dict[tuple[Path, int], Entry] = {}

    def find(self) -> tuple[list[Trial], list[str]]:
        """The trials, each once, and remarks on what was passed over."""
        cells: dict[Path, Entry] = {}
        lone: dict[Path, None] = {}
        passed: set[Path] = set()
        for path in self.paths:
            for found in _contents(path):
                if found.name.endswith(SUFFIX):
                    listed = Manifest.read(found).cells
                    cells |= {(found.parent / cell.folder).resolve(): cell for cell in listed}
                elif found != path and digest_in(found.name) and any(found.parent.glob(f"*{SUFFIX}")):
                    passed.add(found.resolve())
                else:
                    lone[found.resolve()] = None
        if len(lone) > MAX_RUNS:
            raise InputError(f"these folders hold {len(lone):,} runs, and a report's limit is {MAX_RUNS:,}")
        entries = cells | self._beside(cells, [path for path in lone if path not in cells])
        if not entries:
            raise InputError("the sweep has no cells")
        self._trials = {path: self._trials.get(path) or Trial(path, entry) for path, entry in entries.items()}
        for path, trial in self._trials.items():
            trial.entry = entries[path]
        stale = len(passed - entries.keys())
        remark = f"runs left out, as the sweep no longer has them: {stale}; name their folders to add them"
        return list(self._trials.values()), [remark] * bool(stale)

    def _beside(self, cells: dict[Path, Entry], lone: list[Path]) -> dict[Path, Entry]:
        """Runs that no sweep lists. One that is another seed of a sweep's cell joins that cell's group."""
        alike: dict[str, Entry] = {}
        for path, cell in cells.items() if lone else ():
            alike[cell.setup + _version_of_files(path)] = cell
            if RunFolder(path).spec.is_file():
                alike[self._entry(path).setup] = cell
        entries = {path: self._entry(path) for path in lone}
        return {
            path: alike.get(own.setup, own).model_copy(update={"folder": own.folder, "facets": own.facets})
            for path, own in entries.items()
        }

    def _entry(self, path: Path) -> Entry:
        folder = RunFolder(path)
        key = (path, folder.spec.stat().st_mtime_ns)
        if key not in self._entries:
            spec = folder.read_spec()
            setup = stored_setup(folder, spec) + _version_of_files(path)
            self._entries[key] = Entry(
                folder=path.name, setup=setup, label=None, stands_for=None, facets=facets(spec)
            )
        return self._entries[key]


def _version_of_files(path: Path) -> str:
    """A sweep's name for a run tells apart versions of the user's files."""
    return digest.files if (digest := digest_in(path.name)) else ""


def _contents(path: Path) -> list[Path]:
    """Sweep manifests and run folders."""
    if not path.exists():
        raise InputError(f"{path}: no such folder")
    if path.name.endswith(SUFFIX):
        return [path]
    if path.suffix == ".toml":
        raise InputError(f"{path} holds settings; name the folder of its runs, as in runs/{path.stem}")
    if not (found := list(_walk(path, set())) if path.is_dir() else []):
        raise InputError(f"{path} is not a run folder: it has no run.json, and no run or sweep lies below it")
    return found


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in seen:  # a link that leads back
        return
    seen.add(real)
    if RunFolder(folder).spec.exists():
        yield folder
    elif is_bundle(folder):  # its machines' bundles are parts of the same run
        yield Bundle.at(folder).path
    else:
        yield from sorted(folder.glob(f"*{SUFFIX}"))
        for inside in sorted(folder.glob("[!.]*/")):
            yield from _walk(inside, seen)
