"""A sweep from its file to its finished runs. The command and the Python interface both use this."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from launcher.inputs.files import blame
from launcher.sweep import cells as planning
from launcher.sweep.manifest import SUFFIX, Manifest
from launcher.sweep.runner import Runner, standing
from protocol.config.presets import Tree
from protocol.errors import InputError
from protocol.record.files import is_locked, take_lock


class Sweep:
    def __init__(
        self,
        file: Path,
        out: Path | None,
        overrides: Tree,
        only: Sequence[str] = (),
        content: Tree | None = None,
    ) -> None:
        """`content`, if given, stands for what the file would hold."""
        self._name = file.stem
        self.out = out or Path("runs", file.stem)
        if self.out.is_file() or (self.out / "run.json").exists():
            raise InputError(
                f"--out {self.out} is a file or a single run; name a folder for the sweep's runs"
            )
        self._cells = planning.plan_cells(file, self.out, overrides, content)
        self.chosen = planning.choose(self._cells, only)
        self.notes = planning.notes(self.chosen)
        self.warnings = list(
            dict.fromkeys(text for cell in self.chosen for _, text in cell.plan.spec.warnings)
        )
        self.due = [cell for cell in self.chosen if standing(cell) != "finished"]

    @contextmanager
    def runner(self, jobs: int, quiet: bool = False) -> Iterator[Runner]:
        """Check the input of the cells that are due, and keep other sweeps out of the folder meanwhile."""
        lock = self.out / ".lock"
        busy = InputError(f"another sweep is running in {self.out}; wait, or name another --out")
        if is_locked(lock):
            raise busy
        planning.check_inputs(self.due)
        with blame(self.out):
            self.out.mkdir(parents=True, exist_ok=True)
        try:
            held = take_lock(lock, wait=False)
        except BlockingIOError:
            raise busy from None
        try:
            Manifest(cells=tuple(cell.entry for cell in self._cells)).write(
                self.out / f"{self._name}{SUFFIX}"
            )
            yield Runner(self.due, jobs, quiet)
        finally:
            os.close(held)
