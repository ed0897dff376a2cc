"""A run's settings as one flat table of short values, by which runs are named, chosen and grouped."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import PurePath
from typing import Any

from launcher.plan.request import SHORT_KEYS
from protocol.config.churn import Schedule
from protocol.config.plugin import plugin_of
from protocol.config.presets import Tree, overlay, preset_of
from protocol.config.settings import Settings
from protocol.config.spec import RunSpec
from protocol.config.topology import DEFAULT_DEGREE, FIXED, GENERATORS

Facets = dict[str, str]
_SHORT = {
    long: short for short, long in SHORT_KEYS.items() if short not in ("label", "method.name", "task.name")
}
_FIRST = [
    "method",
    "task",
    "dataset",
    "classes",
    "model",
    "pretrained",
    "partition",
    "nodes",
    "degree",
    "topology",
]
_FIRST += ["churn", "schedule", "epochs", "rounds"]
# These say where or under which name a run happened, not what was run.
INCIDENTAL = {"id", "version", "addresses", "names", "device", "cuda_graphs", "warnings"}
_BARE = ("method", "task", "dataset", "classes", "model", "partition", "topology", "churn")
_WITHOUT = {"churn": "no churn", "classes": "all classes", "pretrained": "from scratch"}
# What a setting follows from, where the user does not give it.
_FOLLOWS = {"rounds": ("epochs",), "eval_every": ("epochs", "rounds"), "topology": ("degree",)}
_FOLLOWS |= {"schedule": ("churn",), "train.boost": ("lr", "epsilon", "train.whiten")}
_VARIANT_KEYS = ("train.whiten", "exchange.codec")  # they tell variants apart, so no variant implies them


def key_of(text: str) -> str:
    key = text.strip().lower().replace("-", "_").replace(" ", "_")
    return _SHORT.get(key, re.sub(r"^(method|task)_settings\.", r"\1.", key))


def flat(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in tree.items():
        found |= flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {key_of(prefix + key): value}
    return found


def as_typed(value: Any) -> str:
    """A value as a user would type it, with a path cut down to its name."""
    if isinstance(value, list | tuple):
        return ",".join(map(as_typed, value)) or "none"
    if isinstance(value, str):
        path = PurePath(value)
        return value if not path.is_absolute() else path.name if plugin_of(value) else path.stem
    return f"{value:.12g}" if isinstance(value, float) else str(value).lower()


def same(a: Any, b: Any) -> bool:
    """Whether two values mean the same, however they are spelled."""
    return _plain(as_typed(a)) == _plain(as_typed(b))


def _plain(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return "".join(text.casefold().split())


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def facets(spec: RunSpec) -> Facets:
    found = flat(spec.model_dump(exclude={*INCIDENTAL, "edges", "churn"}))
    found["degree"] = round(2 * len(spec.edges) / spec.nodes) if spec.edges and spec.hub is None else None
    found["churn"] = _churn(spec.churn)
    found["schedule"] = digest(spec.churn.model_dump()["events"])[:6] if spec.churn.events else None
    return {key: as_typed(found[key]) for key in dict.fromkeys([*_FIRST, *found])}


@cache
def known_keys() -> tuple[str, ...]:
    return tuple(facets(RunSpec(id="", topology="none", nodes=1, edges=())))


def _churn(schedule: Schedule) -> str:
    counts = Counter(event.kind for event in schedule.events)
    parts = [f"{count} {kind}" for kind, count in sorted(counts.items())]
    if random := schedule.random:
        parts.append(f"stay {random.stay:g}" + f" rejoin {random.rejoin:g}" * (random.rejoin != 0.5))
    return " + ".join(parts) or "none"


def _implied(run: Facets) -> Facets:
    return _preset(
        run["method"],
        run.get("task", "images"),
        plain=run.get("train.whiten", "0") == "0",
        pretrained=run.get("pretrained", "none") != "none",
        coded=run.get("exchange.codec", "dense") != "dense",
    )


@cache
def _preset(method: str, task: str, **variant: bool) -> Facets:
    """What the names of the method and the task say, and what follows from the variant of `relay`."""
    base = "arrays" if plugin_of(task) else task
    given: Tree = flat(overlay(Settings().model_dump(), preset_of(method, base, **variant)))
    usual = flat(preset_of(method, base))
    given |= {key: usual[key] for key in _VARIANT_KEYS if key in usual}
    if given["exchange.partners"] == "random":
        given |= {"exchange.partners": f"random:{DEFAULT_DEGREE}", "topology": "full"}
    return {key: as_typed(value) for key, value in given.items()}


def differing(runs: Sequence[Facets]) -> list[str]:
    """The method, and the settings in which runs differ, less the seed and what follows from others."""
    keys = [key for key in dict.fromkeys(key for run in runs for key in run) if key not in ("method", "seed")]
    kept = ["method"]
    for key in keys:
        having = [run for run in runs if _applies(run, key)]
        values = [run.get(key) for run in having]
        by_method = len(set(values)) < 2 or values == [_implied(run).get(key) for run in having]
        others = [other for other in _FOLLOWS.get(key, ()) if other in kept]
        if not by_method and not _follows(having, key, others):
            kept.append(key)
    return kept


def _applies(run: Facets, key: str) -> bool:
    if key not in run:  # another plug-in's own setting, or one that a later format has added
        return False
    if key == "schedule":
        return run.get(key, "none") != "none"
    if key == "degree":
        return run["degree"] != "none" and run["topology"] not in FIXED
    if key == "topology":
        return run["degree"] != "none"
    if key == "eval_every":  # it changes no result
        return run["evaluation.curve_samples"] == "none"
    return run["method"] != "centralized" or key not in ("nodes", "partition", "churn")


def _follows(runs: Sequence[Facets], key: str, others: Sequence[str]) -> bool:
    if not others or (key == "topology" and any(run[key] in GENERATORS for run in runs)):
        return False
    values = defaultdict(set)
    for run in runs:
        values[tuple(run[other] for other in others)].add(run[key])
    return all(len(found) == 1 for found in values.values())


def names(runs: Sequence[Facets], keys: Sequence[str]) -> list[str]:
    """A short name for each run, such as `relay, degree=3, 8 leave`, from its values of `keys`."""
    methods = Counter(run["method"] for run in runs)
    taken = Counter((run["method"], key, run.get(key)) for run in runs for key in keys)

    def is_said(run: Facets, key: str) -> bool:
        """A method's own value goes without saying, where most of its runs have it."""
        method, value = run["method"], run.get(key)
        usual = value == _implied(run).get(key) and 2 * taken[method, key, value] > methods[method]
        implied = usual and key not in (*_FIRST, "seed")
        return _applies(run, key) and not implied

    return [", ".join(_term(key, run.get(key, "none")) for key in keys if is_said(run, key)) for run in runs]


def _term(key: str, value: str) -> str:
    if value == "none":
        return _WITHOUT.get(key, f"{key}=none")
    if (key, value) == ("pretrained", "default"):
        return key
    return value if key in _BARE else f"{key}={value}"
