"""The folder that keeps downloads, decoded data sets and synthetic sets between runs."""

import os
from pathlib import Path


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "remnant"
    folder = Path(os.environ.get("REMNANT_CACHE") or default)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
