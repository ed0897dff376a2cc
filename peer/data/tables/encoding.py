"""The stored preprocessing, and how it turns the rows of a sheet into inputs."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from peer.data.records import MAX_BYTES
from peer.data.tables.cells import heading_key, to_numpy
from peer.data.tables.limits import check_limit
from peer.data.tables.sheet import Column, Notation, Sheet
from protocol.config.strict import Strict
from protocol.privacy.accounting import Release


class Feature(Strict):
    """One column. Its inputs are the standardized value or the categories, then `other`, then `flag`."""

    name: str
    kind: Literal["number", "date", "category"]
    mean: float = 0
    std: float = Field(default=1, gt=0)
    categories: tuple[str, ...] = ()
    other: bool = False  # an input that is 1 for any category not listed
    flag: bool = False  # an input that is 1 where the value is missing
    optional: bool = False  # a table may lack the column, which is then missing in every row

    @property
    def width(self) -> int:
        return (len(self.categories) if self.kind == "category" else 1) + self.other + self.flag

    def fill(self, inputs: np.ndarray, sheet: Sheet, rows: np.ndarray) -> None:
        """Write this feature's inputs, over zeros."""
        if self.optional and not sheet.get(self.name):
            sheet.warnings.append(
                ("missing-values", f"{sheet.path} lacks {self.name!r}: it counts as missing")
            )
            inputs[:, -1] = 1
            return
        column = sheet.require(self.name)
        fill = self._fill_categories if self.kind == "category" else self._fill_values
        missing = fill(inputs, column, rows)
        if self.flag:
            inputs[:, -1] = missing
        elif missing.any():
            stand_in = "no category" if self.kind == "category" else "the mean"
            text = f"{sheet.path}: {self.name!r} is given {stand_in} where it is missing"
            sheet.warnings.append(("missing-values", f"{text}: {sheet.describe(rows[missing])}"))

    def _fill_values(self, inputs: np.ndarray, column: Column, rows: np.ndarray) -> np.ndarray:
        values = column.days(rows) if self.kind == "date" else column.numbers(rows)
        scaled = np.nan_to_num((values - self.mean) / self.std)
        if (huge := rows[np.abs(scaled) > np.finfo(np.float32).max]).size:
            raise column.fault(huge[0], "is too large")
        inputs[:, 0] = scaled
        return np.isnan(values)

    def _fill_categories(self, inputs: np.ndarray, column: Column, rows: np.ndarray) -> np.ndarray:
        names, codes = column.names(rows, lower=True)
        positions = to_numpy(pc.index_in(names, pa.array(self.categories, pa.string())).fill_null(-1))[codes]
        missing = ~column.is_filled[rows]
        inputs[positions >= 0, positions[positions >= 0]] = 1
        unknown = (positions < 0) & ~missing
        if self.other:
            inputs[:, len(self.categories)] = unknown
        if unknown.any():
            sheet, effect = column.sheet, "share one input" if self.other else "count as no category"
            text = f"{sheet.path}: rare or unknown categories of {self.name!r} {effect}"
            sheet.warnings.append(("unknown-category", f"{text}: {sheet.describe(rows[unknown])}"))
        return missing


class Encoding(Strict):
    """`Dataset.preprocessing` is this, as JSON."""

    format: Literal["table", "text"]
    label: str
    classes: tuple[str, ...] = ()
    label_mean: float | None = None  # of a number's training rows
    label_std: float | None = None
    text: str | None = None
    features: tuple[Feature, ...] = ()
    width: int = 0  # of a table's inputs
    left_out: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None
    missing: tuple[str, ...] = ()
    warnings: tuple[tuple[str, str], ...] = ()  # what was left out or guessed in making it
    releases: tuple[Release, ...] = ()  # what it has cost each site's privacy budget

    @property
    def notation(self) -> Notation:
        return Notation(self.decimal, self.missing)

    @property
    def headings(self) -> list[str]:
        """The columns that inputs are made of."""
        return [self.text] if self.text else [feature.name for feature in self.features]

    def inputs(self, pieces: list[tuple[Sheet, np.ndarray]]) -> np.ndarray:
        """The inputs of some rows of each sheet, in one array."""
        count = sum(len(rows) for _, rows in pieces)
        if pieces:
            things = f"bytes of inputs, at {self.width:,} a row; leave columns out with data.ignore"
            check_limit(pieces[0][0].path, 4 * count * self.width, MAX_BYTES, things)
        inputs = np.empty(count, object) if self.text else np.zeros((count, self.width), np.float32)
        start = 0
        for sheet, rows in pieces:
            own = inputs[start : start + len(rows)]
            start += len(rows)
            if self.text:
                own[:] = sheet.require(self.text).strings(rows)
                if (empty := rows[own == ""]).size:
                    text = f"{sheet.path}: the text is empty: {sheet.describe(empty)}"
                    sheet.warnings.append(("missing-values", text))
            else:
                self._fill(own, sheet, rows)
        return inputs

    def _fill(self, inputs: np.ndarray, sheet: Sheet, rows: np.ndarray) -> None:
        start = 0
        for feature in self.features:
            feature.fill(inputs[:, start : start + feature.width], sheet, rows)
            start += feature.width
        known = set(map(heading_key, [self.label, *self.headings, *self.left_out]))
        if new := [repr(column.heading) for key, column in sheet.columns.items() if key not in known]:
            text = f"{sheet.path}: left out, since the training rows had no such column: {', '.join(new)}"
            sheet.warnings.append(("column-left-out", text))
