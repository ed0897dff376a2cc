import io
import json

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launcher.inputs.graphs import read_graph
from protocol.config.churn import ChurnEvent, Schedule
from protocol.config.topology import Graph, first_split, generate
from protocol.errors import InputError

G = ((0, 1), (0, 5), (1, 2), (1, 4), (2, 3), (3, 4), (4, 5))
KITE = ((0, 1), (0, 2), (1, 2), (2, 3))
TRIANGLE = KITE[:3]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")

    def read(content, name="graph.txt"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_graph(folder / name)

    return read


@pytest.mark.parametrize(
    "name",
    [
        *("networkx.edgelist", "networkx.graphml", "counted-edges.txt", "counted.adj"),
        *("spreadsheet-edges.csv", "numpy-matrix.txt", "pandas-matrix.csv"),
    ],
)
def test_users_files(shared, name):
    assert read_graph(shared / "inputs" / name) == Graph(6, G)


def test_users_named_and_one_way_files(shared):
    names = ("alba", "brno", "cork", "dijon", "essen", "faro")
    assert read_graph(shared / "inputs/named.edges") == Graph(6, G, names)
    with pytest.raises(InputError, match="one-way link 0 -> 1"):
        read_graph(shared / "inputs/one-way-matrix.csv")


@pytest.mark.parametrize(
    "text",
    [
        "0 1\n0 2\n1 2\n2 3",
        "\ufeff0\t1\r\n\r\n0\t2\r\n1\t2\r\n2\t3\r\n",
        "# links\n0, 1 # main\n0, 2\n1, 2\n% last\n2, 3\n",
        "Our network, March\n\n0 1\n0 2\n1 2\n2 3\n",
        "Our network;;\n;;\nWeight;TO;From\n0,5;1;0\n1;2;0\n1;2;1\n1;3;2\n0;3;0\n",
        'sep=;\n;"Source";"Target"\n;0;1\n;0;2\n;1;2\n;2;3\n',
        "source,target,note\n-,-\n0,1,ok\n0,2\n,,ok\n1,2\n\uff12,3\nTotal,8\n",
        '"0 1",\n"0 2",\n"1 2",\n"2 3",\n',
        "u,v\n0,1\n0,2\n1,2\n2,3\n",
        ",source,target\n0,0,1\n1,0,2\n2,1,2\n3,2,3\n",
        ",0,1\n0,0,1\n1,0,2\n2,1,2\n3,2,3\n",
        "| from | to |\n|---|---|\n| 0 | 1 |\n| 0 | 2 |\n| 1 | 2 |\n| 2 | 3 |\n",
        "0 1 0.5\n0 2 7\n1 2 1\n2 3 2\n",
        "0 1 {'weight': 2, 'a': {'b': 1}}\n0 2 {}\n1 2 {}\n2 3 {}\n",
        "0.0e+00 1.0e+00\n0.0 2.0\n01 02\n2 3\n",
        "0 1\n1 0\n0 0\n0 2\n1 2\n2 3\n2 3\n",
        "0-1\n0-2\n1-2\n2-3\n",
        "0 -- 1\n0 -- 2\n1 -- 2\n2 -- 3\n",
        "4\n0 1\n0 2\n1 2\n2 3\n",
        "0 1 2\n1 0 2\n2 0 1 3\n3 2\n",
        "0: 1, 2\n1: 2\n2: 3\n",
        "Mixing weights\n.4 .3 .3 0\n.3 .4 .3 0\n.3 .3 .1 .3\n0 0 .3 .7\n",
        "0 1 2 0\n1 0 9 0\n2 9 0 3\n0 0 3 0\n",
        "4\n0 1 1 0\n1 0 1 0\n1 1 0 1\n0 0 1 0\n",
        "0,1,2,3\n0,1,1,0\n1,0,1,0\n1,1,0,1\n0,0,1,0\n",
        "0,0,1,1,0\n1,1,0,1,0\n2,1,1,0,1\n3,0,0,1,0\n",
        "node;3;2;1;0\n0;;x;x;\n1;;x;;x\n2;x;;x;x\n3;;x;;\n",
        "[[0, 1], [0, 2], [1, 2], [2, 3]]",
        '{"nodes": 4, "Edges": [[0, 1], [0, 2], [1, 2], [2, 3]]}',
        '{"0": [1, 2], "1": [2], "2": [3]}',
    ],
)
def test_ordinary_variants(read, text):
    assert read(text) == Graph(4, KITE)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("1 2\n1 3\n2 3\n3 4\n", ("1", "2", "3", "4")),
        ("4\n2 3\n1 3\n1 2 4\n3\n", ("1", "2", "3", "4")),
        ("0 5\n0 10\n5 10\n10 200\n", ("0", "5", "10", "200")),
        ("n9 n10\nn2 n9\nN1 n2\nn1 N9\n", ("N1", "n2", "n9", "n10")),
        ("Links of the lab\na b\na c\nb c\nc d\n", ("a", "b", "c", "d")),
        ('from,to\n"A, B",Bø\n"A, B",C c\nBø,C c\nC c,D\n', ("A, B", "Bø", "C c", "D")),
        (",a,b,c,d\na,0,1,1,0\nb,1,0,1,0\nc,1,1,0,1\nd,0,0,1,0\n", ("a", "b", "c", "d")),
        ("a b c d\na 0 1 1 0\nb 1 0 1 0\nc 1 1 0 1\nd 0 0 1 0\n", ("a", "b", "c", "d")),
    ],
)
def test_the_users_labels_are_kept(read, text, names):
    assert read(text) == Graph(4, KITE, names)


