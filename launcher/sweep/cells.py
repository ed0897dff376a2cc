"""A sweep's cells: each planned, named, and checked before any starts."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from launcher.inputs.files import blame
from launcher.plan.graph import REDRAWN
from launcher.plan.planning import Plan, plan
from launcher.plan.questions import Questions
from launcher.runs import children
from launcher.runs.supervisor import MAX_LOCAL_PEERS
from launcher.sweep.facets import as_typed, differing, facets, flat, key_of, names, same
from launcher.sweep.grid import paired, read_grid, where_declared
from launcher.sweep.identity import RunDigest, digest_of, forget_contents, setup_digest
from launcher.sweep.manifest import Entry
from launcher.sweep.stored import FORMER_MIRRORING, StoredRuns
from protocol.config.presets import Tree
from protocol.config.spec import RunSpec
from protocol.errors import InputError
from protocol.record.folder import RunFolder

MAX_NAME = 100


@dataclass(frozen=True)
class Cell:
    plan: Plan
    entry: Entry
    path: Path
    title: str
    written: Tree  # its settings as the user wrote them, flat
    has_former_defaults: bool  # an earlier release began it, under other defaults


def plan_cells(file: Path, out: Path, overrides: Tree, content: Tree | None = None) -> list[Cell]:
    """In order of seed, so that a sweep cut short has whole comparisons. Equal cells count once."""
    forget_contents()
    requests = read_grid(file, overrides, content)
    questions = Questions()
    with blame(file):
        trees = where_declared(paired([asked.settings for asked in requests]), questions)
    plans = []
    for asked, tree in zip(requests, trees, strict=True):
        with blame(f"{file}: the cell with {asked.choices}" if asked.choices else file):
            plans.append(plan(tree, questions))
            if plans[-1].spec.nodes > MAX_LOCAL_PEERS:
                raise InputError(f"a sweep runs on one machine, so with at most {MAX_LOCAL_PEERS} peers")
    stored = StoredRuns(out)
    former = [stored.begun_earlier(tree, today, questions) for tree, today in zip(trees, plans, strict=True)]
    redrawn = {_draw(each.spec) for each in (*plans, *former) if each and REDRAWN in dict(each.spec.warnings)}
    for index, (tree, then) in enumerate(zip(trees, former, strict=True)):
        if then and _trains_otherwise(then.spec, plans[index].spec):  # so it is no seed of today's group
            plans[index] = then
        elif _draw(plans[index].spec) in redrawn:  # so that methods with and without repair stay paired
            plans[index] = plan(tree, questions, redraw=True)
    tables = [facets(planned.spec) for planned in plans]
    titles = names(tables, [*differing(tables), "seed"])
    cells: dict[RunDigest, Cell] = {}
    for asked, tree, planned, then, table, title in zip(
        requests, trees, plans, former, tables, titles, strict=True
    ):
        spec, setup = planned.spec, setup_digest(planned.spec, planned.owners)
        digest, found = digest_of(spec, setup), stored.folder_of(then or planned)
        path = found.path if found else out / f"{_slug(title)}_{digest}"
        local = Path(spec.data.source).is_absolute() and asked.dataset not in (None, spec.data.source)
        entry = Entry(
            folder=path.name,
            setup=setup,
            label=asked.label,
            stands_for=as_typed(asked.dataset) if local else None,
            facets=table,
        )
        cells.setdefault(digest, Cell(then or planned, entry, path, title, flat(tree), then is not None))
    return sorted(cells.values(), key=lambda cell: cell.plan.spec.seed)


def _trains_otherwise(then: RunSpec, today: RunSpec) -> bool:
    as_today = then.train.model_copy(update={"flip": today.train.flip})  # grey pictures were never mirrored
    return FORMER_MIRRORING in dict(then.warnings) or (as_today, then.synthetic) != (
        today.train,
        today.synthetic,
    )


def _draw(spec: RunSpec) -> tuple[object, ...]:
    """All that decides a generated graph, and whether the schedule cuts it."""
    return spec.topology, spec.nodes, len(spec.edges), spec.seed, frozenset(spec.churn.events)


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
    return [as_typed(value) for value in found if value is not None]


def notes(cells: Sequence[Cell]) -> list[str]:
    found = list(dict.fromkeys(note for cell in cells for note in cell.plan.notes))
    if former := sum(cell.has_former_defaults for cell in cells):
        found.append(
            f"runs that an earlier release began keep that release's defaults: {former}; "
            "delete a run's folder to have it under today's defaults"
        )
    lengths = {
        cell.plan.spec.method_label: cell.plan.spec.train.rounds
        for cell in cells
        if not cell.written.keys() & {"rounds", "epochs"}
    }
    if len(set(lengths.values())) > 1:
        each = ", ".join(f"{method} {rounds}" for method, rounds in lengths.items())
        found.append(f"each method runs its own number of rounds ({each}); set `rounds` to make them equal")
    return found


def check_inputs(cells: Sequence[Cell]) -> None:
    """Load each data set and build each model once, as only a host can."""
    distinct = {}
    for cell in cells:
        spec = cell.plan.spec
        checked = {"data", "model", "nodes", "device", "task", "task_settings", "from_run"}
        own_code = (
            {"method", "method_settings", "exchange"} if spec.plugins.keys() & {"method", "codec"} else set()
        )
        distinct[spec.model_dump_json(include=checked | own_code)] = cell
    for cell in distinct.values():
        with tempfile.TemporaryDirectory(prefix="remnant-") as folder, blame(cell.title):
            cell.plan.write(RunFolder(Path(folder)))
            children.call("check", folder)
