"""Edge lists and adjacency lists, and how to tell one from the other."""

from collections.abc import Sequence

from launcher.inputs.matrices import two_way_graph
from launcher.inputs.names import identity, labelled_graph
from launcher.inputs.tables import MAX_TITLE_ROWS, Headed, Row, number, whole
from protocol.config.topology import Graph, check_size
from protocol.errors import InputError

_NOUNS = ("node", "peer", "host", "vertex", "id")
EDGE_HEADINGS = {
    "source": (
        *(word + noun for word in ("source", "src", "from", "start") for noun in ("", *_NOUNS)),
        "sender",
    ),
    "target": (
        *(
            word + noun
            for word in ("target", "dst", "dest", "destination", "to", "end")
            for noun in ("", *_NOUNS)
        ),
        *("receiver", "neighbour", "neighbor"),
    ),
    "weight": ("linked", "connected"),
}


def _pairs(
    rows: Sequence[Row], source: int, target: int, weight: int | None
) -> tuple[list[tuple[str, str]], list[str]]:
    """The links, and the nodes of rows whose weight of 0 says that there is no link."""
    links, unlinked = [], list[str]()
    for row in rows:
        link = row.cell(source), row.cell(target)
        if not all(link):
            raise row.fault(f"an edge needs two nodes, not {' '.join(row.cells)!r:.80}")
        if weight is not None and (
            number(row.cell(weight)) == 0 or row.cell(weight).lower() in ("no", "false")
        ):
            unlinked += link
        else:
            links.append(link)
    return links, unlinked


def _no_stray_words(rows: Sequence[Row], columns: Sequence[int]) -> None:
    """Among numbers, a word that occurs once is a slip or a footer and not a node."""
    words = [(row, cell) for row in rows for cell in map(row.cell, columns) if cell and number(cell) is None]
    if 0 < len(words) < len(rows) and len({identity(cell) for _, cell in words}) == len(words):
        raise words[0][0].fault(f"{words[0][1]!r:.80} is not a number, as the other nodes are")


def headed_graph(table: Headed) -> Graph:
    source, target = table.columns["source"], table.columns["target"]
    if not table.rows:
        raise table.header.fault("no edges follow the header")
    _no_stray_words(table.rows, (source, target))
    return labelled_graph(*_pairs(table.rows, source, target, table.columns.get("weight")))


def _below_title(rows: Sequence[Row]) -> Sequence[Row]:
    """Drop the leading rows of words that no later row mentions."""
    for start, row in enumerate(rows[: min(MAX_TITLE_ROWS, len(rows) - 1)]):
        if row.cells == ["", *map(str, range(len(row.cells) - 1))]:  # pandas' own header and index
            return [Row(below.line, below.cells[1:] or [""]) for below in rows[start + 1 :]]
        words = [identity(cell) for cell in row.cells[:2] if cell and number(cell) is None]
        if not words:
            return rows[start:]
        later = set(map(identity, {cell for below in rows[start + 1 :] for cell in below.cells}))
        if later & set(words):
            return rows[start:]
        if len(row.cells) == len(rows[-1].cells) > 1:
            if len(words) == 1 and identity(row.cells[1]) in later:
                return rows[start:]
            if number(rows[-1].cells[0]) is None:
                raise row.fault(
                    f"{' '.join(row.cells)!r:.80} is a title, or a link between nodes that have no other: "
                    "put # before a title, or the header source,target above a link"
                )
    return rows[min(MAX_TITLE_ROWS, len(rows) - 1) :]