@pytest.mark.parametrize(
    "text",
    ["0 1 1\n1 2 1\n0 2 1\n", "0 1 1\n1 0 1\n1 1 0\n", "0 1 2\n1 0 2\n2 0 1\n", "3\n1 2\n0 2\n0 1\n"],
)
def test_square_files_of_different_forms(read, text):
    assert read(text) == Graph(3, TRIANGLE)


def test_a_users_graph_is_kept_though_it_splits(read):
    assert first_split(read("0 1\n2 3\n"), Schedule()) == 0
    assert read("3\n2\n\n0\n") == Graph(3, ((0, 2),))
    assert first_split(read("0 1\n1 2\n"), Schedule(events=[ChurnEvent(node=1, round=7)])) == 7


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("# nothing\n", "no rows"),
        ("source,target\n", "no edges"),
        ("0 1\n1\n1 2\n", "line 2: an edge needs two nodes"),
        ("0 1\n1 -2\n", "'-2' is neither"),
        ("0 1\n1 2.5\n", "'2.5' is neither"),
        ("0,1\n1,2\n2,3\nEdges,3\n", "line 4: 'Edges' is not a number"),
        (",,1,2,3\n0,0,1,1,0\n1,1,0,1,0\n2,1,1,0,1\n3,0,0,1,0\n", "line 1"),
        ("0 1 2\n1 3 4\n2 5 6\n", "neighbour or a weight"),
        ("My network\na b\nb c\n", "line 1.*title"),
        ("4 4\n0 1\n0 2\n1 2\n2 3\n", "line 1.*counts nodes and edges"),
        ("3\n0 1\n1 7\n", "line 3: '7' is not one of the 3 nodes"),
        ("3\n1 2\n0\n1\n", "one-way link 0 -> 2"),
        ("0 1 0\n1 0 1\n0 0 0\n", "one-way link 1 -> 2"),
        ("0 1 1 0\n1 0 1\n1 1 0 1\n0 0 1 0\n", "line 2: a matrix of 4 rows"),
        (",a,b\na,0,-1\nb,-1,0\n", "'-1' is not 0, 1 or a positive weight"),
        ('a,"b\nb,c\nc,d\n', "line 1: a quotation mark"),
        ("a \x1b[31m\na b\n", "not printable"),
        ("<graphml><graph", "not valid GraphML"),
        ("graph G {\n0 -- 1\n}\n", "DOT"),
        ('{"nodes": 2, "edges": [[0, 2]]}', "node '2'"),
        ('{"3": 6}', "must be a list"),
        ("0 1\n".encode("utf-16"), "not UTF-8"),
        ("99999999999\n0 1\n", "1 to 10,000 nodes"),
        pytest.param("".join(f"0 {node}\n" for node in range(10_001)), "1 to 10,000 nodes", id="nodes"),
        pytest.param("0 1\n" * 500_001, "500,000 lines", id="lines"),
        pytest.param("[" * 100_000, "not valid JSON", id="depth"),
    ],
)
def test_bad_or_ambiguous_files_name_the_cause(read, text, cause):
    with pytest.raises(InputError, match=rf"graph\.txt: .*{cause}"):
        read(text)


def test_a_missing_file_and_a_folder(tmp_path):
    for path, cause in ((tmp_path / "none", "No such file"), (tmp_path, "directory")):
        with pytest.raises(InputError, match=cause):
            read_graph(path)


def savetxt(array, **options):
    np.savetxt(text := io.StringIO(), array, **options)
    return text.getvalue()


@settings(max_examples=60)
@given(
    st.sampled_from(["ring", "star", "full", "regular", "erdos-renyi", "barabasi-albert"]),
    st.integers(2, 9),
    st.integers(0, 99),
)
def test_what_common_tools_write_reads_back(read, kind, nodes, seed):
    graph = generate(kind, nodes, None, seed, Schedule())
    net = nx.empty_graph(nodes)
    net.add_edges_from(graph.edges)
    matrix = nx.to_numpy_array(net, dtype=int)
    for lines in (
        nx.generate_edgelist(net),
        nx.generate_adjlist(net),
        nx.generate_graphml(net),
        nx.generate_gml(net),
        [json.dumps(nx.node_link_data(net, edges="links"))],
        [json.dumps(matrix.tolist())],
        [savetxt(matrix)],
        [savetxt(graph.edges, delimiter=",")],
        [",".join(["", *map(str, net)]), *(",".join(map(str, [node, *matrix[node]])) for node in net)],
        [str(nodes), *(" ".join(map(str, net[node])) for node in net)],
        [str(nodes), *(f"{a} {b}" for a in net for b in net[a])],
        [f"{a} {b} 1.5" for a, b in graph.edges],
    ):
        text = "\n".join(lines)
        assert read(text) == graph, text


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*'0123 ,;\n\n\n"#:-a{}[]', "source,target\n", "1 0\n", "0.5"]), max_size=25))
def test_any_text_is_a_graph_or_an_input_error(read, pieces):
    try:
        graph = read("".join(pieces))
    except InputError:
        return
    assert all(0 <= a < b < graph.nodes for a, b in graph.edges)


@pytest.mark.parametrize(
    ("labels", "names"),
    [("a b c", ("a", "b", "c")), ("a b b", None), ("a A b", None), ("a ; b", None), ("a b", None)],
)
def test_gml_may_repeat_an_edge_and_its_labels_count_only_if_they_tell_nodes_apart(read, labels, names):
    fields = [f'label "{label}"' for label in labels.split()] + [""]
    nodes = "".join(f"node [ id {node} {fields[node]} ]\n" for node in range(3))
    edges = "".join(f"edge [ source {a} target {b} ]\n" for a, b in [(0, 1), (1, 2), (0, 1), (1, 0)])
    graph = read(f"graph [\n{nodes}{edges}]")
    assert (graph.edges, graph.names) == (((0, 1), (1, 2)), names)
