"""A site's summary under a privacy budget. Only the headings are exact. docs/privacy.md gives the rules."""

from collections.abc import Iterable
from statistics import NormalDist
from typing import Literal

import numpy as np
import pyarrow as pa

from peer.data.labels import union
from peer.data.tables import cells, targets
from peer.data.tables.kinds import is_among, is_ignored, is_named_as_identifier
from peer.data.tables.limits import MAX_CATEGORIES
from peer.data.tables.sheet import Column
from peer.data.tables.sites import Part, features_of
from peer.data.tables.summary import ColumnSummary, LabelSummary, Moments, SiteSummary
from peer.privacy.budget import Budget
from protocol.config.settings import Data, Privacy
from protocol.privacy.accounting import Release, noise_for

WHAT = "the table's summary: counts, means, spreads and common names"
NAMES_DELTA = 0.1  # the share of δ that is the chance of naming something which only one row has
LABEL_COLUMNS = 2  # the label gets as much as so many columns
LABEL_ALONE = 0.4  # of the summary's share, where there are no other columns
KIND, RANGE, MEAN, SPREAD = 0.15, 0.35, 0.25, 0.25  # of one column's share
POWERS = np.arange(-30, 71)  # of two; a number's size is the nearest of these
# How many deviations a size's count must stand out by: the commonest, those near it, and any other.
COMMONEST, NEAR, FAR = 4.5, 3.3, 6
NEAR_FACTOR = 8
SMALL_CODES = 12  # a column that stays below this may well have zeros, though too few to show
WIDENING = 0.25  # of the range, at each end
MISSING_DEVIATIONS = 2.5  # with fewer missing values than so many deviations, a column counts as full
CLASSES_COVER = 0.7  # common whole numbers are classes if they are this share of the labels

Kind = Literal["number", "date", "category"]


def cost(privacy: Privacy, has_columns: bool) -> Release:
    """Of one site's summary. A member may later train on rows that it was scored on, so it counts for all."""
    assert privacy.epsilon is not None
    delta, share = NAMES_DELTA * privacy.delta, privacy.columns * (1 if has_columns else LABEL_ALONE)
    return Release(WHAT, noise_for(privacy.epsilon, privacy.delta - delta) / share**0.5, 1, 1, delta, "all")


