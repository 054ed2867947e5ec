from dataclasses import replace

import numpy as np
import pandas
import pytest
import scipy.sparse
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score

import dgl_infomax as di
from dgl_infomax.data.preparation import as_graph_data
from dgl_infomax.propagation import chunk_stream, propagator
from dgl_infomax.transforms.positional_encoding import SpectralEncoder
from dgl_infomax.utils.backend import dgl

USERS, ITEMS, GROUPS = 400, 200, 5


def build_model(**settings):
    return di.Infomax(**{"dim": 64, "max_steps": 10, "device": "cpu", "progress": False} | settings)


def generate_edges(sources, targets, count, homophily=0.8, seed=0):
    """Edges that keep to the group `id % GROUPS` with probability `homophily`. Low targets are popular."""
    random = np.random.default_rng(seed)
    source, target = random.integers(sources, size=count), (random.random(count) ** 2 * targets).astype(int)
    same_group = target - target % GROUPS + source % GROUPS
    return pandas.DataFrame(
        {"source": source, "target": np.where(random.random(count) < homophily, same_group, target)}
    )


def load_shop(bought=None, features=None, **others):
    tables = {("user", "bought", "item"): generate_edges(USERS, ITEMS, 4000) if bought is None else bought}
    tables |= {("user", name, name): table for name, table in others.items()}
    return di.load(tables, features=features, progress=False)


def score_groups(h, data, node_type):
    rows = data.schema.rows_of(node_type)
    return di.evaluate(h[rows], data.node_ids[rows] % GROUPS).test


def test_link_encoding_matches_dense_eigendecomposition(device, monkeypatch, tmp_path):
    monkeypatch.setitem(propagator._CHUNK_SIZES, device, (64, 1024))
    monkeypatch.setattr(chunk_stream, "needs_scratch_file", lambda size: True)
    inputs = as_graph_data(load_shop(generate_edges(60, 40, 700)), directed=False, weighted=False)
    encoder = SpectralEncoder.plan_for_graph(inputs.csc, seed=0, links=64)
    x = (
        encoder.run(inputs, propagator.Propagator(inputs.adjacency, torch.device(device), tmp_path))[1]
        .cpu()
        .numpy()
    )

    a = np.zeros((100, 100))
    a[inputs.csc.get_targets(), inputs.csc.indices] = 1
    degrees = a.sum(1) + 10
    matrix = a / np.sqrt(np.outer(degrees, degrees))
    values, vectors = np.linalg.eigh(matrix)
    squares = np.square(matrix).sum(1)
    minimum = min(1.5 * np.sqrt(squares @ squares / squares.sum()), values[-1] / 2)
    gains = values.clip(minimum) - minimum**2 / values.clip(minimum)
    rows = (
        vectors
        * np.sqrt(100 * gains / gains.sum())
        * (degrees[:, None] / degrees.mean()) ** 0.25
        * a.sum()
        / 1000
    )
    np.testing.assert_allclose(x[:, 64:] @ x[:, 64:].T, rows @ rows.T, atol=2e-3)


def test_recommendations_beat_popularity_and_item_to_item():
    rest, held = di.hold_out(load_shop(), 0.2)
    score = di.evaluate(build_model().fit_embed(rest), held, task="recommend")
    assert score.test > max(score.baselines[name].test for name in ("popularity", "item to item"))


def test_bipartite_link_prediction_needs_no_node_types():
    table = generate_edges(USERS, ITEMS, 4000)
    plain = di.load(table + np.array([0, USERS]), progress=False)
    scores = [
        di.evaluate(build_model().fit_embed(rest), held, task="link").test
        for rest, held in (di.hold_out(data, 0.2) for data in (plain, load_shop(table)))
    ]
    assert scores[0] > scores[1] - 0.03 > 0.74


def test_only_random_edge_type_gets_low_reliability():
    data = load_shop(
        club=generate_edges(USERS, 50, 1200, seed=1),
        noise=generate_edges(USERS, 100, 8000, homophily=0, seed=2),
    )
    fitted = build_model().fit(data)
    bought, club, noise = fitted.preprocessor.edge_type_weights.reliability
    assert bought == club == 1 and noise < 0.25
    assert score_groups(fitted.embed(data), data, "user") > 0.97


