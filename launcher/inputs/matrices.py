"""Adjacency matrices, bare or with labels on their rows, their columns or both."""

from collections.abc import Sequence

from launcher.inputs.names import identity, labelled_graph
from launcher.inputs.tables import MAX_TITLE_ROWS, Row, number
from protocol.config.topology import MAX_EDGES, Graph
from protocol.errors import InputError

MAX_SIDE = 2_000
_MARKS = {"0": 0.0, "1": 1.0, "": 0.0, "-": 0.0, "false": 0.0, "no": 0.0, "true": 1.0, "yes": 1.0, "x": 1.0}


def two_way_graph(links: Sequence[tuple[str, str]], nodes: Sequence[str]) -> Graph:
    """The graph of a form that states each link from both ends."""
    key = {label: identity(label) for label in {end for link in links for end in link}}
    stated = {(key[a], key[b]) for a, b in links}
    for a, b in links:
        if (key[b], key[a]) not in stated:
            raise InputError(
                f"one-way link {a:.80} -> {b:.80}: node {b:.80} does not link back to node {a:.80}, "
                "and links must go both ways"
            )
    return labelled_graph(links, nodes)


def _weight(cell: str) -> float | None:
    return _MARKS[cell.lower()] if cell.lower() in _MARKS else number(cell)


def _weights(rows: Sequence[Row], skip: int = 0) -> set[float | None]:
    return set(map(_weight, {cell for row in rows for cell in row.cells[skip:]}))


def _fractions(weights: set[float | None]) -> bool:
    """Values that cannot be the node numbers of a list."""
    return all(weight is not None and 0 <= weight <= 1 for weight in weights)


def _graph(rows: Sequence[Row], down: Sequence[str], across: Sequence[str], skip: int) -> Graph:
    if len(rows) > MAX_SIDE:
        raise InputError(f"a matrix has at most {MAX_SIDE:,} rows: give a larger graph as a list of edges")
    if len(set(map(identity, down))) < len(down):
        raise InputError("two rows of the matrix have the same label")
    links = []
    for row, source in zip(rows, down, strict=True):
        if len(row.cells) > skip + len(across):
            raise row.fault(f"more than the matrix's {len(across)} columns")
        for cell, target in zip(row.cells[skip:], across, strict=False):
            weight = _weight(cell)
            if weight is None or weight < 0:
                raise row.fault(f"{cell!r:.80} is not 0, 1 or a positive weight")
            if weight:
                links.append((source, target))
        if len(links) > 2 * MAX_EDGES + len(rows):
            raise InputError(f"a network has at most {MAX_EDGES:,} edges")
    return two_way_graph(links, down)


def _under_header(header: Row, rows: Sequence[Row]) -> Graph | None:
    side = len(rows)
    across, corner = header.cells[-side:], header.cells[:-side]
    if side < 2 or len(across) != side or len(corner) > 1 or len(set(across)) < side:
        return None
    down = [row.cells[0] for row in rows]
    widths = {len(row.cells) for row in rows}
    if set(map(identity, down)) == set(map(identity, across)):
        # Under a corner that is a node, these rows are an adjacency list.
        titled = corner and number(corner[0]) is None and max(widths) > 1 and None not in _weights(rows, 1)
        if corner == [""] or titled or (not corner and widths == {side + 1}):
            return _graph(rows, down, across, 1)
    if not corner and widths == {side} and _is_square(rows):
        return _graph(rows, across, across, 0)
    return None


def _is_square(rows: Sequence[Row]) -> bool:
    """Whether these are a matrix's rows, and not those of a list that is as wide as it is long."""
    if any(len(row.cells) != len(rows) for row in rows) or not rows[0].cells[0]:
        return False
    weights = _weights(rows)
    if _fractions(weights):
        return True
    if len(rows) > 3 and any(len(set(row.cells)) < len(rows) - 1 for row in rows):
        return True
    return None not in weights and not any(_weight(row.cells[index]) for index, row in enumerate(rows))


def matrix_graph(rows: Sequence[Row]) -> Graph | None:
    """The graph, or None if the rows are no matrix."""
    for start, first in enumerate(rows[:MAX_TITLE_ROWS]):
        body = rows[start:]
        if graph := _under_header(first, body[1:]):
            return graph
        if len(body) > 1 and _is_square(body):
            labels = list(map(str, range(len(body))))
            return _graph(body, labels, labels, 0)
        if (
            len(body) > 2
            and all(len(row.cells) == len(body) + 1 for row in body)
            and _fractions(_weights(body, 1))
        ):
            labels = [row.cells[0] for row in body]
            if len(set(labels)) == len(labels):
                return _graph(body, labels, labels, 1)
        if None not in _weights([first]):
            if len(first.cells) > 2 and len(body) > 1 and _fractions(_weights(body)):
                odd = next(row for row in body if len(row.cells) != len(body))
                raise odd.fault(f"a matrix of {len(body)} rows needs as many columns, not {len(odd.cells)}")
            if len(first.cells) > 1 or first.cells[0] != str(len(body) - 1):  # else a count of the rows
                break
        elif sum(bool(cell) for cell in first.cells[:2]) == 2 and first.cells[0] in {
            cell for row in body[1:] for cell in row.cells[:2]
        }:
            break  # a node, so no title
    return None
