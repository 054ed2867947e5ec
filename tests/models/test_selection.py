"""`nodes=` takes ids and `rows=` takes row indices, in every call that embeds."""

import numpy as np
import pandas as pd
import pytest

import dgl_infomax as di

QUICK = {"dim": 8, "max_steps": 2, "progress": False, "device": "cpu"}
IDS = np.arange(30, 70)  # the id 35 is in row 5, and row 35 has the id 65
EDGES = pd.DataFrame({"source": np.r_[IDS, IDS], "target": np.r_[np.roll(IDS, 1), IDS[::-1] // 2 + 30]})


@pytest.mark.parametrize(
    ("selection", "rows"), [({"nodes": [35, 31]}, [5, 1]), ({"rows": [35, 31]}, [35, 31])]
)
def test_every_call_selects_the_same_rows(selection, rows, tmp_path):
    data, model, during_training = di.load(EDGES), di.SUGRL(**QUICK), []
    h = model.fit_embed(data, callback=lambda progress: during_training.append(progress.embed(**selection)))
    run = di.embed_source(data, tmp_path / "run", model, **selection)
    assert run.node_ids.tolist() == IDS[rows].tolist()
    fitted = di.SUGRL(**QUICK).fit_embed(data, **selection)
    for actual in (model.embed(data, **selection), during_training[-1], run.embeddings, fitted):
        np.testing.assert_allclose(actual, h[rows], atol=1e-6)


def test_run_lists_selected_nodes_once_and_by_type(tmp_path):
    nodes = [("user", 35), ("item", 35), ("user", 31), ("user", 35)]
    run = di.embed_source(EDGES, tmp_path / "run", di.SUGRL(**QUICK), types="user,item", nodes=nodes)
    assert run.frame().index.tolist() == [("item", 35), ("user", 35), ("user", 31)]


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"nodes": [5]}, "Unknown node ids '5'"),
        ({"rows": [65]}, "0 to 39"),
        ({"nodes": [35], "rows": [5]}, "both"),
    ],
)
def test_invalid_selection_is_rejected_before_training(selection, message, tmp_path):
    model = di.SUGRL(**QUICK)
    with pytest.raises(di.InputError, match=message):
        model.fit_embed(di.load(EDGES), **selection)
    with pytest.raises(di.InputError, match=message):
        di.embed_source(EDGES, tmp_path / "run", model, **selection)
    assert not model.losses
