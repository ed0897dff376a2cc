"""The folder that keeps downloads, decoded data sets and synthetic sets between runs."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path


def cache_folder() -> Path:
    """Where to look for what is kept. The folder may be read-only, or absent if it cannot be made."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "remnant"
    folder = Path(os.environ.get("REMNANT_CACHE") or default)
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def writable_cache(part: str = "") -> Path | None:
    """The cache, or its subfolder `part`, if a file can be made there; otherwise `None`."""
    folder = cache_folder() / part
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder
