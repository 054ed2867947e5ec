"""DGI, SUGRL and GGD on graphs with several node types."""

import numpy as np
import pytest
import torch
from graphs import assert_near
from hypothesis import given
from hypothesis import strategies as st

import dgl_infomax as di
from dgl_infomax.data.hetero import build_hetero_dataset
from dgl_infomax.data.schema import Relation
from dgl_infomax.loader.base import Batch
from dgl_infomax.ops.rows import FeatureView, as_feature_matrix
from dgl_infomax.propagation.propagator import Propagator
from dgl_infomax.transforms.impute import ENCODING_SCALE, find_featureless_nodes, impute_features
from dgl_infomax.utils.tensors import from_scipy

COUNTS = {"author": 120, "lab": 90, "paper": 150}
RELATIONS = [Relation("writes", "author", "paper"), Relation("works in", "author", "lab")]
METHODS = [di.DGI, di.GGD, di.SUGRL]


def build_library(directory, x):
    """Three subjects. Only papers have features, and labs are two hops from them."""
    random = np.random.default_rng(0)
    nodes = {
        name: di.Dataset(
            name,
            None,
            x if name == "paper" else torch.empty(count, 0),
            np.arange(count),
            torch.arange(count) % 3 if name == "lab" else None,
        )
        for name, count in COUNTS.items()
    }
    edges = []
    for index, (_, _, target) in enumerate(RELATIONS):
        endpoints = np.arange(COUNTS[target]).repeat(6)
        subjects = np.where(random.random(len(endpoints)) < 0.95, endpoints, endpoints + 1) % 3
        edges.append((index, 3 * random.integers(40, size=len(endpoints)) + subjects, endpoints, None))
    return build_hetero_dataset("library", nodes, RELATIONS, edges, directory)


def create_paper_features(width=8):
    return torch.randn(150, width, generator=torch.Generator().manual_seed(0)) + torch.eye(width)[:3].repeat(
        50, 1
    )


@given(st.lists(st.integers(0, 3), min_size=1, max_size=40), st.integers(1, 40))
def test_permutation_preserves_node_types(types, count):
    types, count = torch.tensor(types), min(count, len(types))
    order = Batch([], FeatureView.wrap(torch.zeros(len(types), 1)), types=types).permutation(count)
    assert sorted(order.tolist()) == list(range(count)) and torch.equal(types[order], types[:count])


def test_permutation_is_uniform_within_node_type():
    torch.manual_seed(0)
    types = torch.tensor([1, 0, 1, 1, 0])
    batch = Batch([], FeatureView.wrap(torch.zeros(5, 1)), types=types)
    frequencies = sum(torch.eye(5)[batch.permutation()] for _ in range(2000)) / 2000
    same = (types[:, None] == types).float()
    assert (frequencies - same / same.sum(1)).abs().max() < 0.04


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("batch_size", ["full", 100])
def test_training_permutes_within_types_and_embeds_featureless_nodes(
    method, batch_size, device, tmp_path, monkeypatch
):
    data, permutation, moved = build_library(tmp_path, create_paper_features()), Batch.permutation, []
    types = torch.from_numpy(data.schema.get_type_indices()).to(device)

    def check_permutation(batch, *count):
        order = permutation(batch, *count)
        if not moved:  # a GPU records the later steps
            rows = types if batch.x.index is None else types[batch.x.index]
            assert torch.equal(rows[order], rows[: len(order)])
            moved.append((order.cpu() != torch.arange(len(order))).float().mean())
        return order

    monkeypatch.setattr(Batch, "permutation", check_permutation)
    model = method(dim=32, max_steps=100, batch_size=batch_size, device=device, progress=False)
    h = model.fit_embed(data)
    assert moved[0] > 0.8
    assert di.evaluate(h, data).test > 0.75  # of the labs, which no feature reaches in one hop
    model.save(tmp_path / "model.pt")
    assert_near(di.load_model(tmp_path / "model.pt").embed(data, rows=[3, 130, 300]), h[[3, 130, 300]], 1e-3)


@pytest.mark.parametrize(("width", "sparse"), [(8, False), (8, True), (600, True)])
def test_impute_features_averages_neighbor_features(width, sparse, tmp_path):
    data = build_library(tmp_path, create_paper_features(width).relu())
    x, structural = data.features.to_dense(), torch.rand(360, 4)
    inputs = di.DGI().build_inputs(data, from_scipy(x.numpy()) if sparse else x)
    propagator = Propagator(inputs.adjacency, torch.device("cpu"))
    actual = impute_features(
        as_feature_matrix(inputs.features),
        find_featureless_nodes(inputs),
        structural,
        inputs,
        propagator,
    ).to_dense()
    to_papers = torch.zeros(360, 360).index_put_(data.graph.edges(), torch.tensor(1.0))[:210, 210:]
    assert_near(
        actual[:, :width], torch.cat([to_papers @ x[210:] / to_papers.sum(1, True).clamp(min=1), x[210:]])
    )
    assert_near(actual[:, width:], structural * ENCODING_SCALE * x[210:].square().sum(1).mean().sqrt())


def test_complete_features_get_no_positional_encoding(tmp_path):
    data = build_library(tmp_path, create_paper_features())
    model = di.DGI(dim=4, max_steps=1, progress=False).fit(data, torch.rand(360, 8))
    assert model.network.encoder.layers[0].weight.shape == (8, 4)


def test_custom_encoder_gets_no_positional_encoding(tmp_path):
    data, module = build_library(tmp_path, create_paper_features()), di.nn.build_encoder("gcn", 8, 4)
    h = di.DGI(encoder=module, max_steps=1, progress=False).fit_embed(data)
    assert len(h[:210].unique(dim=0)) > 200


@pytest.mark.parametrize("method", METHODS)
def test_featureless_heterogeneous_graph_separates_classes(method, tmp_path):
    data = build_library(tmp_path, torch.empty(150, 0))
    assert di.evaluate(method(dim=32, max_steps=20, progress=False).fit_embed(data), data).valid > 0.85
