"""A trained model on a later snapshot of its graph, and on an unrelated one."""

import numpy as np
import pandas
import pytest
import scipy.sparse
import torch
from graphs import communities
from sklearn.linear_model import LogisticRegression

import dgl_infomax as di

NODES, OLD = 1030, 1000


def load_snapshot(matrix, x, count):
    sources, targets = scipy.sparse.triu(matrix[:count, :count]).nonzero()
    edges = pandas.DataFrame({"source": sources, "target": targets}).sample(frac=1, random_state=count)
    features = None if x is None else pandas.DataFrame(x[:count]).add_prefix("x").rename_axis("id")
    return di.load(edges, features=features, progress=False)


@pytest.mark.parametrize("method", [di.Infomax, di.DGI])
def test_classifier_transfers_to_old_and_new_nodes_of_later_snapshot(method, tmp_path):
    matrix, labels = communities(NODES, 5)
    before, after = load_snapshot(matrix, None, OLD), load_snapshot(matrix, None, NODES)
    model = method(max_steps=20, dim=128, progress=False).fit(before)
    model.save(tmp_path / "model.pt")
    h = before.frame(model.embed(before))
    classifier = LogisticRegression(C=10).fit(h[:300], labels[h.index[:300]])
    restored = di.load_model(tmp_path / "model.pt", progress=False)
    for later in (restored.embed(after), restored.continued(max_steps=10).fit_embed(after)):
        later = after.frame(later)
        is_correct = classifier.predict(later) == labels[later.index]
        assert is_correct[later.index < OLD].mean() > classifier.score(h, labels[h.index]) - 0.02 > 0.85
        assert is_correct[later.index >= OLD].mean() > 0.8


def test_rewired_node_moves_to_new_community():
    matrix, labels = communities(OLD, 5, inside=0.9)
    model = di.Infomax(max_steps=20, progress=False).fit(matrix)
    h, moved = model.embed(matrix), matrix.tolil()
    moved[0, :], moved[:, 0] = matrix[[1]], matrix[:, [1]]
    centers = torch.stack([h[labels == group].mean(0) for group in range(5)])
    later = model.embed(moved.tocsr())
    assert (centers @ h[0]).argmax() == 0 and (centers @ later[0]).argmax() == 1
    assert (h * later).sum(1).median() > 0.97


def test_embed_detects_unrelated_graph_with_same_ids(caplog):
    matrix, other = (communities(300, 3, seed=seed)[0] for seed in (0, 1))
    with pytest.raises(di.InputError, match="train a new model"):
        di.Infomax(max_steps=2, progress=False).fit(matrix).embed(other)

    x = np.random.default_rng(0).normal(size=(300, 40))
    model = di.Infomax(max_steps=2, progress=False).fit(matrix, x)
    order = np.random.default_rng(1).permutation(300)
    h, renamed = model.embed(other, x), model.embed(other[order][:, order], x[order])
    np.testing.assert_allclose(renamed, h[order], atol=1e-5)
    assert "not the model's graph" in caplog.text
