"""A digest of what a run computes. Files count by their content, so a sweep may move between machines."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from launcher.sweep.facets import INCIDENTAL, digest
from protocol.layout import RunFolder
from protocol.spec import RunSpec

HEAD_BYTES, HEADS = 2**20, 32
FILE_DIGITS = 4


def run_digest(spec: RunSpec, setup: str) -> str:
    """Its last digits depend only on the user's data and model files, as they are now."""
    files = _by_content((spec.data.source, spec.data.folders, spec.data.test, spec.model.name))
    files += _by_content((spec.model.pretrained, spec.data.partition * (".py:" in spec.data.partition)))
    return digest([setup, spec.seed, spec.edges])[:8] + digest(files)[:FILE_DIGITS]


def stored_setup(folder: RunFolder, spec: RunSpec) -> str:
    """The `setup_digest` of a run that has been started."""
    if not folder.owners.exists():
        return setup_digest(spec, None)
    import numpy as np

    return setup_digest(spec, np.load(folder.owners))


def setup_digest(spec: RunSpec, owners: Any) -> str:
    """Equal for runs that differ only in their seed."""
    tree = spec.model_dump(exclude={*INCIDENTAL, "seed"})
    if Path(spec.topology).is_absolute():
        del tree["topology"]
    else:  # drawn from the seed
        tree["edges"] = len(spec.edges)
    if owners is not None:
        tree["data"]["partition"] = hashlib.sha256(owners.astype("<i8").tobytes()).hexdigest()
    for section in ("data", "model"):
        tree[section] = {key: _by_content(value) for key, value in tree[section].items()}
    return digest(tree)


def _by_content(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_by_content(item) for item in value]
    if not isinstance(value, str) or not Path(value).is_absolute():
        return value
    file, _, function = value.rpartition(":") if ".py:" in value else (value, "", "")
    return [content_digest(Path(file)), function] if Path(file).exists() else value


@cache
def content_digest(path: Path) -> str:
    """Every file's name and size, and the first megabyte of the first few. Reading all would be slow."""
    names = [file.relative_to(path) for file in path.rglob("*") if file.is_file()] or [Path()]
    found = hashlib.sha256()
    visible = sorted(name for name in names if not any(part.startswith(".") for part in name.parts))
    for index, name in enumerate(visible):
        if (file := path / name).is_file():
            found.update(repr((str(name), file.stat().st_size)).encode())
            if index < HEADS:
                with open(file, "rb") as opened:
                    found.update(opened.read(HEAD_BYTES))
    return found.hexdigest()
