"""Tables and text as data sets. docs/tables.md gives the rules.

A file becomes a `Sheet` of text cells. Each site's training rows give a `SiteSummary`, the summaries merge
into one `Encoding`, and that turns rows into inputs. Only `noised.py` imports torch.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from warnings import warn as python_warning

import numpy as np

from peer.data.labels import choose
from peer.data.records import Dataset
from peer.data.tables import assemble, sites
from peer.data.tables.cells import composed, to_numpy
from peer.data.tables.encoding import Encoding
from peer.data.tables.files import is_table, is_text, read_table, read_texts
from peer.data.tables.merge import unknown_columns
from peer.data.tables.sheet import Warnings
from peer.data.tables.sources import files_in, holds_tables
from peer.data.tables.summary import SiteSummary, SummaryFile
from peer.data.tables.targets import class_names, wanted_classes
from protocol.config.settings import Data, Privacy
from protocol.errors import InputError
from protocol.record.files import write_atomically

__all__ = ["blank", "holds_tables", "load", "load_each", "read_inputs", "write_summary"]

EXACT = Privacy()


def load(
    data: Data,
    preprocessing: dict[str, Any] | None = None,
    privacy: Privacy = EXACT,
    *,
    group_by: str | None = None,
) -> Dataset:
    """`data.source`, site after site in the files' order. `group_by` stands for a partition `column:NAME`."""
    if group_by:
        data = data.model_copy(update={"partition": f"column:{group_by}"})
    encoding = assemble.agreed_encoding(data, preprocessing, privacy)
    source = assemble.read(data.source, data, encoding)
    classes = wanted_classes(data)
    if classes:
        classes = encoding.classes if encoding else choose(classes, sites.class_names(source))
    # Where members bring their own tables, this one is the planner's example, and is known to all.
    (dataset,) = assemble.datasets(
        [source], None, classes, data, encoding, EXACT if data.folders else privacy
    )
    for purpose, samples in (("train", dataset.train), ("score", dataset.test)):
        if not len(samples):
            raise InputError(
                "; ".join([f"{data.source} has no row to {purpose} on", *(t for _, t in dataset.warnings)])
            )
    return dataset


def load_each(
    data: Data, sources: Sequence[str], preprocessing: dict[str, Any] | None = None, privacy: Privacy = EXACT
) -> list[Dataset]:
    """One data set for each source, all with one encoding. Any split may be empty.

    With `data.test`, nothing is held out, and every test split is that source's (or all of it, if it is not
    split). Calls that see different sources agree only if given `preprocessing` or `data.summaries`.
    """
    encoding = assemble.agreed_encoding(data, preprocessing, privacy)
    found = [assemble.read(source, data, encoding) for source in sources]
    exam = assemble.read(data.test, data, encoding) if data.test else None
    return assemble.datasets(found, exam, wanted_classes(data), data, encoding, privacy)


def write_summary(
    data: Data, source: str, out: Path, privacy: Privacy = EXACT
) -> tuple[tuple[str, str], ...]:
    """Write the summary of one member's training rows, for `data.summaries`. Returns the warnings."""
    found = assemble.read(source, data, None)
    train, _ = sites.split(found, wanted_classes(data), data, hold=not data.test)
    if privacy.epsilon is None:
        summaries, releases = [sites.summarize(part, found.text, data) for part in train], None
    else:
        from peer.data.tables import noised

        parts = [(part, found.text) for part in train]
        summaries, releases = noised.summaries(parts, data, privacy, wanted_classes(data))
    file = SummaryFile(sites=tuple(summaries), releases=releases)
    write_atomically(out, file.model_dump_json(indent=1) + "\n")
    warnings = assemble.warnings_of(found)
    warnings += [("unknown-column", text) for text in unknown_columns(summaries, data)]
    if not data.classes and any(site.label.rare_classes for site in summaries):
        text = (
            f"classes with fewer than {data.min_count} training rows are not named; list all with --classes"
        )
        warnings.append(("unknown-class", f"{out}: {text}"))
    if releases:
        warnings += _hidden_by_noise(train, summaries, data)
    return tuple(dict.fromkeys(warnings))


def _hidden_by_noise(parts: list[sites.Part], summaries: list[SiteSummary], data: Data) -> Warnings:
    """For the member's own eyes."""
    found = Warnings()
    for part, summary in zip(parts, summaries, strict=True):
        if hidden := [repr(column.name) for column in summary.columns if column.kind == "too few"]:
            text = f"too few like values to show through the noise, in {', '.join(hidden)}"
            found.append(("too-small", f"{text}; other sites' summaries, or an example table, can stand in"))
        is_classes = summary.label.values == "names" and not data.classes
        if is_classes and len(class_names(part.label, part.rows)[0]) > len(summary.label.classes):
            found.append(("unknown-class", "the noise hides some rare classes; list all with --classes"))
    return found


def blank(data: Data, preprocessing: dict[str, Any] | None = None, privacy: Privacy = EXACT) -> Dataset:
    """A data set without rows, but with the classes, shape and preprocessing that `data.summaries` give."""
    encoding = assemble.agreed_encoding(data, preprocessing, privacy)
    if encoding is None:
        raise InputError("without the members' tables, name the summary of each in data.summaries")
    nothing = assemble.no_samples(encoding)
    return assemble.dataset(nothing, nothing, encoding, list(encoding.warnings))


def read_inputs(
    paths: Sequence[str | Path],
    preprocessing: dict[str, Any],
    warn: Callable[[str, str], object] = lambda kind, text: python_warning(text, stacklevel=3),
) -> tuple[list[str], np.ndarray]:
    """The names and inputs to predict on: `FILE:ROW` for each row of a table, and `FILE` for a text file.

    A path may be a folder of these. `warn` is given the kind and text of each warning.
    """
    encoding = Encoding.checked(preprocessing, "the stored preprocessing")
    names: list[str] = []
    inputs = [encoding.inputs([])]
    for file in (file for path in paths for file in _input_files(Path(path).expanduser(), encoding)):
        if encoding.text and is_text(file):
            names.append(str(file))
            inputs.append(to_numpy(composed(read_texts([file]))))
            continue
        sheet = read_table(file, encoding.notation, encoding.headings)
        names += [f"{file}:{row}" for row in sheet.row_numbers.tolist()]
        inputs.append(encoding.inputs([(sheet, np.arange(len(sheet)))]))
        for kind, text in sheet.warnings:
            warn(kind, text)
    return names, np.concatenate(inputs)


def _input_files(path: Path, encoding: Encoding) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [file for file in files_in(path) if is_table(file) or (encoding.text and is_text(file))]
    if not files:
        raise InputError(f"{path} holds no table{' and no .txt file' if encoding.text else ''}")
    return files
