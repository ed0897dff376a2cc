"""`--from RUN`: a new run takes over an earlier one's classes, its model, and its absent members' sets.

All of it is copied into the new run's folder before any peer starts, so the earlier one may then be deleted.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from peer.data.labels import positions
from peer.data.merging import with_classes
from peer.data.records import Dataset, Samples
from peer.learning.pretrained import load_fitting, read_weights
from peer.runtime.formats import as_set, read_set, run_schema, set_files, stored_schema, write_set
from peer.runtime.initial import restore_unsaved
from peer.tasks.registry import build_model, make_task
from protocol.config.sizes import Schema
from protocol.config.spec import RunSpec
from protocol.errors import InputError
from protocol.record import events as e
from protocol.record.files import write_atomically
from protocol.record.folder import RunFolder
from protocol.record.ledger import InheritedLedgers, inherited_ledgers
from protocol.record.roster import latest_news, learners, read_roster
from protocol.record.states import states_of


class Legacy(NamedTuple):
    """What an earlier member leaves behind, by the earlier run's classes."""

    member: int | None  # None for one of a still earlier run
    counts: np.ndarray
    samples: Samples | None


class Earlier:
    def __init__(self, path: Path) -> None:
        self.run = RunFolder(path)
        self.spec, every = read_roster(self.run, self.run.read_spec())
        self.histories = {node: every[node] for node in learners(self.spec, every)}
        self._forgotten = {node for node, view in latest_news(every).items() if view.forgotten}
        states = states_of(self.spec, every)
        self.finished = [node for node in self.histories if states[node] == "finished"]
        saved = [node for node in self.finished if self.run.peer(node).model.exists()]
        if not saved:
            raise InputError(f"--from {path}: no peer of that run has finished; resume it first")
        self.model = self.run.peer(saved[0]).model
        self.schema = run_schema(self.run, saved[0])

    def legacies(self) -> Iterator[Legacy]:
        for held, samples, _ in map(read_set, set_files(self.run.inherited)):
            yield Legacy(None, np.array(held.counts), samples)
        for node, history in self.histories.items():
            if node in self._forgotten:
                continue
            copies = sorted(self.run.path.glob(f"peers/*/sets/{node}.npz"))
            if copies:
                held, samples, _ = read_set(copies[0])
                yield Legacy(node, np.array(held.counts), samples)
            elif ready := history.last(e.Ready):
                yield Legacy(node, np.array(ready.class_counts), self._collected_set(node))

    def _collected_set(self, node: int) -> Samples | None:
        """A folder from `launcher collect` has each set only as its owner wrote it."""
        if not (path := self.run.peer(node).synthetic).exists():
            return None
        with np.load(path) as file:
            return Samples(file["images"], file["labels"])

    def is_still_there(self, member: int | None, now: RunSpec) -> bool:
        """Whether an earlier member's samples are in the new run too, as far as the settings tell."""
        before = self.spec
        if now.privacy.epsilon is not None and before.privacy.epsilon is not None:
            return False  # its budget may not pay for another set
        if not before.data.folders and not now.data.folders and before.data.source == now.data.source:
            # A leaver's samples are dealt again. Its set does no harm, but its statistics would count twice.
            return member in self.finished or (member is not None and now.trades_statistics)
        if member is None or member not in self.finished or not before.data.folders:
            return False
        source = before.data.folders[member] if member < before.nodes else "private"
        if source != "private" and "private" not in now.data.folders:
            return source in now.data.folders
        return before.name(member) in (now.names or ())


