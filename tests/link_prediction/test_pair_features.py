"""The sparse kernels, heuristics and features, against NetworkX and dense algebra."""

import networkx
import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.data.graph import CSCGraph
from dgl_infomax.data.graph_data import GraphData
from dgl_infomax.data.schema import Schema
from dgl_infomax.errors import InputError
from dgl_infomax.link_prediction import pair_features, sparse_rows
from dgl_infomax.link_prediction.attributes import Attributes, compute_directions, select_rare_words
from dgl_infomax.link_prediction.examples import FOLD_COUNT, mask_fold, sample_examples
from dgl_infomax.link_prediction.heuristics import score_adamic_adar, score_degree_product
from dgl_infomax.link_prediction.pair_features import PairFeatures
from dgl_infomax.utils.device import CPU
from dgl_infomax.utils.tensors import from_scipy

NODE_COUNT = 80
GRAPH = networkx.barabasi_albert_graph(NODE_COUNT, 6, seed=0)
ADJACENCY = networkx.to_numpy_array(GRAPH, range(NODE_COUNT))
CSC = CSCGraph.from_edges(*ADJACENCY.nonzero(), NODE_COUNT)
EDGES = NeighborIndex.from_graph(CSC)
PAIRS = np.triu_indices(NODE_COUNT, 1)


def build_features(edges=EDGES, **attributes):
    embeddings = np.random.default_rng(0).normal(size=(NODE_COUNT, 12)).astype(np.float32)
    return PairFeatures(edges, embeddings, Schema.create_homogeneous(NODE_COUNT), Attributes(**attributes))


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(sparse_rows, "CHUNK_ENTRIES", 500)
    monkeypatch.setattr(sparse_rows, "CHUNK_PAIRS", 700)


@pytest.mark.parametrize(
    ("score", "reference"),
    [
        (score_adamic_adar, networkx.adamic_adar_index),
        (score_degree_product, networkx.preferential_attachment),
    ],
)
def test_heuristics_match_networkx(score, reference, small_chunks):
    expected = [value for *_, value in reference(GRAPH, np.transpose(PAIRS).tolist())]
    np.testing.assert_allclose(score(EDGES, *PAIRS), expected, rtol=1e-6)


def test_heuristics_broadcast_rows():
    sources, targets = torch.arange(5)[:, None], np.arange(15).reshape(5, 3) + 10
    degrees = ADJACENCY.sum(1)
    np.testing.assert_array_equal(
        score_degree_product(EDGES, sources, targets), degrees[:5, None] * degrees[targets]
    )


@pytest.mark.parametrize("row", [-1, NODE_COUNT, 0.5])
def test_heuristics_reject_invalid_rows(row):
    with pytest.raises(InputError, match="row indices from 0 to 79"):
        score_adamic_adar(EDGES, [0], [row])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([0, 0.02, 0.5]), st.sampled_from([0, 0.1, 1]))
def test_intersect_rows_matches_dense_masks(seed, left_density, right_density):
    rng = np.random.default_rng(seed)
    left, right = (rng.random((9, 50)) * (rng.random((9, 50)) < p) for p in (left_density, right_density))
    sources, targets = rng.integers(3, size=20), rng.integers(9, size=20)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse_rows, "CHUNK_ENTRIES", seed)
        matches, values = sparse_rows.intersect_rows(
            scipy.sparse.csr_array(left), sources, scipy.sparse.csr_array(right[targets])
        )
    np.testing.assert_array_equal(matches.toarray(), left[sources] * (right[targets] > 0))
    np.testing.assert_array_equal(values, right[targets][left[sources] * right[targets] > 0])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.integers(1, 12))
def test_select_largest_matches_dense_sort(seed, count):
    rng = np.random.default_rng(seed)
    dense = rng.random((8, 15)) * (rng.random((8, 15)) < 0.5)
    selected = sparse_rows.select_largest(scipy.sparse.csr_array(dense), count)
    np.testing.assert_array_equal(selected.toarray(), dense * (dense >= np.sort(dense)[:, [-count]]))


def test_similarity_is_the_weighted_cosine_of_neighbor_sets(small_chunks):
    rows = ADJACENCY * ADJACENCY.sum(0) ** -0.25
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    features = build_features()
    actual = features.similarity.toarray() * features.max_similarity[:, None]
    np.testing.assert_allclose(actual, rows @ rows.T - np.eye(NODE_COUNT), atol=1e-6)


def test_similarity_omits_paths_through_a_hub_over_the_limit(monkeypatch):
    star = NeighborIndex.from_graph(CSCGraph.from_edges(np.zeros(79, int), np.arange(1, 80), NODE_COUNT))
    assert build_features(star).similarity.nnz == 79 * 78
    monkeypatch.setattr(pair_features, "MAX_PATHS_PER_ENTRY", 10)
    assert build_features(star).similarity.nnz == 0


