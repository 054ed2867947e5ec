from dataclasses import replace

import networkx
import numpy as np
import pandas
import pytest
import torch
import torch.nn.functional as F
from graphs import assert_near, communities, dense_adjacency, mean, messy_graph

import dgl_infomax as di
from dgl_infomax.data.preparation import as_graph_data
from dgl_infomax.ops.rows import FeatureView
from dgl_infomax.propagation import chunk_stream, propagator
from dgl_infomax.transforms.positional_encoding import SpectralEncoder
from dgl_infomax.transforms.subspace_iteration import Operator, apply_chebyshev_filter


def add_rounding_errors(monkeypatch):
    aggregate, generator = FeatureView.aggregate, torch.Generator().manual_seed(0)

    def aggregate_with_noise(self, matrix):
        product = aggregate(self, matrix)
        return product * (1 + 1e-7 * torch.randn(product.shape, generator=generator))

    monkeypatch.setattr(FeatureView, "aggregate", aggregate_with_noise)


@pytest.mark.parametrize("has_self_loops", [False, True])
def test_filter_is_the_chebyshev_polynomial_of_the_random_walk_matrix(has_self_loops, device):
    graph, x = messy_graph(), torch.randn(60, 5, generator=torch.Generator().manual_seed(0))
    adjacency = as_graph_data(graph, directed=False, weighted=True).adjacency
    operator = Operator(propagator.Propagator(adjacency, torch.device(device)), "right", has_self_loops)
    filtered = apply_chebyshev_filter(operator, x.to(device, copy=True), (-1, 0.4), 4, l2_normalize=True)
    walk = mean(dense_adjacency(graph, weighted=True))
    walk = walk if has_self_loops else walk - walk.diagonal().diag()
    m = (walk + 0.3 * torch.eye(60)) / 0.7
    polynomial = 8 * m.matrix_power(4) - 8 * m.matrix_power(2) + torch.eye(60)
    assert_near(filtered, F.normalize(polynomial @ x.double()), 1e-4)


def test_leaves_do_not_displace_weak_communities():
    random, labels = np.random.default_rng(0), np.arange(1200) % 6
    is_edge = random.random((1200, 1200)) < np.where(labels[:, None] == labels, 0.1, 0.025)
    leaf_edges = np.stack([np.arange(1200, 1800), random.integers(30, size=600)])
    edges = np.hstack([np.stack(np.triu(is_edge, 1).nonzero()), leaf_edges])
    x = di.structural_features(torch.from_numpy(edges))
    assert di.evaluate(x[:1200], labels).test > 0.95


@pytest.mark.parametrize(
    "graph",
    [
        networkx.cycle_graph(80),
        networkx.cycle_graph(81),
        networkx.path_graph(30),
        networkx.star_graph(20),
        networkx.complete_graph(12),
        networkx.complete_bipartite_graph(6, 9),
        networkx.bipartite.random_graph(130, 125, 0.05, seed=0),
        networkx.karate_club_graph(),
    ],
    ids=[
        "even ring",
        "odd ring",
        "path",
        "star",
        "complete",
        "complete bipartite",
        "random bipartite",
        "karate",
    ],
)
def test_fitted_model_does_not_amplify_rounding_errors_on_low_rank_graph(graph, monkeypatch):
    model = di.Infomax(max_steps=2, device="cpu", progress=False).fit(graph)
    expected = model.embed(graph)
    add_rounding_errors(monkeypatch)
    assert 0 < (model.embed(graph) - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("links", [0, 16])
def test_fitted_axes_do_not_flip_under_rounding_errors(links, monkeypatch):
    inputs = as_graph_data(communities(400, 4)[0], directed=False, weighted=False)
    encoder = replace(SpectralEncoder.plan_for_graph(inputs.csc, 0, links), width=64, rounds=2, hops=2)
    cpu_propagator = propagator.Propagator(inputs.adjacency, torch.device("cpu"))
    expected = encoder.run(inputs, cpu_propagator)[0].axes
    add_rounding_errors(monkeypatch)
    for _ in range(8):
        assert F.cosine_similarity(encoder.run(inputs, cpu_propagator)[0].axes, expected, dim=0).min() > 0.99


def test_communities_are_found_and_the_columns_do_not_merge():
    graph, labels = communities(2000, 20)
    x = di.structural_features(graph)
    assert x.shape == (2000, 256) and torch.allclose(x.norm(dim=1), torch.ones(2000))
    assert di.evaluate(x, labels).test > 0.9
    singular_values = torch.linalg.svdvals(x)
    assert singular_values[127] > 0.05 * singular_values[0]


def test_chunks_and_scratch_files_change_nothing(device, monkeypatch):
    graph, _ = communities(600, 4)
    unchunked = di.structural_features(graph, device=device)
    monkeypatch.setitem(propagator._CHUNK_SIZES, device, (64, 512))
    monkeypatch.setattr(chunk_stream, "needs_scratch_file", lambda size: True)
    chunked = di.structural_features(graph, device=device)
    assert_near(chunked @ chunked.T, unchunked @ unchunked.T, 1e-2)


def test_embeddings_depend_on_node_ids_and_not_on_row_order():
    graph = networkx.relabel_nodes(networkx.from_scipy_sparse_array(communities(600, 4)[0]), "n{}".format)
    shuffled = networkx.Graph()
    shuffled.add_nodes_from(np.random.default_rng(0).permutation(list(graph)).tolist())
    shuffled.add_edges_from(graph.edges)
    first, second = di.load(graph), di.load(shuffled)
    assert (first.node_ids == second.node_ids).mean() < 0.05
    model = di.Infomax(max_steps=5, progress=False).fit(first)
    expected, actual = first.frame(model.embed(first)), second.frame(model.embed(second))
    np.testing.assert_allclose(actual.loc[expected.index], expected, atol=1e-3)


def test_directions_count_when_the_graph_is_directed():
    random = np.random.default_rng(0)
    sends = random.random(600) < 0.5
    sources, targets = (random.choice(np.flatnonzero(each), 3000) for each in (sends, ~sends))
    anywhere = random.integers(600, size=(2, 3000))
    edges = pandas.DataFrame({"source": [*sources, *anywhere[0]], "target": [*targets, *anywhere[1]]})
    scores = []
    for directed in (False, True):
        data = di.load(edges, directed=directed)
        scores.append(di.evaluate(di.structural_features(data), sends[data.node_ids].astype(int)).test)
    assert scores[1] > max(0.8, scores[0] + 0.1)
