import tempfile
from pathlib import Path

import pytest
import torch
from graphs import assert_near, dense_adjacency, features, messy_graph, symmetric
from hypothesis import given, settings
from hypothesis import strategies as st

from dgl_infomax.data.preparation import as_graph_data
from dgl_infomax.ops.sparse import SparseMatrix
from dgl_infomax.propagation import out_of_core, propagator
from dgl_infomax.propagation.functional import propagate
from dgl_infomax.utils.device import CPU


def limit_memory(patch, limit):
    patch.setattr(out_of_core, "get_max_column_block_bytes", lambda: limit)
    patch.setattr(out_of_core, "_MIN_TABLE_BYTES", 0)
    patch.setitem(propagator._CHUNK_SIZES, "cpu", (16, 64))


def build_propagator(graph, x, scratch):
    return propagator.Propagator(
        as_graph_data(graph, x, directed=False, weighted=False).adjacency, CPU, Path(scratch)
    )


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    width=st.integers(1, 70),
    columns_that_fit=st.integers(1, 40),
    nodes=st.none() | st.lists(st.integers(0, 59), min_size=1, max_size=20),
)
def test_no_product_reads_more_than_fits_and_the_result_is_exact(width, columns_that_fit, nodes):
    graph, x, limit = messy_graph(), features(60, width), 4 * 60 * columns_that_fit
    multiply, read = SparseMatrix._compute_product, []
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as scratch:
        limit_memory(patch, limit)
        patch.setattr(
            SparseMatrix,
            "_compute_product",
            lambda a, x, *rest: read.append(x.nbytes) or multiply(a, x, *rest),
        )
        actual = propagate(
            build_propagator(graph, x, scratch), x, 2, nodes and torch.tensor(nodes)
        ).to_memory()
        assert not list(Path(scratch).iterdir())
    a = symmetric(dense_adjacency(graph))
    assert_near(actual, (a @ a @ x.double())[nodes or slice(None)])
    assert 0 < max(read) <= limit


def test_result_files_are_deleted_once_read_or_when_the_pass_is_abandoned(monkeypatch, tmp_path):
    limit_memory(monkeypatch, 4 * 60 * 16)
    monkeypatch.setattr("dgl_infomax.propagation.chunk_stream._MAX_THREADS", 1)
    graph, x = messy_graph(), features(60, 40)
    file_counts = [
        len(list(tmp_path.rglob("*.npy"))) for _ in propagate(build_propagator(graph, x, tmp_path), x, 1)
    ]
    assert len(file_counts) > 3 and file_counts == list(range(0, 3 * len(file_counts), 3))[::-1]
    next(iter(propagate(build_propagator(graph, x, tmp_path), x, 1)))
    assert not list(tmp_path.iterdir())
