import numpy as np
import pytest
import torch
from graphs import assert_near, features, messy_graph

import dgl_infomax as di
from dgl_infomax.nn.scaling import ColumnScaling
from dgl_infomax.ops.sparse import SparseMatrix
from dgl_infomax.utils.tensors import from_scipy

QUICK = {"dim": 16, "max_steps": 5, "progress": False, "device": "cpu"}


def generate_timestamps(count, unit=1):
    return torch.tensor(np.random.default_rng(0).uniform(1.7e9, 1.71e9, (count, 1)) * unit).float()


@pytest.mark.parametrize("unit", [1, 1e9, -1e20])
@pytest.mark.parametrize("sparse", [False, True])
def test_only_oversized_columns_change(unit, sparse):
    words, time = features(density=0.3).ne(0).float(), generate_timestamps(60, unit)
    rare = 1000 * words[:, :1]
    x = torch.cat([words, time, rare, torch.full((60, 1), 2024.0)], 1)
    scaling = ColumnScaling(15)
    assert scaling.fit(from_scipy(x.numpy()) if sparse else x)
    scaled = scaling(SparseMatrix.from_tensor(x) if sparse else x).to_dense()
    assert torch.equal(scaled[:, :12], words)
    assert_near(
        scaled[:, 12:13], (time.double() - time.double().mean()) / time.double().std(correction=0), 1e-4
    )
    assert_near(scaled[:, 13:], torch.cat([words[:, :1], torch.zeros(60, 1)], 1))
    assert scaling(2 * x)[:, 12].abs().max() == 8


def test_columns_of_equal_magnitude_are_unchanged():
    assert not any(ColumnScaling(12).fit(x) for x in (features(), features(density=0.1), torch.zeros(5, 12)))
    assert ColumnScaling(12).fit(1e6 * features())


@pytest.mark.parametrize("method", [di.DGI, di.SUGRL, di.GGD])
@pytest.mark.parametrize("words", [False, True])
def test_a_unix_time_does_not_collapse_a_method(method, words, tmp_path, caplog):
    graph, x = messy_graph(), features(width=80, density=0.2).ne(0).float() if words else features()
    x = torch.cat([x, generate_timestamps(60)], 1)
    model = method(**QUICK).fit(graph, x)
    h = model.embed(graph, x)
    assert model.settings.normalize == ("columns-l1" if words else "columns")
    assert "collapsed" not in caplog.text
    model.save(tmp_path / "model.pt")
    # Another graph's rows are scaled by the training graph's statistics, not by their own.
    snapshots = di.load_model(tmp_path / "model.pt").embed([graph, graph], [x, 3 * x])
    assert_near(snapshots[0], h)
    method(**QUICK, normalize="l1" if words else "none").fit_embed(graph, x)
    assert "collapsed" in caplog.text
