import json

import networkx as nx
import pytest

from dgl_infomax.errors import InputError

WEIGHTS = {("ann", "bob"): 0.5, ("bob", "cy"): 2, ("dee", "bob"): 3}
NODES = ["ann", "bob", "cy", "dee", "eve"]


def write_json(convert, **options):
    return lambda graph, path: path.write_text(json.dumps(convert(graph, **options), indent=1))


WRITERS = {
    "g.gml": nx.write_gml,
    "g.gml.gz": nx.write_gml,
    "g.gexf": nx.write_gexf,
    "gexf.xml": nx.write_gexf,
    "g.net": nx.write_pajek,
    "links.json": write_json(nx.node_link_data, edges="links"),
    "from-to.json": write_json(nx.node_link_data, source="from", target="to"),
    "adjacency.json": write_json(nx.adjacency_data),
    "cytoscape.json": write_json(nx.cytoscape_data),
}


def create_graph(graph_type=nx.DiGraph):
    graph = graph_type()
    graph.add_nodes_from(NODES)
    graph.add_weighted_edges_from((*pair, weight) for pair, weight in WEIGHTS.items())
    return graph


@pytest.mark.parametrize("name", WRITERS)
def test_read_preserves_weights_directions_and_isolated_nodes(read, edges_of, tmp_path, name):
    WRITERS[name](create_graph(), path := tmp_path / name)
    data = read(path, weighted=True)
    assert (data.node_ids.tolist(), edges_of(data), data.features.shape[1]) == (NODES, WEIGHTS, 0)
    WRITERS[name](create_graph(nx.Graph), path)
    assert edges_of(read(path, weighted=True)) == WEIGHTS | {(v, u): w for (u, v), w in WEIGHTS.items()}


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "g.net"])
def test_node_attributes_become_features_and_labels(read, tmp_path, name):
    graph = create_graph()
    nx.set_node_attributes(graph, {n: {"paid": i // 3, "team": "ab"[i % 2]} for i, n in enumerate(NODES)})
    WRITERS[name](graph, path := tmp_path / name)
    data = read(path, label_column="team")
    assert (data.labels.tolist(), data.features.to_dense().ravel().tolist()) == (
        [0, 1, 0, 1, 0],
        [0, 0, 0, 1, 1],
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=f"cannot read .*{name}"):
        read(path)


def test_gml_without_labels_may_repeat_edges(read, write, edges_of):
    edge = "edge [ source 1 target 2 value 2 ]\n"
    path = write("g.gml", f'Creator "Zoë"\ngraph\n[ directed 1 node [ id 1 ] node [ id 2 ]\n{edge * 2}]')
    assert edges_of(read(path, weighted=True)) == {("1", "2"): 4}


@pytest.mark.parametrize("vertices", ["", '1 "a b"\r\n2 "a b"\r\n3 c\r\n4 d\r\n'])
def test_pajek_sections_keep_their_directions(read, write, edges_of, vertices):
    text = f"% note\n*Vertices 4 2\n{vertices}*Arcs\n1 2 5\n\n*Edges\n2 3\n*Arcslist\n4 1 3\n"
    expected = {("1", "2"): 5, ("2", "3"): 1, ("3", "2"): 1, ("4", "1"): 1, ("4", "3"): 1}
    assert edges_of(read(write("g.net", text), weighted=True)) == expected


def test_adjacency_list_is_read_by_extension_or_option(read, write, edges_of, tmp_path):
    nx.write_adjlist(create_graph(), path := tmp_path / "g.adjlist")
    sources = [
        write("g.txt", "ann: bob\nbob: cy\ndee: bob\neve:\n"),
        write("g.json", json.dumps(nx.to_dict_of_lists(create_graph()))),
    ]
    for data in (read(path), *(read(source, edge_format="adjlist") for source in sources)):
        assert (data.node_ids.tolist(), edges_of(data).keys()) == (NODES, WEIGHTS.keys())
    for source in (sources[1], "1 2 3\n2 3 4\n3 4\n4 5 6\n", "1 2\n2 3 4\n3 4 5 6\n4\n"):
        with pytest.raises(InputError, match="edge_format='adjlist'"):
            read(source)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "g.json",
            '{"nodes": [{"id": "a"}, {"id": "b"}], "links": [{"source": 0, "target": 1}]}',
            "distinct 'id'",
        ),
        ("g.json", '{"nodes": [1, 2], "edges": [[1, 2]]}', "cannot read"),
        ("g.json", '{"nodes": [], "edges": 5}', "has the keys"),
        ("g.json", '{"source": {"0": 1}, "target": {"0": 2}}', "has the keys"),
        ("g.net", "*Vertices 2\n*Arcs\n1 3\n", "undeclared vertices '3'"),
        ("g.net", "*Vertices 2000000000\n*Arcs\n1 2\n", "declares 2,000,000,000"),
        ("g.adjlist", "0 1\n1 {}\n", "without edge attributes"),
        ("g.txt", "digraph G {\na b\nb c\n}\n", "is not a table"),
        ("g.txt", "graph [\n node [\n id 0\n ]\n]\n", "is not a table"),
    ],
)
def test_malformed_file_raises(read, write, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}|{message}.*{name}"):
        read(write(name, content))


def test_cytoscape_copies_of_the_id_are_not_features(read, write):
    document = nx.cytoscape_data(nx.path_graph(5))
    assert read(write("g.json", json.dumps(document))).features.shape == (5, 0)
