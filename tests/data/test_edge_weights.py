import logging

import numpy as np
import pytest
import scipy.sparse
import torch
from graphs import assert_near
from hypothesis import given
from hypothesis import strategies as st

import dgl_infomax as di
from dgl_infomax.data.edge_weights import Damping
from dgl_infomax.data.external_sort import build_csc_graph
from dgl_infomax.data.graph import CSCGraph

N = 600


@pytest.fixture(scope="module")
def communities():
    """Three communities whose features alone are far too noisy to separate them."""
    random = np.random.default_rng(0)
    labels = np.arange(N) % 3
    sources = random.integers(N, size=3000)
    targets = (
        np.where(random.random(3000) < 0.9, sources + 3 * random.integers(1, 200, 3000), sources + 1) % N
    )
    return sources, targets, np.eye(8)[labels] * 0.7 + random.normal(size=(N, 8)), labels


def embed(communities, weights, **settings):
    sources, targets, x, _ = communities
    graph = scipy.sparse.coo_array((weights, (sources, targets)), (N, N))
    return di.Infomax(weighted=True, dim=64, progress=False, **settings).fit_embed(graph, x)


@pytest.mark.parametrize(
    ("weights", "loss"),
    [(np.r_[1e9, np.ones(2999)], 0.01), (np.random.default_rng(1).lognormal(0, 3, 3000), 0.05)],
    ids=["one heavy edge", "payments"],
)
def test_damping_preserves_accuracy_with_heavy_tailed_weights(communities, weights, loss, caplog):
    def score(*args, **settings):
        return di.evaluate(embed(communities, *args, **settings), communities[3]).test

    with caplog.at_level(logging.INFO, "dgl_infomax"):
        even = score(np.ones(3000))
        assert "uneven" not in caplog.text
        assert score(weights) > even - loss
        assert "damp_weights=False" in caplog.text
    assert score(weights, damp_weights=False) < even - 0.1


@pytest.mark.parametrize("scale", [1e-50, 1e60])
def test_stored_weights_are_scale_invariant(communities, scale, tmp_path):
    weights = np.random.default_rng(0).uniform(1, 5, 3000)
    expected = CSCGraph.from_edges(*communities[:2], N, weights=weights).weights
    for csc in (
        CSCGraph.from_edges(*communities[:2], N, weights=weights * scale),
        build_csc_graph([(*communities[:2], weights * scale)], N, tmp_path, directed=False),
    ):
        assert_near(csc.weights / csc.weights.mean(), expected / expected.mean())


def test_tiny_weight_does_not_underflow_to_zero():
    csc = CSCGraph.from_edges(np.array([0, 1]), np.array([1, 2]), 3, weights=np.array([1e-60, 1]))
    assert csc.num_edges == 4 and csc.weights.min() > 0


def test_all_zero_weights_are_rejected(tmp_path):
    ends = np.array([0, 1]), np.array([1, 2])
    with pytest.raises(di.InputError, match="all edge weights are zero"):
        CSCGraph.from_edges(*ends, 3, weights=np.zeros(2))
    with pytest.raises(di.InputError, match="all edge weights are zero"):
        build_csc_graph([(*ends, np.zeros(2))], 3, tmp_path, directed=False)
    with pytest.raises(di.InputError, match="all edge weights are zero"):
        di.DGI(weighted=True).fit(scipy.sparse.coo_array((np.zeros(2), ends), (3, 3)), np.eye(3))


def test_complete_similarity_graph_is_not_damped():
    positions = torch.linspace(0, 1, 300)
    assert (
        Damping.from_weights((-((positions[:, None] - positions) / 0.03).square()).exp().flatten(), 300)
        is None
    )


@given(st.integers(0, 1000), st.floats(0, 8))
def test_damping_evens_weights_and_preserves_their_order(seed, deviation):
    weights = torch.randn(2000, generator=torch.Generator().manual_seed(seed)).mul(deviation).exp().sort()[0]
    damping = Damping.from_weights(weights, 1000)
    damped = (weights if damping is None else damping(weights)).double()
    assert (damped.diff() >= 0).all()
    assert damped.mean() ** 2 / damped.square().mean() > 0.33
