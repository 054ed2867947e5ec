import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgl_infomax.data import matrices
from dgl_infomax.data.convert import as_csc_graph
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.matrices import as_features
from dgl_infomax.errors import InputError
from dgl_infomax.utils.backend import dgl


def list_edges(csc):
    """{(source, target): weight}"""
    targets = np.repeat(np.arange(csc.num_nodes), np.diff(csc.indptr))
    weights = np.ones(csc.num_edges) if csc.weights is None else csc.weights
    pairs = zip(csc.indices.tolist(), targets.tolist(), strict=True)
    return dict(zip(pairs, weights.tolist(), strict=True))


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), max_size=20), st.booleans())
def test_as_csc_graph_gives_the_same_edges_for_every_graph_class(pairs, directed):
    index = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    matrix = scipy.sparse.coo_array((np.ones(len(pairs)), tuple(index)), shape=(8, 8))
    network = nx.empty_graph(8, nx.MultiDiGraph)
    network.add_edges_from(pairs)
    endpoints = tuple(torch.tensor(index))
    expected = {(u, v) for u, v in pairs if u != v}
    if not directed:
        expected |= {(v, u) for u, v in expected}
    for graph in (
        index,
        torch.tensor(index, dtype=torch.int32),
        matrix,
        scipy.sparse.csr_matrix(matrix),
        torch.tensor(matrix.toarray()).to_sparse(),
        network,
        dgl.graph(endpoints, num_nodes=8).int(),
        dgl.graph(endpoints, num_nodes=8).formats("csc"),
        CSCGraph.from_edges(*index, 8, directed=True).to_dgl(),
    ):
        csc = as_csc_graph(graph, num_nodes=8, directed=directed)
        assert csc.num_nodes == 8
        assert set(list_edges(csc)) == expected


def test_as_csc_graph_reads_weights_only_if_weighted():
    graph = dgl.graph(([0, 1], [1, 2]))
    graph.edata["weight"] = torch.tensor([[2.0], [3.0]])
    network = nx.Graph([(0, 1, {"weight": 2}), (1, 2, {"weight": 3})])
    matrix = scipy.sparse.coo_array(([2, 3, 0], ([0, 1, 0], [1, 2, 2])), shape=(3, 3))
    for source in (graph, network, matrix):
        assert list_edges(as_csc_graph(source, weighted=True)) == {(0, 1): 2, (1, 0): 2, (1, 2): 3, (2, 1): 3}
        assert list_edges(as_csc_graph(source)) == {(0, 1): 1, (1, 0): 1, (1, 2): 1, (2, 1): 1}
    assert (graph.num_edges(), matrix.nnz) == (2, 3)


def test_networkx_rows_follow_node_order():
    assert set(list_edges(as_csc_graph(nx.DiGraph([("c", "a"), ("b", "a")]), directed=True))) == {
        (0, 1),
        (2, 1),
    }
    assert set(list_edges(as_csc_graph(nx.DiGraph([(3, 1), (2, 1)]), directed=True))) == {(0, 1), (2, 1)}
    with pytest.raises(InputError, match="could mean node i"):
        as_csc_graph(nx.DiGraph([(2, 0), (1, 0)]))


def test_dgl_view_reuses_its_source_until_modified():
    csc = CSCGraph.from_edges(np.array([0]), np.array([1]), 3, weights=np.array([2.0]))
    graph = csc.to_dgl()
    assert as_csc_graph(graph, weighted=True) is csc
    unweighted = as_csc_graph(graph)
    assert unweighted.weights is None and unweighted.indices is csc.indices
    graph.add_edges(1, 2)
    assert (2, 1) in list_edges(as_csc_graph(graph))


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (nx.Graph(), {}, "empty"),
        (dgl.graph(([], [])), {}, "empty"),
        (np.empty((2, 0)), {}, "empty"),
        (scipy.sparse.csr_array((2, 3)), {}, "square"),
        (np.zeros((3, 2), int), {}, "Transpose"),
        (np.array([[0], [-1]]), {}, "node -1"),
        (np.array([[0], [10**12]]), {}, "node 1000000000000"),
        (np.array([[0], [5]]), {"num_nodes": 5}, "node 5"),
        (np.array([[0], [1]]), {"weighted": True}, "no weights"),
        (nx.path_graph(3), {"weighted": True}, "'weight' attribute"),
        (dgl.graph(([0], [1])), {"weighted": True}, "edata"),
        ("edges.csv", {}, "dgl_infomax.load"),
    ],
)
def test_as_csc_graph_rejects_invalid_graphs(graph, options, message):
    with pytest.raises(InputError, match=message):
        as_csc_graph(graph, **options)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "convert", [scipy.sparse.csr_array, scipy.sparse.lil_matrix, lambda x: torch.tensor(x).to_sparse()]
)
def test_non_finite_matrix_entries_are_not_edges(value, weighted, convert):
    with pytest.raises(InputError, match=rf"got {value} at \(1, 2\)"):
        as_csc_graph(convert(np.array([[0, 1, 0], [1, 0, value], [0, 0, 0]])), weighted=weighted)


def test_as_features_gives_the_same_matrix_for_every_container():
    x = np.array([[0, 1.5], [2, 0], [0, 0]])
    dense = [x, x.tolist(), np.asfortranarray(x), x[::-1].copy()[::-1], pd.DataFrame(x), torch.tensor(x)]
    sparse = [scipy.sparse.coo_matrix(x), torch.tensor(x).to_sparse()]
    for layout, containers in ((torch.strided, dense), (torch.sparse_csr, sparse)):
        for features in containers:
            result = as_features(features, 3)
            assert (result.dtype, result.layout) == (torch.float32, layout)
            np.testing.assert_array_equal(result.to_dense(), x)


def test_mapped_features_are_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", np.full((4, 3), 3e38, np.float32))  # finite, though their sum is not
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert as_features(mapped, 4).data_ptr() == mapped.ctypes.data


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_as_features_reports_the_first_non_finite_row(form, value, monkeypatch):
    monkeypatch.setattr(matrices, "CHUNK_VALUES", 4)
    x = np.ones((9, 3))
    x[4] = 0
    x[5, 0] = x[7, 1] = value
    with pytest.raises(InputError, match="row 5"):
        as_features(form(x), 9)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (np.ones((4, 2)), "4 rows, but the graph has 3"),
        (np.ones(3), "shape"),
        (np.ones((3, 0)), "shape"),
        (np.full((3, 1), 1e300), "infinity"),
        ([["a"], ["b"], ["c"]], "numbers"),
    ],
)
def test_as_features_rejects_invalid_matrices(features, message):
    with pytest.raises(InputError, match=message):
        as_features(features, 3)
