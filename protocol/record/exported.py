"""An export folder: where its files lie, and what prediction reads of its description."""

import json
from pathlib import Path

from protocol.config.settings import Settings
from protocol.config.sizes import Schema
from protocol.errors import InputError

VERSION = 1
PROGRAM, WEIGHTS, DESCRIPTION = "model.pt2", "model.safetensors", "model.json"


def is_export(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file() and not (folder / "run.json").exists()


def read_description(folder: Path) -> tuple[Settings, Schema]:
    """Version 0.2 exported only pictures, and wrote neither `settings` nor `schema`."""
    path = folder / DESCRIPTION
    try:
        about = json.loads(path.read_bytes())
        version, settings = about["version"], about.get("settings", {})
        schema = about.get("schema") or {"shape": about["input"]["shape"], "classes": about["classes"]}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} does not describe an export ({type(error).__name__}: {error})") from None
    if version != VERSION:
        raise InputError(f"{path} has version {version}; this Remnant reads version {VERSION}")
    return Settings.checked(settings, str(path)), Schema.checked(schema, str(path))
