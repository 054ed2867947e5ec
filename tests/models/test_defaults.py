import subprocess
import sys

import pytest
from graphs import features, messy_graph

import dgl_infomax as di
from dgl_infomax.models import sampled_method


@pytest.mark.parametrize(
    ("min_node_count", "density", "two_hops"),
    [(60, 1, True), (61, 1, False), (60, 0.1, False), (60, None, False)],
)
def test_defaults_use_two_hops_only_on_large_graph_with_dense_features(
    min_node_count, density, two_hops, monkeypatch, tmp_path
):
    monkeypatch.setattr(sampled_method, "_MIN_LARGE_GRAPH_NODES", min_node_count)
    graph, x, quick = messy_graph(), density and features(60, 40, density), {"dim": 8, "max_steps": 0}
    di.SUGRL(**quick).fit(graph, x).save(tmp_path / "model.pt")
    s = di.load_model(tmp_path / "model.pt").settings
    assert (s.propagate, s.adjacency) == ((True, "mean") if two_hops else (False, "symmetric"))
    assert di.DGI(**quick).fit(graph, x).settings.layers == 1 + two_hops
    assert di.SUGRL(**quick, propagate=False).fit(graph, x).settings.propagate is False
    assert di.DGI(**quick, fanouts=(4,)).fit(graph, x).settings.layers == 1


def test_default_method_does_not_import_dgl(tmp_path):
    code = """if True:
        import sys, dgl_infomax as di
        di.embed_source("synthetic:small@0.1", sys.argv[1], di.Infomax(dim=8, max_steps=1, device="cpu"))
        assert "dgl" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code, tmp_path / "run"], check=True)
