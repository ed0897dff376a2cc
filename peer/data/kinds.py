"""Which built-in task a source calls for. Nothing here imports torch, or reads more than it must."""

from pathlib import Path
from typing import Any

from peer.data.arrays import holds_arrays
from peer.data.tables.sources import holds_tables, holds_text_files, site_names


def identify(source: Path) -> dict[str, Any]:
    """The task, and the sites where the source is a folder with a table for each."""
    if not holds_tables(str(source)):
        return {"task": "arrays" if holds_arrays(str(source)) else "images", "sites": []}
    if holds_text_files(source):
        return {"task": "text", "sites": []}
    return {"task": "tables", "sites": site_names(source)}
