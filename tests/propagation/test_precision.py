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
    messy_graph,
)

import dgl_infomax as di
from dgl_infomax.propagation import chunk_stream, precision, propagator

SMALL = {"dim": 128, "layers": 2, "max_steps": 2, "normalize": "none", "precision": "bf16", "progress": False}


@pytest.fixture
def enable_bf16(monkeypatch):
    monkeypatch.setattr(precision, "_MIN_BF16_NODES", 0)
    monkeypatch.setattr(precision, "resolve_precision", lambda name, device: "bf16")
    monkeypatch.setattr(propagator, "_CHUNK_SIZES", {"cpu": (16, 100), "cuda": (16, 100)})


def compute_reference(model, graph, x, settings):
    return dense_encoder(in_float64(model.network.encoder), dense_adjacency(graph), x.double(), 2, **settings)


@pytest.mark.parametrize("settings", ENCODERS, ids=encoder_id)
@pytest.mark.parametrize(("spilled", "density"), [(False, 1), (True, 0.1)])
def test_bf16_keeps_every_rows_cosine(settings, spilled, density, device, enable_bf16, monkeypatch, tmp_path):
    monkeypatch.setattr(chunk_stream, "needs_scratch_file", lambda size: spilled)
    graph, x = messy_graph(), features(60, 200, density)
    model = di.DGI(**SMALL, **settings, device=device).fit(graph, x)
    h = model.embed(graph, x, out=tmp_path / "h.npy" if spilled else None)
    assert h.dtype == torch.float32 and torch.equal(h, h.bfloat16().float())
    assert F.cosine_similarity(h.double(), compute_reference(model, graph, x, settings)).min() > 0.9999


def test_a_model_that_bf16_would_change_is_embedded_in_float32(enable_bf16):
    graph, x, settings = messy_graph(), features() + 100, {"encoder": "sage"}
    model = di.DGI(**SMALL, **settings).fit(graph, x)
    first = model.network.encoder.layers[0]
    for linear in (first.fc_self, first.fc_neigh):  # the offset cancels, and leaves its rounding error
        linear.weight.data -= linear.weight.data.mean(1, keepdim=True)
    assert_near(model.embed(graph, x), compute_reference(model, graph, x, settings), 1e-4)


def test_precision_fp32_holds_at_any_size(enable_bf16):
    graph, x, settings = messy_graph(), features(), {"encoder": "gcn"}
    model = di.DGI(**SMALL | {"precision": "fp32"}).fit(graph, x)
    assert_near(model.embed(graph, x), compute_reference(model, graph, x, settings))
