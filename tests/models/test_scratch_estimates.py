"""`estimate_scratch_bytes` against the scratch files that are really written."""

import weakref

import numpy as np
import pandas as pd
import pytest
from graphs import ENCODERS, communities

import dgl_infomax as di
from dgl_infomax.propagation import chunk_stream, resident

NODE_COUNT = 600


@pytest.fixture
def scratch_usage(monkeypatch):
    """Write every table to a scratch file, and record the total size of the mapped files after each change."""
    usage, map_scratch_array = [0], chunk_stream.map_scratch_array

    def map_and_record(path):
        array = map_scratch_array(path)
        usage.append(usage[-1] + array.nbytes)
        weakref.finalize(array, lambda size: usage.append(usage[-1] - size), array.nbytes)
        return array

    monkeypatch.setattr(chunk_stream, "map_scratch_array", map_and_record)
    for module in (chunk_stream, resident):
        monkeypatch.setattr(module, "needs_scratch_file", lambda size: True)
    return usage


def load_graph(name):
    sources, targets = communities(NODE_COUNT, 3)[0].nonzero()
    edges = pd.DataFrame({"source": sources, "target": targets})
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(NODE_COUNT, 96))).add_prefix("x").rename_axis("id")
    options = {
        "featureless": {},
        "dense": {"features": x},
        "directed": {"features": x, "directed": True},
        "bipartite": {"types": "user,item"},
        "heterogeneous": {"types": "user,item", "features": {"user": x}},
    }
    return di.load(edges, **options[name])


@pytest.mark.parametrize(
    ("graph", "method", "settings"),
    [
        *(
            (name, di.Infomax, {})
            for name in ("featureless", "dense", "directed", "bipartite", "heterogeneous")
        ),
        ("dense", di.Infomax, {"structure_scale": 0}),
        ("dense", di.Infomax, {"structure_scale": 0, "smoothing": 0}),
        ("featureless", di.DGI, {}),
        ("heterogeneous", di.DGI, {}),
        *(("dense", di.DGI, {"layers": 3, "dim": 256, **encoder}) for encoder in ENCODERS),
        ("dense", di.DGI, {"layers": 2, "dim": 64, "normalize": "l2"}),
        ("dense", di.SUGRL, {}),
        ("dense", di.SUGRL, {"propagate": True, "normalize": "l2"}),
        ("dense", di.GGD, {}),
    ],
    ids=lambda value: getattr(value, "name", str(value)),
)
def test_estimate_bounds_peak_scratch_usage(graph, method, settings, scratch_usage, tmp_path):
    model = method(**settings, max_steps=0, device="cpu", precision="fp32", progress=False)
    inputs = model.build_inputs(load_graph(graph), training=True)
    model.resolve_settings(inputs)
    estimate = sum(model.estimate_scratch_bytes(inputs))
    model.fit_embed(inputs, scratch_dir=tmp_path)
    assert max(scratch_usage) <= estimate <= 2 * max(scratch_usage)
