"""What holds where the user said nothing: the method's settings, the task's, and what follows from others."""

from functools import reduce
from pathlib import Path
from typing import Any

from launcher.plan import request
from launcher.plan.encoders import encoder_defaults
from launcher.plan.questions import Questions
from protocol.config.plugin import ROLE_KEYS, plugin_of
from protocol.config.presets import PRESETS, TASK_PRESETS, Tree, overlay, preset_of
from protocol.config.settings import CODEC_NEEDS
from protocol.config.topology import DEFAULT_DEGREE
from protocol.errors import InputError
from protocol.record.folder import RunFolder

ADAM_RATE = 0.001
_BUILT_IN = {"method": PRESETS, "task": TASK_PRESETS}


def with_defaults(asked: Tree, questions: Questions, plain: bool = False) -> Tree:
    """`asked` over the method's defaults and the task's. With `plain`, `relay` does not whiten."""
    asked = overlay(_continued(asked), asked)
    of_the_data = _from_the_data(asked, questions)
    own: Tree = {}
    bases, layers = {}, []
    for role in ("method", "task"):
        name = str(asked.get(role) or of_the_data.get(role, "relay"))
        own[role] = name = name if plugin_of(name) else name.lower()
        bases[role], users_layers = _layers_of(role, name, questions)
        layers += users_layers
        own[f"{role}_settings"] = _own_settings(role, name, asked.pop(f"{role}_settings", {}), questions)
    chosen: Tree = reduce(request.stack, [*layers, asked], {})
    preset = preset_of(
        **bases,
        plain=plain,
        pretrained=bool(request.value_at(asked, "model.pretrained")),
        coded=_may_be_coded(chosen),
    )
    if not _may_be_boosted(chosen):
        preset = overlay(preset, {"train": {"boost": 1}})
    defaults = reduce(request.stack, [preset, *layers, of_the_data])
    defaults = overlay(defaults, encoder_defaults(request.stack(defaults, asked) | own))
    return _following(overlay(request.stack(defaults, asked), own), asked, defaults)


def _may_be_coded(tree: Tree) -> bool:
    fits = (request.value_at(tree, f"exchange.{key}") in (None, need) for key, need in CODEC_NEEDS.items())
    return request.value_at(tree, "exchange.codec") != "dense" and all(fits)


def _may_be_boosted(tree: Tree) -> bool:
    """A rate that somebody chose is taken as it is."""
    return request.value_at(tree, "train.lr") is None and request.value_at(tree, "train.whiten") != 0


def _from_the_data(asked: Tree, questions: Questions) -> Tree:
    """The task that the data calls for; and, for a folder with a table for each site, a peer for each."""
    if asked.get("task") not in (None, "tables", "text"):
        return {}
    folders, source = (request.value_at(asked, f"data.{key}") for key in ("folders", "source"))
    kind = questions.identify(str(source or (folders[0] if isinstance(folders, list) and folders else "")))
    task = "tables" if request.value_at(asked, "data.summaries") else kind.task
    found: Tree = {"task": "text" if request.value_at(asked, "data.text") else task}
    if len(kind.sites) > 1 and not folders:
        found["data"] = {"partition": "groups"}
    return found


def declared_keys(role: str, name: str, questions: Questions) -> dict[str, str]:
    """The settings that a method or task has of its own, by their names as requests spell them."""
    found = questions.describe(role, name) if plugin_of(name) else None
    keys = found.keys if found else _BUILT_IN[role].get(name.lower(), {}).get(f"{role}_settings", ())
    return {key.lower(): key for key in keys}


def _layers_of(role: str, name: str, questions: Questions) -> tuple[str, list[Tree]]:
    """The built-in method or task that `name` is or builds on, and the defaults that a user's classes add."""
    if plugin := plugin_of(name):
        found = questions.describe(role, name)
        return found.base, [request.layer(layer, Path(plugin.file).parent) for layer in found.defaults]
    if name not in _BUILT_IN[role]:
        raise InputError(f"unknown {role} {name!r}; use {', '.join(_BUILT_IN[role])} or FILE.py:NAME")
    return name, []


