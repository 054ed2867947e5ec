import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch

from dgl_infomax.errors import InputError
from dgl_infomax.utils.backend import dgl

PAIRS = np.array([[0, 1], [1, 2], [4, 1]])
WEIGHTS = [0.5, 2, 3]
WEIGHTED = {(str(u), str(v)): weight for (u, v), weight in zip(PAIRS, WEIGHTS, strict=True)}
MATRIX = scipy.sparse.coo_array((WEIGHTS, PAIRS.T), (6, 6))
MARKET = "%%MatrixMarket matrix coordinate real general\n"


def save_graphml(path):
    graph = nx.DiGraph()
    graph.add_nodes_from((node, {"age": 10 * node, "team": "ab"[node % 2]}) for node in range(6))
    graph.add_weighted_edges_from((u, v, float(w)) for (u, v), w in zip(PAIRS.tolist(), WEIGHTS, strict=True))
    nx.write_graphml(graph, path)


def save_dgl(path):
    graph = dgl.graph(tuple(torch.tensor(PAIRS.T)), num_nodes=6)
    graph.edata["weight"] = torch.tensor(WEIGHTS)
    graph.ndata.update(feat=torch.arange(12.0).view(6, 2), label=torch.arange(6) % 2)
    graph.ndata.update(
        {f"{name}_mask": torch.arange(6) // 2 == i for i, name in enumerate(["train", "val", "test"])}
    )
    dgl.save_graphs(str(path), [graph])


def save_bundle(path):
    csr = MATRIX.tocsr()
    np.savez(path, adj_data=csr.data, adj_indices=csr.indices, adj_indptr=csr.indptr, adj_shape=csr.shape)


WRITERS = {
    "g.npz": lambda path: scipy.sparse.save_npz(path, MATRIX.tocsr()),
    "g.npy": lambda path: np.save(path, MATRIX.toarray()),
    "bundle.npz": save_bundle,
    "g.graphml": save_graphml,
    "g.graphml.gz": save_graphml,
    "g.bin": save_dgl,
}


@pytest.mark.parametrize("name", WRITERS)
def test_formats_preserve_weights_directions_and_isolated_nodes(read, edges_of, tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    data = read(path, weighted=True, labels="id,label\n5,a\n0,b\n")
    assert edges_of(data) == WEIGHTED
    assert data.node_ids.tolist() == list(range(6))
    assert data.labels.tolist() == [1, -1, -1, -1, -1, 0]
    assert read(path, directed=False).csc.num_edges == 6
    features = "id,x\n" + "".join(f"{node},{int(node == 5)}\n" for node in reversed(range(6)))
    assert read(path, features=features).features.ravel().tolist() == [0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("name", [*WRITERS, "g.mtx"])
@pytest.mark.parametrize("fraction", [0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.95])
def test_truncated_file_raises(read, tmp_path, name, fraction):
    WRITERS.get(name, lambda path: scipy.io.mmwrite(path, MATRIX))(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        read(path)


@pytest.mark.parametrize("name", [*WRITERS, "g.mtx", "g.parquet", "g.csv.gz", "g.xlsx"])
def test_content_that_contradicts_extension_raises(read, tmp_path, name):
    (path := tmp_path / name).write_text("source,target\n1,2\n" * 9)
    with pytest.raises(InputError, match=name):
        read(path)


@pytest.mark.parametrize(
    "pairs", [PAIRS, PAIRS.T, PAIRS.astype(float), PAIRS.astype(">u2"), PAIRS.astype(str)]
)
def test_pair_array_is_read_in_any_orientation_and_dtype(read, edges_of, tmp_path, pairs):
    np.save(path := tmp_path / "e.npy", pairs)
    assert edges_of(read(path)).keys() == WEIGHTED.keys()


def test_large_ids_create_no_extra_nodes(read, tmp_path):
    np.save(path := tmp_path / "e.npy", PAIRS * 10**12)
    assert read(path).node_ids.tolist() == [0, 10**12, 2 * 10**12, 4 * 10**12]


@pytest.mark.parametrize(
    "array",
    [PAIRS + 0.5, np.ones((4, 3)), np.arange(5), np.zeros((0, 2)), PAIRS[:2] * [1, 2], PAIRS.astype(object)],
)
def test_invalid_edge_array_raises(read, tmp_path, array):
    np.save(path := tmp_path / "e.npy", array)
    with pytest.raises(InputError, match=r"e\.npy"):
        read(path)


def test_matrix_market_ids_start_at_one(read, write, edges_of, tmp_path):
    path = write("g.mtx.gz", "%%MatrixMarket matrix coordinate pattern symmetric\n% hi\n3 3 1\n2 1")
    np.save(features := tmp_path / "x.npy", np.eye(3))
    data = read(path, features=features)
    assert data.node_ids.tolist() == [1, 2, 3]
    assert edges_of(data).keys() == {("1", "2"), ("2", "1")}
    assert torch.equal(data.features, torch.eye(3))
    with pytest.raises(InputError, match="no weights"):
        read(path, weighted=True)


@pytest.mark.parametrize(
    "content",
    [
        MARKET + "1000000000000 1000000000000 1\n1 2 1\n",
        MARKET + "2000000000 2000000000 1\n1 2 1\n",
        MARKET + "3 3 1000000000000\n1 2 1\n",
        MARKET + f"3 3 {10**30}\n1 2 1\n",
        MARKET + "3 3 1\n1 4 1\n",
        MARKET + "3 4 1\n1 4 1\n",
        MARKET + "3 3 2\n1 2 1\n2 3",
        MARKET.replace("coordinate", "array") + "900000 900000\n1\n",
    ],
)
def test_matrix_market_sizes_are_checked(read, write, content):
    with pytest.raises(InputError, match=r"g\.mtx"):
        read(write("g.mtx", content))


def test_oversized_numpy_header_raises(read, tmp_path):
    with (path := tmp_path / "e.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<i8", "fortran_order": False, "shape": (10**13, 2)}
        )
    with pytest.raises(InputError, match=r"cannot read .*e\.npy"):
        read(path)
    scipy.sparse.save_npz(
        path := tmp_path / "g.npz", scipy.sparse.coo_array(([1], ([0], [1])), (10**12, 10**12))
    )
    with pytest.raises(InputError, match="declares 1,000,000,000,000"):
        read(path)


def test_graphml_attributes_are_features_or_labels(read, tmp_path):
    save_graphml(path := tmp_path / "g.graphml")
    data = read(path, label_column="team")
    assert data.labels.tolist() == [0, 1] * 3
    np.testing.assert_allclose(data.features[:, 0], (np.arange(6) - 2.5) / np.arange(6).std(), rtol=1e-6)
    assert data.features.shape == (6, 1)


def test_undirected_graphml_has_both_directions_and_no_features(read, tmp_path):
    nx.write_graphml(nx.path_graph(["007", "b", "c"]), path := tmp_path / "g.graphml")
    data = read(path)
    assert (data.node_ids.tolist(), data.csc.num_edges) == (["007", "b", "c"], 4)
    assert data.preprocessing == {"kind": "structural"}


def test_graphml_without_namespace_or_node_declarations_is_read(read, edges_of, tmp_path):
    text = """<graphml><key id="w" for="edge" attr.name="weight" attr.type="double"><default>2</default></key>
    <graph edgedefault="undirected"><node id="b"/>
    <edge source="a" target="b"/><edge source="b" target="a"><data key="w">3</data></edge>
    <edge source="c" target="b" directed="false"/></graph></graphml>"""
    (path := tmp_path / "g.graphml").write_text(text)
    assert edges_of(read(path, weighted=True)) == {("a", "b"): 5, ("b", "a"): 5, ("b", "c"): 2, ("c", "b"): 2}
    for old, new, message in [
        ("</graph>", "</graph><graph/>", "one top-level"),
        ('source="c"', "", "no 'source'"),
    ]:
        path.write_text(text.replace(old, new))
        with pytest.raises(InputError, match=message):
            read(path)


def test_graphml_keeps_nested_graphs_and_defaults_for_all(read, edges_of, write):
    text = """<graphml><key id="w" for="all" attr.name="weight" attr.type="double"><default>1</default></key>
    <graph edgedefault="directed"><node id="a"><data key="w">0</data></node><edge source="a" target="x"/>
    <node id="team"><graph edgedefault="directed"><node id="x"/><node id="y"/><edge source="x" target="y"/>
    </graph></node></graph></graphml>"""
    data = read(write("g.graphml", text), weighted=True)
    assert edges_of(data) == {("a", "x"): 1, ("x", "y"): 1}
    assert (data.node_ids.tolist(), data.features.ravel().tolist()) == (["a", "team", "x", "y"], [0, 1, 1, 1])


def test_matrix_market_parses_fortran_exponent_and_rejects_decimal_comma(read, edges_of, write):
    assert edges_of(read(write("g.mtx", MARKET + "2 2 1\n1 2 1.0D+02\n"), weighted=True)) == {("1", "2"): 100}
    with pytest.raises(InputError, match="among its numbers"):
        read(write("g.mtx", MARKET + "2 2 1\n1 2 1,5\n"))


def test_dgl_file_provides_features_labels_and_masks(read, tmp_path):
    save_dgl(path := tmp_path / "g.bin")
    data = read(path)
    assert data.features.ravel().tolist() == list(range(12))
    assert (data.labels.tolist(), data.split.test.tolist()) == ([0, 1] * 3, [4, 5])


@pytest.mark.parametrize("weighted", [False, True])
def test_nan_entry_is_no_edge(read, edges_of, tmp_path, weighted):
    matrix = np.where(MATRIX.toarray() == 0, np.nan, MATRIX.toarray())
    np.save(path := tmp_path / "g.npy", matrix)
    assert edges_of(read(path, weighted=weighted)) == (WEIGHTED if weighted else dict.fromkeys(WEIGHTED, 1))
    np.save(path, np.nan_to_num(matrix, nan=np.inf))
    with pytest.raises(InputError, match="infinite entries"):
        read(path, weighted=weighted)
