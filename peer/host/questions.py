"""What the launcher asks while it plans a run, since it imports neither torch nor users' code."""

from typing import Any

import numpy as np

from peer.data.partitions import group_names
from peer.host.dealing import for_tuning, read_all
from peer.methods.method import Method
from peer.methods.registry import BUILT_IN as METHODS
from peer.plugins import load_class
from peer.tasks.registry import BUILT_IN as TASKS
from peer.tasks.task import Task
from protocol.config.settings import ModelSettings
from protocol.config.strict import Strict
from protocol.errors import InputError
from protocol.record.folder import RunFolder


def describe(role: str, name: str) -> dict[str, Any]:
    """A method's or task's defaults for the run, its bases' first, and those of its own settings."""
    found: type[Method | Task] = load_class(name, Method) if role == "method" else load_class(name, Task)
    if not (isinstance(found.Settings, type) and issubclass(found.Settings, Strict)):
        raise InputError(f"{name}: its Settings must be a class that derives from peer.api.Settings")
    built_in: dict[type, str] = {kind: key for key, kind in (METHODS | TASKS).items()}
    layers = [vars(base).get("defaults", {}) for base in reversed(found.__mro__) if base not in built_in]
    if not all(isinstance(layer, dict) for layer in layers):
        raise InputError(f'{name}: its defaults must be a dict, as in {{"train.lr": 0.05}}')
    fields = found.Settings.model_fields
    optional = {
        key: field.get_default(call_default_factory=True)
        for key, field in fields.items()
        if not field.is_required()
    }
    base = next(
        (built_in[kind] for kind in found.__mro__ if kind in built_in),
        "dpsgd" if role == "method" else "arrays",
    )
    return {"base": base, "defaults": layers, "keys": list(fields), "settings": optional}


def survey(run: RunFolder) -> dict[str, Any]:
    """How many training samples the data has, and the names of its groups."""
    spec = run.read_spec()
    if spec.model.has_encoder:  # which counting does not need
        spec = spec.model_copy(update={"model": ModelSettings()})
    data, _ = for_tuning(read_all(spec, run), spec.data.validation)
    groups = None if data.groups is None else group_names(np.asarray(data.groups))
    return {"samples": len(data.train), "groups": groups}
