"""A member's summary of its table, from which a run over several machines is planned without any row."""

import json
from pathlib import Path

from launcher.plan.privacy import DEFAULT_EPSILON
from launcher.runs import children
from protocol.config.presets import Tree, overlay
from protocol.config.settings import Settings
from protocol.errors import InputError


def write(asked: Tree, out: Path) -> list[str]:
    """It is noised for the run's default budget, unless another is asked for. Returns the warnings."""
    if others := asked.keys() - {"data", "privacy"}:
        raise InputError(f"{min(others)}: a summary depends only on the settings under `data` and `privacy`")
    asked = overlay({"privacy": {"epsilon": DEFAULT_EPSILON}}, asked)
    if Settings.checked(asked).privacy.epsilon is not None:
        asked = overlay(asked, {"data": {"holdout": "content"}})
    if out.exists():
        raise InputError(f"{out} already exists; name another --out")
    settings = ["--local", json.dumps(asked["data"]), "--privacy", json.dumps(asked["privacy"])]
    warnings = children.ask("summarize", asked["data"]["source"], "--out", out, *settings)
    return [text for _, text in warnings]
