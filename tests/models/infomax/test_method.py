from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
import scipy.special
import torch
from graphs import communities
from hypothesis import given
from hypothesis import strategies as st

import dgl_infomax as di
from dgl_infomax.models.infomax.network import info_nce
from dgl_infomax.propagation import chunk_stream, propagator

N = 60


def build_model(**settings):
    return di.Infomax(**{"dim": 32, "max_steps": 5, "device": "cpu", "progress": False} | settings)


def generate_graph(seed=0, width=9):
    random = np.random.default_rng(seed)
    upper = np.triu(random.random((N, N)) < 0.06, 1) * random.uniform(0.5, 3, (N, N))
    return scipy.sparse.csr_array(upper + upper.T), random.normal(size=(N, width)).astype(np.float32)


def normalize(x, softness=0.0):
    return x / np.sqrt(np.square(x).sum(1, keepdims=True) + softness**2 + 1e-24)


def test_info_nce_matches_its_formula():
    a, b = np.random.default_rng(0).normal(size=(2, 7, 5))
    logits = normalize(a) @ normalize(b).T / 0.4
    expected = np.mean(scipy.special.logsumexp(logits, axis=1) - np.diag(logits))
    assert float(info_nce(torch.tensor(a), torch.tensor(b), 0.4)) == pytest.approx(expected)


@pytest.mark.parametrize(("smoothing", "weighted"), [(0, False), (1, True), (3, False)])
def test_later_snapshot_matches_dense_algebra(smoothing, weighted, device, monkeypatch, tmp_path):
    monkeypatch.setitem(propagator._CHUNK_SIZES, device, (8, 64))
    monkeypatch.setattr(chunk_stream, "needs_scratch_file", lambda size: True)
    first, x = generate_graph()
    fitted = build_model(smoothing=smoothing, weighted=weighted, device=device).fit(first, x)
    graph, x = first + generate_graph(1)[0], generate_graph(1)[1]
    h = fitted.embed(graph, x, scratch_dir=tmp_path)

    inputs = fitted.build_inputs(graph, x)
    state = {name: value.cpu().double().numpy() for name, value in fitted.network.state_dict().items()}
    a = np.eye(N) + (graph.toarray() / graph.data.mean() if weighted else graph.toarray() > 0)
    degrees = a.sum(1, keepdims=True)
    a /= np.sqrt(degrees * degrees.T)
    components = (x * state["projection.weights"] - state["projection.mean"]) @ state["projection.axes"]
    z = np.hstack([np.polyval(state["degree_line"], np.log(degrees)), components])
    on_cpu = propagator.Propagator(inputs.adjacency, torch.device("cpu"))
    s = fitted.preprocessor.spectral_encoder.run(inputs, on_cpu, torch.tensor(z).float())[1].numpy()
    feature_scale = state["feature_scale"]
    encoder_input = np.hstack(
        [
            feature_scale * normalize(z, 0.3),
            feature_scale * normalize(a @ a @ z),
            0.7 * (1 - feature_scale) * s,
        ]
    )
    learned = np.maximum(encoder_input @ state["weight"], 0)
    learned = normalize(learned + 2 * np.linalg.matrix_power(a, smoothing) @ learned)
    own, one_hop = (normalize(each, 3.2) * np.hypot(1, 3.2) for each in (z, a @ z / state["one_hop_norm"]))
    s = normalize(s * (np.arange(256) / 10 + 1) ** (state["skip_scales"][2] - 1))
    skip = np.hstack(
        [part * scale for part, scale in zip((own, one_hop, s), state["skip_scales"], strict=True)]
    )
    skip, min_squared_norm = skip @ state["skip_axes"], state["learned_scale"] ** 2
    remainder = np.maximum(
        min_squared_norm + state["skip_norm"] ** 2 - np.square(skip).sum(1, keepdims=True),
        min_squared_norm / 4,
    )
    np.testing.assert_allclose(h, normalize(np.hstack([learned * np.sqrt(remainder), skip])), atol=2e-4)
    nodes = [41, 3, 3, 17]
    np.testing.assert_allclose(fitted.embed(graph, x, nodes=nodes), h[nodes], atol=2e-6)


def test_seed_determines_embeddings_and_saved_model_reproduces_them(tmp_path):
    graph, x = generate_graph(width=1100)
    first = build_model()
    h = first.fit_embed(graph, x)
    first.save(tmp_path / "model.pt")
    assert torch.equal(h, build_model().fit(graph, x).embed(graph, x))
    assert torch.equal(h, di.load_model(tmp_path / "model.pt", device="cpu").embed(graph, x))
    assert not torch.equal(h, build_model(seed=1).fit_embed(graph, x))
    assert torch.equal(first.untrained().embed(graph, x), build_model(max_steps=0).fit_embed(graph, x))


def test_continued_model_keeps_projection_and_similar_embeddings():
    graph, x = generate_graph()
    first = build_model(max_steps=50).fit(graph, x)
    changed = x + np.random.default_rng(1).normal(0, 0.1, x.shape).astype(np.float32)
    second = first.continued().fit(graph, changed)
    for name, fitted in first.network.named_buffers():
        assert torch.equal(fitted, second.network.get_buffer(name))
    assert not torch.equal(first.network.weight, second.network.weight)
    assert (first.embed(graph, x) * second.embed(graph, changed)).sum(1).mean() > 0.9


