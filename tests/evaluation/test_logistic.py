from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model

from dgl_infomax.evaluation import logistic
from dgl_infomax.evaluation.logistic import LogisticRegression
from dgl_infomax.utils.tensors import from_scipy


def generate_problem(classes, seed=0, rows=300):
    """Uneven classes, and correlated columns far from zero."""
    random = np.random.default_rng(seed)
    y = np.concatenate([np.arange(classes), random.geometric(0.4, rows - classes) % classes])
    x = random.normal(size=(classes, 12))[y] * 0.5 + random.normal(size=(rows, 12))
    return (x @ random.normal(size=(12, 12)) / 4 + 1).clip(min=0).astype(np.float32), y


def fit_reference(x, y, c):
    model = linear_model.LogisticRegression(C=c, solver="newton-cg", tol=1e-9, max_iter=500)
    return model.fit(x.astype(np.float64), y).predict_proba(x)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("form", ["dense", "wide", "sparse"])
def test_regularization_path_matches_scikit_learn(classes, form, device, monkeypatch):
    monkeypatch.setattr(logistic, "TOLERANCE", 1e-6)
    if form == "wide":
        monkeypatch.setattr(logistic, "MAX_WHITENED_COLUMNS", 4)
    x, y = generate_problem(classes)
    convert = (lambda part: from_scipy(scipy.sparse.csr_array(part))) if form == "sparse" else torch.tensor
    chunks = [convert(part).to(device) for part in np.array_split(x, 3)]
    regression = LogisticRegression(chunks, torch.tensor(y).to(device))
    for c in (0.01, 1, 100):
        weight, bias = (value.cpu() for value in regression.fit(c))
        assert (
            np.abs((torch.tensor(x) @ weight + bias).softmax(1).numpy() - fit_reference(x, y, c)).mean()
            < 1e-3
        )


@given(st.integers(0, 1000), st.sampled_from([0.1, 10]))
def test_multilabel_fit_equals_separate_regressions(seed, c):
    x, y = generate_problem(3, seed, rows=120)
    targets = np.stack([y == 0, y != 1, np.zeros_like(y)], 1).astype(np.float32)
    with patch.object(logistic, "TOLERANCE", 1e-6):
        weight, bias = LogisticRegression([torch.tensor(x)], torch.tensor(targets)).fit(c)
    p = (torch.tensor(x) @ weight + bias).sigmoid().numpy()
    for column in (0, 1):
        assert np.abs(p[:, column] - fit_reference(x, targets[:, column], c)[:, 1]).mean() < 5e-4
    assert p[:, 2].max() < 0.01


def test_identical_rows_give_the_classes_frequencies():
    targets = torch.tensor([0, 0, 0, 1])
    weight, bias = LogisticRegression([torch.ones(4, 3)], targets).fit(1e4)
    np.testing.assert_allclose((weight.sum(0) + bias).softmax(0), [0.75, 0.25], atol=3e-3)
