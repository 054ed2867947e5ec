"""Training and inference against dense float64 algebra."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from graphs import (
    ENCODERS,
    assert_near,
    dense_adjacency,
    dense_encoder,
    encoder_id,
    features,
    in_float64,
    mean,
    messy_graph,
    symmetric,
)

import dgl_infomax as di
from dgl_infomax.ops.rows import FeatureView
from dgl_infomax.propagation import chunk_stream, out_of_core, propagator
from dgl_infomax.training.isolation import seed_generators
from dgl_infomax.utils.backend import dgl
from dgl_infomax.utils.device import DTYPES

SMALL = {"dim": 8, "max_steps": 3, "normalize": "none", "progress": False}


@pytest.fixture(params=[2**30, 700], ids=["in-memory", "column-blocks"])
def tiny_chunks(request, monkeypatch):
    """Many chunks, and every intermediate table in a scratch file, which memory may not hold at once."""
    monkeypatch.setattr(out_of_core, "get_max_column_block_bytes", lambda: request.param)
    monkeypatch.setattr(out_of_core, "_MIN_TABLE_BYTES", 0)
    monkeypatch.setattr(propagator, "_CHUNK_SIZES", {"cpu": (7, 40), "cuda": (7, 40)})
    monkeypatch.setattr(chunk_stream, "needs_scratch_file", lambda size: True)
    monkeypatch.setattr(chunk_stream, "fits_on_device", lambda size, device: False)


def load_first_batch(model, graph, x):
    inputs, device = model.build_inputs(graph, x), model.device
    batches = model._build_loader(
        inputs, FeatureView(inputs.build_feature_matrix(device), DTYPES[model.settings.precision], device)
    )
    return batches.load(0, [part.to(device) for part in batches.prepare(0)])


def assert_dgi_step_is_exact(model, graph, x, a, settings, tolerance):
    batch, device = load_first_batch(model, graph, x), model.device
    seed_generators(1, device)
    model.network.train()(batch).backward()
    seed_generators(1, device)
    order = torch.randperm(len(x), device=device).cpu()
    weights, bilinear = in_float64(model.network.encoder), in_float64(model.network.loss)["weight"]
    real, fake = (
        dense_encoder(weights, a, v.double(), model.settings.layers, **settings) for v in (x, x[order])
    )
    scores = torch.cat([real, fake]) @ bilinear @ torch.sigmoid(real.mean(0))
    F.binary_cross_entropy_with_logits(scores, (torch.arange(len(scores)) < len(x)).double()).backward()
    assert_near(model.network.loss.weight.grad, bilinear.grad, tolerance)
    actual = torch.cat([p.grad.flatten() for p in model.network.encoder.parameters()])
    assert_near(actual, torch.cat([w.grad.flatten() for w in weights.values()]), tolerance)


@pytest.mark.parametrize("settings", ENCODERS, ids=encoder_id)
@pytest.mark.parametrize(("width", "density", "layers"), [(40, 1, 1), (3, 1, 2), (30, 0.1, 3)])
def test_dgi_gradients_equal_dense_algebra(settings, width, density, layers, device):
    graph, x = messy_graph(), features(60, width, density)
    model = di.DGI(**SMALL, **settings, layers=layers, device=device, precision="fp32").fit(graph, x)
    assert_dgi_step_is_exact(model, graph, x, dense_adjacency(graph), settings, 1e-4)


def test_dgi_gradients_hold_in_bf16_at_a_node_of_degree_20000(device):
    count = 20_001
    graph = dgl.graph((torch.arange(1, count), torch.zeros(count - 1, dtype=torch.int64)))
    x = features(count, 8).abs()
    model = di.DGI(**SMALL, device=device, precision="bf16").fit(graph, x)
    batch = load_first_batch(model, graph, x)
    h = model.network.encoder(batch.blocks, batch.x)
    assert h.dtype == torch.bfloat16
    model.network.loss(h, -h).backward()
    stock = dgl.nn.GraphConv(8, 8, activation=torch.nn.PReLU()).double()
    stock.load_state_dict(model.network.encoder.layers[0].state_dict())
    expected = stock(dgl.add_self_loop(dgl.add_reverse_edges(graph)), x.double())
    direction = model.network.loss.weight.detach().cpu().double() @ torch.sigmoid(expected.mean(0))
    F.softplus(-expected @ direction).mean().backward()
    assert_near(h[0], expected[0], 0.02)
    for actual, reference in zip(model.network.encoder.parameters(), stock.parameters(), strict=True):
        assert_near(actual.grad, reference.grad, 0.03)


@pytest.mark.parametrize("settings", ENCODERS, ids=encoder_id)
@pytest.mark.parametrize(("width", "density", "special"), [(12, 1, False), (3, 1, True), (30, 0.1, True)])
def test_chunked_inference_equals_dense_algebra(
    settings, width, density, special, device, tiny_chunks, tmp_path
):
    graph, x = messy_graph(edges=70), features(60, width, density)
    options = {"directed": special, "weighted": special and "pool" not in settings.values()}
    model = di.DGI(**SMALL, **settings, **options, layers=3, device=device).fit(graph, x)
    a = dense_adjacency(graph, **options)
    expected = dense_encoder(in_float64(model.network.encoder), a, x.double(), 3, **settings)
    assert_near(model.embed(graph, x, out=tmp_path / "h.npy"), expected)
    assert_near(torch.tensor(np.load(tmp_path / "h.npy")), expected)
    assert [path.name for path in tmp_path.iterdir()] == ["h.npy"]
    nodes = [41, 3, 59, 3, *range(10, 20)]
    assert_near(model.embed(graph, x, nodes=nodes), expected[nodes])


@pytest.mark.parametrize(("adjacency", "norm"), [("symmetric", symmetric), ("mean", mean)])
@pytest.mark.parametrize(("propagate", "density"), [(False, 1), (True, 1), (False, 0.1), (True, 0.1)])
def test_sugrl_embeddings_match_reference_formula(adjacency, norm, propagate, density, device, tiny_chunks):
    graph, x = messy_graph(), features(density=density)
    settings = SMALL | {"normalize": "l2", "adjacency": adjacency, "propagate": propagate}
    model = di.SUGRL(**settings, hidden=(16,), device=device).fit(graph, x)
    a, w, inputs = norm(dense_adjacency(graph)), in_float64(model.network.mlp), F.normalize(x.double())
    hidden = torch.relu((a @ inputs if propagate else inputs) @ w["layers.0.weight"].T + w["layers.0.bias"])
    expected = F.normalize(a @ (hidden @ w["layers.1.weight"].T + w["layers.1.bias"]))
    assert_near(model.embed(graph, x), expected)
    assert_near(model.embed(graph, x, nodes=[7, 2]), expected[[7, 2]])


@pytest.mark.parametrize("method", [di.DGI, di.SUGRL])
@pytest.mark.parametrize("batch_size", ["full", 16])
def test_features_exceeding_gpu_memory_give_same_embeddings(method, batch_size, device, monkeypatch):
    graph, x = messy_graph(), features()
    settings = SMALL | {"batch_size": batch_size, "device": device, "precision": "fp32", "sampler": "uniform"}
    monkeypatch.setattr(
        "dgl_infomax.loader.neighbor_loader.NeighborLoader.with_static_shapes", lambda self: None
    )  # padding changes the random stream
    expected = method(**settings).fit_embed(graph, x)
    for module in ("data.graph_data", "utils.device"):
        monkeypatch.setattr(f"dgl_infomax.{module}.get_total_memory", lambda device=None: 1)
    assert_near(method(**settings).fit_embed(graph, x), expected, 1e-4)