class NoisedSummary:
    """Each row adds at most 1 to each release, whatever its cells are."""

    def __init__(self, part: Part, text: str | None, data: Data, privacy: Privacy) -> None:
        self._part, self._text, self._data = part, text, data
        self._features = features_of(part, text)
        self.cost = cost(privacy, has_columns=bool(self._features))
        self._budget = Budget(self.cost.noise)
        self._name_chance = self.cost.delta / (len(self._features) + 2)  # the label may be tried twice

    @property
    def has_spent(self) -> bool:
        return bool(self._budget.releases)

    def made(self, classes: tuple[str, ...]) -> SiteSummary:
        """`classes` are the label's, if those are known to all."""
        part = self._part
        used = [column for column in self._features if not self._left_out(column)]
        rows, share = 0, 1 / (len(used) + LABEL_COLUMNS * (not classes) + 0.5)
        if used or not classes:
            rows = max(0, round(self._release(np.array(len(part.rows)), share / 2).item()))
        label = LabelSummary(name=part.label.heading, values="names", distinct=len(classes), classes=classes)
        return SiteSummary(
            site=part.site,
            rows=rows,
            label=label if classes else self._label(rows, LABEL_COLUMNS * share),
            text=self._text,
            columns=tuple(self._left_out(each) or self._column(each, rows, share) for each in self._features),
        )

    def _release(self, total: np.ndarray, share: float) -> np.ndarray:
        return self._budget.release(WHAT, total, 1, share).numpy()

    def _left_out(self, column: Column) -> ColumnSummary | None:
        """By its heading alone."""
        name, data = column.heading, self._data
        if is_ignored(name, data):
            return ColumnSummary(name=name, kind="ignored")
        if is_named_as_identifier(column) and not is_among(name, (*data.keep, *data.categorical)):
            return ColumnSummary(name=name, kind="identifier")
        return None

    def _column(self, column: Column, all_rows: int, share: float) -> ColumnSummary:
        name, rows = column.heading, self._part.rows
        kind, filled = self._kind(column, all_rows, KIND * share)
        is_forced = is_among(name, self._data.categorical)
        if kind == "category" or is_forced:
            names = self._common_names(column, (1 - KIND) * share, lower=True)
            kept = dict(sorted(names.items(), key=lambda item: -item[1])[: 4 * MAX_CATEGORIES])
            # Where few cells have a value, noise may have chosen the kind.
            if kept and (is_forced or _has_words(kept)):
                return ColumnSummary(name=name, kind="category", filled=filled, categories=kept)
        else:
            read, fits = (
                (column.numbers, column.is_number) if kind == "number" else (column.days, column.is_date)
            )
            values = read(rows[fits[rows]])
            if moments := self._moments(values[~np.isnan(values)], filled, share):
                return ColumnSummary(name=name, kind=kind, filled=filled, moments=moments)
        return ColumnSummary(name=name, kind="too few")

    def _kind(self, column: Column, all_rows: int, share: float) -> tuple[Kind, int]:
        """What most of the cells are, and how many have a value."""
        kinds = np.where(column.is_number, 0, np.where(column.is_like_date, 1, 2))
        kinds = np.where(column.has_value, kinds, 3)[self._part.rows]
        *votes, missing = self._release(np.bincount(kinds, minlength=4), share)
        is_full = missing < MISSING_DEVIATIONS * self._budget.deviation(share)
        filled = all_rows if is_full else round((all_rows - missing + max(votes)) / 2)
        named: tuple[Kind, ...] = ("number", "date", "category")
        return named[int(np.argmax(votes))], max(1, min(filled, all_rows))

    def _common_names(self, column: Column, share: float, lower: bool) -> dict[str, int]:
        """Those whose noised count is one that a single row would hardly ever reach."""
        rows = self._part.rows
        names, codes = column.names(rows[column.is_filled[rows]], lower=lower)
        counts = self._release(np.bincount(codes, minlength=len(names)), share)
        least = 1 - self._budget.deviation(share) * NormalDist().inv_cdf(self._name_chance)
        found = {names[i].as_py(): round(counts[i]) for i in np.flatnonzero(counts > least)}
        return dict(sorted(found.items()))  # the order of the rows must not show

    def _moments(self, values: np.ndarray, count: int, share: float) -> Moments | None:
        """Find where the values lie, then their mean there, and then their mean distance from that."""
        if (span := self._range(values, count, RANGE * share)) is None:
            return None
        middle, reach = (span[0] + span[1]) / 2, (span[1] - span[0]) / 2
        scaled = np.clip((values - middle) / reach, -1, 1)
        mean = float(np.clip(self._release(np.array(scaled.sum()), MEAN * share) / count, -1, 1))
        distance = self._release(np.array(np.minimum(np.abs(scaled - mean), 1).sum()), SPREAD * share) / count
        unsure = 2 * self._budget.deviation(SPREAD * share) / count
        std = min(1, max(float(distance) * (np.pi / 2) ** 0.5, unsure))  # as for a normal distribution
        return Moments(count=count, mean=middle + reach * mean, variance=(reach * std) ** 2)

    def _range(self, values: np.ndarray, count: int, share: float) -> tuple[float, float] | None:
        sizes = np.concatenate([-(2.0 ** POWERS[::-1]), [0], 2.0**POWERS])
        edges = np.concatenate([sizes[: len(POWERS)], sizes[len(POWERS) + 1 :]]) / 2**0.5
        counts = self._release(np.bincount(np.searchsorted(edges, values), minlength=len(sizes)), share)
        deviation, usual = self._budget.deviation(share), abs(sizes[counts.argmax()]) or 1
        if min(counts.max(), 1.5 * count) < COMMONEST * deviation:
            return None
        is_near = (sizes == 0) | (
            np.abs(np.log(np.abs(sizes).clip(min=1e-30) / usual)) <= np.log(NEAR_FACTOR)
        )
        found = sizes[counts > np.where(is_near, NEAR, FAR) * deviation]
        ends = np.outer(found, [2**-0.5, 2**0.5])
        low, high = float(ends.min()), float(ends.max())
        if low == high:  # nearly all are 0, as in a column of flags
            return -1, 1
        if 0 < low < high < SMALL_CODES:
            low = 0
        return low - WIDENING * (high - low), high + WIDENING * (high - low)

    def _label(self, all_rows: int, share: float) -> LabelSummary:
        column, wanted = self._part.label, "classes" if self._part.label.is_class else self._data.label_kind
        names: dict[str, int] = {}
        if wanted != "number":
            names_share = share if wanted else 0.7 * share
            names, share = self._common_names(column, names_share, lower=False), share - names_share
        are_codes = all(name.isdigit() for name in names) and sum(names.values()) > CLASSES_COVER * all_rows
        if wanted == "number" or not (wanted or _has_words(names) or are_codes):
            found = self._column(column, all_rows, share)
            if wanted or found.kind == "number":
                return LabelSummary(name=column.heading, values="numbers", distinct=0, moments=found.moments)
        classes = union([list(names)])
        return LabelSummary(name=column.heading, values="names", distinct=len(classes), classes=classes)


def _has_words(names: Iterable[str]) -> bool:
    """Whether any is neither a number nor a date."""
    spelt = pa.array(list(names), pa.string())
    are_values = [~np.isnan(cells.numbers_with(mark, spelt)) for mark in ".,"]
    return not np.any([*are_values, cells.like_dates(spelt)], axis=0).all()


def summaries(
    parts: list[tuple[Part, str | None]], data: Data, privacy: Privacy, classes: tuple[str, ...]
) -> tuple[list[SiteSummary], tuple[Release, ...]]:
    """Each site's, and what any one of them has cost."""
    makers = [NoisedSummary(part, text, data, privacy) for part, text in parts]
    made = [maker.made(classes) for maker in makers]
    return made, tuple(maker.cost for maker in makers if maker.has_spent)[:1]


def dealers_classes(parts: list[tuple[Part, str | None]], data: Data) -> tuple[str, ...]:
    """Where one person holds all the rows, that person knows the classes, as with pictures."""
    labels = [targets.summarize_label(part.label, part.rows, part.numeric, data) for part, _ in parts]
    rows = sum(len(part.rows) for part, _ in parts)
    return targets.all_classes(labels) if targets.holds_classes(labels, rows, data) else ()