def test_features_propagate_across_node_types():
    items = np.random.default_rng(0).integers(GROUPS, size=ITEMS)
    table = pandas.DataFrame({"source": np.arange(USERS), "target": np.arange(USERS) % ITEMS})
    x = np.eye(GROUPS)[items] @ np.random.default_rng(1).normal(size=(GROUPS, 40))
    data = load_shop(table, {"item": x})
    h = build_model(dim=512).fit_embed(data)[data.schema.rows_of("user")]
    # No two of these users share an item, so the edges alone say nothing about them.
    assert cross_val_score(RidgeClassifier(0.1), h[:ITEMS].numpy(), items).mean() > 0.95


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_projection_is_fitted_per_node_type(layout):
    random = np.random.default_rng(0)
    x = {"item": random.poisson(0.1, (ITEMS, 90)), "user": random.uniform(50, 60, (USERS, 3))}
    data = load_shop(features={name: layout(each) for name, each in x.items()})
    fitted = build_model().fit(data)
    assert fitted.preprocessor.edge_type_weights.weightings == ["tf-idf", "standard"]
    projection, inputs = fitted.network.projection, as_graph_data(data, directed=False, weighted=False)
    z = projection.mask_other_types(
        projection(inputs.build_feature_matrix(torch.device("cpu"))), projection.get_owner_types(data.schema)
    )
    items, users = z[:ITEMS], z[ITEMS:]
    assert not (items.any(0) & users.any(0)).any() and users[:, :6].any(0).sum() == 3
    for own in (items, users):
        assert own.mean(0).abs().max() < 1e-4 and own.square().sum(1).mean() == pytest.approx(1, abs=1e-3)


def test_saved_model_preserves_embeddings_in_later_snapshot(tmp_path):
    table, x = generate_edges(USERS, ITEMS, 4000), {"item": np.random.default_rng(0).normal(size=(ITEMS, 6))}
    data, first = load_shop(table, x, club=generate_edges(USERS, 50, 400)), build_model()
    h = first.fit_embed(data)
    first.save(tmp_path / "model.pt")
    loaded = di.load_model(tmp_path / "model.pt", device="cpu")
    assert torch.equal(h, loaded.embed(data))
    np.testing.assert_allclose(loaded.embed(data, nodes="user"), h[data.schema.rows_of("user")], atol=1e-5)

    grown = pandas.concat([table, generate_edges(USERS + 20, ITEMS, 200, seed=5)])
    later = load_shop(
        grown, x, club=generate_edges(USERS, 50, 400), card=generate_edges(USERS, 10, 30)
    )  # a new type, whose rows come first
    before, after = (d.frame(e).loc["user"] for d, e in ((data, h), (later, loaded.embed(later))))
    assert (
        F.cosine_similarity(*(torch.tensor(e.loc[before.index].values) for e in (before, after))).mean() > 0.9
    )


@settings(max_examples=12)
@given(
    st.integers(1, 6),
    st.integers(0, 12),
    st.sampled_from([0, 2]),
    st.sampled_from([1, 2, 512]),
    st.booleans(),
)
def test_embeddings_of_tiny_heterogeneous_graphs_are_finite(nodes, edges, width, dim, directed):
    endpoints = torch.randint(nodes, (3, 2, edges), generator=torch.Generator().manual_seed(0))
    edge_types = [("a", "x", "b"), ("a", "y", "b"), ("b", "z", "b")]
    graph = dgl.heterograph(
        dict(zip(edge_types, map(tuple, endpoints), strict=True)), {"a": nodes, "b": nodes, "c": 1}
    )
    x = {"a": torch.arange(nodes * width).view(nodes, width).float()} if width else None
    h = build_model(dim=dim, max_steps=2, directed=directed).fit_embed(graph, x)
    assert h.shape == (2 * nodes + 1, dim) and h.isfinite().all()


def test_edge_type_degrees_predict_node_role(tmp_path):
    table = generate_edges(USERS, USERS, 2000, homophily=0)
    is_manager = np.random.default_rng(1).random(USERS) < 0.5
    table["kind"] = np.where(is_manager[table.source] & is_manager[table.target], "meets", "mails")
    named, plain = (
        di.load(table, progress=False, **options) for options in ({"relation_column": "kind"}, {})
    )
    fitted = build_model().fit(named)
    h = fitted.embed(named)
    assert torch.allclose(h.norm(dim=1), torch.ones(USERS))
    labels = is_manager.astype(int)
    assert di.evaluate(h, labels).test > 0.85 > 0.7 > di.evaluate(build_model().fit_embed(plain), labels).test
    fitted.save(tmp_path / "model.pt")
    assert torch.equal(h, di.load_model(tmp_path / "model.pt", device="cpu").embed(named))
    with pytest.raises(di.InputError, match="relation_column"):
        fitted.embed(plain)
    assert not fitted.embed(replace(plain, read_options={}))[:, -2:].any()
