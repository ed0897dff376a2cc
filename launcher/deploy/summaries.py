"""A member's summary of its table, from which a run over several machines is planned without any row."""

import json
from pathlib import Path

from launcher.runs import children
from protocol.config.presets import Tree
from protocol.config.settings import Data
from protocol.errors import InputError


def write(asked: Tree, out: Path) -> list[str]:
    """Returns the warnings."""
    if others := asked.keys() - {"data"}:
        raise InputError(f"{min(others)}: a summary depends only on the settings under `data`")
    data = Data.checked(asked["data"])
    if out.exists():
        raise InputError(f"{out} already exists; name another --out")
    warnings = children.ask("summarize", data.source, "--out", out, "--local", json.dumps(asked["data"]))
    return [text for _, text in warnings]
