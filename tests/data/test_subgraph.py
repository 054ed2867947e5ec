from unittest import mock

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

import dgl_infomax as di
from dgl_infomax.data import subgraph
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.splits import sample_split
from dgl_infomax.utils.tensors import from_scipy


def to_dense_adjacency(data):
    s = data.csc
    matrix = scipy.sparse.csr_array(
        (s.weights.numpy(), s.indices.numpy(), s.indptr.numpy()), (s.num_nodes,) * 2
    )
    assert matrix.has_canonical_format
    return matrix.toarray()


@given(st.lists(st.integers(0, 29), min_size=1, unique=True), st.booleans(), st.booleans())
def test_subset_equals_dense_indexing(rows, in_order, sparse):
    rows = np.array(sorted(rows) if in_order else rows)
    rng = np.random.default_rng(0)
    csc = CSCGraph.from_edges(*rng.integers(27, size=(2, 150)), 30, weights=rng.random(150), directed=True)
    x, labels = torch.from_numpy(rng.random((30, 4), np.float32)), torch.arange(30) % 3
    data = di.Dataset(
        "g",
        csc,
        from_scipy(x.numpy()) if sparse else x,
        np.arange(30) * 7,
        labels,
        sample_split(labels),
    )
    with mock.patch.object(subgraph, "CHUNK_SIZE", 8):
        part = subgraph.induce_subgraph(data, rows)
    assert np.array_equal(to_dense_adjacency(part), to_dense_adjacency(data)[rows][:, rows])
    assert torch.equal(part.features.to_dense(), x[rows])
    assert torch.equal(part.labels, labels[rows])
    assert np.array_equal(part.node_ids, rows * 7)
    assert set(rows[part.split.test.numpy()]) == set(rows) & set(data.split.test.tolist())


@pytest.mark.parametrize("rows", [[1, 1], [-1], [2000]])
def test_subgraph_rejects_duplicate_or_out_of_range_rows(rows):
    with pytest.raises(di.InputError, match="distinct rows"):
        subgraph.induce_subgraph(di.load("synthetic:small"), np.array(rows))


def test_subgraphs_of_a_disjoint_union_keep_all_edges_and_splits():
    data = di.load("synthetic:ppi@0.1")
    graphs = [
        subgraph.induce_subgraph(data, np.flatnonzero(data.graph_ids == i)) for i in np.unique(data.graph_ids)
    ]
    assert sum(part.graph.num_edges() for part in graphs) == data.graph.num_edges()
    for name, count in {"train": 20, "valid": 2, "test": 2}.items():
        assert sum(len(getattr(part.split, name)) == len(part.node_ids) for part in graphs) == count