def _counted(count: int, top: Row, rows: Sequence[Row]) -> Graph:
    """The node count, then either edges or node i's neighbours on line i."""
    check_size(count)
    for row in rows:
        for cell in row.cells[:2]:
            if whole(cell) is None or not 0 <= (whole(cell) or 0) <= count:
                raise row.fault(f"{cell!r:.80} is not one of the {count} nodes that line {top.line} counts")
    widths = {len(row.cells) for row in rows}
    used = {whole(cell) for row in rows for cell in (row.cells if len(widths) > 1 else row.cells[:2])}
    if {0, count} <= used:
        raise top.fault(f"this counts {count} nodes, but the file has both node 0 and node {count}")
    nodes = [str(node + (count in used)) for node in range(count)]
    # A node with no neighbours has an empty line, so then the line numbers tell whose row is whose.
    places = range(count) if len(rows) == count else [row.line - top.line - 1 for row in rows]
    graph = None
    if rows and places[-1] < count:
        links = [(nodes[place], cell) for place, row in zip(places, rows, strict=True) for cell in row.cells]
        try:
            if len(widths) > 1 or all(a != identity(b) for a, b in links):
                graph = two_way_graph(links, nodes)
        except InputError:
            if widths not in ({2}, {3}):
                raise
    if graph is None and len(widths) > 1:
        raise top.fault(f"expected two nodes a line, or {count} lines of neighbours and not {len(rows)}")
    graph = graph or labelled_graph(_pairs(rows, 0, 1, 2)[0], nodes)
    if graph.nodes != count:
        raise top.fault(f"this counts {count} nodes, but the file has {graph.nodes}")
    return graph


def adjacency_graph(rows: Sequence[Row]) -> Graph:
    """Each row is a node and its neighbours. One mention makes a link, as networkx writes it."""
    links = [(row.cells[0], cell) for row in rows for cell in row.cells[1:] if cell]
    return labelled_graph(links, [row.cells[0] for row in rows])


def _is_adjacency(rows: Sequence[Row]) -> bool:
    """Whether cells after the second are neighbours, and not weights. Refuses to guess."""
    wide = next((row for row in rows if len(row.cells) > 2), None)
    ragged = len({len(row.cells) for row in rows}) > 1
    if not wide and not ragged:
        return False
    heads = {identity(row.cells[0]) for row in rows}
    extras = set(map(identity, {cell for row in rows for cell in row.cells[2:]}))
    numbered = all(head.isdigit() for head in heads)
    nodelike = all(cell.isdigit() if numbered else number(cell) is None for cell in extras)
    doubtful = ragged and nodelike and numbered
    if len(heads) == len(rows) and all(len(set(row.cells[1:])) == len(row.cells) - 1 for row in rows):
        links = {(identity(row.cells[0]), identity(cell)) for row in rows for cell in row.cells[1:]}
        if {b for _, b in links} <= heads and (
            any(len(row.cells) == 1 for row in rows) or all((b, a) in links for a, b in links)
        ):
            return True
        known = heads | {b for _, b in links}
        gapless = not numbered or all(key.isdigit() and int(key) <= len(known) for key in known)
        doubtful |= nodelike and (ragged or (len(extras) > 1 and gapless))
    if wide and doubtful:
        raise wide.fault(
            f"{wide.cells[2]!r:.80} could be a neighbour or a weight: put the header source,target,weight "
            "above an edge list, or a colon after the first node of each line of an adjacency list"
        )
    return False


def listed_graph(rows: Sequence[Row], adjacency: bool) -> Graph:
    """The graph of a list without a known header. `adjacency` says that the file declared that form."""
    rows = _below_title(rows)
    top = rows[0]
    count = whole(top.cells[0])
    if len(top.cells) == 1 and count and not adjacency:
        return _counted(count, top, rows[1:])
    if len(rows) == len(top.cells) == 1 and count is None:
        raise top.fault(f"{top.cells[0]!r:.80} is not an edge, a node count or a row of a matrix")
    _no_stray_words(rows, (0, 1))
    if adjacency or _is_adjacency(rows):
        return adjacency_graph(rows)
    if wide := next((row for row in rows if len(row.cells) > 4), None):
        raise wide.fault(
            "neither a row of a square matrix, an adjacency list nor an edge: "
            "put the header source,target above a wide table of edges"
        )
    links, unlinked = _pairs(rows, 0, 1, 2)
    if len(top.cells) == 2 and whole(top.cells[1]) == len(rows) - 1 > 2:
        rest = labelled_graph(links[1:], unlinked)
        if count == rest.nodes and top.cells[1] not in (rest.names or map(str, range(rest.nodes))):
            raise top.fault(
                "this is an edge, or counts nodes and edges: put # before counts, or move an edge down"
            )
    return labelled_graph(links, unlinked)
