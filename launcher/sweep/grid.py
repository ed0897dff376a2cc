"""A sweep file, expanded into one tree of settings a cell. See docs/sweeps-and-reports.md."""

import itertools
import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from launcher.inputs.files import blame
from launcher.plan import request
from launcher.plan.defaults import declared_keys
from launcher.plan.planning import UNLINKED
from launcher.plan.questions import Questions
from launcher.sweep.facets import as_typed, flat, key_of, known_keys, same
from protocol.config.presets import PRESETS, Tree, overlay
from protocol.errors import InputError

MAX_CELLS = 1000
VERSION = 1
Rule = tuple[dict[str, list[Any]], Tree]  # the values that call for it, and what it sets


@dataclass(frozen=True)
class CellRequest:
    """One cell, before it is planned."""

    settings: Tree
    label: str | None
    dataset: Any  # as the file has it
    choices: str  # what the grid and the case chose, for an error message


def read_grid(path: Path, overrides: Tree, content: Tree | None = None) -> list[CellRequest]:
    """Later layers win: the base, the grid, the case, each rule that applies, and `overrides`."""
    written = request.read_toml(path) if content is None else deepcopy(content)
    base = {_section(key): value for key, value in written.items()}
    with blame(path):
        if (version := base.pop("version", VERSION)) != VERSION:
            raise InputError(f"it has format {version}; this Remnant reads format {VERSION}")
        common = _axes(base.pop("grid", {}), path.parent)
        cases, rules = _tables(base, "cases") or [{}], _tables(base, "rules")
        grids = [common | _axes(case.pop("grid", {}), path.parent) for case in cases]
        count = sum(math.prod(map(len, grid.values())) for grid in grids)
        if count > MAX_CELLS:
            raise InputError(f"it has {count:,} cells, and the limit is {MAX_CELLS:,}; split it")
        below = _layer(base, path.parent)
        changes = [_rule(rule, path.parent) for rule in rules]
        return [
            cell
            for case, grid in zip(cases, grids, strict=True)
            for cell in _requests(below, grid, _layer(case, path.parent), changes, overrides)
        ]


def _section(key: str) -> str:
    return key.lower() if key.lower() in ("grid", "cases", "rules") else key


def _tables(base: Tree, key: str) -> list[Tree]:
    tables = base.pop(key, [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"write each of the {key} as a table of its own, under [[{key}]]")
    return tables


def _axes(grid: Any, folder: Path, prefix: str = "") -> dict[str, list[Tree]]:
    """Each axis, as the layers that its values stand for."""
    if not isinstance(grid, dict):
        raise InputError("write the grid as a table, under [grid]")
    axes: dict[str, list[Tree]] = {}
    for name, values in grid.items():
        key = prefix + name
        if isinstance(values, dict):
            axes |= _axes(values, folder, f"{key}.")
        elif isinstance(values, list) and values:
            axes[key_of(key)] = [_layer({key: value}, folder) for value in values]
        else:
            raise InputError(f"grid: {key} needs a list of one or more values, as in {key} = [a, b]")
    return axes


def _layer(settings: Tree, folder: Path) -> Tree:
    """In a sweep file, `label` names a cell. A table's column is `data.label` there."""
    settings = {key.lower() if key.lower() == "label" else key: value for key, value in settings.items()}
    settings = _with_nulls(settings)
    named = {"label": settings.pop("label")} if "label" in settings else {}
    return request.layer(settings, folder) | named


def _with_nulls(value: Any) -> Any:
    """TOML has no null, so "none" stands for it, as it does in `--set`."""
    if isinstance(value, dict):
        return {key: _with_nulls(inner) for key, inner in value.items()}
    return None if isinstance(value, str) and value.lower() == "none" else value


def _rule(rule: Tree, folder: Path) -> Rule:
    when = rule.pop("when", None)
    if not isinstance(when, dict) or not when:
        raise InputError('each of the rules needs a condition, as in when = { method = ["dpsgd"] }')
    conditions = {key: value if isinstance(value, list) else [value] for key, value in flat(when).items()}
    for key in conditions:
        if key not in (*known_keys(), "label") and not key.startswith(("churn.", "method.", "task.")):
            raise InputError(f"rules: when: {key}: unknown key")
    return conditions, _layer(rule, folder)


def _requests(
    below: Tree, grid: dict[str, list[Tree]], case: Tree, rules: list[Rule], overrides: Tree
) -> Iterator[CellRequest]:
    if "churn" in grid:  # a schedule replaces another, where other tables merge
        below = {**below, "churn": None}
    for point in itertools.product(*grid.values()):
        settings = reduce(request.stack, [*point, case], below)
        dataset = flat(settings).get("dataset")
        written = {"method": "relay", **flat(request.stack(settings, overrides))}
        written["dataset"] = dataset or written.get("dataset")
        for when, change in rules:
            if all(any(same(written.get(key), value) for value in when[key]) for key in when):
                settings = request.stack(settings, change)
        settings = request.stack(settings, overrides)
        label = settings.pop("label", None)
        choices = ", ".join(f"{key}={as_typed(value)}" for key, value in flat(overlay(*point, case)).items())
        yield CellRequest(settings, None if label is None else str(label), dataset, choices)


def paired(trees: list[Tree]) -> list[Tree]:
    """Gossip alone defaults to the full graph. Beside a method that does not, it gets that one's graph."""
    graphs = set()
    for tree in trees:
        method = str(tree.get("method", "relay")).lower()
        if "topology" not in tree and method not in (*UNLINKED, "federated"):
            graphs.add(PRESETS.get(method, {}).get("topology"))
    return [
        {"topology": "regular", **tree} if len(graphs) > 1 and not _draws_partners(tree) else tree
        for tree in trees
    ]


def _draws_partners(tree: Tree) -> bool:
    preset = PRESETS.get(str(tree.get("method")).lower(), {})
    return request.value_at(overlay(preset, tree), "exchange.partners") not in (None, "all")


def where_declared(trees: list[Tree], questions: Questions) -> list[Tree]:
    """A plug-in's own setting goes to the cells whose plug-in has it. One that none has will be refused."""
    trees = [dict(tree) for tree in trees]
    for role in ("method", "task"):
        keys = [declared_keys(role, str(tree.get(role)), questions) for tree in trees]
        known = {key for declared in keys for key in declared}
        for tree, declared in zip(trees, keys, strict=True):
            if isinstance(given := tree.get(f"{role}_settings"), dict):
                tree[f"{role}_settings"] = {
                    key: given[key] for key in given if key in declared or key not in known
                }
    return trees
