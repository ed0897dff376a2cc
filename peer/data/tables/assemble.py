"""From sources to data sets: agree on an encoding, then apply it to each source."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from peer.data.records import Dataset, Samples
from peer.data.tables import sites, targets
from peer.data.tables.cells import heading_key
from peer.data.tables.encoding import Encoding
from peer.data.tables.files import reading
from peer.data.tables.merge import merge
from peer.data.tables.sheet import Notation, Warnings
from peer.data.tables.sites import Part
from peer.data.tables.sources import Source, read_source
from peer.data.tables.summary import SummaryFile
from protocol.config.settings import Data, Privacy
from protocol.errors import InputError
from protocol.privacy.accounting import Accountant


def agreed_encoding(data: Data, preprocessing: dict[str, Any] | None, privacy: Privacy) -> Encoding | None:
    """The encoding that is settled before any row is read: a stored one, or that of `data.summaries`."""
    if preprocessing:
        return Encoding.checked(preprocessing, "the stored preprocessing")
    if not (files := [_read_summary(Path(name).expanduser(), privacy) for name in data.summaries]):
        return None
    encoding = merge([site for file in files for site in file.sites], targets.wanted_classes(data), data)
    # Nothing says which member a summary is from, so each is charged for the costliest.
    if costs := [release for file in files for release in file.releases or ()]:
        worst = replace(min(costs, key=lambda cost: cost.noise), delta=max(cost.delta for cost in costs))
        return encoding.model_copy(update={"releases": (worst,)})
    return encoding


def _read_summary(path: Path, privacy: Privacy) -> SummaryFile:
    with reading(path):
        text = path.read_text("utf-8")
    try:
        file = SummaryFile.checked(json.loads(text), str(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not a site's summary: {error}") from None
    if privacy.epsilon is not None:
        again = f"have its site run `launcher summarize --epsilon {privacy.epsilon:g}`"
        if file.releases is None:
            raise InputError(f"{path} is exact, which no budget covers; {again}, or give --epsilon none")
        if not Accountant(privacy.epsilon, privacy.delta).noise_left(file.releases):
            raise InputError(f"{path} has cost this run's whole privacy budget; raise that, or {again}")
    return file


def read(source: str, data: Data, encoding: Encoding | None) -> Source:
    if not encoding:
        return read_source(source, data.label, data.text, Notation(data.decimal, data.missing))
    if data.label and heading_key(data.label) != heading_key(encoding.label):
        raise InputError(
            f"the stored preprocessing is for the label {encoding.label!r}, and not {data.label!r}"
        )
    notation = Notation(data.decimal or encoding.decimal, (*encoding.missing, *data.missing))
    found = read_source(source, encoding.label, encoding.text or data.text, notation)
    if bool(found.text) != bool(encoding.text):
        raise InputError(f"{source} is not read as a {encoding.format}, which the preprocessing is for")
    return found


def warnings_of(source: Source) -> Warnings:
    sheets = [*(sheet for _, sheet in source.train), *source.test]
    return [*source.warnings, *(warning for sheet in sheets for warning in sheet.warnings)]


def datasets(
    found: Sequence[Source],
    exam: Source | None,
    classes: tuple[str, ...],
    data: Data,
    encoding: Encoding | None,
    privacy: Privacy,
) -> list[Dataset]:
    """One data set for each source. With `exam`, all are scored on that, and nothing is held out."""
    splits = [sites.split(source, classes, data, hold=exam is None) for source in found]
    if encoding is None:
        trained = [
            (part, source.text) for source, (train, _) in zip(found, splits, strict=True) for part in train
        ]
        encoding = _encoding_of(trained, classes, data, privacy)
    common = None
    if exam:
        whole, test = sites.split(exam, classes, data, hold=False)
        common = _samples(test or whole, encoding)[0]
        if not len(common):
            raise InputError(f"{data.test} has no test row of the classes {', '.join(encoding.classes)}")
    made = []
    for source, (train, test) in zip(found, splits, strict=True):
        samples, train = _samples(train, encoding)
        scored = _samples(test, encoding)[0] if common is None else common
        warnings = [*encoding.warnings, *warnings_of(source), *(warnings_of(exam) if exam else ())]
        made.append(dataset(samples, scored, encoding, warnings, sites.groups(train, data)))
    return made


def _encoding_of(
    parts: list[tuple[Part, str | None]], classes: tuple[str, ...], data: Data, privacy: Privacy
) -> Encoding:
    if privacy.epsilon is None:
        return merge([sites.summarize(part, text, data) for part, text in parts], classes, data)
    from peer.data.tables import noised  # which imports torch

    summaries, releases = noised.summaries(
        parts, data, privacy, classes or noised.dealers_classes(parts, data)
    )
    return merge(summaries, classes, data).model_copy(update={"releases": releases})


def dataset(
    train: Samples, test: Samples, encoding: Encoding, warnings: Warnings, groups: np.ndarray | None = None
) -> Dataset:
    stored = encoding.model_dump(mode="json", exclude=None if encoding.releases else {"releases"})
    return Dataset(train, test, encoding.classes, stored, tuple(dict.fromkeys(warnings)), groups)


def no_samples(encoding: Encoding) -> Samples:
    return Samples(encoding.inputs([]), np.empty(0, np.int64 if encoding.classes else np.float32))


def _samples(parts: list[Part], encoding: Encoding) -> tuple[Samples, list[Part]]:
    """The encoded rows whose class the encoding knows, and the parts that are left of them."""
    labels, kept = [no_samples(encoding).labels], []
    for part in parts:
        known = targets.labelled(part.label, part.rows, encoding.classes)
        if len(known) < len(part.rows):
            unknown = part.sheet.describe(np.setdiff1d(part.rows, known.inputs))
            text = (
                f"{part.sheet.path}: left out, since the model has no such class (see --classes): {unknown}"
            )
            part.sheet.warnings.append(("unknown-class", text))
        labels.append(known.labels)
        kept.append(replace(part, rows=known.inputs))
    return Samples(encoding.inputs([(part.sheet, part.rows) for part in kept]), np.concatenate(labels)), kept
