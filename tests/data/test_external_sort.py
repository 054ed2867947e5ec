import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from dgl_infomax.data import external_sort
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.errors import InputError


@settings(max_examples=60, derandomize=True)
@given(
    st.integers(0, 10**6),
    st.integers(1, 40),
    st.integers(0, 300),
    st.booleans(),
    st.booleans(),
    st.integers(1, 90),
)
def test_external_sort_equals_scipy(seed, nodes, edges, directed, weighted, chunk):
    rng = np.random.default_rng(seed)
    sources = rng.integers(nodes, size=edges, dtype=np.int32)
    targets = (nodes * rng.random(edges) ** 4).astype(np.uint64)  # a hub, which spans several buckets
    weights = rng.integers(4, size=edges).astype(float) if weighted else None
    assume(not (weighted and edges) or weights.any())  # all-zero weights are an error

    def chunks():
        for start in range(0, edges + 1, chunk):
            span = slice(start, start + chunk)
            yield sources[span], targets[span], weights[span] if weighted else None

    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.multiple(external_sort, RUN_EDGES=32, SAMPLE_STRIDE=2),
        mock.patch("torch.get_num_threads", return_value=2),
    ):
        built = external_sort.build_csc_graph(chunks(), nodes, Path(directory), directed=directed)
    expected = CSCGraph.from_edges(sources, targets.astype(int), nodes, weights=weights, directed=directed)
    assert torch.equal(built.indptr, expected.indptr)
    assert torch.equal(built.indices, expected.indices)
    if weighted and edges:
        assert torch.equal(built.weights, expected.weights)


@pytest.mark.parametrize(
    ("target", "weight", "nodes", "message"),
    [
        (3, 1, 3, "node 3"),
        (-1, 1, 3, "node -1"),
        (1, np.nan, 3, "finite"),
        (1, -1, 3, "negative"),
        (1, 1, 10**12, "limit"),
    ],
)
def test_build_csc_graph_rejects_invalid_edges(tmp_path, target, weight, nodes, message):
    edges = [(np.array([0]), np.array([target]), np.array([weight], float))]
    with pytest.raises(InputError, match=message):
        external_sort.build_csc_graph(edges, nodes, tmp_path, directed=False)
    assert not list(tmp_path.iterdir())