def test_regression_matches_ridge_regression_without_the_target_column():
    degrees = ADJACENCY.sum(0)
    node, *others = np.flatnonzero(degrees >= pair_features.MIN_REGRESSED_DEGREE)
    x = ADJACENCY[:, others]
    penalties = pair_features.RIDGE_PENALTY + pair_features.RIDGE_PENALTY_PER_DEGREE * degrees[others]
    expected = x @ np.linalg.solve(x.T @ x + np.diag(penalties), x.T @ ADJACENCY[:, node])
    _, actual = build_features()._predict_by_regression(np.full(NODE_COUNT, node), np.arange(NODE_COUNT))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_features_are_symmetric_and_start_with_common_neighbors(monkeypatch):
    monkeypatch.setattr(sparse_rows, "CHUNK_ENTRIES", 50_000)
    features = build_features()
    values = features.compute(*PAIRS)
    torch.testing.assert_close(values, features.compute(*PAIRS[::-1]))
    np.testing.assert_allclose(values[:, 0].exp(), (ADJACENCY @ ADJACENCY)[PAIRS] + 1e-3, rtol=1e-5)


@pytest.mark.parametrize("layout", [torch.strided, torch.sparse_csr])
def test_word_feature_is_the_cosine_under_inverse_document_frequencies(layout):
    x = torch.from_numpy(np.random.default_rng(0).poisson(0.2, (NODE_COUNT, 40))).float()
    x[0] = 0
    words = select_rare_words(GraphData(CSC, x if layout == torch.strided else from_scipy(x.numpy()), []))
    rows = torch.nn.functional.normalize((x > 0) * ((NODE_COUNT + 1) / ((x > 0).sum(0) + 1)).log())
    torch.testing.assert_close(build_features(words=words).compute(*PAIRS)[:, -2], (rows @ rows.T)[PAIRS])
    assert select_rare_words(GraphData(CSC, torch.ones(NODE_COUNT, 40), [])) is None


def test_embedding_features_match_dense_cosines():
    features = build_features()
    h = torch.nn.functional.normalize(features.embeddings)
    values, cosines = features.compute(*PAIRS), h @ h.T
    torch.testing.assert_close(values[:, -11], cosines[PAIRS])
    densities = (1.01 - cosines.topk(21).values[:, 1:].mean(1)).log()
    torch.testing.assert_close(values[:, -3] + values[:, -1], densities[PAIRS[0]] + densities[PAIRS[1]])


def test_directed_features_match_dense_path_sums():
    outgoing = ADJACENCY * (np.random.default_rng(0).random(ADJACENCY.shape) < 0.7)
    csc = CSCGraph.from_edges(*outgoing.nonzero(), NODE_COUNT, directed=True)
    features = build_features(NeighborIndex.from_graph(csc), directions=compute_directions(csc))
    incoming, ones, weights = outgoing.T, np.ones_like(outgoing), np.sqrt(features.inverse_degrees)
    similarity = features.similarity.toarray()
    shared = [incoming * weights @ outgoing, outgoing * weights @ incoming]
    of_source = [
        incoming @ ones + 1,
        outgoing @ ones + 1,
        outgoing * weights @ outgoing,
        similarity @ outgoing,
        similarity @ incoming,
    ]
    pairs = np.nonzero(1 - np.eye(NODE_COUNT))
    expected = np.stack([x[pairs] for x in (*shared, *of_source, *(x.T for x in of_source))], 1)
    np.testing.assert_allclose(features.compute(*pairs)[:, -12:].exp(), expected + 1e-3, rtol=1e-4)


@pytest.mark.parametrize("directed", [False, True])
def test_mask_fold_removes_each_pair_once_in_both_directions(directed):
    rng = np.random.default_rng(0)
    csc = CSCGraph.from_edges(
        *rng.integers(30, size=(2, 600)), 30, weights=rng.random(600), directed=directed
    )

    def to_dense(graph):
        return scipy.sparse.csr_array((graph.weights, graph.indices, graph.indptr), (30, 30)).toarray()

    removed = [to_dense(csc) - to_dense(mask_fold(csc, fold, 0)) for fold in range(FOLD_COUNT)]
    np.testing.assert_array_equal(sum(removed), to_dense(csc))
    for matrix in removed:
        assert 0.03 < np.count_nonzero(matrix) / csc.num_edges < 0.2
        assert not (to_dense(csc) - matrix)[matrix.T > 0].any()


def test_sample_examples_labels_masked_edges_and_reports_sampling_rates(monkeypatch):
    masked = build_features(NeighborIndex.from_graph(mask_fold(CSC, 0, 0)))
    monkeypatch.setattr(masked, "compute", lambda u, v: torch.from_numpy(np.stack([u, v], 1)))
    pairs, labels, log_rates = sample_examples(EDGES, masked, np.random.default_rng(0), CPU)
    assert pairs[labels == 1].tolist() == np.argwhere(ADJACENCY - masked.adjacency.toarray()).tolist()
    is_non_edge = 1 - ADJACENCY - np.eye(NODE_COUNT)
    assert is_non_edge[*pairs[labels == 0].numpy().T].all()
    assert float((-log_rates[labels == 0]).exp().sum()) == pytest.approx(is_non_edge.sum(), rel=0.02)
