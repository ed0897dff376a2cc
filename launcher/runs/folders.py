"""Making a run's folder, so that nothing earlier is lost."""

import contextlib
import itertools
import shutil
import time
from pathlib import Path

from protocol.errors import InputError


def new_folder(out: Path | None, stem: str) -> Path:
    """A folder for a new run: `out`, or a fresh one under runs/. An earlier run is never overwritten."""
    try:
        if out is not None:
            if out.exists() and (not out.is_dir() or any(out.iterdir())):
                raise InputError(f"{out} already exists and is not empty; name another --out, or resume it")
            out.mkdir(parents=True, exist_ok=True)
            return out
        for attempt in itertools.count(1):
            out = Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{stem}" + f"-{attempt}" * (attempt > 1))
            with contextlib.suppress(FileExistsError):
                out.mkdir(parents=True)
                break
    except OSError as error:
        raise InputError(f"cannot make the folder {out}: {error.strerror}") from None
    assert out is not None
    return out


def undo_new_folder(folder: Path, existed: bool) -> None:
    """Take back what was written into a folder from `new_folder`. One that the user had made stays."""
    for entry in folder.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    if not existed:
        folder.rmdir()