def carried_on(spec: RunSpec, run: RunFolder, loaded: Sequence[Dataset], whole: bool = True) -> list[Dataset]:
    """The data with the run's classes, which may be more than it has. A new run also stores what it inherits.

    `whole` says that `loaded` holds all members' samples.
    """
    if spec.from_run:  # inherited sets may teach what no member holds; `_store_sets` names the rest
        loaded = [
            replace(data, warnings=tuple(w for w in data.warnings if w[0] != "untrained_classes"))
            for data in loaded
        ]
    if stored := stored_schema(run):
        keeps_classes = bool(stored.classes) and (spec.from_run or spec.data.folders)
        return [with_classes(data, stored.classes) if keeps_classes else data for data in loaded]
    if not spec.from_run:
        return list(loaded)
    earlier = Earlier(Path(spec.from_run))
    old, new = earlier.schema, loaded[0].schema
    if (old.shape, old.dtype, bool(old.classes)) != (new.shape, new.dtype, bool(new.classes)):
        raise InputError(
            f"--from {spec.from_run}: its model takes {old.dtype} inputs of {old.shape}, and this data has "
            f"{new.dtype} inputs of {new.shape}; both must also have classes, or neither"
        )
    if new.classes and not spec.data.classes:
        added = np.array(new.classes)[positions(new.classes, old.classes) < 0]
        loaded = [with_classes(data, [*old.classes, *added.tolist()]) for data in loaded]
    schema = loaded[0].schema
    held = np.ones(schema.strata, bool)
    if whole and schema.classes:
        held = np.isin(np.arange(schema.strata), np.concatenate([data.train.labels for data in loaded]))
    if spec.privacy.epsilon is not None:
        ledgers = inherited_ledgers(earlier.run, earlier.spec, earlier.histories, spec)
        write_atomically(InheritedLedgers.path(run), ledgers.model_dump_json(indent=1))
        held[:] = True  # which classes members hold is theirs to release
    warnings = tuple(("inheritance", text) for text in _store_sets(spec, run, earlier, schema, held))
    return [replace(data, warnings=data.warnings + warnings) for data in loaded]


def _store_sets(
    spec: RunSpec, run: RunFolder, earlier: Earlier, schema: Schema, held: np.ndarray
) -> list[str]:
    """Keep absent members' sets, and of the others' the classes that nobody holds now. Gives warnings."""
    old = earlier.schema.classes
    places = positions(old, schema.classes) if old else np.zeros(1, int)
    replayed, stored = np.zeros(schema.strata, bool), 0
    usable = earlier.spec.trades_statistics == spec.trades_statistics
    for member, counts, samples in earlier.legacies() if usable else ():
        wanted = (places >= 0) & ~(held[places] & earlier.is_still_there(member, spec))
        if samples is None or not counts[wanted].any():
            continue
        if old:
            samples = Samples(samples.inputs, places[samples.labels]).take(wanted[samples.labels])
            replayed[samples.labels] = True
        counted = np.bincount(places[wanted], counts[wanted], schema.strata).astype(int).tolist()
        write_set(
            run.inherited / f"{stored}.npz", as_set(stored, 0, counted, samples, schema), 0, samples, schema
        )
        stored += 1
    warnings = [f"the sets of {earlier.spec.method_label} are of no use to {spec.method_label}"] * (
        not usable
    )
    if dropped := [name for name, place in zip(old, places, strict=False) if place < 0]:
        warnings.append(f"--classes leaves out {', '.join(dropped)}, which the earlier run knew")
    if spec.synthetic.use in ("off", "only"):
        replayed[:] = False
        warnings += [f"{spec.method_label} does not train on the {stored} inherited sets"] * bool(stored)
    if lost := [name for name, kept in zip(schema.classes, held | replayed, strict=False) if not kept]:
        warnings.append(
            f"no member holds {', '.join(lost)}, and no set is replayed: the model will forget them"
        )
    return warnings


def take_model(spec: RunSpec, schema: Schema, module: nn.Module) -> None:
    """Load the earlier model. Where a tensor has a row for each class, rows follow their classes by name."""
    assert spec.from_run
    earlier = Earlier(Path(spec.from_run))
    old, given, state = earlier.schema.classes, read_weights(earlier.model), module.state_dict()
    if old != schema.classes:
        wider = build_model(make_task(spec, schema.model_copy(update={"classes": (*schema.classes, "")})))
        places = torch.from_numpy(positions(old, schema.classes))
        for name, tensor in wider.state_dict().items():
            if name in given and tensor.shape != state[name].shape:
                axis = [a != b for a, b in zip(tensor.shape, state[name].shape, strict=True)].index(True)
                rows, before = state[name].movedim(axis, 0).clone(), given[name].movedim(axis, 0)
                if before.shape == (len(old), *rows.shape[1:]):
                    rows[places[places >= 0]] = before[places >= 0]
                    given[name] = rows.movedim(0, axis)
    restore_unsaved(module, earlier.run)
    load_fitting(module, given, f"--from {spec.from_run}: its model is not this run's {spec.model.name}")
