"""A report's tables, before they are given a format."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from launcher.report.groups import MEASURES, Figure, Group, measure, own_measures, scenarios
from launcher.sweep.facets import differing

Value = str | float | None
RANKED = ("accuracy", "departed_accuracy", "r2", "departed r2")  # of which more is known to be better


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    headings: list[str]
    rows: list[list[str]]
    text_columns: int  # the others hold numbers, and are aligned right
    best: frozenset[tuple[int, int]] = frozenset()  # the row and column of each cell that is marked

    def marked(self, plain: Callable[[str], str], best: str) -> list[list[str]]:
        """Every cell through `plain`, and the best ones then put into the pattern `best`."""
        return [
            [
                best % plain(cell) if (at, column) in self.best else plain(cell)
                for column, cell in enumerate(row)
            ]
            for at, row in enumerate(self.rows)
        ]


def written(figure: Figure | None, digits: int = 2) -> str:
    if figure is None:
        return "-"
    return f"{figure.mean:.{digits}f}" + ("" if figure.std is None else f" ± {figure.std:.{digits}f}")


def printable(text: str) -> str:
    """Without line breaks and control characters, which no format takes as text."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def results(groups: Sequence[Group]) -> list[Table]:
    main = ["accuracy", "accuracy_std", "departed_accuracy", "departed_accuracy_std"]
    more = ["accuracy_q1", "accuracy_median", "accuracy_q3", "balanced_accuracy"]
    more += ["precision", "recall", "specificity", "f1", "worst_class_recall"]
    tables = [
        _table(
            "Results",
            "Means over the peers that finished; ± is the standard deviation over seeds, "
            "and SD that over peers. Departed: accuracy on the training samples of the peers that left.",
            groups,
            [*main, *own_measures(groups), "epsilon", "megabytes_sent", "seconds"],
            full=True,
        )
    ]
    if done := [group for group in groups if group.values("accuracy")]:
        caption = "Quartiles of test accuracy over peers, then means over classes, in percent. "
        caption += "Worst class: the recall of each run's least known class."
        tables.append(_table("More metrics", caption, done, more, full=False))
    return tables


def _table(title: str, caption: str, groups: Sequence[Group], measures: list[str], full: bool) -> Table:
    none_done = not any(group.finished for group in groups)
    measures = [
        key
        for key in measures
        if (key == "accuracy" and none_done) or any(group.values(key) for group in groups)
    ]
    rows = []
    for group in groups:
        cells = [group.name, group.status] if full else [group.name]
        for key in measures:
            figure = group.figure(key)
            if figure and key in MEASURES and key not in ("accuracy", "departed_accuracy"):
                figure = Figure(figure.mean)
            cells.append(written(figure, measure(key).digits))
        rows.append(cells)
    headings = ["group", *["runs"] * full, *(measure(key).heading for key in measures)]
    row_of = {group.name: row for row, group in enumerate(groups)}
    best = {
        (row_of[group.name], column)
        for column, key in enumerate(measures, 1 + full)
        for group in (_best(groups, key) if key in RANKED else ())
    }
    caption += " The best figure of each scenario is marked." * bool(best)
    return Table(title, caption, headings, rows, 1 + full, frozenset(best))


def _best(groups: Sequence[Group], key: str) -> Iterator[Group]:
    """Figures that are written alike are tied. Nothing is best where nothing is worse."""
    for _, alike in scenarios(groups):
        figures = ((group, group.figure(key)) for group in alike.values())
        means = [(round(figure.mean, measure(key).digits), group) for group, figure in figures if figure]
        if len(distinct := {mean for mean, _ in means}) > 1:
            yield from (group for mean, group in means if mean == max(distinct))


def tidy(groups: Sequence[Group]) -> list[list[Value]]:
    """A header, and one row for each group and metric."""
    keys = differing([group.facets for group in groups])
    rows: list[list[Value]] = [["group", *keys, "status", "metric", "runs", "mean", "std"]]
    for group in groups:
        head: list[Value] = [group.name, *(group.facets.get(key) for key in keys)]
        head.append("finished" if group.finished == group.trials else group.status)
        for key in (*MEASURES, *own_measures(groups)):
            if (figure := group.figure(key)) or (key == "accuracy" and not group.finished):
                rows.append([*head, key, len(group.values(key)), *(figure or (None, None))])
    return rows