@given(
    nodes=st.integers(1, 10),
    edges=st.integers(0, 15),
    width=st.sampled_from([1, 3, 70]),
    scale=st.sampled_from([0, 1e-20, 1, 1e30]),
    dim=st.sampled_from([1, 7, 512]),
    sparse=st.booleans(),
    directed=st.booleans(),
)
def test_embeddings_of_tiny_graphs_are_finite(nodes, edges, width, scale, dim, sparse, directed):
    random = np.random.default_rng(0)
    x = (random.poisson(0.4, (nodes, width)) * scale).astype(np.float32)
    graph = scipy.sparse.coo_array((np.ones(edges), random.integers(nodes, size=(2, edges))), (nodes, nodes))
    h = build_model(dim=dim, directed=directed).fit_embed(graph, scipy.sparse.csr_array(x) if sparse else x)
    assert h.shape == (nodes, dim) and h.isfinite().all()


def test_single_feature_magnitude_is_preserved():
    x = np.linspace(-2, 2, N, dtype=np.float32)[:, None]
    h = build_model().fit_embed(scipy.sparse.csr_array((N, N)), x)
    assert torch.pdist(h).min() > 1e-4


def test_embeddings_are_invariant_to_column_units():
    graph, x = generate_graph()
    h = build_model(max_steps=0).fit_embed(graph, x)
    rescaled = x * np.geomspace(1e-6, 1e9, 9) + np.geomspace(1e-5, 1e10, 9)
    np.testing.assert_allclose(build_model(max_steps=0).fit_embed(graph, rescaled), h, atol=1e-3)


def test_automatic_settings_depend_on_features_and_density():
    graph, x = generate_graph(width=80)
    counts = np.floor(np.abs(x))
    weightings = [build_model().fit(graph, each).settings.weighting for each in (counts, counts / 3, x)]
    assert weightings == ["tf-idf", "sqrt", "standard"]
    complete = scipy.sparse.csr_array(np.ones((N, N)))
    assert [build_model().fit(each, x).settings.smoothing for each in (graph, complete)] == [2, 1]
    assert [build_model().fit(each, x).settings.temperature for each in (graph, complete)] == [0.5, 0.25]
    smoothed = np.linalg.matrix_power(graph.toarray() / 5 + np.eye(N), 3) @ x
    own, own_if_smoothed = (build_model().fit(graph, each).network.skip_scales[0] for each in (x, smoothed))
    assert own > 1.2 * own_if_smoothed


def test_fit_rejects_settings_that_exceed_memory(monkeypatch):
    monkeypatch.setattr("dgl_infomax.models.infomax.method.get_total_memory", lambda device=None: 50_000)
    with pytest.raises(di.InputError, match="Lower `batch_size`"):
        build_model(batch_size="full").fit(*generate_graph())
    with pytest.raises(di.InputError, match="Lower `components`"):
        build_model(batch_size=4).fit(*generate_graph(width=100))


def test_dense_communities_are_recovered_despite_noisy_features():
    random = np.random.default_rng(0)
    labels = np.arange(2000) % 40
    edges = random.random((2000, 2000)) < np.where(labels[:, None] == labels, 0.5, 0.02)
    x = random.normal(size=(2000, 100))
    graph = scipy.sparse.csr_array(np.triu(edges))
    h = di.Infomax(progress=False).fit_embed(graph, x)
    assert di.evaluate(h, labels).valid > 0.95


def test_training_improves_validation_accuracy_on_cora(real_data, device):
    data = di.load("cora", data_dir=real_data)
    fitted = di.Infomax(device=device, progress=False).fit(data)
    others = torch.arange(640, 1708)  # in no part of the public split
    split = replace(data.split, valid=torch.cat([data.split.valid, others]))
    trained, untrained = (di.evaluate(m.embed(data), data, split=split) for m in (fitted, fitted.untrained()))
    assert trained.valid > max(0.8, untrained.valid + 0.005)


@pytest.mark.parametrize("columns", [1, 3])
def test_random_features_do_not_lower_structural_accuracy(columns):
    graph, labels = communities(1500, 10)
    noise = np.random.default_rng(0).normal(size=(len(labels), columns))
    alone, with_noise = (di.Infomax(progress=False).fit_embed(graph, x) for x in (None, noise))
    assert di.evaluate(with_noise, labels).test > di.evaluate(alone, labels).test - 0.015 > 0.85


def test_random_edges_do_not_lower_feature_accuracy():
    graph, _ = communities(1500, 1)
    random = np.random.default_rng(0)
    labels = random.integers(5, size=1500)
    x = random.normal(size=(5, 40))[labels] * 0.35 + random.normal(size=(1500, 40))
    h = di.Infomax(progress=False).fit_embed(graph, x)
    assert di.evaluate(h, labels).test > di.evaluate(x, labels).test - 0.02 > 0.6
