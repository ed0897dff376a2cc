"""Tables for the terminal, CSV, Markdown and LaTeX. In each, a user's text stays text."""

import csv
import io
import re
import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table as Grid

from launcher.report.tables import Table, Value, printable

LATEX_ROWS = 42  # what fits on a page
_LATEX = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # or the line break before it would take it as an option
    "*": "{*}",
    "±": r"$\pm$",
}


def print_tables(tables: Sequence[Table], settings: str, remarks: Sequence[str]) -> None:
    # A table is never squeezed: cutting a figure short is worse than a long line.
    console = Console(highlight=False, markup=False, emoji=False, width=10_000)
    if settings:
        print(printable(settings))
    for table in tables:
        grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for column, heading in enumerate(table.headings):
            grid.add_column(heading, justify="left" if column < table.text_columns else "right")
        for row in table.marked(printable, "* %s"):
            grid.add_row(*row)
        console.print(grid)
        print(printable(table.caption), flush=True)
    for remark in remarks:
        print(f"note: {printable(remark)}", file=sys.stderr)


def as_csv(rows: Sequence[Sequence[Value]], digits: int | None = 6) -> str:
    """Numbers are rounded to `digits` decimals, unless that is None."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_cell(value, digits) for value in row] for row in rows)
    return text.getvalue()


def _cell(value: Value, digits: int | None) -> Value:
    if not isinstance(value, str):
        return round(value, digits) if value and digits else value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_markdown(tables: Sequence[Table], settings: str, remarks: Sequence[str]) -> str:
    parts = [_markdown(settings)] * bool(settings)
    for table in tables:
        numbers = len(table.headings) - table.text_columns
        rows = [list(map(_markdown, table.headings)), *table.marked(_markdown, "**%s**")]
        lines = [" | ".join(row) for row in rows]
        lines.insert(1, " | ".join(["---"] * table.text_columns + ["---:"] * numbers))
        parts += [f"**{table.title}.** {_markdown(table.caption)}", "\n".join(f"| {x} |" for x in lines)]
    parts += (f"Note: {_markdown(remark)}" for remark in remarks)
    return "\n\n".join(parts) + "\n"


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&~]", r"\\\g<0>", printable(text))


def as_latex(tables: Sequence[Table], settings: str, remarks: Sequence[str]) -> str:
    lines = [r"% Needs \usepackage{booktabs}. With graphicx, wide tables shrink to fit."]
    lines += (f"% {printable(text)}" for text in remarks)
    for table in tables:
        caption = f"{table.title}. {table.caption} {settings}".strip()
        rows = table.marked(_latex, r"\textbf{%s}")
        for start in range(0, len(rows), LATEX_ROWS):
            part = rows[start : start + LATEX_ROWS]
            lines += _latex_table(table, part, f"{table.title}, continued." if start else caption)
    return "\n".join(lines) + "\n"


def _latex_table(table: Table, cells: list[list[str]], caption: str) -> list[str]:
    columns = "l" * table.text_columns + "r" * (len(table.headings) - table.text_columns)
    head, *rows = (" & ".join(row) + r" \\" for row in (map(_latex, table.headings), *cells))
    return [
        *("", r"\begin{table}", r"\centering\small", rf"\caption{{{_latex(caption)}}}"),
        r"\providecommand{\resizebox}[3]{#3}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        *(rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule", *rows),
        *(r"\bottomrule", r"\end{tabular}}", r"\end{table}"),
    ]


def _latex(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", "".join(_LATEX.get(letter, letter) for letter in printable(text)))
