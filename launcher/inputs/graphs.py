"""Topology files. The form is told from the content."""

import re
from pathlib import Path
from typing import Any

from launcher.inputs.files import blame, is_json, parse_json, read_text
from launcher.inputs.link_lists import EDGE_HEADINGS, adjacency_graph, headed_graph, listed_graph
from launcher.inputs.matrices import matrix_graph, two_way_graph
from launcher.inputs.names import are_names, identity, labelled_graph
from launcher.inputs.tables import Row, Table, parse_table
from protocol.config.topology import MAX_EDGES, MAX_NODES, Graph, check_size
from protocol.errors import InputError

_ATTRIBUTES = re.compile(r'"?\{[^{}\n]*(\{[^{}\n]*\}[^{}\n]*)*\}"?')  # networkx's {'weight': 1}
_DASHED = re.compile(
    r"^ *(?:(\d+)<?--?>?(\d+)|([^\s,;]+) <?--?>? ([^\s,;]+)) *$", re.MULTILINE
)  # 0-1, a -- b
_GML = re.compile(r"^graph\s*\[", re.MULTILINE)
_HEAD = re.compile(r"^ *([^\s#:,;]+) ?:(?=\s|$)", re.MULTILINE)


def read_graph(path: str | Path) -> Graph:
    with blame(path):
        text = read_text(path)
        if text.lstrip().startswith("<"):
            return _from_networkx("GraphML", text.lstrip())
        if _GML.search(text[:2000]):
            return _from_networkx("GML", text)
        if re.search(
            r"^(strict +)?(di)?graph\b.*\{\s*$|^\*vertices", text[:2000], re.MULTILINE | re.IGNORECASE
        ):
            raise InputError("DOT and Pajek files are not read: save the graph as GraphML or an edge list")
        if is_json(text):
            return _from_json(parse_json(text))
        return _from_text(text, Path(path).suffix.lower() == ".adjlist")


def _from_text(text: str, adjacency: bool) -> Graph:
    text = _DASHED.sub(r"\1\3 \2\4", _ATTRIBUTES.sub("", text))
    content = [line for line in text[-100_000:].split("\n") if line.strip() and not line.startswith("#")]
    if 2 * sum(bool(_HEAD.match(line)) for line in content) > len(content):  # 0: 1, 5
        text, adjacency = re.sub(r"[,;\[\]]", " ", _HEAD.sub(r"\1 ", text)), True
    table = parse_table(text)
    widest = max(table.rows, key=lambda row: len(row.cells))
    if len(widest.cells) > MAX_NODES + 1:
        raise widest.fault(f"more entries than the limit of {MAX_NODES:,} nodes")
    if len(widest.cells) == 1:  # lines that went through one column of a spreadsheet
        table = Table([Row(row.line, row.cells[0].split()) for row in table.rows], table.comments)
    if headed := table.headed(EDGE_HEADINGS, ("source", "target")):
        return headed_graph(headed)
    return (None if adjacency else matrix_graph(table.rows)) or listed_graph(table.rows, adjacency)


def _declared(nodes: list[str], links: list[tuple[str, str]], directed: bool) -> Graph:
    """The graph of a form that lists its nodes, so that a slip in an edge shows."""
    check_size(len(nodes))
    known = set(map(identity, nodes))
    if len(known) < len(nodes):
        raise InputError("two nodes have the same name, apart from letter case or leading zeros")
    for end in dict.fromkeys(end for link in links for end in link):
        if identity(end) not in known:
            raise InputError(f"an edge names node {end!r:.80}, which is not among the nodes")
    return two_way_graph(links, nodes) if directed else labelled_graph(links, nodes)


def _from_networkx(form: str, text: str) -> Graph:
    if len(re.findall(r"<edge\b|\bedge\s*\[", text)) > 2 * MAX_EDGES:
        raise InputError(f"a network has at most {MAX_EDGES:,} edges")
    import networkx as nx

    try:
        if form == "GraphML":
            graph = nx.parse_graphml(text)
        else:  # only a multigraph may repeat an edge
            graph = nx.parse_gml(_GML.sub("graph [ multigraph 1 ", text, count=1), label=None)
    except Exception as error:  # the parsers raise whatever a damaged file runs them into
        raise InputError(f"not valid {form}: {error!s:.200}") from None
    labels = dict(graph.nodes(data="label"))
    called = labels if form == "GML" and are_names(list(labels.values())) else {node: node for node in graph}
    links = [(str(called[a]), str(called[b])) for a, b in graph.edges()]
    return _declared(list(map(str, called.values())), links, graph.is_directed())


def _label(raw: Any) -> str:
    if isinstance(raw, bool) or not isinstance(raw, str | int | float):
        raise InputError(f"{raw!r:.80} is neither a node's number nor a name")
    return str(raw)


def _list(raw: Any, what: str) -> list[Any]:
    if not isinstance(raw, list):
        raise InputError(f"{what} must be a list, not {raw!r:.80}")
    return raw


def _link(raw: Any) -> tuple[str, str]:
    if isinstance(raw, dict):
        ends = {key.lower(): value for key, value in raw.items()}
        if ends.keys() >= {"source", "target"}:
            return _label(ends["source"]), _label(ends["target"])
    elif isinstance(raw, list) and len(raw) in (2, 3):
        return _label(raw[0]), _label(raw[1])
    raise InputError(f"an edge is a pair of nodes, or has a source and a target, not {raw!r:.80}")


def _neighbours(node: str, near: Any) -> Row:
    listed = _list(list(near) if isinstance(near, dict) else near, f"the neighbours of {node!r:.80}")
    return Row(0, [node, *map(_label, listed)])


def _from_json(raw: Any) -> Graph:
    if isinstance(raw, list):
        rows = [
            Row(line, list(map(str, row))) for line, row in enumerate(raw, 1) if isinstance(row, list) and row
        ]
        matrix = matrix_graph(rows) if len(rows) == len(raw) else None
        if not matrix and any(len(row.cells) != 2 for row in rows):
            raise InputError("a list of lists must be a square matrix, or hold pairs of nodes")
        return matrix or labelled_graph(list(map(_link, raw)))
    table = {key.lower(): value for key, value in raw.items()}
    if "edges" not in table and "links" not in table:
        return adjacency_graph([_neighbours(node, near) for node, near in raw.items()])
    links = list(map(_link, _list(table.get("edges", table.get("links")), "edges")))
    nodes = table.get("nodes")
    if nodes is None:
        return labelled_graph(links)
    if type(nodes) is int:
        check_size(nodes)
        nodes = list(range(nodes))
    labels = [_label(node.get("id") if isinstance(node, dict) else node) for node in _list(nodes, "nodes")]
    return _declared(labels, links, table.get("directed") is True)
