"""A part's results, printed row by row as they are measured."""

from typing import Any

Cell = float | str | None


def ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below else None


class Table:
    def __init__(self, title: str, *columns: str) -> None:
        self._title = title
        self._columns = columns
        self._rows: dict[str, dict[str, Cell]] = {}
        print(f"\n{title}")
        self._print("", *columns)

    def add(self, name: str, *cells: Cell) -> None:
        """Cells that are left out at the end stay empty."""
        self._rows[name] = dict(zip(self._columns, cells, strict=False))
        self._print(name, *map(_shown, cells))

    def as_json(self) -> dict[str, Any]:
        return {"title": self._title, "rows": self._rows}

    def _print(self, name: str, *cells: str) -> None:
        widths = (max(10, len(column)) for column in self._columns)
        padded = "  ".join(cell.rjust(width) for cell, width in zip(cells, widths, strict=False))
        print(f"  {name:<46}{padded}".rstrip(), flush=True)


def _shown(cell: Cell) -> str:
    if cell is None or isinstance(cell, str):
        return cell or "-"
    return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"
