"""From sources to a run's data sets: one preprocessing, one list of classes, and a test split."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from peer.data.images import classes as class_rules
from peer.data.images import folders
from peer.data.images.assemble import Reading
from peer.data.images.classes import coverage_warnings, warned
from peer.data.images.form import MIXED_SIDE, Form
from peer.data.images.preprocessing import Preprocessing, decide, decide_as_released, is_released
from peer.data.images.sources import Source, naming
from peer.data.labels import choose, hold_out, positions, relabel, shown, union
from peer.data.records import Dataset
from protocol.errors import InputError


def load(
    source: str,
    *,
    cache: Path,
    classes: Sequence[str] = (),
    size: int | None = None,
    channels: int | None = None,
    value_range: tuple[float, float] | None = None,
    mixed_side: int = MIXED_SIDE,
    label: str | None = None,
    preprocessing: Mapping[str, Any] | None = None,
) -> Dataset:
    """One data set, in its source's order. `classes` selects and orders, by name or by number.

    `preprocessing`, from an earlier `Dataset`, takes the place of `size`, `channels` and `value_range`.
    """
    form, classes = Form(size, channels, value_range, mixed_side), list(map(str, classes))
    found = Source(source, cache, Reading(label, released=is_released(preprocessing)))
    (data,) = _decoded([found], [], form, classes, preprocessing, whole=True)
    if classes:
        data = relabel(data, choose(classes, data.classes), exact=True)
    data = hold_out(data)
    trained = np.unique(data.train.labels)
    if classes and (absent := np.setdiff1d(range(len(data.classes)), trained)).size:
        raise InputError(f"{source} has no training sample of the class {data.classes[absent[0]]!r}")
    if not len(trained):
        raise InputError(f"{source} has no training sample with a label")
    if len(trained) < 2:
        raise InputError(
            f"{source} gives only the class {data.classes[trained[0]]!r}; training needs two or more"
        )
    if not np.isin(data.test.labels, trained).any():
        raise InputError(f"{source} has no test sample of any class that it has training samples of")
    return warned(data, coverage_warnings(data.classes, [data.train], [data.test]))


def load_each(
    sources: Sequence[str],
    *,
    cache: Path,
    classes: Sequence[str] = (),
    size: int | None = None,
    channels: int | None = None,
    value_range: tuple[float, float] | None = None,
    mixed_side: int = MIXED_SIDE,
    label: str | None = None,
    preprocessing: Mapping[str, Any] | None = None,
    test: str | None = None,
    whole: bool = True,
    skip_other_classes: bool = False,
    holdout: str = "classes",
) -> list[Dataset]:
    """One data set for each peer, all with the same classes and preprocessing. Any split may be empty.

    With `test`, nothing is held out, and every peer's test split is that source's (or all of it, if
    it is not split). `whole` says that these are all the sources of the run. If they are not, calls
    agree only if given `classes`, `size` and `channels`, and a source may hold no other class.
    """
    form, classes = Form(size, channels, value_range, mixed_side), list(map(str, classes))
    reading = Reading(label, tuple(name.strip() for name in classes), is_released(preprocessing))
    found = _surveyed([*sources, *([test] if test else [])], cache, reading)
    sets = _decoded(found[: len(sources)], found[len(sources) :], form, classes, preprocessing, whole)
    held = union(data.classes for data in sets)
    names = class_rules.planned(classes, held) if classes else held
    shared = [] if classes else class_rules.spelling_warnings(names, sets)
    skip, kept = skip_other_classes or reading.released, []
    for i, (source, data) in enumerate(zip(found, sets, strict=True)):
        notes = class_rules.check_unplanned(source.name, data, names, sets, whole or i == len(sources), skip)
        kept.append(warned(relabel(data, names), notes))
    if test:
        kept = [
            replace(data, warnings=tuple(w for w in data.warnings if w[0] != "one_split")) for data in kept
        ]
        scoring = kept.pop()
        common = scoring.test if len(sets[-1].test) else scoring.train
        if not len(common):
            raise InputError(f"{test} has no test sample of the classes {', '.join(names)}")
        kept = [warned(replace(data, test=common), scoring.warnings) for data in kept]
    else:
        kept = [hold_out(data, holdout) for data in kept]
    if whole:
        shared += coverage_warnings(names, [data.train for data in kept], [data.test for data in kept])
        if absent := [name for name, at in zip(names, positions(names, held), strict=True) if at < 0]:
            shared.append(("untrained_classes", f"no source has these classes: {shown(absent, 20)}"))
    return [warned(data, shared) for data in kept]


def _surveyed(names: Sequence[str], cache: Path, reading: Reading) -> list[Source]:
    """A source's only folder may be a class, or wrap the classes. The other sources' classes tell which."""
    found = [Source(name, cache, reading) for name in names]
    if reading.expected or reading.released:
        return found
    lone = [s.reader is folders.read and len(s.survey.classes) == 1 for s in found]
    known = union(s.survey.classes for s, alone in zip(found, lone, strict=True) if not alone)
    one_class = len(union(s.survey.classes for s in found)) == 1
    again = replace(reading, expected=None if one_class else known)
    return [
        Source(s.name, cache, again) if alone and again != reading else s
        for s, alone in zip(found, lone, strict=True)
    ]


def _decoded(
    trained: list[Source],
    scored: list[Source],
    form: Form,
    classes: Sequence[str],
    record: Mapping[str, Any] | None,
    whole: bool,
) -> list[Dataset]:
    """Every source under the run's preprocessing, without its unlabelled samples."""
    sources = trained + scored
    surveys = [source.survey for source in sources]
    with naming(shown(source.name for source in sources)):
        if is_released(record):
            steps = decide_as_released(surveys, form)
        elif record:
            steps = [Preprocessing.from_json(record)] * len(sources)
        else:
            steps = [decide(surveys[: len(trained)], form, surveys[len(trained) :], whole)] * len(sources)
    unlabelled = class_rules.marks_unlabelled({name for s in surveys for name in s.classes}, classes)
    sets = []
    for source, own in zip(sources, steps, strict=True):
        data = source.decode(own)
        if unlabelled and source.survey.numbered and not is_released(record):
            data = class_rules.without_unlabelled(data, source.name)
        unfit = own.unfit_for_files()
        sets.append(warned(data, [("unfit_for_files", unfit)] if unfit else []))
    return sets
