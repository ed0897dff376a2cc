"""Tables and text as data sets. docs/tables.md gives the rules.

A file becomes a `Sheet` of text cells. Each site's training rows give a `SiteSummary`, the summaries merge
into one `Encoding`, and that turns rows into inputs. Nothing here imports torch.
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
from peer.data.tables.sources import files_in, holds_tables
from peer.data.tables.summary import SummaryFile
from peer.data.tables.targets import wanted_classes
from protocol.config.settings import Data
from protocol.errors import InputError
from protocol.record.files import write_atomically

__all__ = ["blank", "holds_tables", "load", "load_each", "read_inputs", "write_summary"]


def load(data: Data, preprocessing: dict[str, Any] | None = None, *, group_by: str | None = None) -> Dataset:
    """`data.source`, site after site in the files' order. `group_by` stands for a partition `column:NAME`."""
    if group_by:
        data = data.model_copy(update={"partition": f"column:{group_by}"})
    encoding = assemble.agreed_encoding(data, preprocessing)
    source = assemble.read(data.source, data, encoding)
    classes = wanted_classes(data)
    if classes:
        classes = encoding.classes if encoding else choose(classes, sites.class_names(source))
    (dataset,) = assemble.datasets([source], None, classes, data, encoding)
    for purpose, samples in (("train", dataset.train), ("score", dataset.test)):
        if not len(samples):
            raise InputError(
                "; ".join([f"{data.source} has no row to {purpose} on", *(t for _, t in dataset.warnings)])
            )
    return dataset


def load_each(
    data: Data, sources: Sequence[str], preprocessing: dict[str, Any] | None = None
) -> list[Dataset]:
    """One data set for each source, all with one encoding. Any split may be empty.

    With `data.test`, nothing is held out, and every test split is that source's (or all of it, if it is not
    split). Calls that see different sources agree only if given `preprocessing` or `data.summaries`.
    """
    encoding = assemble.agreed_encoding(data, preprocessing)
    found = [assemble.read(source, data, encoding) for source in sources]
    exam = assemble.read(data.test, data, encoding) if data.test else None
    return assemble.datasets(found, exam, wanted_classes(data), data, encoding)


def write_summary(data: Data, source: str, out: Path) -> tuple[tuple[str, str], ...]:
    """Write the summary of one member's training rows, for `data.summaries`. Returns the warnings."""
    found = assemble.read(source, data, None)
    train, _ = sites.split(found, wanted_classes(data), data, hold=not data.test)
    summaries = tuple(sites.summarize(part, found.text, data) for part in train)
    write_atomically(out, SummaryFile(sites=summaries).model_dump_json(indent=1) + "\n")
    warnings = assemble.warnings_of(found)
    warnings += [("unknown-column", text) for text in unknown_columns(summaries, data)]
    if not data.classes and any(site.label.rare_classes for site in summaries):
        text = (
            f"classes with fewer than {data.min_count} training rows are not named; list all with --classes"
        )
        warnings.append(("unknown-class", f"{out}: {text}"))
    return tuple(dict.fromkeys(warnings))


def blank(data: Data, preprocessing: dict[str, Any] | None = None) -> Dataset:
    """A data set without rows, but with the classes, shape and preprocessing that `data.summaries` give."""
    encoding = assemble.agreed_encoding(data, preprocessing)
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
