"""What the user asked for, as one tree of settings: the TOML file, then flags, then `--set`."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from launcher.inputs.files import blame, read_text
from protocol.config.names import CODECS, DATASETS, MODELS, PLAIN_PARTITIONS
from protocol.config.plugin import Plugin, plugin_of
from protocol.config.presets import PRESETS, TASK_PRESETS, Tree, nested, overlay
from protocol.config.topology import GENERATORS
from protocol.errors import InputError

SHORT_KEYS = {  # a flag's name works as a key too
    "from": "from_run",
    "method.name": "method",
    "task.name": "task",
    "dataset": "data.source",
    "classes": "data.classes",
    "label": "data.label",
    "text": "data.text",
    "partition": "data.partition",
    "model": "model.name",
    "pretrained": "model.pretrained",
    "rounds": "train.rounds",
    "epochs": "train.epochs",
    "local_steps": "train.local_steps",
    "batch_size": "train.batch_size",
    "lr": "train.lr",
    "epsilon": "privacy.epsilon",
    "eval_every": "evaluation.every",
    "eval_samples": "evaluation.samples",
}
_LISTS = {"data.classes", "data.folders", "data.ignore", "data.keep", "data.categorical", "data.summaries"}
_LISTS |= {"network.stragglers"}
_PATHS = {"topology", "churn", "data.source", "data.partition", "data.folders", "data.test", "data.summaries"}
_PATHS |= {"model.name", "model.pretrained", "method", "task", "from_run", "exchange.codec"}
# These mean themselves even beside a file of that name, which is then written ./name.
_NAMES = {"default", *DATASETS, *MODELS, *PLAIN_PARTITIONS, *GENERATORS, *PRESETS, *TASK_PRESETS, *CODECS}


def gather(config: Path | str | None = None, assignments: Iterable[str] = (), **flags: Any) -> Tree:
    layers = [layer(read_toml(Path(config)), Path(config).parent)] if config else []
    if layers and layers[0].keys() & {"grid", "cases"}:
        raise InputError(f"{config} describes many runs; give it to `launcher sweep`")
    layers.append(layer({key: value for key, value in flags.items() if value is not None}))
    layers.append(layer(dict(map(_assignment, assignments))))
    return reduce(stack, layers)


def read_toml(path: Path) -> Tree:
    with blame(path):
        try:
            return tomllib.loads(read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"not valid TOML: {error}") from None


def stack(below: Tree, above: Tree) -> Tree:
    """`above` over `below`. A length given in either unit replaces one given in the other."""
    merged = overlay(below, above)
    train = above.get("train")
    if isinstance(train, dict) and len(given := train.keys() & {"rounds", "epochs"}) == 1:
        merged["train"] = {k: v for k, v in merged["train"].items() if k not in {"rounds", "epochs"} - given}
    return merged


def layer(settings: Mapping[str, Any], base: Path = Path()) -> Tree:
    """Settings under short, dotted or nested keys as a nested tree, with paths made absolute from `base`."""
    tree: Tree = {}
    for key, value in _flatten(settings):
        key = SHORT_KEYS.get(key, key)
        key = re.sub(r"^(method|task)\.", r"\1_settings.", key)
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if key == "model.pretrained" and isinstance(value, bool):
            value = "default" if value else None
        if key in _LISTS:
            items = value or [] if isinstance(value, list | tuple | None) else str(value).split(",")
            value = [str(item).strip() for item in items]
        if key in _PATHS:
            if isinstance(value, list):
                value = [_located(item, base, names=False) for item in value]
            elif isinstance(value, str):
                value = _located(value, base, names=True)
        if key == "privacy.epsilon" and isinstance(value, str) and value.strip().lower() == "none":
            value = None
        if key == "privacy.epsilon" and isinstance(value, bool):
            raise InputError(f'epsilon must be a number or "none", not {value}')
        if key == "synthetic.use" and value is False:
            value = "off"
        tree = overlay(tree, nested(key, value))
    return tree


def value_at(tree: Tree, key: str) -> Any:
    """What a tree holds under a dotted key, or None."""
    found: Any = tree
    for part in key.split("."):
        found = found.get(part) if isinstance(found, dict) else None
    return found


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping) and key != "churn":
            yield from _flatten(value, f"{prefix}{key}.")
        elif key == "churn" or key.startswith("churn."):
            yield key, value
        else:
            yield prefix + key.strip().lower().replace("-", "_"), value


def _located(text: str, base: Path, names: bool) -> str:
    """A path, or `file.py:function`, as it can be found from anywhere. Names stay as they are."""
    if text.lower() in _NAMES and names:
        return text.lower()
    file, function = plugin_of(text) or (text, "")
    for folder in (base, Path()):
        path = folder / Path(file).expanduser()
        if file and path.exists():
            return str(Plugin(str(path.resolve()), function))
    return text


def _assignment(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise InputError(f"--set {text}: write it as section.key=value")
    if value.lower() in ("none", "null"):
        return key, None
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value
