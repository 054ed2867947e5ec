"""Exact search on both backends. Without a GPU, the torch backend runs the same float16 code on the CPU."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dgl_infomax as di
from dgl_infomax.data.edges import NeighborIndex
from dgl_infomax.data.held_out import HeldOut
from dgl_infomax.search import backends, exact, nearest, neighbors
from dgl_infomax.search.topk import split_range


def create_torch_backend(device, tile_size=None):
    backend = backends.TorchBackend(torch.device(device))
    if tile_size:
        backend.memory_bytes = 32 * exact.DEVICE_TILE_QUERIES * tile_size
    return backend


def search_all(h, queries, k, search_filter, backend):
    results = exact.search(h, queries, k, search_filter, backend=backend)
    return map(np.concatenate, zip(*results, strict=True))


def compute_dense_scores(h, queries, search_filter):
    x = h.astype(np.float64)
    x = x / np.linalg.norm(x, axis=1, keepdims=True) if search_filter.cosine else x
    scores = np.full((len(queries), len(h)), -np.inf)
    scores[:, search_filter.among] = x[queries] @ x[search_filter.among].T
    scores[np.arange(len(queries)), queries] = -np.inf
    for index, row in enumerate(queries if search_filter.seen else []):
        offsets, targets = search_filter.seen
        scores[index, targets[offsets[row] : offsets[row + 1]]] = -np.inf
    return scores


@pytest.mark.parametrize("cosine", [True, False])
@pytest.mark.parametrize("tile_size", [4096, 1 << 15])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_float16_search_resolves_scores_that_float16_cannot(device, cosine, tile_size, scale, monkeypatch):
    random = np.random.default_rng(0)
    # Clusters of 30 nodes, whose scores differ by less than float16's resolution.
    centers = random.normal(size=(400, 16))
    h = centers[np.arange(12_005) % 400] + 0.01 * random.normal(size=(12_005, 16))
    h, queries = (scale * h).astype(np.float32), np.arange(0, 12_005, 200)
    seen = NeighborIndex(np.arange(12_006), (np.arange(12_005) + 400) % 12_005)
    search_filter = exact.SearchFilter(range(3, 12_005), cosine, seen)
    float32_columns, compute_scores = [], exact._QueryBlock.compute_scores

    def record(block, keys, columns):
        float32_columns.extend(columns)
        return compute_scores(block, keys, columns)

    monkeypatch.setattr(exact._QueryBlock, "compute_scores", record)
    monkeypatch.setattr(exact, "MAX_GATHERED_FRACTION", 0.5)
    monkeypatch.setattr(exact, "MAX_RESCORED_FRACTION", 0.01)
    _, found, scores = search_all(h, queries, 5, search_filter, create_torch_backend(device, tile_size))
    dense = compute_dense_scores(h, queries, search_filter)
    np.testing.assert_allclose(scores, -np.sort(-dense)[:, :5], rtol=1e-6)
    np.testing.assert_allclose(scores, np.take_along_axis(dense, found, 1), rtol=1e-6)
    assert len(float32_columns) < 64  # at most the remainder


@pytest.mark.parametrize("use_torch", [False, True])
@given(
    seed=st.integers(0, 99),
    k=st.integers(1, 12),
    count=st.integers(13, 400),
    fraction=st.sampled_from([0, 1]),
)
def test_search_breaks_ties_by_row_and_skips_invalid_rows(use_torch, seed, k, count, fraction):
    h = np.random.default_rng(seed).integers(-2, 3, (count, 3)).astype(np.float32)
    h[0], h[1, 0], h[2, 0] = 0, np.nan, np.inf
    queries, search_filter = np.arange(count), exact.SearchFilter(range(count), False)
    with patch.multiple(exact, TILE_SIZE=48, MAX_GATHERED_FRACTION=64, MAX_RESCORED_FRACTION=fraction):
        backend = create_torch_backend("cpu", 128) if use_torch else backends.Backend()
        _, found, scores = search_all(h, queries, k, search_filter, backend)
    dense = compute_dense_scores(np.nan_to_num(h, posinf=0), queries, search_filter)
    dense[:, 1:3] = dense[1:3] = dense[~h.any(1)] = -np.inf
    expected = np.argsort(-dense, kind="stable")[:, :k]
    np.testing.assert_array_equal(scores, np.take_along_axis(dense, expected, 1))
    np.testing.assert_array_equal(found[scores > -np.inf], expected[scores > -np.inf])


@given(st.integers(0, 50), st.integers(1, 300), st.integers(1, 100), st.sampled_from([1, 16, 64]))
def test_split_range_covers_the_range_in_order(start, count, size, group_size):
    tiles = split_range(range(start, start + count), size, group_size)
    assert [column for tile in tiles for column in tile] == list(range(start, start + count))
    assert all(0 < len(tile) <= size for tile in tiles)


def test_neighbor_table_is_exact_by_default_on_a_device(device, monkeypatch):
    h = np.random.default_rng(0).normal(size=(1500, 8))
    expected = di.neighbor_table(h, 3, device="cpu")
    monkeypatch.setattr(neighbors, "MAX_EXACT_WORK", 1)
    monkeypatch.setattr(nearest, "select_backend", lambda _: create_torch_backend(device))
    table = di.neighbor_table(h, 3)
    assert (table.attrs["search"], table["neighbor"].tolist()) == ("exact", expected["neighbor"].tolist())


def test_recommendation_scores_agree_between_backends(device, monkeypatch):
    random = np.random.default_rng(0)
    h, edges = random.normal(size=(300, 8)), torch.stack([torch.arange(300), (torch.arange(300) + 7) % 300])
    train_edges = NeighborIndex(
        np.arange(301) * 5, (np.arange(300)[:, None] + [1, 2, 4, 9, 11]).ravel() % 300
    )
    held = HeldOut(edges, edges, 300, False, None, train_edges)
    expected = di.evaluate(h, held, task="recommend", device="cpu")
    monkeypatch.setattr(
        "dgl_infomax.evaluation.recommendation.select_backend", lambda _: create_torch_backend(device)
    )
    score = di.evaluate(h, held, task="recommend")
    assert score.test == expected.test > 0
    for name, baseline in expected.baselines.items():
        assert score.baselines[name].test == pytest.approx(baseline.test, abs=0.01)


def test_baseline_recommenders_score_a_sample_unless_exhaustive(monkeypatch):
    edges = torch.stack([torch.arange(300), (torch.arange(300) + 3) % 300])
    train_edges = NeighborIndex(np.arange(301) * 4, (np.arange(300)[:, None] + [1, 2, -1, -2]).ravel() % 300)
    h, held = (
        np.random.default_rng(0).normal(size=(300, 8)),
        HeldOut(edges, edges, 300, False, None, train_edges),
    )
    expected = di.evaluate(h, held, task="recommend", device="cpu")
    with patch.multiple("dgl_infomax.evaluation.recommendation", MAX_BASELINE_WORK=1, MIN_USERS=50):
        score = di.evaluate(h, held, task="recommend", device="cpu")
        assert di.evaluate(h, held, task="recommend", device="cpu", exhaustive=True) == expected
    assert (score.test, score.split) == (expected.test, "300 held-out edges, for 300 nodes")
    assert score.baselines["item to item"].test == 1 and str(score).count("for 50 sampled nodes") == 4
