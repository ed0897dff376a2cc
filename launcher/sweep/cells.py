"""A sweep's cells: each planned, named, and checked before any starts."""

import contextlib
import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from launcher import children, request
from launcher.inputs.files import blame
from launcher.plan import Plan, plan
from launcher.runs import read_spec
from launcher.supervisor import MAX_LOCAL_PEERS
from launcher.sweep.facets import differing, facets, flat, key_of, names, same, shown
from launcher.sweep.grid import paired, read_grid
from launcher.sweep.identity import (
    Mark,
    content_of,
    has_same_files,
    mark_in,
    mark_of,
    setup_digest,
    stored_setup,
)
from launcher.sweep.manifest import Entry
from protocol.errors import InputError
from protocol.layout import RunFolder
from protocol.presets import Tree

MAX_NAME = 100


@dataclass(frozen=True)
class Cell:
    plan: Plan
    entry: Entry
    path: Path
    title: str
    written: Tree  # its settings as the user wrote them, flat


def plan_cells(file: Path, out: Path, assignments: Sequence[str]) -> list[Cell]:
    """In order of seed, so that a sweep cut short has whole comparisons. Equal cells count once."""
    content_of.cache_clear()
    wishes = read_grid(file, request.gather(assignments=assignments))
    trees = paired([wish.settings for wish in wishes])
    plans = []
    for wish, tree in zip(wishes, trees, strict=True):
        with blame(f"{file}: the cell with {wish.choices}" if wish.choices else file):
            plans.append(plan(tree))
            if plans[-1].spec.nodes > MAX_LOCAL_PEERS:
                raise InputError(f"a sweep runs on one machine, so with at most {MAX_LOCAL_PEERS} peers")
    tables = [facets(planned.spec) for planned in plans]
    titles = names(tables, [*differing(tables), "seed"])
    existing = _existing(out)
    cells: dict[Mark, Cell] = {}
    for wish, tree, planned, table, title in zip(wishes, trees, plans, tables, titles, strict=True):
        spec, setup = planned.spec, setup_digest(planned.spec, planned.owners)
        mark = mark_of(spec, setup)
        folder = existing.get(mark) or f"{_slug(title)}_{mark}"
        local = Path(spec.data.source).is_absolute() and wish.dataset not in (None, spec.data.source)
        entry = Entry(
            folder=folder,
            setup=setup,
            label=wish.label,
            stands_for=shown(wish.dataset) if local else None,
            facets=table,
        )
        cells.setdefault(mark, Cell(planned, entry, out / folder, title, flat(tree)))
    return sorted(cells.values(), key=lambda cell: cell.plan.spec.seed)


def _existing(out: Path) -> dict[Mark, str]:
    """The runs in `out`, by digest. The rest of a name changes when the grid gains an axis."""
    named, again = {}, {}
    for folder in map(RunFolder, sorted(file.parent for file in out.glob("*/run.json"))):
        if not (mark := mark_in(name := folder.path.name)):
            continue
        named[mark] = name
        with contextlib.suppress(InputError):  # a later Remnant, with more settings, has other digests
            spec = read_spec(folder)
            now = mark_of(spec, stored_setup(folder, spec))
            if has_same_files(folder, spec, mark, now):
                again[now] = name
    return again | named


def _slug(title: str) -> str:
    words = (re.sub(r"[^a-z0-9.]+", "-", part.lower()).strip("-") for part in title.split(", "))
    return "_".join(words)[:MAX_NAME]


def choose(cells: list[Cell], filters: Sequence[str]) -> list[Cell]:
    """The cells that have, for each key named, one of the values given for it."""
    wanted = defaultdict(list)
    for text in filters:
        key, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--only {text}: write it as key=value")
        wanted[key_of(key)].append(value.strip())
    chosen = cells
    for key, values in wanted.items():
        known = list(dict.fromkeys(value for cell in cells for value in _spellings(cell, key)))
        for value in values:
            if not any(same(value, other) for other in known):
                hint = f"the cells have {', '.join(known)}" if known else "there is no such setting"
                raise InputError(f"--only {key}={value} matches no cell: {hint}")
        chosen = [cell for cell in chosen if any(same(a, b) for a in values for b in _spellings(cell, key))]
    if not chosen:
        raise InputError(f"no cell has all of {', '.join(filters)}")
    return chosen


def _spellings(cell: Cell, key: str) -> list[str]:
    entry = cell.entry
    extra = {"label": entry.label, "dataset": entry.stands_for}
    found = (entry.facets.get(key), cell.written.get(key), extra.get(key))
    return [shown(value) for value in found if value is not None]


def notes(cells: Sequence[Cell]) -> list[str]:
    found = list(dict.fromkeys(note for cell in cells for note in cell.plan.notes))
    lengths = {
        cell.plan.spec.method: cell.plan.spec.train.rounds
        for cell in cells
        if not cell.written.keys() & {"rounds", "epochs"}
    }
    if len(set(lengths.values())) > 1:
        each = ", ".join(f"{method} {rounds}" for method, rounds in lengths.items())
        found.append(f"each method runs its own number of rounds ({each}); set `rounds` to make them equal")
    return found


def check_inputs(cells: Sequence[Cell]) -> None:
    """Load each data set and build each model once, as only a host can."""
    distinct = {
        (spec.data, spec.model, spec.nodes, spec.device): cell for cell in cells if (spec := cell.plan.spec)
    }
    for cell in distinct.values():
        with tempfile.TemporaryDirectory(prefix="remnant-") as folder, blame(cell.title):
            cell.plan.write(RunFolder(Path(folder)))
            children.call("peer.host", folder, "--prepare")