def _own_settings(role: str, name: str, given: Any, questions: Questions) -> Tree:
    """Only their names are checked here. The plug-in checks the values, before any peer starts."""
    keys = declared_keys(role, name, questions)
    if not isinstance(given, dict):
        raise InputError(f"{role}_settings must be a table")
    if unknown := [key for key in given if key.lower() not in keys]:
        has = f"has {', '.join(keys.values())}" if keys else "has no settings of its own"
        raise InputError(f"{role}.{unknown[0]}: unknown key; {Path(name).name} {has}")
    optional = questions.describe(role, name).settings if plugin_of(name) else {}
    return overlay(optional, {keys[key.lower()]: value for key, value in given.items()})


def _continued(asked: Tree) -> Tree:
    """With `--from`, the earlier run's task and model; and its data, unless other data is named."""
    if not (path := asked.get("from_run")):
        return {}
    spec = RunFolder(Path(path)).read_spec()
    before = spec.model_dump()
    for role, plugin in spec.plugins.items():
        if role in ("model", "task") and spec.spans_machines and not request.value_at(asked, ROLE_KEYS[role]):
            raise InputError(
                f"--from {path}: its {role} is Python code; "
                f"read it, and name it as --{role} FILE.py:{plugin.function}"
            )
    model = before["model"] | ({} if spec.model.features else {"pretrained": None})
    taken = {"task": spec.task, "model": model, "data": before["data"]}
    if asked.get("task", spec.task) == spec.task:
        taken["task_settings"] = spec.task_settings
    if request.value_at(asked, "data.source") or request.value_at(asked, "data.folders"):
        of_the_old_data = ("source", "folders", "test", "classes", "partition", "validation")
        taken["data"] = {key: value for key, value in before["data"].items() if key not in of_the_old_data}
    elif spec.spans_machines:
        raise InputError(f"--from {path}: that run's data lay on other machines; name this run's data")
    elif not spec.data.folders and not asked.keys() & {"nodes", "topology"}:
        taken["nodes"] = spec.nodes
    return taken


def _following(tree: Tree, asked: Tree, defaults: Tree) -> Tree:
    """A method's constants suit its own optimizer and partners, and give way where the user changes those."""
    changes = _for_the_optimizer(tree, asked, defaults) | _for_the_partners(tree, defaults)
    unasked = {key: value for key, value in changes.items() if request.value_at(asked, key) is None}
    return overlay(tree, request.layer(unasked))


def _for_the_optimizer(tree: Tree, asked: Tree, defaults: Tree) -> Tree:
    optimizer, momentum = request.value_at(tree, "train.optimizer"), request.value_at(asked, "train.momentum")
    train = defaults.get("train", {})
    averages = train.get("averaging")  # as `relay` does, whose steps may be long
    if optimizer in ("adam", "adamw") and train.get("optimizer") in (None, "sgd"):
        return {"train.lr": ADAM_RATE * (3 if averages else 1)}
    if averages and "momentum" not in train and isinstance(momentum, float) and 0 < momentum < 1:
        # The running average already acts as momentum does, and the two together overshoot.
        share = (1 - momentum) ** 1.3 if train.get("whiten") else min(1, 2 * (1 - momentum))
        return {"train.lr": round(train.get("lr", 0.01) * share, 8)}
    return {}


def _for_the_partners(tree: Tree, defaults: Tree) -> Tree:
    """It also spells out `random` in `tree`."""
    changes: Tree = {}
    partners = request.value_at(tree, "exchange.partners")
    if partners == "random":  # as many as a static graph would give
        tree["exchange"] = tree["exchange"] | {"partners": f"random:{tree.get('degree') or DEFAULT_DEGREE}"}
        tree.pop("degree", None)
    if partners not in (None, "all"):
        if "degree" not in tree or partners == "exponential":
            changes["topology"] = "exponential" if partners == "exponential" else "full"
        if request.value_at(defaults, "exchange.partners") in (None, "all"):
            # Accelerated mixing needs links that are used in every round, and a dense graph needs no repair.
            changes |= {
                "exchange.gain": 1,
                "exchange.momentum": 0,
                "exchange.repair": "degree" in tree and request.value_at(tree, "exchange.repair") is True,
            }
            changes["exchange.mixing"] = "metropolis"
    return changes
